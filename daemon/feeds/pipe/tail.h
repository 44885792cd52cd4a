/* Reads the lines of a file that may grow, and knows where each one lies. */
#ifndef DAEMON_FEEDS_PIPE_TAIL_H
#define DAEMON_FEEDS_PIPE_TAIL_H

#include <stdint.h>

#include "libutil/line_reader.h"

/* [start, end) is the line's place in the file, with its newline. */
typedef void op_tail_visitor(void *context, const struct op_line *line, uint64_t start,
                             uint64_t end);

/* What to do with a last line that has no newline: its writer may not have finished it. */
enum op_last_line {
    OP_LAST_LINE_WAITS,
    OP_LAST_LINE_IF_VALID,
    OP_LAST_LINE_COUNTS
};

/* Visits the lines in [*offset, end), and moves `*offset` past them. 0 or a negative errno. */
int op_tail_read(int fd, uint64_t *offset, uint64_t end, enum op_last_line last,
                 op_tail_visitor *visit, void *context);

#endif
