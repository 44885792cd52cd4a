/* An unwind table: the rule for every offset in some code, as one flat run of bytes. */
#ifndef LIBIMAGE_UNWIND_TABLE_H
#define LIBIMAGE_UNWIND_TABLE_H

#include <stddef.h>
#include <stdint.h>

#include "libimage/unwind/machine.h"
#include "libimage/unwind/rule.h"
#include "libutil/array.h"
#include "libutil/buffer.h"
#include "libutil/intern.h"

/* No table has more bytes. A file that would need more gets none, and stacks end in it. */
#define OP_UNWIND_TABLE_LIMIT (64 << 20)

/*
 * Finds the rule at `offset`; "no rule" if the table is another machine's. The table may be any
 * bytes, at any alignment: the worst they yield is a wrong rule that is safe to follow.
 */
void op_unwind_table_find(const void *table, size_t size, const struct op_unwind_machine *machine,
                          uint64_t offset, struct op_unwind_rule *rule);

/* Start with {.machine = M}. A failure is kept until op_unwind_builder_finish() reports it. */
struct op_unwind_builder {
    const struct op_unwind_machine *machine;
    uint64_t base, end;
    OP_ARRAY(uint32_t) pages, rows;
    struct op_intern rules;
    uint32_t last_rule;
    int status;
};

/* Ranges must be added by rising offset. What lies below the end of an earlier one is left out. */
void op_unwind_builder_add(struct op_unwind_builder *builder, uint64_t start, uint64_t end,
                           const struct op_unwind_rule *rule);
/*
 * Appends the table, which is empty if nothing was added, and frees the builder.
 * Returns 0, -ENOMEM, or -EFBIG.
 */
int op_unwind_builder_finish(struct op_unwind_builder *builder, struct op_buffer *table);

#endif
