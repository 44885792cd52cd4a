/* A record of a wait that owns all that it points to, so that it can be delivered later. */
#ifndef LIBKERNEL_PERF_HELD_WAIT_H
#define LIBKERNEL_PERF_HELD_WAIT_H

#include "libkernel/perf/record.h"
#include "libutil/buffer.h"

/* All zeroes is an empty one. Free its `bytes` with op_buffer_free(). */
struct op_held_wait {
    struct op_record record;
    struct op_buffer bytes;
};

/* Copies the record, which must not point into `held`. Returns 0 or -ENOMEM. */
int op_held_wait_set(struct op_held_wait *held, const struct op_record *record);

enum {
    /* The entries of a wait's chain, with its two markers. The rest of a longer one is left out. */
    OP_WAIT_WHOLE_CHAIN_LIMIT = 1024
};

/*
 * Gives the sample these return addresses as its kernel frames, of which the first is its leaf. It
 * keeps its user frames. The new chain is built in `room`.
 */
void op_wait_set_kernel_frames(struct op_sample *sample, const uint64_t *addresses, size_t count,
                               uint64_t room[OP_WAIT_WHOLE_CHAIN_LIMIT]);
/* Fills in the weight and the wait of a record whose wait has ended, and which the meter chose. */
void op_wait_set_ended(struct op_record *record, struct op_wait wait, struct op_wait_choice choice);

#endif
