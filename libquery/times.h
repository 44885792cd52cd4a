/* Parses and formats points in time for users. All times are nanoseconds since 1970. */
#ifndef LIBQUERY_TIMES_H
#define LIBQUERY_TIMES_H

#include <stdint.h>

#include "libutil/error.h"

/*
 * Reads "now", "-5m", "14:30", "14:30:05", an ISO 8601 date or time (local unless it has a zone)
 * or "@EPOCH". A bare time of day is its first occurrence after `after` if that is not 0, and
 * otherwise its last one up to `now`. The result is never 0.
 */
int op_time_parse(const char *text, uint64_t now, uint64_t after, uint64_t *time,
                  struct op_error *error);

enum {
    OP_TIME_TEXT = 40
};

/* Writes local time in ISO 8601, to the second, as op_time_parse() reads it. Returns `text`. */
const char *op_time_format(uint64_t time, char text[OP_TIME_TEXT]);

#endif
