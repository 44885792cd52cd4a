/* What runtimes write. Fed in pieces, a parser must find just what it finds in the whole. */
#include "daemon/feeds/jit/parse_client.h"
#include "libruntime/jitdump/jitdump.h"
#include "libruntime/perf_map/perf_map.h"
#include "libruntime/pypy/pypy.h"
#include "tests/fuzz/fuzz.h"

static void put_bytes(struct op_buffer *out, struct op_bytes bytes)
{
    op_buffer_u64(out, bytes.size);
    op_buffer_put(out, bytes.data, bytes.size);
}

static void note_operation(void *context, const struct op_range_op *op)
{
    REQUIRE(op->verb == OP_RANGE_MOVE ||
            (op->start < op->end && op->end - op->start <= OP_RANGE_SIZE_LIMIT));
    REQUIRE(!op->label.name || strlen(op->label.name) < OP_JIT_LINE_LIMIT);
    REQUIRE(!op->details.code.size || op->details.code.size == op->end - op->start);
    struct op_cursor table = op_cursor_over(op->details.lines.data, op->details.lines.size);
    struct op_range_line row;
    for (uint32_t last = 0; op_range_line_next(&table, &row); last = row.offset)
        REQUIRE(last <= row.offset && row.offset < op->end - op->start);

    const uint64_t numbers[] = {op->verb, op->time,        op->start,
                                op->end,  op->label.flags, op->label.line};
    op_buffer_put(context, numbers, sizeof numbers);
    op_buffer_string(context, op->label.name);
    op_buffer_string(context, op->label.file);
    put_bytes(context, op->details.lines);
    put_bytes(context, op->details.code);
    put_bytes(context, op->details.unwind);
}

static void note_refusal(void *context, const char *reason)
{
    op_buffer_string(context, reason);
}

static struct op_buffer parse(struct op_jit_parser *parser, struct op_cursor input, size_t piece)
{
    struct op_buffer found = {0};
    struct op_range_sink sink = {&found, note_operation, note_refusal, NULL};
    for (size_t offered = 0; offered < op_cursor_left(&input);) {
        offered = OP_MIN(offered + piece, op_cursor_left(&input));
        if (offered < parser->wanted)
            continue;
        void *bytes = fuzz_copy(op_cursor_over(input.next, offered));
        size_t used = parser->feed(parser, bytes, offered, &sink);
        free(bytes);
        REQUIRE(used <= offered);
        op_cursor_bytes(&input, used);
        offered -= used;
    }
    if (parser->finish)
        parser->finish(parser, &sink);
    parser->destroy(parser);
    return found;
}

static void compare(struct op_jit_parser *(*create)(void), struct op_cursor input)
{
    size_t size = op_cursor_left(&input);
    struct op_buffer whole = parse(create(), input, size);
    struct op_buffer pieces = parse(create(), input, 1 + size % 61);
    REQUIRE(whole.size == pieces.size &&
            (!whole.size || !memcmp(whole.data, pieces.data, whole.size)));
    op_buffer_free(&whole);
    op_buffer_free(&pieces);
}

FUZZ_TARGET(perf_map)
{
    compare(op_perf_map_parser_create, input);
}

FUZZ_TARGET(pypy_log)
{
    compare(op_pypy_log_parser_create, input);
}

FUZZ_TARGET(jitdump)
{
    compare(op_jitdump_parser_create, input);
}

/* The bytes that are sent come back as the answer. */
__typeof__(op_loader_client_parse) __wrap_op_loader_client_parse;
int __wrap_op_loader_client_parse(struct op_loader_client *client,
                                  const struct op_loader_request *request, const uint64_t *cuts,
                                  const void *bytes, struct op_cursor *answer)
{
    (void)client, (void)cuts;
    *answer = op_cursor_over(bytes, request->parse.size);
    return 0;
}

static bool reach_cut(void *context, size_t cut)
{
    (void)context;
    REQUIRE(cut < 2);
    return !cut;
}

static void read_operation(void *context, const struct op_range_op *op)
{
    REQUIRE(op->scope == OP_SCOPE_PROCESS && !op->pid);
    REQUIRE(op->verb == OP_RANGE_MOVE || op->start < op->end);
    op_buffer_string(context, op->label.name);
    op_buffer_string(context, op->label.file);
    put_bytes(context, op->details.lines);
    put_bytes(context, op->details.code);
    put_bytes(context, op->details.unwind);
}

/* What the daemon reads from a parsing process that was taken over. */
FUZZ_TARGET(parser_answers)
{
    static const uint64_t cuts[2];
    struct op_parse_client client;
    struct op_remote_parser parser = {0};
    struct op_buffer found = {0};
    struct op_parse_input request_input = {.bytes = {input.next, op_cursor_left(&input)},
                                           .cuts = cuts,
                                           .cut_count = OP_COUNT_OF(cuts),
                                           .begin_cut = reach_cut};
    REQUIRE(!op_parse_client_open(&client, NULL));
    ssize_t used =
        op_remote_parser_feed(&client, &parser, &request_input,
                              &(struct op_range_sink){&found, read_operation, note_refusal, NULL});
    REQUIRE(used <= (ssize_t)request_input.bytes.size);
    op_parse_client_close(&client);
    op_buffer_free(&found);
}
