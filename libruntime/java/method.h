/* Reads a Java method's name, source file and lines from HotSpot's metadata. */
#ifndef LIBRUNTIME_JAVA_METHOD_H
#define LIBRUNTIME_JAVA_METHOD_H

#include "libruntime/inspect/description.h"
#include "libruntime/java/layout.h"
#include "libruntime/java/tables.h"
#include "libutil/array.h"

struct op_hotspot_line {
    uint32_t index, line; /* the line begins at this bytecode index */
};

struct op_hotspot_method {
    uint32_t function; /* its index in the description */
    OP_ARRAY(struct op_hotspot_line)
    lines; /* sorted; the caller frees them, also after a failure */
    struct op_hotspot_bytecodes bytecodes;
    uint64_t pool;
    struct op_guard guards[OP_GUARD_LIMIT]; /* they hold until its class is unloaded */
};

/* Reads the Method at `address`, and adds it to the description as a function. */
bool op_hotspot_add_method(const struct op_hotspot *vm, struct op_memory *memory, uint64_t address,
                           struct op_description_writer *out, struct op_hotspot_method *method);
/* Returns the line of a bytecode index, or 0. */
uint32_t op_hotspot_line_at(const struct op_hotspot_method *method, uint32_t index);

/* Answers OP_HOTSPOT_METHOD. */
bool op_hotspot_describe_method(const struct op_hotspot *vm, struct op_memory *memory,
                                const struct op_question *question,
                                struct op_description_writer *out);

/* Reads a number in the encoding of HotSpot's line tables and debug information, UNSIGNED5. */
uint32_t op_hotspot_read_number(const struct op_hotspot *vm, struct op_cursor *in);

#endif
