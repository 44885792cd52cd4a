/* The table of the runtimes that we know, and the questions that are asked of all of them. */
#ifndef LIBRUNTIME_RUNTIMES_H
#define LIBRUNTIME_RUNTIMES_H

#include "libruntime/common/runtime.h"
#include "libutil/range_op.h"

/* It ends with NULL. */
extern const struct op_runtime *const op_runtimes[];

/* The runtime whose executable has this base name, such as "python3.12", or NULL. */
const struct op_runtime *op_runtime_of_program(const char *program);
/* Sets the label's file and line if its name holds them. The file is then kept in `storage`. */
void op_runtime_find_source(struct op_range_label *label, struct op_buffer *storage);

#endif
