/* Finds and loads the table of functions in a Go program or library. */
#ifndef LIBIMAGE_ELF_GO_TABLE_H
#define LIBIMAGE_ELF_GO_TABLE_H

#include "libimage/elf/elf_private.h"
#include "libimage/go/pclntab.h"

/* All zeroes is a table without functions. */
struct op_elf_go_table {
    struct op_go_table table;
    struct op_extent names; /* where the table's `names` lie in the file */

    /* Private. */
    uint8_t *table_bytes, *funcdata_bytes;
};

/* Returns true if Go's linker made the file, or a part of it, whatever its version. */
bool op_elf_is_go(const struct op_elf *elf);
/*
 * Loads the table, which has no functions if the file has none that we can read. The inlined calls
 * are loaded only if they are asked for. Returns 0 or -ENOMEM; free the table in either case.
 */
int op_elf_go_table_load(const struct op_elf *elf, bool with_inlined_calls,
                         struct op_elf_go_table *go);
void op_elf_go_table_free(struct op_elf_go_table *go);

#endif
