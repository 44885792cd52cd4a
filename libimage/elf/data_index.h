/* Names the data that code refers to: variables, and the slots of the global offset table. */
#ifndef LIBIMAGE_ELF_DATA_INDEX_H
#define LIBIMAGE_ELF_DATA_INDEX_H

#include "libimage/elf/elf.h"

struct op_data_index;

struct op_source_data {
    const char *name; /* raw; the index owns it */
    uint64_t start;
    bool is_slot; /* of the global offset table, which holds the address of `name` */
};

/* `symbols` is the image or its debug file. Both must outlive the index. Returns 0 or -ENOMEM. */
int op_data_index_build(const struct op_elf *image, const struct op_elf *symbols,
                        struct op_data_index **index);
void op_data_index_free(struct op_data_index *index);
/* A slot that the linker has already filled gets no name; `*bound` is the address in it. */
bool op_data_index_find(const struct op_data_index *index, uint64_t address,
                        struct op_source_data *data, uint64_t *bound);

#endif
