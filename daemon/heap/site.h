/*
 * The thread and stack that allocated some live blocks. A block may outlive many segments, and each
 * of them has to define its stack anew, so a site keeps all that is needed for that: its mappings,
 * its ranges of generated code, and a copy of its runtime's function names.
 */
#ifndef DAEMON_HEAP_SITE_H
#define DAEMON_HEAP_SITE_H

#include "daemon/sample/count.h"

struct op_heap_site {
    uint64_t blocks; /* for the owner to count */
    size_t bytes;    /* of memory */

    /* Its ids in the store's segment `segment`. If `is_timed`, its names depend on the time. */
    uint32_t segment, thread, stack;
    bool is_timed;

    /* Private. */
    struct op_walked_sample sample;
    char command[OP_COMMAND_SIZE];
    struct op_range_entry *pieces; /* for each frame of a timed site; a value may be NULL */
    struct op_sample_frame frames[];
};

/*
 * Copies a sample that has just been counted with the ids in `counted`. Returns NULL if memory runs
 * out.
 */
struct op_heap_site *op_heap_site_create(struct op_counting *counting,
                                         const struct op_walked_sample *sample,
                                         const struct op_encoder_sample *counted);
void op_heap_site_destroy(struct op_heap_site *site);

/* Defines the site in the store's current segment. Its `stack` is 0 if that has failed. */
void op_heap_site_define(struct op_heap_site *site, struct op_counting *counting);

#endif
