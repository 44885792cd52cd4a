/* Writes weights in their units, as --by, --timeline and --absolute show them in text. */
#ifndef LIBEXPORT_MEASURES_H
#define LIBEXPORT_MEASURES_H

#include "libexport/layout.h"

/* The headings and the width of an event's two columns. */
struct op_measure {
    const char *total; /* "seconds" */
    const char *rate;  /* "cores"; for a level, which has no rate, the same as `total` */
    size_t width;
};

struct op_measure op_measure_of(const struct op_selected_event *event);

/* These return `text`. */
const char *op_total_text(const struct op_selected_event *event, uint64_t weight,
                          char text[OP_NUMBER_TEXT]);
/* `rate` is a weight a second, and must not be negative. */
const char *op_rate_text(const struct op_selected_event *event, double rate,
                         char text[OP_NUMBER_TEXT]);
/* Writes a duration as flags take it, such as "1h30m" or "2.5s". */
const char *op_duration_text(uint64_t nanoseconds, char text[OP_NUMBER_TEXT]);

/* Writes a line that begins with `title`, and says how much time a selection covers, and when. */
void op_print_recorded(FILE *output, const char *title, const struct op_selection *selection);

#endif
