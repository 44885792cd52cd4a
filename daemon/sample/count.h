/* Attributes a sample's frames to mappings and ranges, and counts the sample in the store. */
#ifndef DAEMON_SAMPLE_COUNT_H
#define DAEMON_SAMPLE_COUNT_H

#include "daemon/model/model.h"
#include "daemon/sample/sample.h"
#include "daemon/store/functions.h"
#include "daemon/store/range_store.h"

/* Set the first three members, and zero the rest. */
struct op_counting {
    struct op_model *model;
    struct op_store *store;
    struct op_range_store *ranges;

    uint64_t unknown; /* samples whose leaf had neither a file nor a range when they were counted */
    uint64_t last_kernel_miss;
    struct op_function_store functions; /* the owner frees it */
    /*
     * A sample with one frame costs little but the cache miss of looking its address up. Such
     * samples are therefore held back, while the memory for all of them is fetched at once.
     */
    struct op_held_sample {
        struct op_mapping *mapping; /* a reference */
        uint64_t address;
        struct op_encoder_sample counted; /* lacks its stack */
        bool is_unknown;
    } held[32];
    size_t held_count;
};

void op_count_sample(struct op_counting *counting, const struct op_walked_sample *sample);
/* Counts a sample at once, and returns it as it was stored. Its stack is 0 if it was left out. */
struct op_encoder_sample op_count_now(struct op_counting *counting,
                                      const struct op_walked_sample *sample);
/* Does the same, but only defines the sample's thread and stack in the current segment. */
struct op_encoder_sample op_count_define(struct op_counting *counting,
                                         const struct op_walked_sample *sample);
/* Returns the borrowed mapping of a frame of machine code, or NULL if memory runs out. */
struct op_mapping *op_count_find_mapping(struct op_counting *counting,
                                         const struct op_walked_sample *sample,
                                         const struct op_sample_frame *frame);
/* Counts those held back. Call it before a slice ends, the model changes or totals are read. */
void op_count_held(struct op_counting *counting);

#endif
