/* Merges the slices of one minute of the wall clock, so that each sample keeps its names. */
#ifndef LIBSESSION_THIN_MINUTE_H
#define LIBSESSION_THIN_MINUTE_H

#include "libsession/thin/changes.h"
#include "libsession/thin/joined.h"
#include "libutil/id_index.h"

/* Set the first four members, which are borrowed, and zero the rest. */
struct op_minute {
    const struct op_thin_source *source;
    struct op_joined *joined;
    struct op_changes *changes;
    struct op_buffer *frames; /* gets the finished slices */

    bool is_open;
    uint64_t start, end;
    int64_t wall_offset;
    uint64_t number;    /* of the minute, since 1970 */
    uint64_t low, high; /* all that is merged lies between these times */
    uint64_t counters[OP_COUNTER_COUNT];
    struct op_table event_counters; /* (event, counter) -> amount */
    OP_ARRAY(struct op_minute_sum) sums;
    struct op_id_index index;
    uint64_t seed;

    uint32_t turn;               /* rises with each merged slice */
    OP_ARRAY(uint32_t) verdicts; /* by the source's stack: twice a turn, plus 1 if names changed */
    OP_ARRAY(uint32_t) path;
};

/* These return 0 or -ENOMEM. */
/* Call this for each source, after op_joined_add(). */
int op_minute_begin_source(struct op_minute *minute);
/* Takes the slice that the source has decoded last. */
int op_minute_add_slice(struct op_minute *minute);
/* Ends the merged slice, if there is one. */
int op_minute_end(struct op_minute *minute);
void op_minute_free(struct op_minute *minute);

#endif
