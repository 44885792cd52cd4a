#include "libsession/read/stored_range.h"

#include <xxhash.h>

#include "libutil/table.h"

uint64_t op_boot_hash(const char *boot_id)
{
    return XXH3_64bits(boot_id, strlen(boot_id));
}

uint64_t op_scope_id(uint64_t boot, enum op_range_scope kind, struct op_process_key process)
{
    if (kind != OP_SCOPE_PROCESS)
        process = (struct op_process_key){0};
    return op_hash_pair((uint64_t)kind << 32 | process.pid, process.birth, boot);
}

struct op_range_parser op_range_parser_start(const struct op_frame *frame)
{
    struct op_range_parser parser = {.in = frame->payload, .version = frame->version};
    parser.boot = op_boot_hash(op_cursor_string(&parser.in));
    return parser;
}

static struct op_bytes read_bytes(struct op_cursor *in)
{
    struct op_cursor block = op_frame_block(in);
    return (struct op_bytes){block.next, op_cursor_left(&block)};
}

static void read_add(struct op_cursor *in, struct op_stored_range *range)
{
    struct op_history_op *op = &range->op;
    op->origin = op->start - op_cursor_uleb(in);
    op->size = op->end + op_cursor_uleb(in) - op->origin;
    op->label.flags = (uint32_t)op_cursor_uleb(in);
    op->label.name = op_cursor_string(in);
    op->label.image = op_cursor_string(in);
    op->label.file = op_cursor_string(in);
    op->label.line = (uint32_t)op_cursor_uleb(in);
    range->details.lines = read_bytes(in);
    range->details.code = read_bytes(in);
}

bool op_range_parser_next(struct op_range_parser *parser)
{
    struct op_cursor *in = &parser->in;
    struct op_stored_range *range = &parser->range;
    while (op_cursor_left(in)) {
        uint64_t verb = op_cursor_uleb(in), kind = op_cursor_uleb(in);
        if (kind == OP_SCOPE_PROCESS) {
            parser->process.pid = (uint32_t)op_cursor_uleb(in);
            parser->process.birth += (uint64_t)op_cursor_zigzag(in);
        }
        struct op_history_op op = {.order = range->op.order, .start = range->op.start};
        op.order.time += (uint64_t)op_cursor_zigzag(in);
        op.order.serial += (uint64_t)op_cursor_zigzag(in);
        op.start += (uint64_t)op_cursor_zigzag(in);
        op.end = op.start + op_cursor_uleb(in);
        range->op = op;
        range->details = (struct op_range_details){0};
        if (verb == OP_RANGE_ADD)
            read_add(in, range);
        struct op_cursor extension = op_frame_extension(in, parser->version);
        bool is_known = verb <= OP_RANGE_REMOVE && kind <= OP_SCOPE_KERNEL;
        parser->has_skipped |= !is_known || op_cursor_left(&extension);
        if (!is_known && parser->version == 1)
            op_cursor_fail(in);
        if (in->failed || !is_known || op.end <= op.start)
            continue;
        range->kind = (enum op_range_scope)kind;
        range->process = parser->process;
        range->scope = op_scope_id(parser->boot, range->kind, range->process);
        return true;
    }
    return false;
}
