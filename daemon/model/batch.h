/*
 * Range operations on their way to the collector. A feed packs them on its own thread, so that the
 * collector's thread only has to link the finished ranges into its maps.
 */
#ifndef DAEMON_MODEL_BATCH_H
#define DAEMON_MODEL_BATCH_H

#include "daemon/model/live_range.h"

struct op_range_batch {
    OP_ARRAY(struct op_range_change) changes;
    /* A user as in libutil/quota.h, by default the trusted one. The ranges count against the
     * author's quotas, and any other author may only name code in their own processes. */
    uint32_t author;
};

struct op_range_batch *op_range_batch_create(void);
/* Takes NULL. */
void op_range_batch_destroy(struct op_range_batch *batch);
/* Copies the operation with all that it points to. Returns 0 or -ENOMEM. */
int op_range_batch_add(struct op_range_batch *batch, const struct op_range_op *op);

#endif
