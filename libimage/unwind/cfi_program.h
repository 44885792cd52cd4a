/* Turns one function's call frame information into the rules of an unwind table. */
#ifndef LIBIMAGE_UNWIND_CFI_PROGRAM_H
#define LIBIMAGE_UNWIND_CFI_PROGRAM_H

#include "libimage/elf/cfi.h"
#include "libimage/unwind/table.h"

/*
 * Adds the rules of the FDE that was read last, with its code at [start, end) in the table. From a
 * damaged or unknown instruction on, the code is opaque.
 */
void op_cfi_run(const struct op_cfi *cfi, const struct op_fde *fde, uint64_t start, uint64_t end,
                struct op_unwind_builder *builder);

#endif
