#include "libsession/format/operations.h"

static struct op_bytes read_bytes(struct op_cursor *in)
{
    struct op_cursor block = op_frame_block(in);
    return (struct op_bytes){block.next, op_cursor_left(&block)};
}

static void read_add(struct op_cursor *in, struct op_stored_operation *stored)
{
    struct op_range_op *op = &stored->op;
    stored->origin = op->start - op_cursor_uleb(in);
    stored->size = op->end + op_cursor_uleb(in) - stored->origin;
    op->label.flags = (uint32_t)op_cursor_uleb(in);
    op->label.name = op_cursor_string(in);
    op->label.image = op_cursor_string(in);
    op->label.file = op_cursor_string(in);
    op->label.line = (uint32_t)op_cursor_uleb(in);
    op->details.lines = read_bytes(in);
    op->details.code = read_bytes(in);
}

bool op_operation_next(struct op_frame *frame, struct op_stored_operation *stored)
{
    struct op_cursor *in = &frame->payload;
    if (!op_cursor_left(in))
        return false;
    uint64_t verb = op_cursor_uleb(in), scope = op_cursor_uleb(in);
    if (scope == OP_SCOPE_PROCESS) {
        stored->process.pid = (uint32_t)op_cursor_uleb(in);
        stored->process.birth += (uint64_t)op_cursor_zigzag(in);
    }
    struct op_range_op *op = &stored->op;
    *op = (struct op_range_op){.verb = (enum op_range_verb)verb,
                               .scope = (enum op_range_scope)scope,
                               .repeated = frame->type == OP_FRAME_REPEATS,
                               .time = op->time,
                               .start = op->start};
    op->time += (uint64_t)op_cursor_zigzag(in);
    stored->serial += (uint64_t)op_cursor_zigzag(in);
    op->start += (uint64_t)op_cursor_zigzag(in);
    op->end = op->start + op_cursor_uleb(in);
    stored->origin = stored->size = 0;
    if (verb == OP_RANGE_ADD)
        read_add(in, stored);
    struct op_cursor extension = op_frame_extension(in, frame->version);
    stored->has_extension = op_cursor_left(&extension);
    stored->is_known = verb <= OP_RANGE_REMOVE && scope <= OP_SCOPE_KERNEL;
    if (!stored->is_known && frame->version == 1)
        op_cursor_fail(in);
    return !in->failed;
}
