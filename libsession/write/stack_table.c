/*
 * The collector wakes with cold caches, and a hashed lookup for each frame is then a miss for each
 * frame. So a hash is the last resort. A caller remembers the callee that it had last time, and its
 * first callee usually has the next id, which makes a walk down a known stack mostly sequential.
 * Only the other callees are indexed. A stack of one frame, as all are without -g, is kept in its
 * location, which costs one cache line to find.
 */
#include "libsession/write/stack_table.h"

#include "libutil/clock.h"
#include "libutil/table.h"

#define IS_ROOT (UINT32_C(1) << 31)

struct op_known_location {
    uint64_t address;
    uint32_t mapping; /* 0 if vacant */
    uint32_t id;      /* its own, or IS_ROOT plus that of the stack of this frame alone */
};

struct op_known_stack {
    struct op_stack_key key;
    uint32_t location, last_callee;
};

static uint32_t hash_of(const struct op_stack_table *table, struct op_stack_key key)
{
    return (uint32_t)op_hash_pair(key.address, (uint64_t)key.caller << 32 | key.mapping,
                                  table->seed);
}

static inline bool is_stack(const struct op_stack_table *table, uint32_t id,
                            struct op_stack_key key)
{
    const struct op_stack_key *known = &table->stacks.items[id - 1].key;
    return known->address == key.address && known->mapping == key.mapping &&
           known->caller == key.caller;
}

/* Returns a location's entry, or the vacant one where it would go. The capacity must not be 0. */
static inline struct op_known_location *probe(const struct op_stack_table *table, uint32_t mapping,
                                              uint64_t address)
{
    for (size_t i = hash_of(table, (struct op_stack_key){address, mapping, 0});; i++) {
        struct op_known_location *entry = &table->locations[i & (table->location_capacity - 1)];
        if ((entry->address == address && entry->mapping == mapping) || !entry->mapping)
            return entry;
    }
}

uint32_t op_stack_table_find(struct op_stack_table *table, struct op_stack_key key)
{
    if (!key.caller) {
        uint32_t id = table->location_count ? probe(table, key.mapping, key.address)->id : 0;
        return id & IS_ROOT ? id - IS_ROOT : 0;
    }
    if (key.caller > table->stacks.count)
        return 0;
    uint32_t *last = &table->stacks.items[key.caller - 1].last_callee;
    if (!*last || is_stack(table, *last, key))
        return *last;
    if (is_stack(table, key.caller + 1, key))
        return *last = key.caller + 1;
    struct op_id_search search = {.hash = hash_of(table, key)};
    while (op_id_index_next(&table->stack_ids, &search)) {
        if (is_stack(table, search.id, key))
            return *last = search.id;
    }
    return 0;
}

void op_stack_table_prefetch(const struct op_stack_table *table, uint32_t mapping, uint64_t address)
{
    uint32_t hash = hash_of(table, (struct op_stack_key){address, mapping, 0});
    if (table->location_count)
        __builtin_prefetch(&table->locations[hash & (table->location_capacity - 1)]);
}

static bool grow_locations(struct op_stack_table *table)
{
    struct op_known_location *old = table->locations;
    size_t old_capacity = table->location_capacity, capacity = old ? 2 * old_capacity : 256;
    struct op_known_location *grown = calloc(capacity, sizeof *grown);
    if (!grown)
        return false;
    if (!old)
        table->seed = op_hash_pair(op_now(), (uintptr_t)table, 0);
    table->locations = grown;
    table->location_capacity = capacity;
    for (size_t i = 0; old && i < old_capacity; i++) {
        if (old[i].mapping)
            *probe(table, old[i].mapping, old[i].address) = old[i];
    }
    free(old);
    return true;
}

uint32_t op_stack_table_add(struct op_stack_table *table, struct op_stack_key key)
{
    uint32_t id = (uint32_t)table->stacks.count + 1;
    if (key.caller >= id || id >= IS_ROOT || OP_ARRAY_RESERVE(&table->stacks, id) ||
        (3 * table->location_count >= 2 * table->location_capacity && !grow_locations(table)))
        return 0;
    if (key.caller && id != key.caller + 1 &&
        op_id_index_add(&table->stack_ids, hash_of(table, key), id))
        return 0;

    struct op_known_location *entry = probe(table, key.mapping, key.address);
    if (!entry->mapping)
        *entry =
            (struct op_known_location){key.address, key.mapping, (uint32_t)++table->location_count};
    uint32_t location =
        entry->id & IS_ROOT ? table->stacks.items[entry->id - IS_ROOT - 1].location : entry->id;
    if (key.caller)
        table->stacks.items[key.caller - 1].last_callee = id;
    else
        entry->id = IS_ROOT + id;
    table->stacks.items[table->stacks.count++] = (struct op_known_stack){key, location, 0};
    return location;
}

size_t op_stack_table_bytes(const struct op_stack_table *table)
{
    return table->location_capacity * sizeof *table->locations +
           table->stacks.count * sizeof *table->stacks.items +
           table->stack_ids.capacity * sizeof *table->stack_ids.slots;
}

void op_stack_table_free(struct op_stack_table *table)
{
    free(table->locations);
    OP_ARRAY_FREE(&table->stacks);
    op_id_index_free(&table->stack_ids);
    *table = (struct op_stack_table){0};
}
