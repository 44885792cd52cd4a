/* What code refers to that is not code: variables, and the slots of the global offset table. */
#ifndef LIBIMAGE_DWARF_DATA_INDEX_H
#define LIBIMAGE_DWARF_DATA_INDEX_H

#include "libimage/dwarf/source.h"

struct op_data_index;

/* `symbols` is the image or its debug file. Both must outlive the index. 0 or -ENOMEM. */
int op_data_index_build(const struct op_elf *image, const struct op_elf *symbols,
                        struct op_data_index **index);
void op_data_index_free(struct op_data_index *index);
/* A slot that the linker bound has no name here, but the address that it holds in `*bound`. */
bool op_data_index_find(const struct op_data_index *index, uint64_t address,
                        struct op_source_data *data, uint64_t *bound);

#endif
