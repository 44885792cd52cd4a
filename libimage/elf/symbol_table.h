/* Reads .symtab and .dynsym an entry at a time, so that neither has to fit into memory. */
#ifndef LIBIMAGE_ELF_SYMBOL_TABLE_H
#define LIBIMAGE_ELF_SYMBOL_TABLE_H

#include "libimage/elf/elf_private.h"

enum op_symbol_table_kind {
    OP_SYMTAB,
    OP_DYNSYM,
    OP_SYMBOL_TABLE_KINDS,
};

/* The extents are empty where the file has no such table. */
struct op_symbol_table {
    struct op_extent symbols, strings, versions;
    int status; /* -ENOMEM if a compressed table could not be unpacked */
};

struct op_symbol_table op_symbol_table_locate(const struct op_elf *elf,
                                              enum op_symbol_table_kind kind);
void op_symbol_table_start(const struct op_elf *elf, const struct op_symbol_table *table,
                           struct op_elf_table_reader *reader);
bool op_symbol_table_next(struct op_elf_table_reader *reader, GElf_Sym *symbol);
bool op_symbol_table_get(const struct op_elf *elf, const struct op_symbol_table *table,
                         uint64_t index, GElf_Sym *symbol);
/* Returns the length of `name` without a version, such as "@@GLIBC_2.2.5". */
size_t op_symbol_name_length(const char *name);

#endif
