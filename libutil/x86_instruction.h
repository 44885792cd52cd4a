/*
 * Takes x86 instructions apart just far enough to step over them and see which registers they
 * name. It is written by hand because the call tracer can load no library into its program.
 */
#ifndef LIBUTIL_X86_INSTRUCTION_H
#define LIBUTIL_X86_INSTRUCTION_H

#include <stdbool.h>
#include <stdint.h>

/* In the order of their encoding. */
enum op_register {
    OP_RAX,
    OP_RCX,
    OP_RDX,
    OP_RBX,
    OP_RSP,
    OP_RBP,
    OP_RSI,
    OP_RDI,
    OP_R8,
    OP_R9,
    OP_R10,
    OP_R11,
    OP_R12,
    OP_R13,
    OP_RIP = 16,
    OP_NO_REGISTER,
};

struct op_instruction {
    const uint8_t *next;
    uint16_t opcode; /* map << 8 | byte, so 0F 84 is 0x184 */
    bool is_wide;    /* REX.W */
    bool is_vex;     /* or EVEX or XOP */
    /* Each is OP_NO_REGISTER when absent. `direct` is ModRM's r/m or is part of the opcode. */
    uint8_t reg, direct, base, index;
    int32_t displacement;
    int32_t immediate; /* if it has one or four bytes */
};

/* Reads nothing at or past `end`. Returns false for what is cut short or is no instruction. */
bool op_decode_instruction(const uint8_t *code, const uint8_t *end, struct op_instruction *decoded);
/* Does the same for the 32-bit code that compilers write. OP_RIP then stands for no base. */
bool op_decode_i386_instruction(const uint8_t *code, const uint8_t *end,
                                struct op_instruction *decoded);

#endif
