/*
 * Cuts a stream that arrives in any pieces into lines. It drops the line ending (LF or CRLF) and a
 * UTF-8 byte order mark at the start of a line, and holds back a last line until its newline comes.
 */
#ifndef LIBUTIL_LINE_READER_H
#define LIBUTIL_LINE_READER_H

#include <stdbool.h>
#include <stddef.h>

#include "libutil/buffer.h"

struct op_line {
    const char *text; /* not NUL-ended, may hold NULs; valid until the next call */
    size_t length;
    bool overlong; /* the line passed the limit, and this is only its start */
};

/* Start with {.limit = N}, the most bytes in a line with its newline. */
struct op_line_reader {
    size_t limit;
    const char *next, *end;
    struct op_buffer partial;
    bool delivered, overflowed;
};

void op_line_reader_free(struct op_line_reader *reader);
/* Lends the reader more input, until op_line_reader_next() has returned false. */
void op_line_reader_feed(struct op_line_reader *reader, const void *bytes, size_t size);
bool op_line_reader_next(struct op_line_reader *reader, struct op_line *line);
/* At the end of a stream: yields the unterminated line, if any. The reader can then start anew. */
bool op_line_reader_finish(struct op_line_reader *reader, struct op_line *line);

/* Turns each CR that no LF follows into an LF, so that a file with such line ends can be read. */
void op_replace_lone_cr(char *text, size_t size);

#endif
