/* Describes a compiled Java method: its frame, its lines, and the methods inlined into it. */
#ifndef LIBRUNTIME_JAVA_COMPILED_H
#define LIBRUNTIME_JAVA_COMPILED_H

#include "libruntime/inspect/description.h"
#include "libruntime/java/tables.h"

/* Answers OP_HOTSPOT_COMPILED. Position 0 stands for the method itself, at its first line. */
bool op_hotspot_describe_compiled(const struct op_hotspot *vm, struct op_memory *memory,
                                  const struct op_question *question,
                                  struct op_description_writer *out);

#endif
