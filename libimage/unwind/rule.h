/*
 * A rule says how to get from a frame to its caller's. It keeps only what a walk needs of DWARF:
 * the frame's address (CFA), the return address, and the anchors, which are the two registers from
 * which a caller's CFA may be computed. Registers have their DWARF numbers.
 */
#ifndef LIBIMAGE_UNWIND_RULE_H
#define LIBIMAGE_UNWIND_RULE_H

#include <stdint.h>

#define OP_UNWIND_REGISTERS 32
/* As the base of a place: the frame's address instead of a register. */
#define OP_UNWIND_CFA OP_UNWIND_REGISTERS
/* The anchors are the frame pointer and one more register; see struct op_unwind_machine. */
#define OP_UNWIND_ANCHORS 2

enum op_unwind_how {
    OP_UNWIND_UNKNOWN,
    OP_UNWIND_VALUE,   /* base + offset */
    OP_UNWIND_SAVED,   /* the word at base + offset */
    OP_UNWIND_INDEXED, /* the word at base + offset + 8 * index; only for the CFA */
};

/* Where a value is found. */
struct op_unwind_place {
    int32_t offset;
    uint8_t how, base, index;
};

enum op_unwind_kind {
    OP_UNWIND_NO_RULE, /* nothing describes this code, so its frame pointer is worth a try */
    OP_UNWIND_CALLED,
    OP_UNWIND_SIGNAL, /* the "caller" was interrupted, and did not call */
    OP_UNWIND_ROOT,   /* the outermost frame of a thread */
    OP_UNWIND_OPAQUE, /* described in a way that cannot be followed, as in the midst of longjmp */
    /* A called frame whose frame pointer is known to point at its saved frame pointer and return
     * address, although the rule goes by the stack pointer. */
    OP_UNWIND_LINKED,
    /* The function has moved to another stack, and only its frame pointer leads to its caller. */
    OP_UNWIND_SWITCHES,
    /* A called frame just after a clone call. If the call's result in register 0 is zero, this is
     * the new thread, which has no caller. */
    OP_UNWIND_CLONED,
    /* The byte before the code that a coroutine's function returns to. A frame that returns there
     * is a root. If the byte itself runs, it is a return instruction or padding. */
    OP_UNWIND_BEFORE_ROOT,
    OP_UNWIND_KIND_COUNT
};

/* All zeroes is "no rule". Roots, opaque frames and those that switch stacks have no places. */
struct op_unwind_rule {
    struct op_unwind_place cfa, return_address, anchors[OP_UNWIND_ANCHORS];
    int32_t cfa_addend; /* added to what `cfa` yields */
    uint8_t kind;
};

#endif
