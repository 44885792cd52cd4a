/* The views that are looked at in another program, a browser or a whole terminal. */
#ifndef TOOLS_OPREPORT_VISUAL_H
#define TOOLS_OPREPORT_VISUAL_H

#include "libexport/report.h"

void view_pprof(struct report *report);
void view_html(struct report *report);
void view_live(struct report *report);

/* Which of the selection's events a scanned group counts for, or -1. */
static inline int report_find_event(const struct report *report,
                                    const struct op_selection *selection,
                                    const struct op_profile_group *group)
{
    const struct op_event_info *event = &report->query->profile->events.items[group->event];
    int found = -1;
    for (size_t i = 0; i < selection->events.count; i++) {
        const struct op_event_info *known = &selection->events.items[i].info;
        if (strcmp(known->name, event->name) != 0 ||
            (known->unit_mask != event->unit_mask && !report->query_options.merge_unit_masks))
            continue;
        if (known->period == event->period && known->frequency == event->frequency)
            return (int)i;
        if (found < 0)
            found = (int)i;
    }
    return found;
}

#endif
