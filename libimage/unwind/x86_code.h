/* Derives the rules of x86 code that has no unwind data from its instructions. */
#ifndef LIBIMAGE_UNWIND_X86_CODE_H
#define LIBIMAGE_UNWIND_X86_CODE_H

#include "libimage/unwind/machine.h"

/* This is the `describe_code` of both x86 machines. */
void op_x86_describe_code(const struct op_unwind_gap *gap, struct op_unwind_builder *builder);

#endif
