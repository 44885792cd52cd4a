#include "libruntime/common/line_parser.h"

#include <ctype.h>

#include "libutil/line_reader.h"
#include "libutil/text.h"

struct line_parser {
    struct op_jit_parser base;
    op_line_handler *handle;
    struct op_line_reader lines;
    struct op_buffer line;
    struct op_range_draft draft;
};

static char *skip_blanks(char *text)
{
    return text + strspn(text, " \t");
}

bool op_line_take_hex(char **text, uint64_t *value)
{
    size_t length = strcspn(*text, " \t");
    if (!op_parse_hex(*text, length, value))
        return false;
    *text = skip_blanks(*text + length);
    return true;
}

bool op_line_take_words(char **text, const char *words)
{
    size_t length = strlen(words);
    if (strncasecmp(*text, words, length) != 0)
        return false;
    *text = skip_blanks(*text + length);
    return true;
}

static void handle_line(struct line_parser *parser, struct op_line line,
                        const struct op_range_sink *sink)
{
    if (line.overlong) {
        sink->refuse(sink->context, "a line is longer than 8,192 bytes");
        return;
    }
    /* A writer that carries on after a truncation leaves NULs before its next line. */
    for (; line.length && !*line.text; line.length--)
        line.text++;
    while (line.length && isspace((unsigned char)line.text[line.length - 1]))
        line.length--;
    char *copy = (char *)op_buffer_room(&parser->line, line.length + 1);
    if (!copy) {
        op_buffer_clear(&parser->line);
        sink->refuse(sink->context, "out of memory");
        return;
    }
    memcpy(copy, line.text, line.length);
    copy[line.length] = '\0';
    /* A lone CR ends a line too. */
    for (char *part; (part = strsep(&copy, "\r"));) {
        part = skip_blanks(part);
        if (*part && *part != '#')
            parser->handle(&parser->draft, part, sink);
    }
}

static size_t feed(struct op_jit_parser *base, const void *bytes, size_t size,
                   const struct op_range_sink *sink)
{
    struct line_parser *parser = (struct line_parser *)base;
    op_line_reader_feed(&parser->lines, bytes, size);
    for (struct op_line line; op_line_reader_next(&parser->lines, &line);)
        handle_line(parser, line, sink);
    return size;
}

static void finish(struct op_jit_parser *base, const struct op_range_sink *sink)
{
    struct line_parser *parser = (struct line_parser *)base;
    struct op_line line;
    if (op_line_reader_finish(&parser->lines, &line))
        handle_line(parser, line, sink);
}

static void destroy(struct op_jit_parser *base)
{
    struct line_parser *parser = (struct line_parser *)base;
    op_line_reader_free(&parser->lines);
    op_buffer_free(&parser->line);
    op_buffer_free(&parser->draft.file);
    op_buffer_free(&parser->draft.name);
    free(parser);
}

struct op_jit_parser *op_line_parser_create(op_line_handler *handle)
{
    struct line_parser *parser = malloc(sizeof *parser);
    if (!parser)
        return NULL;
    *parser = (struct line_parser){
        .base = {.feed = feed, .finish = finish, .destroy = destroy, .wanted = 1},
        .handle = handle,
        .lines.limit = OP_JIT_LINE_LIMIT,
    };
    return &parser->base;
}
