/* What kallsyms does not say of the loaded BPF programs: where their code ends, and their types. */
#ifndef LIBKERNEL_SYMBOLS_BPF_H
#define LIBKERNEL_SYMBOLS_BPF_H

#include <stdbool.h>

#include "libutil/table.h"

/* Maps (address, 0) to the length of each function. Adds nothing without CAP_SYS_ADMIN. */
void op_bpf_function_lengths(struct op_table *lengths);
/*
 * Whether a program for kprobes, tracepoints or perf events is loaded, other than those whose name
 * begins with `own_name`. The programs up to `*checked_id`, which starts at 0, are known to be
 * none, so a repeated call is cheap. Finds nothing without CAP_SYS_ADMIN.
 */
bool op_bpf_find_tracer(const char *own_name, uint32_t *checked_id);

#endif
