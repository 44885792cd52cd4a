/* Attributes a sample's frames to mappings and ranges, and counts it. */
#ifndef DAEMON_SAMPLE_COUNT_H
#define DAEMON_SAMPLE_COUNT_H

#include "daemon/model/processes.h"

struct op_walked_sample {
    struct op_task *task;
    const struct op_space *space; /* the process's, or a copy from the sample's time */
    uint32_t cpu, event;
    uint64_t time, weight;
    /* Leaf first, and at least one; a caller's address is inside its call instruction. */
    const uint64_t *frames;
    size_t frame_count;
    size_t kernel_frame_count; /* the first so many are the kernel's */
    bool truncated;
    enum op_counter cause; /* why, if it is */
};

/*
 * Without call stacks, a sample costs little but the cache miss of looking its address up. So some
 * are held back, while the memory of all of them is fetched at once.
 */
struct op_held_samples {
    struct op_held_sample {
        struct op_mapping *mapping; /* a reference */
        uint64_t address;
        struct op_encoder_sample counted; /* lacks its stack */
        bool is_unknown;
    } items[32];
    size_t count;
};

void op_count_sample(struct op_collector *collector, const struct op_walked_sample *sample);
/* Counts those held back. Due before a slice ends, a mapping changes or the counters are read. */
void op_count_held(struct op_collector *collector);

#endif
