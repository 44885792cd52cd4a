/*
 * Reference-counted values that exist by the million. From malloc, with a struct op_shared, each
 * would carry about 32 bytes of overhead; here it carries 6. op_shared_retain(),
 * op_shared_release() and range maps take them like any other value. A pool and its values belong
 * to one thread.
 */
#ifndef LIBUTIL_POOL_H
#define LIBUTIL_POOL_H

#include <stddef.h>
#include <stdint.h>
#include <sys/queue.h>

/* This bit of `references` tells a struct op_pooled from a struct op_shared. */
#define OP_POOLED (UINT32_C(1) << 31)

enum {
    OP_POOL_ALIGNMENT = 8,
    OP_POOL_SIZE_CLASSES = 32, /* a larger value gets a block of its own from malloc */
    /* While slabs have this many unused bytes, no slab is added and malloc serves instead. */
    OP_POOL_UNUSED_LIMIT = 64 << 20
};

/* The first member of each value. */
struct op_pooled {
    uint32_t references;
    uint16_t offset; /* in its slab; 0 if it has a block of its own */
    uint16_t tag;    /* for the value's own use */
};

/* Set `finish` and zero the rest. It must not move while it has values, and holds no memory once
 * the last of them is gone. */
struct op_pool {
    /* If not NULL, it is called for a value that has lost its last reference. */
    void (*finish)(struct op_pool *pool, void *value);
    size_t unused_bytes;
    LIST_HEAD(, op_slab) slabs_with_room[OP_POOL_SIZE_CLASSES];
};

/* Returns a value with one reference, or NULL. Only its struct op_pooled is initialised. */
void *op_pool_create(struct op_pool *pool, size_t size);
/* op_shared_release() calls this. */
void op_pool_destroy(struct op_pooled *value);

#endif
