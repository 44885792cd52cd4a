/*
 * The locations and stacks that the encoder has defined, for reuse. Ids are given out in order
 * from 1, and 0 means none. All zeroes is an empty table.
 */
#ifndef LIBSESSION_WRITE_STACK_TABLE_H
#define LIBSESSION_WRITE_STACK_TABLE_H

#include "libutil/array.h"
#include "libutil/id_index.h"

struct op_stack_table {
    struct op_known_location *locations; /* hashed */
    size_t location_count, location_capacity;
    OP_ARRAY(struct op_known_stack) stacks; /* by id minus one */
    struct op_id_index stack_ids;
    uint64_t seed; /* unpredictable, because other users choose addresses */
};

/* One frame on top of the stack `caller`. */
struct op_stack_key {
    uint64_t address;
    uint32_t mapping; /* not 0; with the frame's marks */
    uint32_t caller;
};

uint32_t op_stack_table_find(struct op_stack_table *table, struct op_stack_key key);
/* Begins to fetch the memory that finding the stack of this frame alone will read. */
void op_stack_table_prefetch(const struct op_stack_table *table, uint32_t mapping,
                             uint64_t address);
/* Adds a stack that was not found, and its location if need be. Returns that, or 0 on failure. */
uint32_t op_stack_table_add(struct op_stack_table *table, struct op_stack_key key);
size_t op_stack_table_bytes(const struct op_stack_table *table);
void op_stack_table_free(struct op_stack_table *table);

#endif
