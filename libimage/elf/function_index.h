/* The index of a file's functions by address, which op_elf_function_at() searches. */
#ifndef LIBIMAGE_ELF_FUNCTION_INDEX_H
#define LIBIMAGE_ELF_FUNCTION_INDEX_H

#include "libimage/elf/elf.h"

struct op_function_index;

/* .symtab is taken from `symtab_file`: `elf` itself or its debug file. Both are borrowed. */
int op_function_index_build(const struct op_elf *elf, const struct op_elf *symtab_file,
                            struct op_function_index **index);
void op_function_index_free(struct op_function_index *index);
/* Reads the string tables into memory, as op_elf_load_names() describes. */
int op_function_index_load_names(struct op_function_index *index);
int op_function_index_find(struct op_function_index *index, uint64_t address,
                           struct op_elf_function *function);

#endif
