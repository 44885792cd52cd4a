/* Builds the lines of a text table from cells, which may hold anyone's text. */
#ifndef LIBEXPORT_LINE_H
#define LIBEXPORT_LINE_H

#include <stdio.h>

#include "libutil/buffer.h"

/* Set `output` and zero the rest. */
struct op_line {
    FILE *output;
    size_t padding; /* blanks to write before the next cell, so that no line ends in blanks */
    struct op_buffer text;
};

/* Appends a cell, whole and escaped. Its width includes the blank that follows it. */
void op_line_put(struct op_line *line, const char *text, size_t width);
/* Does the same with a suffix of our own. */
void op_line_put_joined(struct op_line *line, const char *text, const char *suffix, size_t width);
/* Writes the line, and begins the next. */
void op_line_end(struct op_line *line);
/* Frees the line. Returns 0, or -ENOMEM if one could not be made. */
int op_line_free(struct op_line *line);

#endif
