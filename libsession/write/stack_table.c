/*
 * The collector wakes with cold caches, so what a lookup costs is its cache misses. A tree would
 * take one for each frame, each after the one before. A stack is therefore known by a hash of all
 * its frames, which needs no lookup to compute: a known stack is one miss, and that can be
 * prefetched. The frames are not compared. With 64 bits and a secret seed, two stacks are confused
 * in fewer than one in a hundred million full segments.
 *
 * A stack of one frame, as all are without -g, is kept in its location.
 */
#include "libsession/write/stack_table.h"

#include <errno.h>
#include <stdbool.h>

#include "libutil/clock.h"
#include "libutil/prefetch.h"
#include "libutil/table.h"

#define IS_ROOT (UINT32_C(1) << 31)
#define FIRST_CAPACITY 256
/* A path is searched from its leaf, with this many lookups on their way. */
#define LOOKAHEAD 3

struct op_known_location {
    uint64_t address;
    uint32_t mapping; /* 0 if vacant */
    uint32_t id;      /* its own, or IS_ROOT plus that of the stack of this frame alone */
};

struct __attribute__((packed, aligned(4))) op_hashed_id {
    uint64_t hash;
    uint32_t id; /* 0 if vacant */
};

/* The hash of a location is that of its frame on top of the seed. */
static inline uint64_t hash_on(uint64_t caller_hash, uint32_t mapping, uint64_t address)
{
    return op_hash_pair(address, mapping, caller_hash);
}

static inline struct op_known_location *first_location(const struct op_stack_table *table,
                                                       uint64_t hash)
{
    return &table->locations[hash & (table->location_capacity - 1)];
}

/* These two return an entry, or the vacant one where it would go. */
static inline struct op_known_location *probe_location(const struct op_stack_table *table,
                                                       uint64_t hash, uint32_t mapping,
                                                       uint64_t address)
{
    for (;; hash++) {
        struct op_known_location *entry = first_location(table, hash);
        if ((entry->address == address && entry->mapping == mapping) || !entry->mapping)
            return entry;
    }
}

static inline struct op_hashed_id *probe_stack(const struct op_stack_table *table, uint64_t hash)
{
    for (size_t i = hash;; i++) {
        struct op_hashed_id *entry = &table->by_hash[i & (table->hashed_capacity - 1)];
        if (entry->hash == hash || !entry->id)
            return entry;
    }
}

static inline uint32_t find_root(const struct op_stack_table *table, struct op_path_frame frame)
{
    uint32_t id = probe_location(table, frame.hash, frame.mapping, frame.address)->id;
    return id & IS_ROOT ? id - IS_ROOT : 0;
}

static uint64_t hash_of(const struct op_stack_table *table, struct op_stack_key key)
{
    return hash_on(key.caller ? table->stacks.items[key.caller - 1].hash : table->seed, key.mapping,
                   key.address);
}

uint32_t op_stack_table_find(const struct op_stack_table *table, struct op_stack_key key)
{
    if (key.caller > table->stacks.count)
        return 0;
    uint64_t hash = hash_of(table, key);
    return key.caller ? probe_stack(table, hash)->id
                      : find_root(table, (struct op_path_frame){key.address, key.mapping, hash});
}

/* The location is needed if the stack turns out to be new. */
static inline void prefetch(const struct op_stack_table *table, const struct op_path_frame *frame)
{
    const struct op_hashed_id *first = &table->by_hash[frame->hash & (table->hashed_capacity - 1)];
    op_prefetch(first);
    op_prefetch((const char *)first + 4 * sizeof *first); /* A search often goes on to there. */
    op_prefetch(first_location(table, hash_on(table->seed, frame->mapping, frame->address)));
}

void op_stack_table_expect(const struct op_stack_table *table, struct op_path_frame *path,
                           size_t length)
{
    uint64_t hash = table->seed;
    for (size_t i = 0; i < length; i++)
        hash = path[i].hash = hash_on(hash, path[i].mapping, path[i].address);
    for (size_t i = length; i-- > length - OP_MIN(length, (size_t)LOOKAHEAD);)
        prefetch(table, &path[i]);
}

size_t op_stack_table_find_path(const struct op_stack_table *table,
                                const struct op_path_frame *path, size_t length, uint32_t *stack)
{
    for (; length > 1; length--) {
        if ((*stack = probe_stack(table, path[length - 1].hash)->id))
            return length;
        if (length > LOOKAHEAD)
            prefetch(table, &path[length - 1 - LOOKAHEAD]);
    }
    return (*stack = find_root(table, *path)) != 0;
}

void op_stack_table_find_roots(const struct op_stack_table *table, struct op_path_frame *frames,
                               size_t count, uint32_t *stacks)
{
    for (size_t i = 0; i < count; i++) {
        frames[i].hash = hash_on(table->seed, frames[i].mapping, frames[i].address);
        op_prefetch(first_location(table, frames[i].hash));
    }
    for (size_t i = 0; i < count; i++)
        stacks[i] = find_root(table, frames[i]);
}

static bool grow_locations(struct op_stack_table *table)
{
    struct op_known_location *old = table->locations;
    size_t old_capacity = table->location_capacity;
    size_t capacity = old ? 2 * old_capacity : FIRST_CAPACITY;
    struct op_known_location *grown = op_allocate_slots(capacity, sizeof *grown);
    if (!grown)
        return false;
    table->locations = grown;
    table->location_capacity = capacity;
    for (size_t i = 0; old && i < old_capacity; i++) {
        struct op_known_location entry = old[i];
        if (entry.mapping)
            *probe_location(table, hash_on(table->seed, entry.mapping, entry.address),
                            entry.mapping, entry.address) = entry;
    }
    free(old);
    return true;
}

static bool grow_stacks(struct op_stack_table *table)
{
    struct op_hashed_id *old = table->by_hash;
    size_t old_capacity = table->hashed_capacity;
    size_t capacity = old ? 2 * old_capacity : FIRST_CAPACITY;
    struct op_hashed_id *grown = op_allocate_slots(capacity, sizeof *grown);
    if (!grown)
        return false;
    table->by_hash = grown;
    table->hashed_capacity = capacity;
    for (size_t i = 0; old && i < old_capacity; i++) {
        if (old[i].id)
            *probe_stack(table, old[i].hash) = old[i];
    }
    free(old);
    return true;
}

int op_stack_table_init(struct op_stack_table *table)
{
    *table = (struct op_stack_table){.seed = op_hash_pair(op_now(), (uintptr_t)table, 0)};
    return grow_locations(table) && grow_stacks(table) ? 0 : -ENOMEM;
}

uint32_t op_stack_table_add(struct op_stack_table *table, struct op_stack_key key)
{
    uint32_t id = (uint32_t)table->stacks.count + 1;
    if (key.caller >= id || id >= IS_ROOT || OP_ARRAY_RESERVE(&table->stacks, id) ||
        (3 * table->location_count >= 2 * table->location_capacity && !grow_locations(table)) ||
        (4 * table->hashed_count >= 3 * table->hashed_capacity && !grow_stacks(table)))
        return 0;

    struct op_known_location *entry = probe_location(
        table, hash_on(table->seed, key.mapping, key.address), key.mapping, key.address);
    if (!entry->mapping)
        *entry =
            (struct op_known_location){key.address, key.mapping, (uint32_t)++table->location_count};
    uint32_t location =
        entry->id & IS_ROOT ? table->stacks.items[entry->id - IS_ROOT - 1].id : entry->id;
    uint64_t hash = hash_of(table, key);
    if (key.caller) {
        *probe_stack(table, hash) = (struct op_hashed_id){hash, id};
        table->hashed_count++;
    } else {
        entry->id = IS_ROOT + id;
    }
    table->stacks.items[table->stacks.count++] = (struct op_hashed_id){hash, location};
    return location;
}

size_t op_stack_table_bytes(const struct op_stack_table *table)
{
    return table->location_capacity * sizeof *table->locations +
           (table->stacks.count + table->hashed_capacity) * sizeof *table->by_hash;
}

void op_stack_table_free(struct op_stack_table *table)
{
    free(table->locations);
    free(table->by_hash);
    OP_ARRAY_FREE(&table->stacks);
    *table = (struct op_stack_table){0};
}
