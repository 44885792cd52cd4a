/* Parses the assembler text of a probe's arguments, and computes their values from registers. */
#ifndef LIBIMAGE_SDT_ARGUMENT_H
#define LIBIMAGE_SDT_ARGUMENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define OP_SDT_MAX_ARGUMENTS 12
/* Registers have their PERF_REG_ numbers, all below this one. */
#define OP_SDT_NO_REGISTER 64

enum op_sdt_place {
    OP_SDT_UNREADABLE, /* a vector register, thread-local storage, an unknown symbol or syntax */
    OP_SDT_CONSTANT,
    OP_SDT_REGISTER,
    OP_SDT_MEMORY,
};

/* base + index * scale + offset is the value; for OP_SDT_MEMORY it is the value's address. */
struct op_sdt_argument {
    enum op_sdt_place place;
    uint8_t size; /* 1, 2, 4 or 8; 0 if even that is unknown */
    bool is_signed, is_float;
    uint8_t base, index, scale;
    bool high_byte; /* %ah and its kind */
    bool relocated; /* `offset` is a link-time address */
    bool narrow;    /* addresses have 32 bits */
    uint64_t offset;
    const char *text; /* within the parsed text, and not NUL-ended */
    size_t length;
};

/* Finds a symbol's link-time address. */
typedef bool op_sdt_resolver(void *context, const char *name, size_t length, uint64_t *address);

/*
 * Parses "-4@%eax 8@16(%rsp)" for an ELF `machine`, and returns how many arguments it has, of which
 * it stores at most OP_SDT_MAX_ARGUMENTS. One that it cannot parse is unreadable; the others stay.
 */
size_t op_sdt_parse_arguments(unsigned machine, const char *text, op_sdt_resolver *resolve,
                              void *context, struct op_sdt_argument *arguments);

/* Returns the value or address, from registers by number and the file's load bias. */
uint64_t op_sdt_evaluate(const struct op_sdt_argument *argument, const uint64_t *registers,
                         uint64_t bias);
/* Cuts raw bits to the argument's size, and extends its sign. */
uint64_t op_sdt_integer(const struct op_sdt_argument *argument, uint64_t bits);
/* Converts the raw bits of an argument that has `is_float` set. */
double op_sdt_float(const struct op_sdt_argument *argument, uint64_t bits);
/* Returns "int32", "uint8", "float64"... or "unknown". */
const char *op_sdt_type_name(const struct op_sdt_argument *argument);

/* These return the PERF_REG_ numbers of the machine's stack pointer and frame pointer. */
unsigned op_sdt_stack_pointer(unsigned machine);
unsigned op_sdt_frame_pointer(unsigned machine);

#endif
