/* Where samples go, whether they come from a segment or from a digest. */
#ifndef LIBSESSION_READ_SINK_H
#define LIBSESSION_READ_SINK_H

#include "libsession/format/frame.h"
#include "libsession/read/profile.h"
#include "libutil/table.h"

struct op_sink {
    struct op_profile *profile;
    const struct op_profile_visitor *visitor;
    uint64_t *counters;             /* added to */
    struct op_table *given_notices; /* (pid, text); NULL to be told each segment's */
    /* Optional: the middles of the first and last slice in a digest's cell, before its content. */
    void (*cell)(void *context, uint64_t first, uint64_t last);
};

/* `text` is the profile's copy. */
static inline void op_sink_notice(const struct op_sink *sink, uint32_t pid, const char *text)
{
    struct op_table *given = sink->given_notices;
    if (!sink->visitor->notice || (given && op_table_get(given, pid, (uintptr_t)text)))
        return;
    /* Without memory for the table, the notice is only repeated. */
    if (given)
        op_table_put(given, pid, (uintptr_t)text, 1);
    sink->visitor->notice(sink->visitor->context, pid, text);
}

/* Numbers the visitor's step that a slice's middle is in. The visitor must have a step. */
static inline uint64_t op_step_of(const struct op_profile_visitor *visitor, uint64_t middle)
{
    return visitor->step == OP_ONE_STEP ? 0 : (middle + visitor->step_offset) / visitor->step;
}

/* Returns whether all times from the span's first to its last are in bounds, and in one step. */
static inline bool op_is_in_one_step(const struct op_profile_visitor *visitor,
                                     struct op_time_span span)
{
    return span.first >= visitor->since && (!visitor->until || span.last < visitor->until) &&
           op_step_of(visitor, span.first) == op_step_of(visitor, span.last);
}

#endif
