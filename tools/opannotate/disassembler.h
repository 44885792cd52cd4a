/* Machine code to text, one instruction at a time: x86-64, i386 and AArch64. */
#ifndef TOOLS_OPANNOTATE_DISASSEMBLER_H
#define TOOLS_OPANNOTATE_DISASSEMBLER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_INSTRUCTION_SIZE 15

struct disassembler;

struct instruction {
    size_t size;
    char text[200];
    bool branches; /* to `target`, which is in the text */
    bool refers;   /* to `target`, by an offset from the instruction pointer */
    uint64_t target;
};

/* `machine` is ELF's number for it. Returns NULL if it is not supported. */
struct disassembler *disassembler_open(unsigned machine, bool intel_syntax);
void disassembler_close(struct disassembler *disassembler);
/* Takes at least one of the `size` bytes. What is no known instruction becomes ".byte". */
void disassemble(struct disassembler *disassembler, const uint8_t *code, size_t size,
                 uint64_t address, struct instruction *instruction);

/* Returns ELF's number for what uname calls a machine, or EM_NONE. */
unsigned machine_named(const char *architecture);
/* Returns what objdump calls a machine's files, or NULL. */
const char *machine_format(unsigned machine);

#endif
