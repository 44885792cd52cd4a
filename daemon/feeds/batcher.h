/* Gathers range operations into batches, and submits each one that is full. For one thread. */
#ifndef DAEMON_FEEDS_BATCHER_H
#define DAEMON_FEEDS_BATCHER_H

#include "daemon/model/inbox.h"

/* Set what you need of the first three members, and zero the rest. Flush it before it goes. */
struct op_batcher {
    struct op_inbox *inbox; /* while this is NULL, batches are discarded */
    uint32_t author;        /* as in struct op_range_batch */
    bool single_batch;      /* submit nothing before the flush, however large the batch gets */
    struct op_range_batch *batch;
    size_t detail_bytes;
};

/* Both may wait for room in the inbox. The first returns 0, or -ENOMEM if it left `op` out. */
int op_batcher_put(struct op_batcher *batcher, const struct op_range_op *op);
void op_batcher_flush(struct op_batcher *batcher);

#endif
