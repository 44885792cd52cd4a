/* Describes an address in generated code that is neither a Java method nor the interpreter. */
#ifndef LIBRUNTIME_JAVA_STUB_H
#define LIBRUNTIME_JAVA_STUB_H

#include "libruntime/inspect/description.h"
#include "libruntime/java/tables.h"

/* Answers OP_HOTSPOT_STUB and OP_HOTSPOT_STUB_RETURN. */
bool op_hotspot_describe_stub(const struct op_hotspot *vm, struct op_memory *memory,
                              const struct op_question *question,
                              struct op_description_writer *out);

#endif
