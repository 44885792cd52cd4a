/* Where .eh_frame says that functions begin and end. Stripping leaves it in place. */
#ifndef LIBIMAGE_ELF_FRAME_RANGES_H
#define LIBIMAGE_ELF_FRAME_RANGES_H

#include "libimage/elf/elf_private.h"

struct op_frame_range {
    uint64_t start, end;
};

typedef OP_ARRAY(struct op_frame_range) op_frame_ranges;

/* Fills `ranges` in address order, with no overlap. Damaged data ends it early. 0 or -ENOMEM. */
int op_frame_ranges_read(const struct op_elf *elf, op_frame_ranges *ranges);

#endif
