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

/* Returns by how many nanoseconds local time is ahead of UTC at that time, modulo a day. */
uint64_t op_time_zone_offset(uint64_t time);
/* Returns the next of 1, 2, 5, 10, 15 and 30 seconds and minutes; 1, 2, 6 and 12 hours; and 1, 2,
 * 4... days. `duration` must be one of them. */
uint64_t op_next_round_duration(uint64_t duration);

/* Returns where a time's step begins, if steps begin at multiples of `length` in a zone. */
static inline uint64_t op_step_start(uint64_t time, uint64_t length, uint64_t zone_offset)
{
    uint64_t within = (time + zone_offset) % length;
    return within < time ? time - within : 0;
}

#endif
