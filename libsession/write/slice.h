/* The encoder's samples of one slice, by thread, CPU and event. All zeroes is an empty slice. */
#ifndef LIBSESSION_WRITE_SLICE_H
#define LIBSESSION_WRITE_SLICE_H

#include "libsession/write/encoder.h"
#include "libutil/table.h"

struct op_slice {
    OP_ARRAY(struct op_slice_group *) groups;
    struct op_table group_by_key;
    struct op_slice_group *recent[16]; /* by CPU */
    uint64_t counters[OP_COUNTER_COUNT];
    size_t bytes; /* roughly, of its samples; 0 if it has none */
};

/* `period` is the event's. Returns 0 or -ENOMEM. */
int op_slice_add(struct op_slice *slice, const struct op_encoder_sample *sample, uint64_t period);
bool op_slice_is_empty(const struct op_slice *slice);
/* Appends the payload of a samples frame. */
void op_slice_encode(struct op_slice *slice, uint64_t start, uint64_t end,
                     struct op_buffer *payload);
/* Both leave an empty slice. The first keeps the memory of the groups that were in use. */
void op_slice_clear(struct op_slice *slice);
void op_slice_free(struct op_slice *slice);

#endif
