/*
 * Decodes the lines of a piece of Ruby's bytecode. They are in two tables. The entries each begin
 * with a line. The index says, for each word of bytecode, how many entries begin at or before it.
 */
#ifndef LIBRUNTIME_RUBY_LINES_H
#define LIBRUNTIME_RUBY_LINES_H

#include "libruntime/inspect/description.h"

/* Adds the rows of function 0. The position of a word is its number plus one. */
void op_ruby_add_lines(struct op_description_writer *out, struct op_cursor entries,
                       struct op_cursor index);

#endif
