/* The notices, for recorders and reports alike, that the samples stand for only part of the work.
 */
#ifndef LIBSESSION_FORMAT_SHORTFALL_H
#define LIBSESSION_FORMAT_SHORTFALL_H

#include "libsession/format/model.h"

/* Each is a sentence without its full stop. */
struct op_shortfalls {
    size_t count;
    char notices[2][256];
};

struct op_shortfalls op_find_shortfalls(const uint64_t counters[OP_COUNTER_COUNT]);

#endif
