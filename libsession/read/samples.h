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

    OP_ARRAY(struct op_stored_count) stored; /* of one group */
    OP_ARRAY(struct op_profile_count) counts;
    OP_ARRAY(struct op_stack_total) totals; /* by the segment's stack */
    OP_ARRAY(uint64_t) weights;             /* likewise; empty until some bucket has no period */
    OP_ARRAY(struct op_bucket) buckets;
    size_t timed_count;                   /* in all buckets */
    OP_ARRAY(struct op_profile_sum) sums; /* not yet delivered */
};

/* These return 0, the visitor's result, or -ENOMEM with the error set. */
int op_samples_start(struct op_sample_reader *reader); /* after the resolver's start */
/* Takes a frame with a plain payload, whose cursor it fails if it makes no sense. */
int op_samples_read(struct op_sample_reader *reader, struct op_frame *frame);
int op_samples_finish(struct op_sample_reader *reader);
void op_samples_free(struct op_sample_reader *reader);

#endif
