/*
 * A hash table from a pair of 64-bit keys to a 64-bit value, for the paths that run once a sample.
 * libiberty's table costs an allocation for each entry, a division and two indirect calls for each
 * lookup, and aborts when memory runs out; this one keeps entries in place and inlines its probe.
 *
 * All zeroes is an empty table. A value of 0 means "absent", so store ids plus one, or pointers.
 */
#ifndef LIBUTIL_TABLE_H
#define LIBUTIL_TABLE_H

#include <stddef.h>
#include <stdint.h>

struct op_table_entry {
    uint64_t a, b;
    uint64_t value;
};

struct op_table {
    struct op_table_entry *entries;
    size_t capacity; /* 0 or a power of two */
    size_t count;
    uint64_t seed; /* unpredictable, because other users choose addresses and ids */
};

void op_table_free(struct op_table *table);
/* Empties the table but keeps its memory. */
void op_table_clear(struct op_table *table);
/* Adds or replaces. `value` must not be 0. Returns 0 or -ENOMEM. */
int op_table_put(struct op_table *table, uint64_t a, uint64_t b, uint64_t value);
/* Removes the key, and returns the value that it had. */
uint64_t op_table_remove(struct op_table *table, uint64_t a, uint64_t b);

static inline uint64_t op_hash_pair(uint64_t a, uint64_t b, uint64_t seed)
{
    uint64_t mixed = (a ^ seed) * 0x9e3779b97f4a7c15;
    mixed = (mixed ^ (mixed >> 32) ^ b) * 0xd6e8feb86659fd93;
    return mixed ^ (mixed >> 32);
}

/* Returns the key's entry, or the vacant one where it would go. The capacity must not be 0. */
static inline struct op_table_entry *op_table_probe(const struct op_table *table, uint64_t a,
                                                    uint64_t b)
{
    for (size_t i = op_hash_pair(a, b, table->seed);; i++) {
        struct op_table_entry *entry = &table->entries[i & (table->capacity - 1)];
        if (!entry->value || (entry->a == a && entry->b == b))
            return entry;
    }
}

static inline uint64_t op_table_get(const struct op_table *table, uint64_t a, uint64_t b)
{
    return table->count ? op_table_probe(table, a, b)->value : 0;
}

/* Adds `amount`, which must not be 0, to the key's value. Returns 0 or -ENOMEM. */
static inline int op_table_add(struct op_table *table, uint64_t a, uint64_t b, uint64_t amount)
{
    struct op_table_entry *entry = table->count ? op_table_probe(table, a, b) : NULL;
    if (!entry || !entry->value)
        return op_table_put(table, a, b, amount);
    entry->value += amount;
    return 0;
}

static inline void *op_table_get_pointer(const struct op_table *table, uint64_t a, uint64_t b)
{
    return (void *)(uintptr_t)op_table_get(table, a, b);
}

/*
 * Returns the next entry, in no particular order, or NULL after the last. Start with `*position` at
 * 0. During an iteration, the table may change only through op_table_remove_current().
 */
struct op_table_entry *op_table_next(const struct op_table *table, size_t *position);
/* Returns the next entry's value, for a table of pointers. */
void *op_table_next_pointer(const struct op_table *table, size_t *position);
/*
 * Removes the entry that the iteration returned last. The iteration still reaches every other
 * entry, but it may return one that was kept a second time.
 */
void op_table_remove_current(struct op_table *table, size_t *position);

#endif
