#include "daemon/feeds/batcher.h"

#include <errno.h>

/*
 * A batch is submitted once it reaches either limit. That bounds the memory in the inbox, and how
 * far the collector's count of ranges can lag (see SPARE_LINES in pipe/commands_file.c).
 */
#define OPERATION_LIMIT 512
#define DETAIL_BYTES_LIMIT (1 << 20)

int op_batcher_put(struct op_batcher *batcher, const struct op_range_op *op)
{
    if (!batcher->batch)
        batcher->batch = op_range_batch_create();
    if (!batcher->batch || op_range_batch_add(batcher->batch, op))
        return -ENOMEM;
    batcher->detail_bytes += op_details_size(&op->details);
    if (!batcher->single_batch && (batcher->batch->changes.count >= OPERATION_LIMIT ||
                                   batcher->detail_bytes >= DETAIL_BYTES_LIMIT))
        op_batcher_flush(batcher);
    return 0;
}

void op_batcher_flush(struct op_batcher *batcher)
{
    if (batcher->batch && batcher->inbox) {
        batcher->batch->author = batcher->author;
        op_inbox_submit(batcher->inbox, batcher->batch);
    } else if (batcher->batch) {
        op_range_batch_destroy(batcher->batch);
    }
    batcher->batch = NULL;
    batcher->detail_bytes = 0;
}
