/*
 * The tag of a range's struct op_pooled says which of these follow in its data, in this order and
 * without padding: the pointer to its details, its extent, its author, its line. Then comes the
 * name, and with the line also the image and the file.
 */
#include "daemon/model/live_range.h"

#include <errno.h>

/* The most code, lines and unwind data of one range. A range with more keeps only its label. */
#define DETAILS_LIMIT (64 << 20)

/* The bits of the tag. Its upper byte has the label's flags. */
enum {
    SCOPE_MASK = 3,
    HAS_DETAILS = 1 << 2,
    HAS_EXTENT = 1 << 3,   /* the range is too large for `last_offset` */
    HAS_AUTHOR = 1 << 4,   /* it is not the trusted user */
    HAS_SOURCE = 1 << 5,   /* there is a line, a file, or an image other than OP_JIT_IMAGE */
    IN_JIT_IMAGE = 1 << 6, /* the image is OP_JIT_IMAGE, and is not spelled out */
    FLAGS_SHIFT = 8,
    ALL_PARTS = HAS_SOURCE << 1
};

static unsigned tag_of(const struct op_live_range *range)
{
    return range->timed.pooled.tag;
}

/* Returns where the optional `part` lies in the data; for ALL_PARTS, where the name does. */
static size_t offset_of(unsigned tag, unsigned part)
{
    unsigned before = tag & (part - 1);
    return (before & HAS_DETAILS ? sizeof(void *) : 0) +
           (before & HAS_EXTENT ? sizeof(struct op_range_extent) : 0) +
           (before & HAS_AUTHOR ? sizeof(uint32_t) : 0) +
           (before & HAS_SOURCE ? sizeof(uint32_t) : 0);
}

/* Leaves `value` as it is if the range lacks the part. */
static void get_part(const struct op_live_range *range, unsigned part, void *value, size_t size)
{
    if (tag_of(range) & part)
        memcpy(value, range->data + offset_of(tag_of(range), part), size);
}

static void set_part(struct op_live_range *range, unsigned part, const void *value, size_t size)
{
    if (tag_of(range) & part)
        memcpy(range->data + offset_of(tag_of(range), part), value, size);
}

enum op_range_scope op_live_range_scope(const struct op_live_range *range)
{
    return tag_of(range) & SCOPE_MASK;
}

uint32_t op_live_range_author(const struct op_live_range *range)
{
    uint32_t author = OP_TRUSTED_USER;
    get_part(range, HAS_AUTHOR, &author, sizeof author);
    return author;
}

struct op_range_extent op_live_range_extent(const struct op_live_range *range, uint64_t inside)
{
    struct op_range_extent extent = {inside - (uint16_t)(inside - range->origin_low),
                                     range->last_offset + 1U};
    get_part(range, HAS_EXTENT, &extent, sizeof extent);
    return extent;
}

struct op_kept_details *op_live_range_details(const struct op_live_range *range)
{
    void *details = NULL;
    get_part(range, HAS_DETAILS, &details, sizeof details);
    return details;
}

struct op_range_label op_live_range_label(const struct op_live_range *range)
{
    unsigned tag = tag_of(range);
    struct op_range_label label = {range->data + offset_of(tag, ALL_PARTS), "", "", 0,
                                   tag >> FLAGS_SHIFT};
    get_part(range, HAS_SOURCE, &label.line, sizeof label.line);
    if (tag & HAS_SOURCE) {
        label.image = label.name + strlen(label.name) + 1;
        label.file = label.image + strlen(label.image) + 1;
    }
    if (tag & IN_JIT_IMAGE)
        label.image = OP_JIT_IMAGE;
    return label;
}

/* Copies the bytes to `next`, points `bytes` at the copy, and returns the end of the copy. */
static char *put_bytes(char *next, struct op_bytes *bytes)
{
    if (bytes->size)
        bytes->data = memcpy(next, bytes->data, bytes->size);
    return next + bytes->size;
}

static void free_details(struct op_shared *details)
{
    free(details);
}

int op_details_keep(const struct op_range_details *details, struct op_kept_details **result)
{
    size_t size = op_details_size(details);
    *result = NULL;
    if (!size || size >= DETAILS_LIMIT)
        return 0;
    struct op_kept_details *kept = malloc(sizeof *kept + size);
    if (!kept)
        return -ENOMEM;
    *kept = (struct op_kept_details){.shared = {1, free_details}, .details = *details};
    /* The unwind table comes first, because it must be aligned. */
    char *next = put_bytes(kept->bytes, &kept->details.unwind);
    next = put_bytes(next, &kept->details.lines);
    put_bytes(next, &kept->details.code);
    *result = kept;
    return 0;
}

/* How a draft is laid out. */
struct layout {
    unsigned tag;
    const char *name, *image, *file; /* as they are stored */
    size_t size;                     /* without the details */
};

static struct layout lay_out(const struct op_range_draft *draft)
{
    const struct op_range_label *label = &draft->label;
    struct layout layout = {.name = label->name ? label->name : "",
                            .image = label->image ? label->image : "",
                            .file = label->file ? label->file : ""};
    if (*layout.image && !strcmp(layout.image, OP_JIT_IMAGE)) {
        layout.tag = IN_JIT_IMAGE;
        layout.image = "";
    }
    layout.tag |= draft->scope | (draft->details ? HAS_DETAILS : 0) |
                  (draft->extent.size - 1 > UINT16_MAX ? HAS_EXTENT : 0) |
                  (draft->author != OP_TRUSTED_USER ? HAS_AUTHOR : 0) |
                  (label->line || *layout.image || *layout.file ? HAS_SOURCE : 0) |
                  (uint8_t)label->flags << FLAGS_SHIFT;
    layout.size =
        sizeof(struct op_live_range) + offset_of(layout.tag, ALL_PARTS) + strlen(layout.name) + 1;
    if (layout.tag & HAS_SOURCE)
        layout.size += strlen(layout.image) + 1 + strlen(layout.file) + 1;
    return layout;
}

static size_t bytes_of_details(const struct op_kept_details *kept)
{
    return kept ? sizeof *kept + op_details_size(&kept->details) : 0;
}

size_t op_range_draft_bytes(const struct op_range_draft *draft)
{
    return lay_out(draft).size + bytes_of_details(draft->details);
}

struct op_live_range *op_live_range_create(struct op_range_usage *usage,
                                           const struct op_range_draft *draft)
{
    struct layout layout = lay_out(draft);
    size_t bytes = layout.size + bytes_of_details(draft->details);
    if (!op_quota_take(&usage->memory, draft->author, bytes))
        return NULL;
    struct op_live_range *range = op_pool_create(&usage->pool, layout.size);
    if (!range) {
        op_quota_return(&usage->memory, draft->author, bytes);
        return NULL;
    }
    usage->announced += draft->scope != OP_SCOPE_KERNEL;
    range->timed.pooled.tag = (uint16_t)layout.tag;
    range->timed.order = (struct op_range_order){0};
    range->store_data = 0;
    range->origin_low = (uint16_t)draft->extent.origin;
    range->last_offset = (uint16_t)(draft->extent.size - 1);
    void *details = op_shared_retain(draft->details);
    set_part(range, HAS_DETAILS, &details, sizeof details);
    set_part(range, HAS_EXTENT, &draft->extent, sizeof draft->extent);
    set_part(range, HAS_AUTHOR, &draft->author, sizeof draft->author);
    set_part(range, HAS_SOURCE, &draft->label.line, sizeof draft->label.line);
    char *end = stpcpy(range->data + offset_of(layout.tag, ALL_PARTS), layout.name);
    if (layout.tag & HAS_SOURCE)
        stpcpy(stpcpy(end + 1, layout.image) + 1, layout.file);
    return range;
}

static void finish_range(struct op_pool *pool, void *value)
{
    struct op_range_usage *usage = (struct op_range_usage *)pool;
    const struct op_live_range *range = value;
    struct op_range_label label = op_live_range_label(range);
    const char *last_text = tag_of(range) & HAS_SOURCE ? label.file : label.name;
    size_t size = (size_t)(last_text - (const char *)range) + strlen(last_text) + 1;
    struct op_kept_details *details = op_live_range_details(range);
    op_quota_return(&usage->memory, op_live_range_author(range), size + bytes_of_details(details));
    usage->announced -= op_live_range_scope(range) != OP_SCOPE_KERNEL;
    op_shared_release(details);
}

void op_range_usage_init(struct op_range_usage *usage, uint64_t memory_limit)
{
    *usage = (struct op_range_usage){.pool.finish = finish_range, .memory.limit = memory_limit};
}
