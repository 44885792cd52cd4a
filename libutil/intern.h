/*
 * Keeps one copy of each distinct run of bytes and numbers them 0, 1, 2... in order of arrival.
 * Copies never move, are 8-aligned, and are followed by a NUL. All zeroes is an empty pool.
 */
#ifndef LIBUTIL_INTERN_H
#define LIBUTIL_INTERN_H

#include <stddef.h>
#include <stdint.h>

#include "libutil/array.h"
#include "libutil/id_index.h"
#include "libutil/table.h"

struct op_intern_block;

struct op_intern {
    struct op_id_index ids;
    uint64_t seed;                 /* unpredictable, as that of a struct op_table is */
    OP_ARRAY(const void *) copies; /* by id; `copies.count` is the number of entries */
    struct op_intern_block *blocks;
};

void op_intern_free(struct op_intern *pool);
/* Returns the id, or -ENOMEM. */
int64_t op_intern_id(struct op_intern *pool, const void *bytes, size_t size);
/* Return the pool's copy, or NULL when memory runs out. Equal inputs give equal pointers. */
const void *op_intern_bytes(struct op_intern *pool, const void *bytes, size_t size);
const char *op_intern_string(struct op_intern *pool, const char *text);

enum {
    OP_INTERN_BATCH = 32
};

/*
 * Replaces each of up to OP_INTERN_BATCH strings with the pool's copy. Their cache misses overlap,
 * which makes this faster than one call for each. Returns 0, or -ENOMEM with some replaced by "".
 */
int op_intern_strings(struct op_intern *pool, const char **const *texts, size_t count);

#endif
