/* The text files of /proc and /sys. `root` is a descriptor of "/", or of a test's stand-in. */
#ifndef LIBPROC_LINES_H
#define LIBPROC_LINES_H

#include <stdbool.h>
#include <stdint.h>

/* The line has no line ending, and may be changed in place. Anything but 0 ends the reading. */
typedef int op_line_visitor(void *context, char *line);

/* Visits each line of up to 16 KiB. Returns 0, the visitor's result or a negative errno. */
int op_visit_lines(int root, const char *path, op_line_visitor *visit, void *context);
/* Reads a file that holds one decimal number. */
bool op_read_number(int root, const char *path, int64_t *value);

/* Cuts off the next blank-separated word in place; "" at the end of the line. */
char *op_take_word(char **rest);
/* These take the next word. They return false unless all of it is a number. */
bool op_take_decimal(char **rest, uint64_t *value);
bool op_take_hex(char **rest, uint64_t *value);

#endif
