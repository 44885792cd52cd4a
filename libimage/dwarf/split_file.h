/* Locates the parts of split units in a .dwo file, an object file or a .dwp package. */
#ifndef LIBIMAGE_DWARF_SPLIT_FILE_H
#define LIBIMAGE_DWARF_SPLIT_FILE_H

#include "libimage/elf/elf_private.h"

enum op_split_part {
    OP_SPLIT_INFO,
    OP_SPLIT_ABBREV,
    OP_SPLIT_STR_OFFSETS,
    OP_SPLIT_RNGLISTS,
    OP_SPLIT_STR, /* a package's units share it */
    OP_SPLIT_PARTS,
};

/* The names of the parts' sections. */
extern const char *const op_split_section_names[OP_SPLIT_PARTS];

struct op_split_file {
    struct op_elf *elf;
    struct op_extent sections[OP_SPLIT_PARTS];
    uint8_t *strings; /* the content of OP_SPLIT_STR, with a NUL after it */
    uint8_t *index;   /* NULL unless it is a package */
    uint64_t index_size;
};

/* Returns 0, -ENOMEM, or -ENOENT if the file is missing or holds no split DWARF. */
int op_split_file_open(const char *path, struct op_split_file **file);
void op_split_file_close(struct op_split_file *file);
/*
 * Gives the extents that hold the unit with this id, if the file has it. Only a package has an
 * index of ids, so the caller must still look for the id among the units that it finds there.
 */
bool op_split_file_locate(const struct op_split_file *file, uint64_t id,
                          struct op_extent parts[OP_SPLIT_PARTS]);

#endif
