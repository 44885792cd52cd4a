/* Says what an x86-64 instruction does to the stack and to the flow of control. */
#ifndef LIBRUNTIME_JAVA_EFFECT_H
#define LIBRUNTIME_JAVA_EFFECT_H

#include <stddef.h>

#include "libutil/x86_instruction.h"

enum op_effect_kind {
    OP_EFFECT_NONE,
    OP_EFFECT_MOVE,    /* to = from + offset */
    OP_EFFECT_LOAD,    /* to = the word at from + offset */
    OP_EFFECT_STORE,   /* the word at to + offset = from */
    OP_EFFECT_LOSE_SP, /* the stack pointer gets a value that cannot be told from the code */
    OP_EFFECT_PUSH,    /* `from` may be OP_NO_REGISTER */
    OP_EFFECT_POP,     /* `to` may be OP_NO_REGISTER */
    OP_EFFECT_LEAVE,
    OP_EFFECT_CALL,
    OP_EFFECT_BRANCH, /* perhaps by `offset`, from the instruction's end */
    /* The remaining kinds never go on to the next instruction. */
    OP_EFFECT_JUMP,          /* by `offset`, from the instruction's end */
    OP_EFFECT_INDIRECT_JUMP, /* `from` may be OP_NO_REGISTER */
    OP_EFFECT_RETURN,
    OP_EFFECT_HALT, /* also a byte that starts no instruction */
};

struct op_effect {
    enum op_effect_kind kind;
    uint8_t to, from; /* each an enum op_register */
    int64_t offset;
    size_t size; /* of the instruction; at least 1 */
};

/* Looks at the instruction at `code`, and reads nothing at or past `end`. */
struct op_effect op_effect_of(const uint8_t *code, const uint8_t *end);
/* Returns whether the `size` bytes at `code` end in a call, direct or through a register. */
bool op_ends_in_call(const uint8_t *code, size_t size);

/* Returns DWARF's number of an enum op_register. */
static inline uint8_t op_dwarf_register(unsigned number)
{
    static const uint8_t first[] = {0, 2, 1, 3, 7, 6, 4, 5};
    return number < sizeof first ? first[number] : (uint8_t)number;
}

#endif
