/* What the stepper asks about a V8 process, and the data in the descriptions that it gets back. */
#ifndef LIBRUNTIME_JS_ANSWERS_H
#define LIBRUNTIME_JS_ANSWERS_H

#include "libruntime/inspect/description.h"

/* The attachment's layout. */
struct op_v8_layout {
    uint64_t file_start, file_size;
    uint64_t builtins_start, builtins_size; /* the machine code of the builtins, in that file */
    uint64_t has_symbols;                   /* the file's symbols name the builtins */
};

enum op_v8_question {
    /* All builtins as one piece of code. The address is 0, and the data are spans. */
    OP_V8_ASK_BUILTINS,
    /* Does this page belong to a copy of the builtins? The data are a struct op_v8_location. */
    OP_V8_ASK_PAGE,
    /* What code holds these OP_V8_CODE_ALIGNMENT bytes? The data are a struct op_v8_location. */
    OP_V8_ASK_LOCATION,
    /* The machine code that starts at the address. The data are spans. The hint is the JSFunction
     * in its frame, if there is one. */
    OP_V8_ASK_CODE,
    /* A BytecodeArray, with the same hint. The data are a struct op_v8_bytecode. */
    OP_V8_ASK_BYTECODE,
};

enum {
    OP_V8_CODE_ALIGNMENT = 64,
    OP_V8_PAGE_SIZE = 4096,
};

struct op_v8_location {
    uint64_t start; /* of the code, or 0 if it is none of V8's */
    uint64_t is_builtins;
};

/* The offsets that a frame of this bytecode can hold. They count from the array's tagged address,
 * and are the positions of the description's rows. */
struct op_v8_bytecode {
    uint64_t first, last;
};

/* Whose frame the frame pointer points at when an instruction is interrupted. */
enum op_v8_frame_state {
    OP_V8_FRAMED,      /* this code's own */
    OP_V8_BARE,        /* its caller's; the return address is at or near the top of the stack */
    OP_V8_IN_REGISTER, /* its caller's; the return address has been popped */
    /* A builtin has paths with and without a frame. It has one if the frame is of its own sort. */
    OP_V8_FRAMED_IF_MARKED,
    OP_V8_FRAMED_IF_FUNCTION,
    OP_V8_END, /* the code has ended */
};

enum op_v8_role {
    OP_V8_PLAIN,
    OP_V8_TRAMPOLINE, /* builds an interpreted function's frame, and calls its first handler */
    OP_V8_HANDLER,    /* runs one bytecode, and jumps to the next handler */
};

/* A span lasts from its offset in the code to that of the next. The last has OP_V8_END. */
struct op_v8_span {
    uint32_t offset;
    uint8_t state, role;
    uint16_t holder; /* for OP_V8_IN_REGISTER, by DWARF's number */
};

#endif
