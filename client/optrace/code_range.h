/* Finds a function's bounds and the size of its frame in a loaded module's .eh_frame. */
#ifndef CLIENT_OPTRACE_CODE_RANGE_H
#define CLIENT_OPTRACE_CODE_RANGE_H

#include <elf.h>

#include "libutil/cursor.h"

#define OP_REMEMBERED_RULES 4 /* past this nesting, the frame's size is unknown */

/* Where a module lies. The loader checks none of its unwind data, so that may be damaged. */
struct op_layout {
    uintptr_t bias;
    const Elf64_Phdr *segments;
    size_t segment_count;
    uintptr_t unwind_index; /* .eh_frame_hdr, or 0 */
};

/* An executable segment. */
struct op_code {
    const uint8_t *start, *end;
    const struct op_layout *layout; /* its module's, or NULL */
};

/* The address just above the return address is `base`, an enum op_register, plus `offset`. */
struct op_frame_rule {
    int32_t offset;
    uint8_t base;
};

struct op_code_range {
    const uint8_t *start, *end;

    /* Private: how far op_frame_rule_at() has come. */
    uintptr_t location;
    struct op_cursor program;
    struct op_frame_rule rule, remembered[OP_REMEMBERED_RULES];
    unsigned remembered_count;
};

/* A range that is found holds `address`, and lies in one readable segment. `layout` may be NULL. */
bool op_find_code_range(const struct op_layout *layout, const uint8_t *address,
                        struct op_code_range *range);
/* Addresses must be asked for in rising order. The base is OP_NO_REGISTER if it is not known. */
struct op_frame_rule op_frame_rule_at(struct op_code_range *range, const uint8_t *address);

#endif
