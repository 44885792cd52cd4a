/* Unwind rules for Go's code, from the frame sizes in its table of functions. */
#ifndef LIBIMAGE_UNWIND_GO_H
#define LIBIMAGE_UNWIND_GO_H

#include "libimage/go/pclntab.h"
#include "libimage/unwind/table.h"

/* Adds the rules of a function whose code lies at `offset` in its file. */
void op_go_compile_function(const struct op_go_table *table, const struct op_go_function *function,
                            uint64_t offset, struct op_unwind_builder *builder);
/*
 * For a function of Go's runtime that begins a stack or moves to another, returns the kind that all
 * its rules must have, and otherwise OP_UNWIND_NO_RULE. Go's .debug_frame describes those functions
 * as plain calls, although the words above their frames are stale. `name` may be NULL.
 */
enum op_unwind_kind op_go_runtime_kind(const char *name);

#endif
