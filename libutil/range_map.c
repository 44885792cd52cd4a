/*
 * A copy-on-write B+tree. Wide nodes keep a lookup among a million ranges to a few cache misses,
 * where a binary tree takes twenty. Nodes are counted references, and a change copies only the
 * shared nodes on its path, so that a process which forks only to exec pays nothing for its ranges.
 *
 * Two things keep a large map near 20 bytes a range. A full leaf whose addresses all have the same
 * upper half becomes "packed": it stores only the lower halves, and so holds half as many again.
 * And a full node hands entries to a neighbour before it is split.
 */
#include "libutil/range_map.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "libutil/pool.h"
#include "libutil/prefetch.h"

enum {
    FANOUT = 32,
    PACKED_FANOUT = 48,
    SPARE_SLOTS = 4,  /* the least room that is worth filling from a neighbour */
    LARGE_MAP = 1024, /* in a map with fewer ranges, packing and prefetching only cost time */
    CACHE_LINE = 64
};

/* Why insert() has left an entry out, beside -ENOMEM. */
enum {
    OVERLAPS = 1,
    NO_ROOM
};

struct plain_slot {
    uint64_t end;
    void *value; /* above the leaves: the child */
};

struct op_range_node {
    struct op_shared shared;
    uint16_t count;
    uint8_t height; /* 0 for a leaf */
    bool is_packed;
    uint32_t upper_half; /* of each address in a packed leaf */
    union {
        struct {
            uint64_t starts[FANOUT]; /* above the leaves: the lowest start in each child */
            struct plain_slot slots[FANOUT];
        };
        struct {
            uint32_t starts[PACKED_FANOUT], lasts[PACKED_FANOUT];
            void *values[PACKED_FANOUT];
        } packed;
    };
};

static void free_shared(struct op_shared *shared)
{
    free(shared);
}

void *op_shared_create(size_t size, void (*destroy)(struct op_shared *shared))
{
    struct op_shared *shared = calloc(1, size);
    if (shared)
        *shared = (struct op_shared){1, destroy ? destroy : free_shared};
    return shared;
}

void op_shared_release(void *value)
{
    uint32_t *references = value;
    if (!references || --*references & ~OP_POOLED)
        return;
    if (*references)
        op_pool_destroy(value);
    else
        ((struct op_shared *)value)->destroy(value);
}

static inline unsigned capacity(const struct op_range_node *node)
{
    return node->is_packed ? PACKED_FANOUT : FANOUT;
}

static inline uint64_t start_at(const struct op_range_node *node, unsigned i)
{
    return node->is_packed ? (uint64_t)node->upper_half << 32 | node->packed.starts[i]
                           : node->starts[i];
}

static inline void *value_at(const struct op_range_node *node, unsigned i)
{
    return node->is_packed ? node->packed.values[i] : node->slots[i].value;
}

static inline struct op_range_entry entry_at(const struct op_range_node *node, unsigned i)
{
    uint64_t end = node->is_packed ? ((uint64_t)node->upper_half << 32 | node->packed.lasts[i]) + 1
                                   : node->slots[i].end;
    return (struct op_range_entry){start_at(node, i), end, value_at(node, i)};
}

static inline void set_entry(struct op_range_node *node, unsigned i, struct op_range_entry entry)
{
    if (node->is_packed) {
        node->packed.starts[i] = (uint32_t)entry.start;
        node->packed.lasts[i] = (uint32_t)(entry.end - 1);
        node->packed.values[i] = entry.value;
    } else {
        node->starts[i] = entry.start;
        node->slots[i] = (struct plain_slot){entry.end, entry.value};
    }
}

/* Returns whether entries can move between the two as they are. */
static bool have_same_form(const struct op_range_node *a, const struct op_range_node *b)
{
    return a->is_packed == b->is_packed && (!a->is_packed || a->upper_half == b->upper_half);
}

/* Copies `count` entries. The nodes have the same form, and may be the same. */
static inline void copy_entries(struct op_range_node *to, unsigned at,
                                const struct op_range_node *from, unsigned first, size_t count)
{
    if (!count)
        return;
    if (from->is_packed) {
        memmove(to->packed.starts + at, from->packed.starts + first, count * sizeof(uint32_t));
        memmove(to->packed.lasts + at, from->packed.lasts + first, count * sizeof(uint32_t));
        memmove(to->packed.values + at, from->packed.values + first, count * sizeof(void *));
    } else {
        memmove(to->starts + at, from->starts + first, count * sizeof *to->starts);
        memmove(to->slots + at, from->slots + first, count * sizeof *to->slots);
    }
}

static inline void add_entry(struct op_range_node *node, unsigned i, struct op_range_entry entry)
{
    copy_entries(node, i + 1, node, i, node->count++ - i);
    set_entry(node, i, entry);
}

static void drop_entry(struct op_range_node *node, unsigned i)
{
    op_shared_release(value_at(node, i));
    copy_entries(node, i, node, i + 1, --node->count - i);
}

static void destroy_node(struct op_shared *shared)
{
    struct op_range_node *node = (struct op_range_node *)shared;
    for (unsigned i = 0; i < node->count; i++)
        op_shared_release(value_at(node, i));
    free(node);
}

static struct op_range_node *new_node(unsigned height)
{
    struct op_range_node *node = malloc(sizeof *node);
    if (node) {
        node->shared = (struct op_shared){1, destroy_node};
        node->count = 0;
        node->height = (uint8_t)height;
        node->is_packed = false;
        node->upper_half = 0;
    }
    return node;
}

static struct op_range_node *new_node_like(const struct op_range_node *other)
{
    struct op_range_node *node = new_node(other->height);
    if (node) {
        node->is_packed = other->is_packed;
        node->upper_half = other->upper_half;
    }
    return node;
}

void op_range_map_free(struct op_range_map *map)
{
    op_shared_release(map->root);
    *map = (struct op_range_map){0};
}

struct op_range_map op_range_map_copy(const struct op_range_map *map)
{
    return (struct op_range_map){op_shared_retain(map->root), map->count};
}

/* A scan is faster than a bisection here, because lookups repeat and its branches are predicted. */
static inline unsigned plain_rank(const struct op_range_node *node, uint64_t address)
{
    size_t below = 0, count = node->count;
    while (below + 4 <= count && node->starts[below + 3] <= address)
        below += 4;
    while (below < count && node->starts[below] <= address)
        below++;
    return (unsigned)below;
}

/* Only large maps have packed leaves, so a branch on what they hold would seldom be predicted. */
static inline unsigned packed_rank(const struct op_range_node *node, uint64_t address)
{
    if (address >> 32 != node->upper_half)
        return address >> 32 < node->upper_half ? 0 : node->count;
    const uint32_t *starts = node->packed.starts;
    unsigned low = 0;
    for (unsigned left = node->count; left > 1; left -= left / 2)
        low += starts[low + left / 2] <= (uint32_t)address ? left / 2 : 0;
    return low + (starts[low] <= (uint32_t)address);
}

/* Counts the node's starts at or below `address`. */
static inline unsigned rank(const struct op_range_node *node, uint64_t address)
{
    return node->is_packed ? packed_rank(node, address) : plain_rank(node, address);
}

/* Asks for all of a node at once, so that its cache misses overlap. */
static inline void prefetch(const struct op_range_map *map, const struct op_range_node *node)
{
    if (__builtin_expect(map->count < LARGE_MAP, true))
        return;
#pragma GCC unroll 16
    for (size_t offset = 0; offset < sizeof *node; offset += CACHE_LINE)
        op_prefetch((const char *)node + offset);
}

static inline bool find_floor(const struct op_range_map *map, uint64_t address,
                              struct op_range_entry *entry)
{
    const struct op_range_node *node = map->root;
    if (!node)
        return false;
    while (node->height) {
        unsigned i = plain_rank(node, address);
        if (!i)
            return false;
        node = node->slots[i - 1].value;
        prefetch(map, node);
    }
    unsigned i = rank(node, address);
    if (i)
        *entry = entry_at(node, i - 1);
    return i;
}

bool op_range_map_find(const struct op_range_map *map, uint64_t address,
                       struct op_range_entry *entry)
{
    return find_floor(map, address, entry) && address < entry->end;
}

void op_range_map_expect(const struct op_range_map *map, uint64_t address)
{
    if (map->count < LARGE_MAP)
        return;
    const struct op_range_node *node = map->root;
    for (unsigned height = node->height; height; height--) {
        unsigned low = 0;
        for (unsigned left = node->count; left > 1; left -= left / 2)
            low += node->starts[low + left / 2] <= address ? left / 2 : 0;
        node = node->slots[low].value;
    }
    /* Fetching the whole leaf was measured to be slower than fetching what the search reads. */
    for (size_t offset = 0; offset < offsetof(struct op_range_node, packed.lasts);
         offset += CACHE_LINE)
        op_prefetch((const char *)node + offset);
}

bool op_range_map_first(const struct op_range_map *map, struct op_range_entry *entry)
{
    return map->root && find_floor(map, start_at(map->root, 0), entry);
}

bool op_range_map_last_in(const struct op_range_map *map, uint64_t start, uint64_t end,
                          struct op_range_entry *entry)
{
    return start < end && find_floor(map, end - 1, entry) && start < entry->end;
}

/* Returns the node, or a copy in its place if another map shares it. If memory runs out, the
 * result is NULL and the caller still has its reference to the original. */
static struct op_range_node *unshared(struct op_range_node *node)
{
    if (node->shared.references == 1)
        return node;
    struct op_range_node *copy = new_node_like(node);
    if (!copy)
        return NULL;
    copy_entries(copy, 0, node, 0, node->count);
    copy->count = node->count;
    node->shared.references--;
    for (unsigned i = 0; i < copy->count; i++)
        op_shared_retain(value_at(copy, i));
    return copy;
}

static struct op_range_node *own_child(struct op_range_node *node, unsigned i)
{
    struct op_range_node *child = unshared(node->slots[i].value);
    if (child)
        node->slots[i].value = child;
    return child;
}

static struct op_range_node *own_root(struct op_range_map *map)
{
    struct op_range_node *root = map->root ? unshared(map->root) : new_node(0);
    if (root)
        map->root = root;
    return root;
}

/* Returns child `i` if it exists and can trade entries with `node` without being copied. */
static struct op_range_node *neighbour(const struct op_range_node *parent, unsigned i,
                                       const struct op_range_node *node)
{
    struct op_range_node *other = i < parent->count ? parent->slots[i].value : NULL;
    return other && other->shared.references == 1 && have_same_form(node, other) ? other : NULL;
}

/* Moves entries between children `i` and `i + 1`, until the lower one has `count`. */
static void divide(struct op_range_node *parent, unsigned i, unsigned count)
{
    struct op_range_node *lower = parent->slots[i].value, *upper = parent->slots[i + 1].value;
    unsigned upper_count = lower->count + upper->count - count;
    if (count > lower->count) {
        copy_entries(lower, lower->count, upper, 0, count - lower->count);
        copy_entries(upper, 0, upper, count - lower->count, upper_count);
    } else {
        copy_entries(upper, lower->count - count, upper, 0, upper->count);
        copy_entries(upper, 0, lower, count, lower->count - count);
    }
    lower->count = (uint16_t)count;
    upper->count = (uint16_t)upper_count;
    if (upper_count)
        parent->starts[i + 1] = start_at(upper, 0);
}

/* Evens out child `i`, if it is full, with a neighbour that has room. Returns whether it did. */
static bool spill(struct op_range_node *parent, unsigned i)
{
    const struct op_range_node *child = parent->slots[i].value;
    if (child->count < capacity(child))
        return false;
    for (int side = -1; side <= 1; side += 2) {
        const struct op_range_node *other = neighbour(parent, i + (unsigned)side, child);
        if (other && other->count <= capacity(other) - SPARE_SLOTS) {
            divide(parent, side < 0 ? i - 1 : i, (child->count + other->count) / 2U);
            return true;
        }
    }
    return false;
}

static int split(struct op_range_node *parent, unsigned i, uint64_t coming)
{
    const struct op_range_node *child = parent->slots[i].value;
    if (parent->count == FANOUT)
        return NO_ROOM;
    struct op_range_node *upper = new_node_like(child);
    if (!upper)
        return -ENOMEM;
    add_entry(parent, i + 1, (struct op_range_entry){.value = upper});
    /* Code is mostly emitted at rising addresses, and then the lower node gets no more entries. */
    bool is_rising = coming > start_at(child, child->count - 1U);
    divide(parent, i, is_rising ? child->count - 2U : child->count / 2U);
    return 0;
}

static bool has_upper_half(struct op_range_entry entry, uint64_t half)
{
    return entry.start >> 32 == half && (entry.end - 1) >> 32 == half;
}

static bool can_pack(const struct op_range_node *leaf, struct op_range_entry coming)
{
    uint64_t half = leaf->starts[0] >> 32;
    return has_upper_half(coming, half) && has_upper_half(entry_at(leaf, leaf->count - 1U), half);
}

/* Packs a leaf, or unpacks it. Its entries must fit the other form. */
static void change_form(struct op_range_node *leaf)
{
    const struct op_range_node old = *leaf;
    leaf->is_packed = !old.is_packed;
    leaf->upper_half = (uint32_t)(start_at(&old, 0) >> 32);
    for (unsigned i = 0; i < old.count; i++)
        set_entry(leaf, i, entry_at(&old, i));
}

/* `i` is the rank of the entry's start. */
static int insert_in_leaf(struct op_range_map *map, struct op_range_node *leaf, unsigned i,
                          struct op_range_entry entry)
{
    struct op_range_entry before = i ? entry_at(leaf, i - 1) : (struct op_range_entry){0};
    if (before.end > entry.start) {
        if (before.start != entry.start || before.end != entry.end)
            return OVERLAPS;
        set_entry(leaf, i - 1, entry);
        op_shared_release(before.value);
        return 0;
    }
    if (leaf->is_packed && !has_upper_half(entry, leaf->upper_half)) {
        if (leaf->count >= FANOUT)
            return NO_ROOM;
        change_form(leaf);
    } else if (leaf->count == capacity(leaf)) {
        if (leaf->is_packed || map->count < LARGE_MAP || !can_pack(leaf, entry))
            return NO_ROOM;
        change_form(leaf);
    }
    add_entry(leaf, i, entry);
    map->count++;
    return 0;
}

/* Puts the entry in a gap, or in the place of one with the same addresses. If it returns 0, it has
 * taken over a reference to the value. After NO_ROOM, the node's parent has to make some. */
static int insert_below(struct op_range_map *map, struct op_range_node *node,
                        const struct op_range_entry *entry)
{
    for (;;) {
        unsigned i = rank(node, entry->start);
        if (i < node->count && start_at(node, i) < entry->end)
            return OVERLAPS;
        if (!node->height)
            return insert_in_leaf(map, node, i, *entry);
        unsigned chosen = i ? i - 1 : 0;
        prefetch(map, node->slots[chosen].value);
        struct op_range_node *child = own_child(node, chosen);
        int status = child ? insert_below(map, child, entry) : -ENOMEM;
        if (!status && !i)
            node->starts[0] = entry->start;
        if (status != NO_ROOM)
            return status;
        if (!spill(node, chosen) && (status = split(node, chosen, entry->start)))
            return status;
    }
}

static int insert(struct op_range_map *map, struct op_range_entry entry)
{
    for (struct op_range_node *root = own_root(map); root;) {
        int status = insert_below(map, root, &entry);
        if (status != NO_ROOM)
            return status;
        if ((root = new_node(root->height + 1U))) {
            add_entry(root, 0, (struct op_range_entry){start_at(map->root, 0), 0, map->root});
            map->root = root;
        }
    }
    return -ENOMEM;
}

/* Joins child `i` with a neighbour, if the two would leave a quarter of one node empty. */
static void merge(struct op_range_node *parent, unsigned i)
{
    const struct op_range_node *child = parent->slots[i].value;
    for (int side = -1; side <= 1 && child->count < capacity(child) / 2; side += 2) {
        const struct op_range_node *other = neighbour(parent, i + (unsigned)side, child);
        if (other && child->count + other->count <= (int)capacity(child) * 3 / 4) {
            unsigned lower = side < 0 ? i - 1 : i;
            divide(parent, lower, child->count + other->count);
            drop_entry(parent, lower + 1);
            return;
        }
    }
}

/* Makes the range at `start` end at `end`, and removes it if that leaves nothing. */
static int shorten(struct op_range_node *node, uint64_t start, uint64_t end)
{
    if (!node)
        return -ENOMEM;
    unsigned i = rank(node, start) - 1;
    if (!node->height) {
        if (end > start)
            set_entry(node, i, (struct op_range_entry){start, end, value_at(node, i)});
        else
            drop_entry(node, i);
        return 0;
    }
    struct op_range_node *child = own_child(node, i);
    if (shorten(child, start, end))
        return -ENOMEM;
    if (child->count) {
        node->starts[i] = start_at(child, 0);
        merge(node, i);
    } else {
        drop_entry(node, i);
    }
    return 0;
}

/* Leaves of `old` only what lies below `start`. */
static int cut_off(struct op_range_map *map, const struct op_range_entry *old, uint64_t start)
{
    if (shorten(own_root(map), old->start, start))
        return -ENOMEM;
    map->count -= old->start >= start;
    while (map->root->height && map->root->count == 1) {
        struct op_range_node *child = op_shared_retain(map->root->slots[0].value);
        op_shared_release(map->root);
        map->root = child;
    }
    if (!map->count)
        op_range_map_free(map);
    return 0;
}

static int cut(struct op_range_map *map, uint64_t start, uint64_t end)
{
    for (struct op_range_entry old; op_range_map_last_in(map, start, end, &old);) {
        void *upper_part = old.end > end ? op_shared_retain(old.value) : NULL;
        if (cut_off(map, &old, start) ||
            (upper_part && insert(map, (struct op_range_entry){end, old.end, upper_part}))) {
            op_shared_release(upper_part);
            return -ENOMEM;
        }
        if (old.start <= start)
            break;
    }
    return 0;
}

int op_range_map_put(struct op_range_map *map, uint64_t start, uint64_t end, void *value)
{
    if (start >= end)
        return 0;
    /* The reference comes first, because the cut may drop the value's only other one. */
    struct op_range_entry entry = {start, end, op_shared_retain(value)};
    int status = value ? insert(map, entry) : OVERLAPS;
    if (status == OVERLAPS && !(status = cut(map, start, end)) && value)
        status = insert(map, entry);
    if (status) {
        op_range_map_free(map);
        op_shared_release(value);
    }
    return status;
}
