/* Derives the rules of AArch64 code that has no unwind data from its instructions. */
#ifndef LIBIMAGE_UNWIND_AARCH64_CODE_H
#define LIBIMAGE_UNWIND_AARCH64_CODE_H

#include "libimage/unwind/machine.h"

/* This is the machine's `describe_code`. */
void op_aarch64_describe_code(const struct op_unwind_gap *gap, struct op_unwind_builder *builder);

#endif
