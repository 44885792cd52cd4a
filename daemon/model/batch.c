#include "daemon/model/batch.h"

#include <errno.h>

struct op_range_batch *op_range_batch_create(void)
{
    return calloc(1, sizeof(struct op_range_batch));
}

void op_range_batch_destroy(struct op_range_batch *batch)
{
    if (!batch)
        return;
    for (size_t i = 0; i < batch->changes.count; i++)
        op_shared_release(batch->changes.items[i].range);
    OP_ARRAY_FREE(&batch->changes);
    free(batch);
}

int op_range_batch_add(struct op_range_batch *batch, const struct op_range_op *op)
{
    struct op_range_change change = {op->verb, op->scope, op->on_demand, op->pid,
                                     op->time, op->start, op->end,       NULL};
    if (op->verb != OP_RANGE_MOVE && op->start >= op->end)
        return 0;
    if (OP_ARRAY_RESERVE(&batch->changes, batch->changes.count + 1) ||
        (op->verb == OP_RANGE_ADD && !(change.range = op_live_range_create(op))))
        return -ENOMEM;
    batch->changes.items[batch->changes.count++] = change;
    return 0;
}
