#include "libquery/wall.h"

#include <strings.h>

#include "libquery/filter.h"

static const struct op_event_info *find(const struct op_run_info *run, const char *name)
{
    for (size_t i = 0; i < run->event_count; i++)
        if (strcmp(run->events[i].name, name) == 0)
            return &run->events[i];
    return NULL;
}

static bool lists(const struct op_spec *spec, const char *name)
{
    return op_spec_has(spec, OP_SPEC_EVENT) &&
           op_filter_event(spec, &(struct op_event_info){.name = name}) != OP_SPEC_EVENT;
}

static bool asks_for_part(const struct op_spec *spec)
{
    return lists(spec, "cpu-clock") || lists(spec, "off-cpu");
}

int op_wall_check(const struct op_spec *spec, struct op_error *error)
{
    for (size_t i = 0; i < spec->values[OP_SPEC_EVENT].count; i++)
        if (strcasecmp(spec->values[OP_SPEC_EVENT].items[i].text, "wall") == 0 &&
            asks_for_part(spec))
            return op_fail(error, -EINVAL,
                           "wall is the sum of cpu-clock and off-cpu, and cannot be shown beside "
                           "them; use event:cpu-clock,off-cpu or --by state");
    return 0;
}

struct op_event_info op_reported_event(const struct op_spec *spec, const struct op_run_info *run,
                                       const struct op_event_info *event)
{
    const struct op_event_info *waits = find(run, "off-cpu");
    if (!waits || (strcmp(event->name, "cpu-clock") != 0 && strcmp(event->name, "off-cpu") != 0) ||
        !find(run, "cpu-clock") || asks_for_part(spec))
        return *event;
    return (struct op_event_info){.name = "wall",
                                  .description = "All of a thread's time, on a CPU and off it",
                                  .unit = waits->unit,
                                  .frequency = waits->frequency};
}
