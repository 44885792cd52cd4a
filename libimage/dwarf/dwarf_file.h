/* libdw's view of one file, prepared so that it reads only what address lookups need. */
#ifndef LIBIMAGE_DWARF_DWARF_FILE_H
#define LIBIMAGE_DWARF_DWARF_FILE_H

#include <elfutils/libdw.h>

#include "libimage/elf/elf_private.h"

/* Addresses that belong to a compilation unit or a scope, by its number. */
struct op_dwarf_range {
    uint64_t start, end;
    uint32_t owner;
};

typedef OP_ARRAY(struct op_dwarf_range) op_dwarf_ranges;

struct op_dwarf_file {
    Dwarf *dwarf; /* NULL if the file's DWARF is unusable */
    struct op_cursor lines, line_strings, strings;
    struct op_cursor addresses, ranges; /* which split units refer to */
    Dwarf_OOM out_of_memory;            /* the handler of `dwarf`, if it was given one */
    /* Linkers leave the entries of discarded functions in place, with addresses outside this. */
    uint64_t code_start, code_end;

    /* Private. */
    Elf *handle;
    OP_ARRAY(void *) buffers;
};

/* Borrows `elf`. Returns 0 or -ENOMEM; close the file in either case. */
int op_dwarf_file_open(const struct op_elf *elf, struct op_dwarf_file *file);
void op_dwarf_file_close(struct op_dwarf_file *file);
/* Appends the range if it is code. Returns the number of ranges that it added, or -ENOMEM. */
int op_dwarf_add_range(const struct op_dwarf_file *file, struct op_dwarf_range range,
                       op_dwarf_ranges *ranges);
/* Appends the ranges of code that `die` covers. Returns their number, or -ENOMEM. */
int op_dwarf_add_ranges(const struct op_dwarf_file *file, Dwarf_Die *die, uint32_t owner,
                        op_dwarf_ranges *ranges);

/*
 * Makes libdw see `bytes`, which stay the caller's, as the section's content. Call it before
 * dwarf_begin_elf(). Returns false if libelf has no memory.
 */
bool op_dwarf_replace_content(Elf_Scn *section, void *bytes, size_t size);

/* Only a walk over all of an entry's attributes checks that the last one fits into the section. */
bool op_dwarf_is_whole(Dwarf_Die *die);

static inline bool op_dwarf_is_code(const struct op_dwarf_file *file, uint64_t start, uint64_t end)
{
    return start >= file->code_start && start < end && start < file->code_end;
}

#endif
