/*
 * What the two halves of the HotSpot inspector exchange: the stepper's questions, and the data in
 * the descriptions that answer them.
 */
#ifndef LIBRUNTIME_JAVA_LAYOUT_H
#define LIBRUNTIME_JAVA_LAYOUT_H

#include <stdbool.h>
#include <stdint.h>

#include "libimage/unwind/rule.h"

/* These are DWARF's numbers of the registers that have a role in HotSpot's frames. */
enum {
    OP_HOTSPOT_RAX = 0,
    OP_HOTSPOT_RBX = 3, /* the Method, on entry to the interpreter */
    OP_HOTSPOT_FP = 6,
    OP_HOTSPOT_SP = 7,
    OP_HOTSPOT_R13 = 13, /* the caller's stack pointer on entry, and then the bytecode's address */
};

struct __attribute__((may_alias)) op_hotspot_layout {
    uint64_t code_start, code_end; /* the code cache, which holds all generated code */
    uint64_t interpreter_start, interpreter_end;
    uint64_t call_stub_return;     /* where Java returns to when native code has called it */
    uint64_t segment_size;         /* no two blobs of code share a segment; a power of two */
    uint64_t keeps_frame_pointers; /* -XX:+PreserveFramePointer */
};

enum op_hotspot_question {
    /* Asks which blob owns the segment at the address. It is the only question about generated code
     * whose answer can change. The data is a struct op_hotspot_blob. */
    OP_HOTSPOT_SEGMENT,
    /* Asks about the compiled method at the address, with the blob's identity as the cookie.
     * Positions count from the start of its code. The data is a struct op_hotspot_compiled. */
    OP_HOTSPOT_COMPILED,
    /* Ask about an instruction in a stub, and about a return address in one. The cookie is the
     * blob's identity and the hint is its address. The data is a struct op_hotspot_stub. */
    OP_HOTSPOT_STUB,
    OP_HOTSPOT_STUB_RETURN,
    /* The data is a sorted array of struct op_hotspot_transition. */
    OP_HOTSPOT_INTERPRETER,
    /* Asks about the Method at the address. The cookie is the constant pool cache that its frame
     * holds, or 0 if it has no frame yet. Positions are bytecode indices. The data is a struct
     * op_hotspot_bytecodes. */
    OP_HOTSPOT_METHOD,
};

struct op_hotspot_blob {
    uint64_t address;
    uint64_t identity; /* tells it from other blobs that have the address before or after it */
    uint64_t is_method;
};

/* The state of a compiled method's frame, from `offset` in its code up to the next such entry. */
struct op_hotspot_height {
    uint32_t offset;
    int32_t height; /* from the stack pointer up to the return address; negative if unknown */
    uint32_t flags;
};

enum {
    OP_HOTSPOT_SAVED_FP = 1,    /* the caller's rbp lies below the return address */
    OP_HOTSPOT_FP_IS_FRAME = 2, /* rbp points to that place */
};

/* It is followed by the heights, and then by the offsets to which calls return, as uint32_t. */
struct op_hotspot_compiled {
    uint64_t code_start;
    /* A deoptimised frame returns to one of these, and keeps its true return address at
     * `original_pc_offset` from its stack pointer. */
    uint64_t deopt_handlers[2];
    uint32_t original_pc_offset;
    uint32_t height_count, return_count;
    uint32_t unused;
};

struct op_hotspot_stub {
    struct op_unwind_rule rule;
    uint32_t calls_java;
};

/* A span of the interpreter in which rbp does not point to the running method's frame. */
struct op_hotspot_transition {
    uint32_t start, end; /* from the interpreter's start */
    uint32_t is_entry;   /* a method is being entered, not left */
    struct op_unwind_rule rule;
};

struct op_hotspot_bytecodes {
    uint64_t start, size;
};

static inline struct op_unwind_place op_hotspot_value(uint8_t base, int32_t offset)
{
    return (struct op_unwind_place){.how = OP_UNWIND_VALUE, .base = base, .offset = offset};
}

static inline struct op_unwind_place op_hotspot_saved(uint8_t base, int32_t offset)
{
    return (struct op_unwind_place){.how = OP_UNWIND_SAVED, .base = base, .offset = offset};
}

/* Makes a rule from the places of the caller's stack pointer, program counter and rbp. */
static inline struct op_unwind_rule
op_hotspot_rule(struct op_unwind_place sp, struct op_unwind_place pc, struct op_unwind_place fp)
{
    struct op_unwind_rule rule;
    __builtin_memset(&rule, 0, sizeof rule); /* Its padding becomes part of a description. */
    rule.kind = OP_UNWIND_CALLED;
    rule.cfa = sp;
    rule.return_address = pc;
    rule.anchors[0] = fp;
    return rule;
}

/* Makes the rule of a frame that ends in the caller's rbp and the return address, `size` bytes
 * above the register `base`. */
static inline struct op_unwind_rule op_hotspot_frame_rule(uint8_t base, int32_t size)
{
    return op_hotspot_rule(op_hotspot_value(base, size), op_hotspot_saved(OP_UNWIND_CFA, -8),
                           op_hotspot_saved(OP_UNWIND_CFA, -16));
}

#endif
