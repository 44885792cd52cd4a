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
    struct op_function_store functions;
    /*
     * A sample costs little but the cache miss of looking its stack up. Samples are therefore held
     * back, while the memory for all of them is fetched at once.
     */
    struct op_held_sample {
        struct op_encoder_sample counted; /* lacks its stack */
        uint32_t frame_count;
        bool is_unknown, truncated;
        enum op_counter cause;
    } held[16];
    size_t held_count;
    OP_ARRAY(struct op_path_frame) frames; /* of the held samples, one after another */
    /* For each of those frames its mapping, or NULL. Each run of equal ones is one reference. */
    OP_ARRAY(struct op_mapping *) mappings;
};

/* Count the held samples first. It may be called again. */
void op_counting_free(struct op_counting *counting);

void op_count_sample(struct op_counting *counting, const struct op_walked_sample *sample);
/*
 * Counts the flat samples of a group, which are like `sample` in all else. It takes those whose
 * names do not depend on the time, and returns how many it left, with their indexes in `left`.
 */
size_t op_count_flat_group(struct op_counting *counting, const struct op_walked_sample *sample,
                           const struct op_sample_group *group, uint8_t left[OP_GROUP_LIMIT]);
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
