/* Range operations on their way from a feed's thread to the collector. */
#ifndef DAEMON_MODEL_BATCH_H
#define DAEMON_MODEL_BATCH_H

#include "daemon/model/live_range.h"

/* A struct op_range_op in a batch. */
struct op_range_change {
    uint8_t verb, scope;
    bool on_demand;
    uint8_t flags;
    uint32_t pid;
    uint64_t time, start, end;
    /* These are for an add. */
    uint32_t line;
    uint32_t texts;                  /* the offset of its name, image and file in the batch's */
    struct op_kept_details *details; /* or NULL */
};

struct op_range_batch {
    OP_ARRAY(struct op_range_change) changes;
    struct op_buffer texts;
    /* A user as in libutil/quota.h, by default the trusted one. The ranges count against the
     * author's quotas, and any other author may only name code in their own processes. */
    uint32_t author;
};

struct op_range_batch *op_range_batch_create(void);
/* Takes NULL. */
void op_range_batch_destroy(struct op_range_batch *batch);
/* Copies the operation with all that it points to. Returns 0 or -ENOMEM. */
int op_range_batch_add(struct op_range_batch *batch, const struct op_range_op *op);
/* Describes the range of one of the batch's adds. The draft points into the batch. */
struct op_range_draft op_range_batch_draft(const struct op_range_batch *batch,
                                           const struct op_range_change *add);

#endif
