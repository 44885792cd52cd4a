#include "libsession/read/reach.h"

#include <errno.h>

#include "libutil/clock.h"

enum {
    SPANS_GATHERED = 256, /* before they are made coarser */
    SPANS_KEPT = 16
};

/* An operation that is older than its scope's newest by more than this is taken as dated back. */
#define RECENT (20 * 60 * OP_SECOND)

struct part {
    uint64_t earliest;
    bool names_earlier;
    struct op_spans spans;
};

/* A few operations that are dated back would make all the others seem so, so they are kept apart.
 */
struct op_scope_reach {
    uint64_t scope, latest;
    struct part recent, old;
};

static int widen(struct part *part, uint64_t time, bool names_earlier, struct op_span span)
{
    part->earliest = part->spans.count ? OP_MIN(part->earliest, time) : time;
    part->names_earlier |= names_earlier;
    if (part->spans.count >= SPANS_GATHERED) {
        if (op_spans_sort(&part->spans))
            return -ENOMEM;
        op_spans_coarsen(&part->spans, SPANS_GATHERED / 4);
    }
    return op_spans_add(&part->spans, span.first, span.last);
}

static int add_range(struct op_reach_builder *builder, const struct op_stored_range *range)
{
    uint64_t place = op_table_get(&builder->places, range->scope, 0);
    if (!place && (!OP_ARRAY_PUSH(&builder->scopes) ||
                   op_table_put(&builder->places, range->scope, 0, place = builder->scopes.count)))
        return -ENOMEM;
    struct op_scope_reach *scope = &builder->scopes.items[place - 1];
    struct part *recent = &scope->recent;
    uint64_t time = range->op.order.time;
    scope->scope = range->scope;
    scope->latest = OP_MAX(scope->latest, time);
    if (scope->latest - recent->earliest > RECENT) {
        for (; recent->spans.count; recent->spans.count--) {
            if (widen(&scope->old, recent->earliest, recent->names_earlier,
                      recent->spans.items[recent->spans.count - 1]))
                return -ENOMEM;
        }
    }
    return widen(scope->latest - time > RECENT ? &scope->old : recent, time,
                 op_names_earlier(&range->op),
                 (struct op_span){range->op.start, range->op.end - 1});
}

int op_reach_add(struct op_reach_builder *builder, const struct op_frame *frame, uint64_t offset)
{
    op_buffer_uleb(&builder->offsets, offset - builder->last_offset);
    builder->last_offset = offset;
    struct op_range_parser parser = op_range_parser_start(frame);
    while (op_range_parser_next(&parser)) {
        if (add_range(builder, &parser.range))
            return -ENOMEM;
    }
    return parser.in.failed ? -EBADMSG : 0;
}

static void put_part(struct op_buffer *reach, uint64_t scope, struct part *part)
{
    if (op_spans_sort(&part->spans)) {
        reach->failed = true;
    } else if (part->spans.count) {
        op_spans_coarsen(&part->spans, SPANS_KEPT);
        op_buffer_u64(reach, scope);
        op_buffer_uleb(reach, part->earliest);
        op_buffer_u8(reach, part->names_earlier);
        op_spans_put(reach, &part->spans);
    }
    OP_ARRAY_FREE(&part->spans);
}

void op_reach_finish(struct op_reach_builder *builder, struct op_buffer *reach)
{
    op_frame_put_block(reach, &builder->offsets);
    for (size_t i = 0; i < builder->scopes.count; i++) {
        struct op_scope_reach *scope = &builder->scopes.items[i];
        put_part(reach, scope->scope, &scope->old);
        put_part(reach, scope->scope, &scope->recent);
    }
    op_buffer_free(&builder->offsets);
    OP_ARRAY_FREE(&builder->scopes);
    op_table_free(&builder->places);
}

bool op_reach_has_frames(struct op_bytes reach, uint64_t from)
{
    struct op_cursor all = op_cursor_over(reach.data, reach.size), offsets = op_frame_block(&all);
    for (uint64_t offset = 0; op_cursor_left(&offsets);) {
        if ((offset += op_cursor_uleb(&offsets)) >= from)
            return true;
    }
    return false;
}

struct op_cursor op_reach_entries(struct op_bytes reach)
{
    struct op_cursor entries = op_cursor_over(reach.data, reach.size);
    op_frame_block(&entries);
    return entries;
}

bool op_reach_next(struct op_cursor *entries, struct op_reach_entry *entry)
{
    entry->scope = op_cursor_u64(entries);
    entry->earliest = op_cursor_uleb(entries);
    entry->names_earlier = op_cursor_u8(entries);
    entry->spans = op_frame_block(entries);
    return !entries->failed;
}

bool op_reach_overlaps(const struct op_reach_entry *entry, const struct op_spans *addresses)
{
    struct op_cursor spans = entry->spans;
    for (struct op_span span = {0}; addresses->count && op_spans_next(&spans, &span);) {
        if (op_spans_overlap(addresses, span.first, span.last))
            return true;
    }
    return false;
}

int op_reach_visit(struct op_bytes reach, struct op_frame_file *file, uint64_t from,
                   int (*visit)(void *context, const struct op_stored_range *range), void *context)
{
    struct op_cursor all = op_cursor_over(reach.data, reach.size), offsets = op_frame_block(&all);
    int status = 0;
    for (uint64_t offset = 0; !status && op_cursor_left(&offsets);) {
        offset += op_cursor_uleb(&offsets);
        struct op_frame frame;
        status =
            offset < from ? -EBADMSG : op_frame_file_read(file, offset, OP_FRAME_RANGES, &frame);
        if (status) {
            status = status == -EBADMSG ? 0 : status;
            continue;
        }
        struct op_range_parser parser = op_range_parser_start(&frame);
        while (!status && op_range_parser_next(&parser))
            status = visit(context, &parser.range);
    }
    return status;
}
