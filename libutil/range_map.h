/*
 * Maps disjoint address ranges to shared values. A new range cuts only what it overlaps. Lookups
 * and changes are logarithmic, and a copy, as for a fork, takes constant time. All zeroes is an
 * empty map. A map, its copies and their values belong to one thread.
 */
#ifndef LIBUTIL_RANGE_MAP_H
#define LIBUTIL_RANGE_MAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A reference count. It is the first member of each value, which goes with its last reference.
 * The values of libutil/pool.h have a smaller one in its place. */
struct op_shared {
    uint32_t references;
    void (*destroy)(struct op_shared *shared);
};

/* Returns zeroed memory with one reference, or NULL. Without `destroy`, it is only freed. */
void *op_shared_create(size_t size, void (*destroy)(struct op_shared *shared));

static inline void *op_shared_retain(void *value)
{
    if (value)
        ++*(uint32_t *)value;
    return value;
}

/* Drops a reference, and destroys the value if that was the last. `value` may be NULL. */
void op_shared_release(void *value);

struct op_range_map {
    struct op_range_node *root;
    size_t count;
};

/* The range [start, end). The value is borrowed from the map. */
struct op_range_entry {
    uint64_t start, end;
    void *value;
};

void op_range_map_free(struct op_range_map *map);
/* Returns an independent copy, which the caller frees. */
struct op_range_map op_range_map_copy(const struct op_range_map *map);

/*
 * Gives [start, end) to `value`, taking a reference, or to nobody if that is NULL. After -ENOMEM
 * the map may have lost other ranges, but holds no stale one.
 */
int op_range_map_put(struct op_range_map *map, uint64_t start, uint64_t end, void *value);
/* Starts to fetch the memory that a change or a lookup at `address` is about to need. */
void op_range_map_expect(const struct op_range_map *map, uint64_t address);

/* Finds the range that holds `address`. */
bool op_range_map_find(const struct op_range_map *map, uint64_t address,
                       struct op_range_entry *entry);
/* Finds the lowest range. */
bool op_range_map_first(const struct op_range_map *map, struct op_range_entry *entry);
/* Finds the highest range that overlaps [start, end). To visit all that do, call it again with
 * the entry's start as `end`. */
bool op_range_map_last_in(const struct op_range_map *map, uint64_t start, uint64_t end,
                          struct op_range_entry *entry);

#endif
