/* The encoder's samples of one slice, by thread, CPU, event and state. All zeroes is empty. */
#ifndef LIBSESSION_WRITE_SLICE_H
#define LIBSESSION_WRITE_SLICE_H

#include "libsession/format/model.h"
#include "libutil/array.h"
#include "libutil/buffer.h"
#include "libutil/table.h"

struct op_encoder_sample {
    uint32_t thread, cpu, event, stack; /* `event` indexes the run's events */
    uint64_t weight; /* of all `count` samples together; raised to the event's period for each */
    uint64_t time;   /* 0 to only count it; otherwise the exact time, kept to resolve ranges by */
    uint64_t count;  /* of equal samples; 0 means 1 */
    enum op_sample_state state;
};

struct op_slice {
    OP_ARRAY(struct op_slice_group *) groups;
    struct op_table group_by_key;
    struct op_slice_group *recent[16]; /* by CPU */
    uint64_t counters[OP_COUNTER_COUNT];
    struct op_buffer event_counters; /* already encoded */
    size_t bytes;                    /* roughly, of its samples; 0 if it has none */
};

/* `has_weight` is false if each sample weighs the event's period. Returns 0 or -ENOMEM. */
int op_slice_add(struct op_slice *slice, const struct op_encoder_sample *sample, bool has_weight);
/* Adds all of these samples or none, as op_encoder_samples() describes. `weights` may be NULL. */
int op_slice_add_many(struct op_slice *slice, const struct op_encoder_sample *like,
                      const uint32_t *stacks, const uint64_t *weights, size_t count);
bool op_slice_is_empty(const struct op_slice *slice);
/* Appends the payload of a samples frame. */
void op_slice_encode(struct op_slice *slice, uint64_t start, uint64_t end,
                     struct op_buffer *payload);
/* Both leave an empty slice. The first keeps the memory of the groups that were in use. */
void op_slice_clear(struct op_slice *slice);
void op_slice_free(struct op_slice *slice);

#endif
