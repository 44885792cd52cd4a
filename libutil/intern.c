#include "libutil/intern.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

enum {
    BLOCK_SIZE = 32 * 1024
};

struct op_intern_block {
    struct op_intern_block *previous;
    size_t used, size;
    _Alignas(8) char bytes[];
};

void op_intern_free(struct op_intern *pool)
{
    while (pool->blocks) {
        struct op_intern_block *block = pool->blocks;
        pool->blocks = block->previous;
        free(block);
    }
    op_table_free(&pool->ids);
    OP_ARRAY_FREE(&pool->copies);
}

static const void *copy_in(struct op_intern *pool, const void *bytes, size_t size)
{
    size_t padded = (size + 8) & ~(size_t)7;
    struct op_intern_block *block = pool->blocks;
    if (!block || block->size - block->used < padded) {
        size_t room = OP_MAX(padded, (size_t)BLOCK_SIZE);
        block = malloc(sizeof *block + room);
        if (!block)
            return NULL;
        *block = (struct op_intern_block){.previous = pool->blocks, .size = room};
        pool->blocks = block;
    }
    char *copy = block->bytes + block->used;
    if (size)
        memcpy(copy, bytes, size);
    copy[size] = 0;
    block->used += padded;
    return copy;
}

int64_t op_intern_id(struct op_intern *pool, const void *bytes, size_t size)
{
    /* If other bytes already have this hash, the search goes on with the next key. */
    uint64_t hash = XXH3_64bits(bytes, size);
    for (uint64_t known; (known = op_table_get(&pool->ids, hash, size)); hash++) {
        if (!size || !memcmp(pool->copies.items[known - 1], bytes, size))
            return (int64_t)known - 1;
    }
    size_t id = pool->copies.count;
    const void *copy = OP_ARRAY_RESERVE(&pool->copies, id + 1) ? NULL : copy_in(pool, bytes, size);
    if (!copy || op_table_put(&pool->ids, hash, size, id + 1))
        return -ENOMEM;
    pool->copies.items[pool->copies.count++] = copy;
    return (int64_t)id;
}

const void *op_intern_bytes(struct op_intern *pool, const void *bytes, size_t size)
{
    int64_t id = op_intern_id(pool, bytes, size);
    return id < 0 ? NULL : pool->copies.items[id];
}

const char *op_intern_string(struct op_intern *pool, const char *text)
{
    return op_intern_bytes(pool, text, strlen(text));
}
