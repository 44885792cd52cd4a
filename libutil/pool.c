/*
 * Values of one size share a slab, which is freed with the last of them. A slab's free places serve
 * only that size, so whoever chooses the sizes could leave slab after slab almost empty. That is
 * why the unused bytes have a limit.
 */
#include "libutil/pool.h"

#include <stdbool.h>
#include <stdlib.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
#endif

enum {
    SLAB_SIZE = 8192
};

struct op_slab {
    struct op_pool *pool;
    LIST_ENTRY(op_slab) link; /* while it has room */
    uint16_t value_size, count;
    /* The offsets of the first place that was never used, and of the one freed last, or 0. In a
     * freed place, `offset` leads to the one freed before it. */
    uint16_t fresh, freed;
};

/* What comes before a value that has a block of its own. */
struct prefix {
    _Alignas(OP_POOL_ALIGNMENT) struct op_pool *pool;
};

_Static_assert(sizeof(struct op_slab) % OP_POOL_ALIGNMENT == 0, "values follow it");

static bool is_full(const struct op_slab *slab)
{
    return !slab->freed && slab->fresh + slab->value_size > SLAB_SIZE;
}

static size_t usable_bytes(const struct op_slab *slab)
{
    return (SLAB_SIZE - sizeof *slab) / slab->value_size * slab->value_size;
}

static void offer(struct op_slab *slab)
{
    LIST_INSERT_HEAD(&slab->pool->slabs_with_room[slab->value_size / OP_POOL_ALIGNMENT - 1], slab,
                     link);
}

static struct op_slab *add_slab(struct op_pool *pool, size_t value_size)
{
    struct op_slab *slab = malloc(SLAB_SIZE);
    if (!slab)
        return NULL;
    *slab =
        (struct op_slab){.pool = pool, .value_size = (uint16_t)value_size, .fresh = sizeof *slab};
    ASAN_POISON_MEMORY_REGION(slab + 1, SLAB_SIZE - sizeof *slab);
    pool->unused_bytes += usable_bytes(slab);
    offer(slab);
    return slab;
}

static void *create_in_slab(struct op_slab *slab)
{
    uint16_t offset = slab->freed ? slab->freed : slab->fresh;
    struct op_pooled *value = (void *)((char *)slab + offset);
    ASAN_UNPOISON_MEMORY_REGION(value, slab->value_size);
    if (slab->freed)
        slab->freed = value->offset;
    else
        slab->fresh += slab->value_size;
    slab->count++;
    slab->pool->unused_bytes -= slab->value_size;
    if (is_full(slab))
        LIST_REMOVE(slab, link);
    *value = (struct op_pooled){OP_POOLED | 1, offset, 0};
    return value;
}

static void *create_alone(struct op_pool *pool, size_t size)
{
    struct prefix *prefix = malloc(sizeof *prefix + size);
    if (!prefix)
        return NULL;
    prefix->pool = pool;
    struct op_pooled *value = (void *)(prefix + 1);
    *value = (struct op_pooled){OP_POOLED | 1, 0, 0};
    return value;
}

void *op_pool_create(struct op_pool *pool, size_t size)
{
    size_t size_class = (size - 1) / OP_POOL_ALIGNMENT;
    if (size_class >= OP_POOL_SIZE_CLASSES)
        return create_alone(pool, size);
    struct op_slab *slab = LIST_FIRST(&pool->slabs_with_room[size_class]);
    if (!slab && pool->unused_bytes >= OP_POOL_UNUSED_LIMIT)
        return create_alone(pool, size);
    if (!slab)
        slab = add_slab(pool, (size_class + 1) * OP_POOL_ALIGNMENT);
    return slab ? create_in_slab(slab) : NULL;
}

static void free_in_slab(struct op_slab *slab, struct op_pooled *value)
{
    if (is_full(slab))
        offer(slab);
    uint16_t offset = value->offset;
    value->offset = slab->freed;
    slab->freed = offset;
    ASAN_POISON_MEMORY_REGION(value, slab->value_size);
    slab->pool->unused_bytes += slab->value_size;
    if (--slab->count)
        return;
    slab->pool->unused_bytes -= usable_bytes(slab);
    LIST_REMOVE(slab, link);
    free(slab);
}

void op_pool_destroy(struct op_pooled *value)
{
    struct op_slab *slab = value->offset ? (void *)((char *)value - value->offset) : NULL;
    struct prefix *prefix = slab ? NULL : (struct prefix *)value - 1;
    struct op_pool *pool = slab ? slab->pool : prefix->pool;
    if (pool->finish)
        pool->finish(pool, value);
    if (slab)
        free_in_slab(slab, value);
    else
        free(prefix);
}
