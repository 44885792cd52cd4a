/* Finds the frames at an address in DWARF alone. source.h adds the symbols and debug files. */
#ifndef LIBIMAGE_DWARF_DWARF_INDEX_H
#define LIBIMAGE_DWARF_DWARF_INDEX_H

#include "libimage/dwarf/debug_file.h"
#include "libimage/dwarf/frame.h"
#include "libimage/elf/elf.h"
#include "libutil/array.h"

struct op_dwarf_index;

typedef OP_ARRAY(struct op_source_frame) op_source_frame_array;

/*
 * Borrows all that it is given; `supplement` may be NULL. `paths` and `search` say where split
 * units are sought, as in split_unit.h. Damage is no error. Returns 0 or -ENOMEM.
 */
int op_dwarf_index_open(const struct op_elf *elf, const struct op_elf *supplement,
                        const char *const *paths, const struct op_debug_search *search,
                        struct op_dwarf_index **index);
/* Returns the name of the first split unit's file that a lookup needed and did not find, or NULL.
 */
const char *op_dwarf_index_missing_file(const struct op_dwarf_index *index);
void op_dwarf_index_close(struct op_dwarf_index *index);
/* Appends the frames, innermost first. The index owns their strings. Returns 0 or -ENOMEM. */
int op_dwarf_index_find(struct op_dwarf_index *index, uint64_t address,
                        op_source_frame_array *frames);

#endif
