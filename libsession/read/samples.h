/* Decodes a segment's sample frames for a visitor: group by group, or added up. */
#ifndef LIBSESSION_READ_SAMPLES_H
#define LIBSESSION_READ_SAMPLES_H

#include "libsession/read/resolver.h"

/* Set the first four members and zero the rest. It serves one segment after another. */
struct op_sample_reader {
    const struct op_profile_visitor *visitor;
    struct op_resolver *resolver;
    uint64_t *counters; /* added to */
    struct op_error *error;

    bool met_unknown_state;                  /* in this segment: samples were skipped for it */
    OP_ARRAY(struct op_stored_count) stored; /* of one group */
    OP_ARRAY(struct op_profile_count) counts;
    OP_ARRAY(struct op_stack_total) totals; /* by the segment's stack */
    OP_ARRAY(uint64_t) weights;             /* likewise; empty until some bucket has no period */
    OP_ARRAY(struct op_bucket) buckets;
    size_t timed_count;                   /* in all buckets */
    OP_ARRAY(struct op_profile_sum) sums; /* not yet delivered */
    OP_ARRAY(struct op_heap_total) heap;  /* for a visitor of the live heap */
    struct op_table heap_index;           /* (thread and event, stack) -> index plus one */
    bool begins_segment; /* no slice of it has been read, so `heap` is that of the one before */
    struct op_profile_group last_slice; /* only its time and duration */
};

/* These return 0, the visitor's result, or -ENOMEM with the error set. */
int op_samples_start(struct op_sample_reader *reader); /* after the resolver's start */
/* Takes a frame with a plain payload, and fails its cursor if the frame is malformed. */
int op_samples_read(struct op_sample_reader *reader, struct op_frame *frame);
int op_samples_finish(struct op_sample_reader *reader);
/* Call it after the last segment. A reader that has served none does nothing. */
int op_samples_end(struct op_sample_reader *reader);
void op_samples_free(struct op_sample_reader *reader);

#endif
