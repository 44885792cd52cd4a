/* The two questions about machine code that decide whether tracing could change what it does. */
#ifndef CLIENT_OPTRACE_ANALYSIS_H
#define CLIENT_OPTRACE_ANALYSIS_H

#include "client/optrace/code_range.h"
#include "libutil/x86_instruction.h"

/* Tells whether a function, or one that it ends by jumping to, reads its own return address. */
bool op_reads_return_address(const struct op_code *segment, const uint8_t *function);

/*
 * Tells whether the address that `load` puts in a register is called, and never stored, passed on
 * or compared. clang and rustc load a function from the GOT once when they call it repeatedly.
 */
bool op_is_only_called(const struct op_code_range *function, const struct op_instruction *load);

#endif
