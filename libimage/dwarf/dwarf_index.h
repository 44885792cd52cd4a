/* From an address to its frames, by DWARF alone. */
#ifndef LIBIMAGE_DWARF_DWARF_INDEX_H
#define LIBIMAGE_DWARF_DWARF_INDEX_H

#include "libimage/dwarf/source.h"
#include "libutil/array.h"

struct op_dwarf_index;

typedef OP_ARRAY(struct op_source_frame) op_source_frame_array;

/* Borrows both files; `supplement` may be NULL. Damaged DWARF gives a poorer index. 0 or -ENOMEM.
 */
int op_dwarf_index_open(const struct op_elf *elf, const struct op_elf *supplement,
                        struct op_dwarf_index **index);
void op_dwarf_index_close(struct op_dwarf_index *index);
/* Appends the frames, innermost first. The index owns their strings. 0 or -ENOMEM. */
int op_dwarf_index_find(struct op_dwarf_index *index, uint64_t address,
                        op_source_frame_array *frames);

#endif
