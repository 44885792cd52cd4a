/*
 * The locations and stacks that the encoder has defined, for reuse. Ids are given out in order
 * from 1, and 0 means none.
 */
#ifndef LIBSESSION_WRITE_STACK_TABLE_H
#define LIBSESSION_WRITE_STACK_TABLE_H

#include "libutil/array.h"

struct op_stack_table {
    struct op_known_location *locations; /* hashed */
    size_t location_count, location_capacity;
    OP_ARRAY(struct op_hashed_id) stacks; /* by id minus one: each one's hash and location */
    struct op_hashed_id *by_hash;         /* the stacks that have a caller */
    size_t hashed_count, hashed_capacity;
    uint64_t seed; /* unpredictable, because other users choose addresses */
};

/* One frame on top of the stack `caller`. */
struct op_stack_key {
    uint64_t address;
    uint32_t mapping; /* not 0; with the frame's marks */
    uint32_t caller;
};

/* One frame in an array that begins with the root. */
struct op_path_frame {
    uint64_t address;
    uint32_t mapping; /* as above */
    uint64_t hash;    /* of the stack that ends here; op_stack_table_expect() sets it */
};

/* Returns 0 or -ENOMEM. Free the table in either case. */
int op_stack_table_init(struct op_stack_table *table);
void op_stack_table_free(struct op_stack_table *table);

uint32_t op_stack_table_find(const struct op_stack_table *table, struct op_stack_key key);
/* Adds a stack that was not found, and its location if need be. Returns that, or 0 on failure. */
uint32_t op_stack_table_add(struct op_stack_table *table, struct op_stack_key key);
size_t op_stack_table_bytes(const struct op_stack_table *table);

/* Prepares a path of at least one frame for the next function, and prefetches what that reads. */
void op_stack_table_expect(const struct op_stack_table *table, struct op_path_frame *path,
                           size_t length);
/* Returns how many of the path's first frames are a known stack, and sets `stack` to its id. */
size_t op_stack_table_find_path(const struct op_stack_table *table,
                                const struct op_path_frame *path, size_t length, uint32_t *stack);
/* Finds the stack of each frame alone, or 0, with all their cache misses at once. */
void op_stack_table_find_roots(const struct op_stack_table *table, struct op_path_frame *frames,
                               size_t count, uint32_t *stacks);

#endif
