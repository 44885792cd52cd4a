/*
 * Range operations on their way to the collector. A feed packs them on its own thread, so that the
 * collector's thread only has to link the finished ranges into its maps.
 */
#ifndef DAEMON_MODEL_BATCH_H
#define DAEMON_MODEL_BATCH_H

#include "libutil/range_op.h"

struct op_range_batch;

struct op_range_batch *op_range_batch_create(void);
/* Takes NULL. */
void op_range_batch_destroy(struct op_range_batch *batch);
/* Copies the operation with all that it points to. Returns 0 or -ENOMEM. */
int op_range_batch_add(struct op_range_batch *batch, const struct op_range_op *op);
/*
 * The author is a user as in libutil/quota.h, and by default the trusted one. The ranges count
 * against the author's quotas, and any other author may only name code in their own processes.
 */
void op_range_batch_set_author(struct op_range_batch *batch, uint32_t user);
size_t op_range_batch_count(const struct op_range_batch *batch);

/* These two are for the model. */
uint32_t op_range_batch_author(const struct op_range_batch *batch);
const struct op_range_change *op_range_batch_at(const struct op_range_batch *batch, size_t index);

#endif
