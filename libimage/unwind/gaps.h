/* Reads an image's machine code where its unwind data is missing or misleading. */
#ifndef LIBIMAGE_UNWIND_GAPS_H
#define LIBIMAGE_UNWIND_GAPS_H

#include "libimage/elf/elf_private.h"
#include "libimage/unwind/table.h"

/* The parts of a file that hold instructions, by rising offset. */
struct op_unwind_text {
    const struct op_elf *elf;
    OP_ARRAY(struct op_extent) parts;
    uint64_t entry; /* the offset of the entry point, or UINT64_MAX */
};

/* Borrows the image. Returns 0 or -ENOMEM. Free `parts` afterwards. */
int op_unwind_text_find(const struct op_elf *elf, struct op_unwind_text *text);

/* Adds the rules that can be derived for the code between two offsets. Returns the size of that
 * code, apart from padding. */
uint64_t op_unwind_text_describe(const struct op_unwind_text *text, uint64_t from, uint64_t until,
                                 struct op_unwind_builder *builder);

/* Returns the offset of the code that the function of makecontext() returns to, or 0. */
uint64_t op_unwind_text_find_context_root(const struct op_unwind_text *text,
                                          const struct op_unwind_machine *machine);

#endif
