#include "daemon/model/live_range.h"

/* The most code, lines and unwind data of one range. A range with more keeps only its label. */
#define DETAILS_LIMIT (64 << 20)

static void destroy_range(struct op_shared *shared)
{
    struct op_live_range *range = (struct op_live_range *)shared;
    if (range->usage) {
        op_quota_return(&range->usage->memory, range->author, range->bytes);
        range->usage->announced -= range->scope != OP_SCOPE_KERNEL;
    }
    free(range);
}

/* Copies the bytes to `next`, points `bytes` at the copy, and returns the end of the copy. */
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
    size_t detail_bytes = op_details_size(&details);
    bool has_details = detail_bytes && detail_bytes < DETAILS_LIMIT;
    size_t bytes = sizeof(struct op_live_range) + (has_details ? sizeof details + detail_bytes : 0);
    for (size_t i = 0; i < OP_COUNT_OF(texts); i++)
        bytes += (texts[i] ? strlen(texts[i]) : 0) + 1;
    struct op_live_range *range = malloc(bytes);
    if (!range)
        return NULL;
    *range = (struct op_live_range){.timed = {{1, destroy_range}, {.time = op->time}},
                                    .origin = op->start,
                                    .size = op->end - op->start,
                                    .bytes = (uint32_t)bytes,
                                    .line = op->label.line,
                                    .flags = (uint8_t)op->label.flags,
                                    .scope = op->scope,
                                    .has_details = has_details};
    char *next = range->data;
    if (has_details) {
        /* The unwind table comes first, because it must be aligned. */
        next = put_bytes(next + sizeof details, &details.unwind);
        next = put_bytes(next, &details.lines);
        next = put_bytes(next, &details.code);
        memcpy(range->data, &details, sizeof details);
    }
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
        label.name += sizeof *details + op_details_size(details);
    label.image = label.name + strlen(label.name) + 1;
    label.file = label.image + strlen(label.image) + 1;
    return label;
}
