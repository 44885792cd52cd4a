/* Where the loaded BPF programs' machine code ends, which kallsyms does not say. */
#ifndef LIBKERNEL_SYMBOLS_BPF_H
#define LIBKERNEL_SYMBOLS_BPF_H

#include "libutil/table.h"

/* Maps (address, 0) to the length of each function. Adds nothing without CAP_SYS_ADMIN. */
void op_bpf_function_lengths(struct op_table *lengths);

#endif
