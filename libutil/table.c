#include "libutil/table.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "libutil/array.h"
#include "libutil/clock.h"

void op_table_free(struct op_table *table)
{
    free(table->entries);
    *table = (struct op_table){0};
}

void op_table_clear(struct op_table *table)
{
    if (table->count)
        memset(table->entries, 0, table->capacity * sizeof *table->entries);
    table->count = 0;
}

static int grow(struct op_table *table)
{
    struct op_table grown = {.capacity = table->capacity ? table->capacity * 2 : 16,
                             .count = table->count};
    grown.entries = op_allocate_slots(grown.capacity, sizeof *grown.entries);
    if (!grown.entries)
        return -ENOMEM;
    /* With the same seed, entries keep their order, so the copy below touches memory in order. */
    grown.seed = table->capacity ? table->seed : op_hash_pair(op_now(), (uintptr_t)table, 0);
    for (size_t i = 0; i < table->capacity; i++) {
        const struct op_table_entry *entry = &table->entries[i];
        if (entry->value)
            *op_table_probe(&grown, entry->a, entry->b) = *entry;
    }
    free(table->entries);
    *table = grown;
    return 0;
}

int op_table_put(struct op_table *table, uint64_t a, uint64_t b, uint64_t value)
{
    if (table->count * 3 >= table->capacity * 2 && !op_table_get(table, a, b) && grow(table))
        return -ENOMEM;
    struct op_table_entry *entry = op_table_probe(table, a, b);
    table->count += !entry->value;
    *entry = (struct op_table_entry){a, b, value};
    return 0;
}

uint64_t op_table_remove(struct op_table *table, uint64_t a, uint64_t b)
{
    uint64_t value = op_table_get(table, a, b);
    if (!value)
        return 0;
    /* A lookup stops at a vacant slot, so the entries after the hole move back to fill it. An entry
     * stays where it is if the move would put it before the slot that its hash points to. */
    size_t mask = table->capacity - 1;
    size_t hole = (size_t)(op_table_probe(table, a, b) - table->entries);
    for (size_t i = (hole + 1) & mask; table->entries[i].value; i = (i + 1) & mask) {
        size_t home = op_hash_pair(table->entries[i].a, table->entries[i].b, table->seed);
        if (((i - home) & mask) >= ((i - hole) & mask)) {
            table->entries[hole] = table->entries[i];
            hole = i;
        }
    }
    table->entries[hole].value = 0;
    table->count--;
    return value;
}

struct op_table_entry *op_table_next(const struct op_table *table, size_t *position)
{
    while (*position < table->capacity) {
        struct op_table_entry *entry = &table->entries[(*position)++];
        if (entry->value)
            return entry;
    }
    return NULL;
}

void *op_table_next_pointer(const struct op_table *table, size_t *position)
{
    const struct op_table_entry *entry = op_table_next(table, position);
    return entry ? (void *)(uintptr_t)entry->value : NULL;
}

void op_table_remove_current(struct op_table *table, size_t *position)
{
    /* The removal may move a later entry into this slot, so the iteration looks at it again. */
    const struct op_table_entry *entry = &table->entries[--*position];
    op_table_remove(table, entry->a, entry->b);
}
