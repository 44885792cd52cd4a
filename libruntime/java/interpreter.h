/*
 * HotSpot's interpreter is generated code that keeps each method's frame in rbp. This finds the few
 * spans in which it does not, because it is building a frame or has just dropped one.
 */
#ifndef LIBRUNTIME_JAVA_INTERPRETER_H
#define LIBRUNTIME_JAVA_INTERPRETER_H

#include "libruntime/inspect/description.h"
#include "libruntime/java/layout.h"
#include "libruntime/java/tables.h"

/* Sets the interpreter's bounds in the layout. Returns false until all of it has been generated. */
bool op_hotspot_find_interpreter(const struct op_hotspot *vm, struct op_memory *memory,
                                 struct op_hotspot_layout *layout);
/* Answers OP_HOTSPOT_INTERPRETER. The description's one function is the interpreter itself. */
bool op_hotspot_describe_interpreter(const struct op_hotspot *vm, struct op_memory *memory,
                                     const struct op_hotspot_layout *layout,
                                     struct op_description_writer *out);

#endif
