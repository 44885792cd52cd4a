/* The stubs through which a file calls other files' functions, on x86 and AArch64. */
#ifndef LIBIMAGE_ELF_PLT_H
#define LIBIMAGE_ELF_PLT_H

#include "libimage/elf/elf_private.h"

struct op_plt_stub {
    uint64_t slot; /* the GOT entry that it jumps through */
    uint64_t start;
    uint32_t size;
    /* What fills the slot: an index into .dynsym, or an ifunc's resolver. Both are 0 if unknown. */
    uint32_t symbol;
    uint64_t resolver;
};

typedef OP_ARRAY(struct op_plt_stub) op_plt_stubs;

/* Returns true for the names that linkers give to sections of stubs. */
bool op_plt_is_section(const char *name);
/* Fills `stubs` in the order of their slots. Returns 0 or -ENOMEM. */
int op_plt_read(const struct op_elf *elf, op_plt_stubs *stubs);

#endif
