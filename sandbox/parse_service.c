#include "sandbox/parse_service.h"

#include <errno.h>

#include "libruntime/jitdump/jitdump.h"
#include "libruntime/perf_map/perf_map.h"
#include "libruntime/pypy/pypy.h"

enum {
    REFUSAL_LIMIT = 16 /* the refusals in one answer; the daemon would not log further ones */
};

struct answer {
    struct op_buffer *bytes;
    unsigned refusals;
};

static void put_bytes(struct op_buffer *answer, struct op_bytes bytes)
{
    op_buffer_u64(answer, bytes.size);
    op_buffer_put(answer, bytes.data, bytes.size);
}

static void put_operation(void *context, const struct op_range_op *op)
{
    struct op_buffer *answer = ((struct answer *)context)->bytes;
    if (answer->size > OP_LOADER_ANSWER_LIMIT)
        return; /* An answer this large is refused as a whole, so nothing need be added. */
    op_buffer_u8(answer, OP_PARSED_OPERATION);
    op_buffer_u8(answer, (uint8_t)op->verb);
    op_buffer_u64(answer, op->time);
    op_buffer_u64(answer, op->start);
    op_buffer_u64(answer, op->end);
    op_buffer_u8(answer, (uint8_t)op->label.flags);
    op_buffer_u32(answer, op->label.line);
    op_buffer_string(answer, op->label.name);
    op_buffer_string(answer, op->label.file);
    put_bytes(answer, op->details.lines);
    put_bytes(answer, op->details.code);
    put_bytes(answer, op->details.unwind);
}

static void put_refusal(void *context, const char *reason)
{
    struct answer *answer = context;
    if (answer->refusals++ >= REFUSAL_LIMIT)
        return;
    op_buffer_u8(answer->bytes, OP_PARSED_REFUSAL);
    op_buffer_string(answer->bytes, reason);
}

static struct op_jit_parser *add_parser(struct op_parse_service *service,
                                        const struct op_loader_parse *parse)
{
    struct op_jit_parser *parser = parse->format == OP_FORMAT_PERF_MAP ? op_perf_map_parser_create()
                                   : parse->format == OP_FORMAT_PYPY_LOG
                                       ? op_pypy_log_parser_create()
                                       : op_jitdump_parser_create();
    if (parser && op_table_put(&service->parsers, parse->id, 0, (uintptr_t)parser)) {
        parser->destroy(parser);
        return NULL;
    }
    return parser;
}

int op_parse_service_feed(struct op_parse_service *service, const struct op_loader_request *request,
                          const uint64_t *cuts, const uint8_t *bytes, struct op_buffer *answer)
{
    const struct op_loader_parse *parse = &request->parse;
    struct op_jit_parser *parser = parse->is_new
                                       ? add_parser(service, parse)
                                       : op_table_get_pointer(&service->parsers, parse->id, 0);
    if (!parser)
        return parse->is_new ? -ENOMEM : -ESTALE;
    struct op_range_sink sink = {&(struct answer){answer, 0}, put_operation, put_refusal, NULL};
    size_t used = 0;
    for (size_t i = 0; i < request->offset_count; i++) {
        op_buffer_u8(answer, OP_PARSED_CUT);
        if (cuts[i] - used >= parser->wanted)
            used += parser->feed(parser, bytes + used, cuts[i] - used, &sink);
    }
    if (parse->finish && parser->finish)
        parser->finish(parser, &sink);
    op_buffer_u8(answer, OP_PARSED_END);
    op_buffer_u64(answer, used);
    op_buffer_u64(answer, parser->wanted);
    return 0;
}

void op_parse_service_end(struct op_parse_service *service, uint64_t id)
{
    struct op_jit_parser *parser = op_table_get_pointer(&service->parsers, id, 0);
    if (parser) {
        op_table_remove(&service->parsers, id, 0);
        parser->destroy(parser);
    }
}
