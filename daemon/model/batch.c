/* Packs range operations on the thread that submits them, so that the collector only links them in.
 */
#include "daemon/model/ranges.h"

enum {
    RANGE_BYTES_LIMIT = 64 << 20
};

static void destroy_range(struct op_shared *shared)
{
    struct op_live_range *range = (struct op_live_range *)shared;
    if (range->owner) {
        op_quota_return(&range->owner->memory, range->author, range->bytes);
        range->owner->announced -= range->scope != OP_SCOPE_KERNEL;
    }
    free(range);
}

static char *put_bytes(char *next, struct op_bytes *bytes)
{
    if (bytes->size)
        bytes->data = memcpy(next, bytes->data, bytes->size);
    return next + bytes->size;
}

struct op_live_range *op_live_range_create(const struct op_range_op *op)
{
    const char *texts[] = {op->label.name, op->label.image, op->label.file};
    struct op_range_details details = op->details;
    size_t detail_bytes = details.lines.size + details.code.size + details.unwind.size;
    bool has_details = detail_bytes && detail_bytes < RANGE_BYTES_LIMIT;
    size_t bytes = sizeof(struct op_live_range) + (has_details ? sizeof details + detail_bytes : 0);
    for (size_t i = 0; i < OP_COUNT_OF(texts); i++)
        bytes += (texts[i] ? strlen(texts[i]) : 0) + 1;
    struct op_live_range *range = malloc(bytes);
    if (!range)
        return NULL;
    *range = (struct op_live_range){.shared = {1, destroy_range},
                                    .origin = op->start,
                                    .size = op->end - op->start,
                                    .time = op->time,
                                    .bytes = (uint32_t)bytes,
                                    .line = op->label.line,
                                    .flags = (uint8_t)op->label.flags,
                                    .scope = op->scope,
                                    .has_details = has_details};
    char *next = range->data;
    if (has_details) /* the unwind table comes first, because it wants to be aligned */
        next =
            put_bytes(put_bytes(put_bytes(next + sizeof details, &details.unwind), &details.lines),
                      &details.code);
    if (has_details)
        memcpy(range->data, &details, sizeof details);
    for (size_t i = 0; i < OP_COUNT_OF(texts); i++)
        next = stpcpy(next, texts[i] ? texts[i] : "") + 1;
    return range;
}

const struct op_range_details *op_live_range_details(const struct op_live_range *range)
{
    return range->has_details ? (const void *)range->data : NULL;
}

struct op_range_label op_live_range_label(const struct op_live_range *range)
{
    const struct op_range_details *details = op_live_range_details(range);
    struct op_range_label label = {.name = range->data, .line = range->line, .flags = range->flags};
    if (details)
        label.name +=
            sizeof *details + details->unwind.size + details->lines.size + details->code.size;
    label.image = label.name + strlen(label.name) + 1;
    label.file = label.image + strlen(label.image) + 1;
    return label;
}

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

void op_range_batch_set_author(struct op_range_batch *batch, uint32_t user)
{
    batch->author = user;
}

size_t op_range_batch_count(const struct op_range_batch *batch)
{
    return batch->changes.count;
}
