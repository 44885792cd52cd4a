/* Describes the code that V8 makes at run time: bytecode, and the machine code of every tier. */
#ifndef LIBRUNTIME_JS_CODE_H
#define LIBRUNTIME_JS_CODE_H

#include "libruntime/js/functions.h"
#include "libruntime/js/owners.h"

/* What the sandbox keeps of one process's objects. */
struct op_v8_objects {
    struct op_v8_heap heap;
    struct op_v8_scripts scripts;
    struct op_v8_owners owners;
};

/* Returns the start of the machine code that holds an aligned address, and adds guards, or 0. */
uint64_t op_v8_locate_code(struct op_v8_heap *heap, uint64_t address,
                           struct op_description_writer *out);
/* These answer OP_V8_ASK_CODE and OP_V8_ASK_BYTECODE. */
bool op_v8_describe_code(struct op_v8_objects *objects, const struct op_question *question,
                         struct op_description_writer *out);
bool op_v8_describe_bytecode(struct op_v8_objects *objects, const struct op_question *question,
                             struct op_description_writer *out);

#endif
