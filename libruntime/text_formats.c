/* The two formats that are lines of text: perf maps, and PyPy's log of backend addresses. */
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "libruntime/parser.h"
#include "libutil/line_reader.h"
#include "libutil/text.h"

struct text_parser {
    struct op_jit_parser base;
    void (*parse_line)(struct text_parser *parser, char *line, const struct op_jit_sink *sink);
    struct op_line_reader lines;
    struct op_buffer line, file;
    /* PyPy spreads a range over several lines. */
    struct op_buffer name;
    uint64_t start;
    uint32_t source_line;
};

static char *skip_blanks(char *text)
{
    return text + strspn(text, " \t");
}

static bool take_hex(char **text, uint64_t *value)
{
    size_t length = strcspn(*text, " \t");
    if (!op_parse_hex(*text, length, value))
        return false;
    *text = skip_blanks(*text + length);
    return true;
}

static bool take_words(char **text, const char *words)
{
    size_t length = strlen(words);
    if (strncasecmp(*text, words, length) != 0)
        return false;
    *text = skip_blanks(*text + length);
    return true;
}

static void parse_map_line(struct text_parser *parser, char *line, const struct op_jit_sink *sink)
{
    uint64_t start, size;
    struct op_range_op op;
    if (!take_hex(&line, &start) || !take_hex(&line, &size) || !*line) {
        sink->refusal(sink->context, "a line is not START SIZE NAME, with both numbers in hex");
    } else if (op_jit_range(&op, OP_RANGE_ADD, start, size, sink)) {
        op.label.name = line;
        op_jit_locate(&op.label, &parser->file);
        sink->operation(sink->context, &op);
    }
}

/* `place` is "FUNCTION;FILE:FIRST-LINE~#OFFSET OPCODE" for Python code, and free text otherwise. */
static void name_loop(struct text_parser *parser, char *place)
{
    char *file = strchr(place, ';'), *tilde = strrchr(place, '~');
    char *dash = file && tilde > file ? memrchr(file, '-', (size_t)(tilde - file)) : NULL;
    char *colon = dash ? memrchr(file, ':', (size_t)(dash - file)) : NULL;
    uint64_t line;
    if (!colon || !op_parse_decimal(dash + 1, (size_t)(tilde - dash - 1), &line)) {
        op_buffer_printf(&parser->name, "pypy:%s", place);
        return;
    }
    *file++ = *colon = '\0';
    parser->source_line = (uint32_t)line;
    op_buffer_printf(&parser->file, "%s", file);
    op_buffer_printf(&parser->name, "pypy:%s %s:%" PRIu32, place, file, parser->source_line);
}

static void forget_block(struct text_parser *parser)
{
    op_buffer_clear(&parser->name);
    op_buffer_clear(&parser->file);
    parser->start = parser->source_line = 0;
}

static void parse_pypy_line(struct text_parser *parser, char *line, const struct op_jit_sink *sink)
{
    uint64_t address;
    if (take_words(&line, "Loop ")) {
        char *open = strchr(line, '('), *close = open ? strcasestr(open, ") has address") : NULL;
        forget_block(parser);
        if (close) {
            *close = '\0';
            name_loop(parser, open + 1);
        }
    } else if (take_words(&line, "bridge out of Guard ")) {
        forget_block(parser);
        if (take_hex(&line, &address))
            op_buffer_printf(&parser->name, "pypy:bridge from guard 0x%" PRIx64, address);
    } else if (take_words(&line, "function:") || take_words(&line, "jump target:")) {
        if (take_hex(&line, &address))
            parser->start = address;
    } else if (take_words(&line, "end:") && take_hex(&line, &address)) {
        struct op_range_op op;
        const char *name = op_buffer_text(&parser->name), *file = op_buffer_text(&parser->file);
        if (*name && parser->start &&
            op_jit_range(&op, OP_RANGE_ADD, parser->start, address - parser->start, sink)) {
            op.label.name = name;
            op.label.file = *file ? file : NULL;
            op.label.line = parser->source_line;
            sink->operation(sink->context, &op);
        }
        forget_block(parser);
    }
}

static void handle_line(struct text_parser *parser, struct op_line line,
                        const struct op_jit_sink *sink)
{
    if (line.overlong) {
        sink->refusal(sink->context, "a line is longer than 8,192 bytes");
        return;
    }
    /* A writer that carries on after a truncation leaves a hole before its next line. */
    for (; line.length && !*line.text; line.length--)
        line.text++;
    while (line.length && isspace((unsigned char)line.text[line.length - 1]))
        line.length--;
    char *copy = (char *)op_buffer_room(&parser->line, line.length + 1);
    if (!copy) {
        op_buffer_clear(&parser->line);
        sink->refusal(sink->context, "out of memory");
        return;
    }
    memcpy(copy, line.text, line.length);
    copy[line.length] = '\0';
    for (char *part; (part = strsep(&copy, "\r"));) {
        part = skip_blanks(part);
        if (*part && *part != '#')
            parser->parse_line(parser, part, sink);
    }
}

static size_t feed(struct op_jit_parser *base, const void *bytes, size_t size,
                   const struct op_jit_sink *sink)
{
    struct text_parser *parser = (struct text_parser *)base;
    op_line_reader_feed(&parser->lines, bytes, size);
    for (struct op_line line; op_line_reader_next(&parser->lines, &line);)
        handle_line(parser, line, sink);
    return size;
}

static void finish(struct op_jit_parser *base, const struct op_jit_sink *sink)
{
    struct text_parser *parser = (struct text_parser *)base;
    struct op_line line;
    if (op_line_reader_finish(&parser->lines, &line))
        handle_line(parser, line, sink);
}

static void destroy(struct op_jit_parser *base)
{
    struct text_parser *parser = (struct text_parser *)base;
    op_line_reader_free(&parser->lines);
    op_buffer_free(&parser->line);
    op_buffer_free(&parser->file);
    op_buffer_free(&parser->name);
    free(parser);
}

static struct op_jit_parser *create(void (*parse_line)(struct text_parser *, char *,
                                                       const struct op_jit_sink *))
{
    struct text_parser *parser = malloc(sizeof *parser);
    if (!parser)
        return NULL;
    *parser = (struct text_parser){
        .base = {.feed = feed, .finish = finish, .destroy = destroy, .wanted = 1},
        .parse_line = parse_line,
        .lines.limit = OP_JIT_LINE_LIMIT,
    };
    return &parser->base;
}

struct op_jit_parser *op_perf_map_parser_create(void)
{
    return create(parse_map_line);
}

struct op_jit_parser *op_pypy_log_parser_create(void)
{
    return create(parse_pypy_line);
}
