#include "libsession/read/footprint.h"

#include <errno.h>
#include <xxhash.h>

#include "libutil/sort.h"

uint64_t op_range_hash(const struct op_stored_range *range)
{
    const struct op_history_op *op = &range->op;
    uint64_t hash = op_hash_pair(op->order.time, op->order.serial, range->scope);
    return op_hash_pair(op->start, op->end, hash + !op->size);
}

uint64_t op_segment_hash(const struct op_segment_name *name)
{
    return XXH3_64bits(name->text, strlen(name->text));
}

bool op_footprint_has_scope(const struct op_footprint *footprint, uint64_t scope)
{
    size_t rank = OP_COUNT_UP_TO(&footprint->scopes, scope);
    return rank && footprint->scopes.items[rank - 1] == scope;
}

static bool covers(const struct op_history_op *op, const struct op_spans *addresses)
{
    return op_spans_overlap(addresses, op->start, op->end - 1);
}

bool op_footprint_touches(const struct op_footprint *footprint, const struct op_stored_range *range)
{
    return op_footprint_has_scope(footprint, range->scope) &&
           (covers(&range->op, &footprint->anonymous) || covers(&range->op, &footprint->files));
}

bool op_footprint_is_changed_by(const struct op_footprint *footprint,
                                const struct op_stored_range *range)
{
    const struct op_history_op *op = &range->op;
    bool matters = op->order.time <= footprint->horizon
                       ? op_footprint_touches(footprint, range)
                       : op->size && op_footprint_has_scope(footprint, range->scope) &&
                             (covers(op, &footprint->files) ||
                              (op_names_earlier(op) && covers(op, &footprint->missed)));
    return matters && !op_table_get(&footprint->known, op_range_hash(range), 0);
}

bool op_footprint_is_within(const struct op_footprint *footprint, struct op_bytes reach)
{
    struct op_cursor entries = op_reach_entries(reach);
    for (struct op_reach_entry entry; op_reach_next(&entries, &entry);) {
        bool is_dated_back = entry.earliest <= footprint->horizon;
        if (op_footprint_has_scope(footprint, entry.scope) &&
            (op_reach_overlaps(&entry, &footprint->files) ||
             (is_dated_back
                  ? op_reach_overlaps(&entry, &footprint->anonymous)
                  : entry.names_earlier && op_reach_overlaps(&entry, &footprint->missed))))
            return true;
    }
    return false;
}

void op_footprint_put(struct op_buffer *out, const struct op_footprint *footprint)
{
    op_buffer_uleb(out, footprint->horizon);
    op_buffer_uleb(out, footprint->scopes.count * sizeof(uint64_t));
    for (size_t i = 0; i < footprint->scopes.count; i++)
        op_buffer_u64(out, footprint->scopes.items[i]);
    op_spans_put(out, &footprint->anonymous);
    op_spans_put(out, &footprint->files);
    op_spans_put(out, &footprint->missed);
    size_t position = 0;
    for (const struct op_table_entry *entry; (entry = op_table_next(&footprint->known, &position));)
        op_buffer_u64(out, entry->a);
}

int op_footprint_load(struct op_footprint *footprint, struct op_cursor in)
{
    footprint->horizon = op_cursor_uleb(&in);
    int status = 0;
    for (struct op_cursor scopes = op_frame_block(&in); !status && op_cursor_left(&scopes);)
        status = OP_ARRAY_APPEND(&footprint->scopes, op_cursor_u64(&scopes));
    struct op_spans *lists[] = {&footprint->anonymous, &footprint->files, &footprint->missed};
    for (size_t i = 0; !status && i < OP_COUNT_OF(lists); i++)
        status = op_spans_load(lists[i], op_frame_block(&in));
    while (!status && op_cursor_left(&in))
        status = op_table_put(&footprint->known, op_cursor_u64(&in), 0, 1);
    return !status && in.failed ? -EBADMSG : status;
}

void op_footprint_free(struct op_footprint *footprint)
{
    OP_ARRAY_FREE(&footprint->scopes);
    OP_ARRAY_FREE(&footprint->anonymous);
    OP_ARRAY_FREE(&footprint->files);
    OP_ARRAY_FREE(&footprint->missed);
    op_table_free(&footprint->known);
    OP_ARRAY_FREE(&footprint->sources);
    footprint->horizon = 0;
}
