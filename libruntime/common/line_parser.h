/* What the parsers of formats that are lines of text share. */
#ifndef LIBRUNTIME_COMMON_LINE_PARSER_H
#define LIBRUNTIME_COMMON_LINE_PARSER_H

#include "libruntime/common/parser.h"

/* A format's notes on the range that it is reading, which may take several lines. */
struct op_range_draft {
    struct op_buffer name, file;
    uint64_t start;
    uint32_t line;
};

/* Gets each line that is neither empty nor a comment, trimmed. It may change the line. */
typedef void op_line_handler(struct op_range_draft *draft, char *line,
                             const struct op_range_sink *sink);

/* Returns NULL when memory runs out. */
struct op_jit_parser *op_line_parser_create(op_line_handler *handle);

/* If the text begins with what they look for, these step over it and the blanks that follow. */
bool op_line_take_hex(char **text, uint64_t *value);
bool op_line_take_words(char **text, const char *words);

#endif
