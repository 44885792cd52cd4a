/*
 * The records with a function's lines and unwind data come before its load record. They are left
 * unconsumed until that has come too, so the parser holds almost nothing between two feeds.
 */
#include "libruntime/jitdump/jitdump.h"

#include "libimage/unwind/compile.h"
#include "libruntime/jitdump/jitdump_lines.h"
#include "libruntime/runtimes.h"
#include "libutil/cursor.h"
#include "libutil/jitdump_format.h"

/* Of a longer record only this much is read, which is enough to name a load. */
#define RECORD_LIMIT (UINT32_C(4) << 20)
/* A larger scratch buffer is freed after each feed, since many jitdumps may be open. */
#define KEPT_BUFFER_LIMIT 16384

struct jitdump_parser {
    struct op_jit_parser base;
    bool swap;
    uint32_t machine;
    enum {
        AT_START,
        IN_RECORDS,
        DAMAGED /* bytes are skipped until another header turns up */
    } state;
    uint64_t to_skip;
    /* In the bytes being fed: the first record that describes the next load, and their bodies. */
    const uint8_t *descriptions;
    struct op_cursor debug_info, source, unwinding;
    struct op_jitdump_lines lines;
    struct op_buffer name, file, unwind_table;
};

static struct op_cursor cursor_on(const struct jitdump_parser *parser, const void *bytes,
                                  size_t size)
{
    struct op_cursor cursor = op_cursor_over(bytes, size);
    cursor.swap = parser->swap;
    return cursor;
}

static void forget_descriptions(struct jitdump_parser *parser)
{
    parser->descriptions = NULL;
    parser->debug_info = parser->source = parser->unwinding = op_cursor_over(NULL, 0);
}

static void add_lines(struct jitdump_parser *parser, struct op_range_op *load,
                      const struct op_range_sink *sink)
{
    bool intact = true;
    if (op_cursor_left(&parser->source))
        intact = op_jitdump_lines_from_source(&parser->lines, parser->source, load);
    if (op_cursor_left(&parser->debug_info) && !load->details.lines.size)
        intact = op_jitdump_lines_from_debug_info(&parser->lines, parser->debug_info, load);
    if (!intact)
        sink->refuse(sink->context, "a line table is damaged, or over 1 MiB");
}

static void add_unwinding(struct jitdump_parser *parser, struct op_range_op *load,
                          const struct op_range_sink *sink)
{
    struct op_buffer *table = &parser->unwind_table;
    size_t size = op_cursor_left(&parser->unwinding);
    if (!size || parser->swap)
        return;
    op_buffer_clear(table);
    int status = op_unwind_compile_jitdump(parser->machine, parser->unwinding.next, size,
                                           load->end - load->start, table, NULL);
    if (!status)
        load->details.unwind = (struct op_bytes){table->data, table->size};
    else if (status != -ENOTSUP)
        sink->refuse(sink->context, "unwind data is damaged");
}

static void read_load(struct jitdump_parser *parser, struct op_cursor *body, uint64_t time,
                      const struct op_range_sink *sink)
{
    op_cursor_bytes(body, 16); /* pid, tid and vma */
    uint64_t start = op_cursor_u64(body), size = op_cursor_u64(body);
    op_cursor_u64(body); /* the index */
    const char *name = op_cursor_string(body);
    struct op_range_op op;
    if (body->failed || !op_jit_range(&op, OP_RANGE_ADD, start, size, sink))
        return;

    op_buffer_clear(&parser->name);
    op_buffer_put(&parser->name, name, strnlen(name, OP_JIT_LINE_LIMIT - 1));
    name = op_buffer_text(&parser->name);
    op.time = time;
    op.label.name = *name ? name : NULL;
    op.label.flags = OP_RANGE_EXACT;
    if (op.label.name)
        op_runtime_find_source(&op.label, &parser->file);
    if (op.label.file && parser->lines.from_v8)
        op_js_script_paths_add(&parser->lines.scripts, op.label.file);
    if (size <= op_cursor_left(body))
        op.details.code = (struct op_bytes){op_cursor_bytes(body, size), size};
    add_lines(parser, &op, sink);
    add_unwinding(parser, &op, sink);
    sink->put(sink->context, &op);
}

static void read_move(struct op_cursor *body, uint64_t time, const struct op_range_sink *sink)
{
    op_cursor_bytes(body, 16); /* pid, tid and vma */
    uint64_t from = op_cursor_u64(body), to = op_cursor_u64(body), size = op_cursor_u64(body);
    struct op_range_op op;
    if (body->failed || from == to || !op_jit_range(&op, OP_RANGE_MOVE, to, size ? size : 1, sink))
        return;
    op.time = time;
    op.start = from;
    op.end = to;
    sink->put(sink->context, &op);
}

static void read_unload(struct op_cursor *body, uint64_t time, const struct op_range_sink *sink)
{
    if (op_cursor_u32(body) != OP_JITDUMP_OWN_VERSION)
        return;
    op_cursor_u32(body); /* flags */
    uint64_t start = op_cursor_u64(body), size = op_cursor_u64(body);
    struct op_range_op op;
    if (body->failed || !op_jit_range(&op, OP_RANGE_REMOVE, start, size, sink))
        return;
    op.time = time;
    sink->put(sink->context, &op);
}

static void keep_for_next_load(struct jitdump_parser *parser, const uint8_t *record,
                               struct op_cursor *slot, struct op_cursor body)
{
    *slot = body;
    if (!parser->descriptions)
        parser->descriptions = record;
}

static void read_record(struct jitdump_parser *parser, struct op_cursor record,
                        const struct op_range_sink *sink)
{
    const uint8_t *start = record.next;
    if (parser->descriptions && (size_t)(start - parser->descriptions) > 2 * (size_t)RECORD_LIMIT)
        forget_descriptions(parser);
    uint32_t type = op_cursor_u32(&record);
    op_cursor_u32(&record); /* the size */
    uint64_t time = op_cursor_u64(&record);
    switch (type) {
    case OP_JITDUMP_LOAD:
        read_load(parser, &record, time, sink);
        break;
    case OP_JITDUMP_MOVE:
        read_move(&record, time, sink);
        break;
    case OP_JITDUMP_UNLOAD:
        read_unload(&record, time, sink);
        break;
    case OP_JITDUMP_DEBUG_INFO:
        keep_for_next_load(parser, start, &parser->debug_info, record);
        return;
    case OP_JITDUMP_SOURCE:
        keep_for_next_load(parser, start, &parser->source, record);
        return;
    case OP_JITDUMP_UNWINDING:
        keep_for_next_load(parser, start, &parser->unwinding, record);
        return;
    default:
        return;
    }
    forget_descriptions(parser);
    if (record.failed)
        sink->refuse(sink->context, "a record is too short for its type");
}

static void read_header(struct jitdump_parser *parser, struct op_cursor *input)
{
    struct op_cursor header = op_cursor_take(input, OP_JITDUMP_HEADER_SIZE);
    header.swap = false;
    header.swap = parser->swap = op_cursor_u32(&header) != OP_JITDUMP_MAGIC;
    op_cursor_u32(&header); /* the version */
    uint32_t size = op_cursor_u32(&header);
    parser->machine = op_cursor_u32(&header);
    parser->lines.from_v8 = op_cursor_u32(&header) == OP_JS_JITDUMP_PADDING;
    /* The pid is not to be trusted, the time is of no fixed clock, and the flags can be junk. */
    parser->to_skip = size > OP_JITDUMP_HEADER_SIZE ? size - OP_JITDUMP_HEADER_SIZE : 0;
    parser->state = IN_RECORDS;
    forget_descriptions(parser);
}

/* Reads one header or record. Returns 0, or how many bytes it needs if there are too few. */
static size_t step(struct jitdump_parser *parser, struct op_cursor *input,
                   const struct op_range_sink *sink)
{
    uint64_t skipped = OP_MIN(parser->to_skip, op_cursor_left(input));
    op_cursor_bytes(input, skipped);
    parser->to_skip -= skipped;

    size_t left = op_cursor_left(input);
    if (left < OP_JITDUMP_PREFIX_SIZE)
        return OP_JITDUMP_PREFIX_SIZE;
    struct op_cursor prefix = cursor_on(parser, input->next, left);
    uint32_t type = op_cursor_u32(&prefix), size = op_cursor_u32(&prefix);

    /* A writer that starts over may append its new header. */
    if (type == OP_JITDUMP_MAGIC || type == __builtin_bswap32(OP_JITDUMP_MAGIC)) {
        if (left < OP_JITDUMP_HEADER_SIZE)
            return OP_JITDUMP_HEADER_SIZE;
        read_header(parser, input);
    } else if (parser->state == DAMAGED) {
        op_cursor_u8(input);
    } else if (!type && !size) {
        return OP_JITDUMP_PREFIX_SIZE; /* room that the writer has set aside, and will fill */
    } else if (parser->state == AT_START || size < OP_JITDUMP_PREFIX_SIZE) {
        sink->refuse(sink->context, parser->state == AT_START
                                        ? "it does not begin with a jitdump header"
                                        : "a record's size is impossible, so the rest is lost");
        parser->state = DAMAGED;
        forget_descriptions(parser);
    } else {
        uint32_t used = OP_MIN(size, RECORD_LIMIT);
        if (left < used)
            return used;
        parser->to_skip = size - used;
        read_record(parser, cursor_on(parser, op_cursor_bytes(input, used), used), sink);
        if (used < size) {
            sink->refuse(sink->context, "a record is over 4 MiB, so only its start is used");
            forget_descriptions(parser);
        }
    }
    return 0;
}

static void free_if_big(struct op_buffer *buffer)
{
    if (buffer->capacity > KEPT_BUFFER_LIMIT)
        op_buffer_free(buffer);
}

static size_t feed(struct op_jit_parser *base, const void *bytes, size_t size,
                   const struct op_range_sink *sink)
{
    struct jitdump_parser *parser = (struct jitdump_parser *)base;
    struct op_cursor input = op_cursor_over(bytes, size);
    forget_descriptions(parser);
    do
        base->wanted = step(parser, &input, sink);
    while (!base->wanted);
    free_if_big(&parser->lines.table);
    free_if_big(&parser->unwind_table);

    size_t put_back = parser->descriptions ? (size_t)(input.next - parser->descriptions) : 0;
    base->wanted += put_back;
    return size - op_cursor_left(&input) - put_back;
}

static void destroy(struct op_jit_parser *base)
{
    struct jitdump_parser *parser = (struct jitdump_parser *)base;
    op_buffer_free(&parser->name);
    op_buffer_free(&parser->file);
    op_buffer_free(&parser->unwind_table);
    op_buffer_free(&parser->lines.table);
    op_js_script_paths_free(&parser->lines.scripts);
    free(parser);
}

struct op_jit_parser *op_jitdump_parser_create(void)
{
    struct jitdump_parser *parser = calloc(1, sizeof *parser);
    if (!parser)
        return NULL;
    parser->base =
        (struct op_jit_parser){.feed = feed, .destroy = destroy, .wanted = OP_JITDUMP_PREFIX_SIZE};
    return &parser->base;
}
