/* Decides which of the model's range operations the current segment needs, and stores them. */
#ifndef DAEMON_STORE_RANGE_STORE_H
#define DAEMON_STORE_RANGE_STORE_H

#include "daemon/model/ranges.h"
#include "daemon/store/store.h"

struct op_range_store {
    struct op_store *store;
    struct op_allowance disk;
    /* What was written for the sake of a sample, in the segment `written_segment`. */
    struct op_table written;
    uint32_t written_segment;
};

/* The store must have been started. Returns the listener to give to the model. */
struct op_range_listener op_range_store_init(struct op_range_store *ranges, struct op_store *store);
void op_range_store_free(struct op_range_store *ranges);

/*
 * Call it for each frame that lies in a range, or outside files, in which case `piece` may be NULL.
 * It makes sure that the current segment alone gives the frame the right name.
 */
void op_range_store_hit(struct op_range_store *ranges, struct op_process *process, uint64_t address,
                        const struct op_range_entry *piece);

#endif
