/*
 * A copy-on-write B+tree. Wide nodes keep a lookup among a million ranges to a few cache misses,
 * where a binary tree takes twenty. Nodes are counted references, and a change copies only the
 * shared nodes on its path, so that a process which forks only to exec pays nothing for its ranges.
 * Nodes are not rebalanced on removal, only freed when empty: the height still follows the
 * logarithm of the number of insertions.
 */
#include "libutil/range_map.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    FANOUT = 32
};

struct op_range_node {
    struct op_shared shared;
    unsigned count;
    bool leaf;
    uint64_t starts[FANOUT]; /* above the leaves: the lowest start in each child */
    struct {
        uint64_t end;
        void *value; /* above the leaves: the child */
    } slots[FANOUT];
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
    struct op_shared *shared = value;
    if (shared && !--shared->references)
        shared->destroy(shared);
}

static void destroy_node(struct op_shared *shared)
{
    struct op_range_node *node = (struct op_range_node *)shared;
    for (unsigned i = 0; i < node->count; i++)
        op_shared_release(node->slots[i].value);
    free(node);
}

static struct op_range_node *new_node(bool leaf)
{
    struct op_range_node *node = calloc(1, sizeof *node);
    if (node) {
        node->shared = (struct op_shared){1, destroy_node};
        node->leaf = leaf;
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

/* Counts the node's starts at or below `address`. A scan prefetches better than a bisection. */
static unsigned rank(const struct op_range_node *node, uint64_t address)
{
    unsigned below = 0;
    while (below + 4 <= node->count && node->starts[below + 3] <= address)
        below += 4;
    while (below < node->count && node->starts[below] <= address)
        below++;
    return below;
}

static bool find_floor(const struct op_range_map *map, uint64_t address,
                       struct op_range_entry *entry)
{
    for (const struct op_range_node *node = map->root; node;) {
        unsigned i = rank(node, address);
        if (!i--)
            break;
        if (node->leaf) {
            *entry =
                (struct op_range_entry){node->starts[i], node->slots[i].end, node->slots[i].value};
            return true;
        }
        node = node->slots[i].value;
    }
    return false;
}

bool op_range_map_find(const struct op_range_map *map, uint64_t address,
                       struct op_range_entry *entry)
{
    return find_floor(map, address, entry) && address < entry->end;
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
    struct op_range_node *copy = malloc(sizeof *copy);
    if (!copy)
        return NULL;
    *copy = *node;
    copy->shared.references = 1;
    node->shared.references--;
    for (unsigned i = 0; i < copy->count; i++)
        op_shared_retain(copy->slots[i].value);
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
    struct op_range_node *root = map->root ? unshared(map->root) : new_node(true);
    if (root)
        map->root = root;
    return root;
}

static void move_slots(struct op_range_node *to, unsigned at, const struct op_range_node *from,
                       unsigned first)
{
    memmove(to->starts + at, from->starts + first, (from->count - first) * sizeof *to->starts);
    memmove(to->slots + at, from->slots + first, (from->count - first) * sizeof *to->slots);
}

static void open_slot(struct op_range_node *node, unsigned i, struct op_range_entry entry)
{
    move_slots(node, i + 1, node, i);
    node->starts[i] = entry.start;
    node->slots[i].end = entry.end;
    node->slots[i].value = entry.value;
    node->count++;
}

static int split_child(struct op_range_node *parent, unsigned i, uint64_t coming)
{
    struct op_range_node *full = parent->slots[i].value;
    struct op_range_node *upper = new_node(full->leaf);
    if (!upper)
        return -ENOMEM;
    /* Code is mostly emitted at rising addresses. An even split would then leave the lower node
     * half empty for good, so it keeps most of its entries. */
    unsigned kept = coming > full->starts[FANOUT - 1] ? FANOUT - 4 : FANOUT / 2;
    move_slots(upper, 0, full, kept);
    upper->count = FANOUT - kept;
    full->count = kept;
    open_slot(parent, i + 1, (struct op_range_entry){upper->starts[0], 0, upper});
    return 0;
}

/* Splits full nodes on the way down, so that nothing has to travel back up. */
static int insert(struct op_range_map *map, struct op_range_entry entry)
{
    struct op_range_node *node = own_root(map);
    if (node && node->count == FANOUT) {
        struct op_range_node *old_root = node;
        if ((node = new_node(false))) {
            open_slot(node, 0, (struct op_range_entry){old_root->starts[0], 0, old_root});
            map->root = node;
        }
    }
    while (node && !node->leaf) {
        unsigned i = rank(node, entry.start);
        if (i)
            i--;
        else
            node->starts[0] = entry.start;
        struct op_range_node *child = own_child(node, i);
        if (!child || child->count < FANOUT)
            node = child;
        else if (split_child(node, i, entry.start))
            return -ENOMEM;
    }
    if (!node)
        return -ENOMEM;
    op_shared_retain(entry.value);
    open_slot(node, rank(node, entry.start), entry);
    map->count++;
    return 0;
}

/* Makes the range at `start` end at `end`, and removes it if that leaves nothing. */
static int shorten(struct op_range_node *node, uint64_t start, uint64_t end)
{
    if (!node)
        return -ENOMEM;
    unsigned i = rank(node, start) - 1;
    if (node->leaf) {
        node->slots[i].end = end;
        if (end > start)
            return 0;
    } else {
        struct op_range_node *child = own_child(node, i);
        if (shorten(child, start, end))
            return -ENOMEM;
        node->starts[i] = child->starts[0];
        if (child->count)
            return 0;
    }
    op_shared_release(node->slots[i].value);
    move_slots(node, i, node, i + 1);
    node->count--;
    return 0;
}

static int cut(struct op_range_map *map, uint64_t start, uint64_t end)
{
    for (struct op_range_entry old; op_range_map_last_in(map, start, end, &old);) {
        if (old.end > end && insert(map, (struct op_range_entry){end, old.end, old.value}))
            return -ENOMEM;
        if (shorten(own_root(map), old.start, start))
            return -ENOMEM;
        map->count -= old.start >= start;
        while (!map->root->leaf && map->root->count == 1) {
            struct op_range_node *child = op_shared_retain(map->root->slots[0].value);
            op_shared_release(map->root);
            map->root = child;
        }
        if (!map->count)
            op_range_map_free(map);
    }
    return 0;
}

int op_range_map_put(struct op_range_map *map, uint64_t start, uint64_t end, void *value)
{
    op_shared_retain(value); /* the cut may drop its only other reference */
    int status = cut(map, start, end);
    if (!status && value && start < end)
        status = insert(map, (struct op_range_entry){start, end, value});
    if (status)
        op_range_map_free(map);
    op_shared_release(value);
    return status;
}
