/* The notices, for recorders and reports alike, that samples stand for only part of the work. */
#ifndef LIBSESSION_FORMAT_SHORTFALL_H
#define LIBSESSION_FORMAT_SHORTFALL_H

#include "libsession/format/model.h"

enum {
    OP_SHORTFALL_SIZE = 384
};

/* Each returns false if nothing needs saying, and otherwise writes a sentence without its full
 * stop. All times are nanoseconds. */
bool op_describe_multiplexing(const char *event, uint64_t enabled, uint64_t running,
                              char text[OP_SHORTFALL_SIZE]);
bool op_describe_missed_cpu_time(const uint64_t counters[OP_COUNTER_COUNT],
                                 char text[OP_SHORTFALL_SIZE]);

#endif
