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
        op_shared_release(batch->changes.items[i].details);
    OP_ARRAY_FREE(&batch->changes);
    op_buffer_free(&batch->texts);
    free(batch);
}

static int add_label(struct op_range_batch *batch, const struct op_range_label *label,
                     struct op_range_change *change)
{
    const char *texts[] = {label->name, label->image, label->file};
    size_t lengths[OP_COUNT_OF(texts)], size = 0;
    for (size_t i = 0; i < OP_COUNT_OF(texts); i++)
        size += (lengths[i] = texts[i] ? strlen(texts[i]) : 0) + 1;
    uint8_t *next = batch->texts.size <= UINT32_MAX ? op_buffer_room(&batch->texts, size) : NULL;
    if (!next) {
        batch->texts.failed = false; /* Only this operation is left out. */
        return -ENOMEM;
    }
    for (size_t i = 0; i < OP_COUNT_OF(texts); i++) {
        if (lengths[i])
            next = mempcpy(next, texts[i], lengths[i]);
        *next++ = '\0';
    }
    change->flags = (uint8_t)label->flags;
    change->line = label->line;
    change->texts = (uint32_t)batch->texts.size;
    batch->texts.size += size;
    return 0;
}

int op_range_batch_add(struct op_range_batch *batch, const struct op_range_op *op)
{
    if (op->verb != OP_RANGE_MOVE && op->start >= op->end)
        return 0;
    if (OP_ARRAY_RESERVE(&batch->changes, batch->changes.count + 1))
        return -ENOMEM;
    struct op_range_change *change = &batch->changes.items[batch->changes.count];
    *change = (struct op_range_change){.verb = op->verb,
                                       .scope = op->scope,
                                       .on_demand = op->on_demand,
                                       .pid = op->pid,
                                       .time = op->time,
                                       .start = op->start,
                                       .end = op->end};
    if (op->verb == OP_RANGE_ADD &&
        (add_label(batch, &op->label, change) || op_details_keep(&op->details, &change->details)))
        return -ENOMEM;
    batch->changes.count++;
    return 0;
}

struct op_range_draft op_range_batch_draft(const struct op_range_batch *batch,
                                           const struct op_range_change *add)
{
    const char *name = (const char *)batch->texts.data + add->texts;
    const char *image = name + strlen(name) + 1;
    const char *file = image + strlen(image) + 1;
    return (struct op_range_draft){.scope = add->scope,
                                   .author = batch->author,
                                   .extent = {add->start, add->end - add->start},
                                   .label = {name, image, file, add->line, add->flags},
                                   .details = add->details};
}
