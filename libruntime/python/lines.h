/* Decodes the tables in which CPython maps offsets in the bytecode to lines. */
#ifndef LIBRUNTIME_PYTHON_LINES_H
#define LIBRUNTIME_PYTHON_LINES_H

#include "libruntime/inspect/description.h"

/* Adds a row of function 0 for each change of line. Code that has no line keeps the one before. */
void op_python_add_lines(struct op_description_writer *out, uint32_t minor, uint32_t first_line,
                         struct op_cursor table);

#endif
