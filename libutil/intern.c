#include "libutil/intern.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "libutil/clock.h"
#include "libutil/prefetch.h"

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
    op_id_index_free(&pool->ids);
    OP_ARRAY_FREE(&pool->copies);
}

/* Each copy follows its size. */
static const void *copy_in(struct op_intern *pool, const void *bytes, size_t size)
{
    size_t padded = sizeof(uint64_t) + ((size + 8) & ~(size_t)7);
    struct op_intern_block *block = pool->blocks;
    if (!block || block->size - block->used < padded) {
        size_t room = OP_MAX(padded, (size_t)BLOCK_SIZE);
        block = malloc(sizeof *block + room);
        if (!block)
            return NULL;
        *block = (struct op_intern_block){.previous = pool->blocks, .size = room};
        pool->blocks = block;
    }
    char *copy = block->bytes + block->used + sizeof(uint64_t);
    memcpy(copy - sizeof(uint64_t), &(uint64_t){size}, sizeof(uint64_t));
    if (size)
        memcpy(copy, bytes, size);
    copy[size] = 0;
    block->used += padded;
    return copy;
}

static bool is_copy_of(const char *copy, const void *bytes, size_t size)
{
    uint64_t copy_size;
    memcpy(&copy_size, copy - sizeof copy_size, sizeof copy_size);
    return copy_size == size && (!size || !memcmp(copy, bytes, size));
}

static uint32_t hash_of(struct op_intern *pool, const void *bytes, size_t size)
{
    if (!pool->seed)
        pool->seed = op_hash_pair(op_now(), (uintptr_t)pool, 0) | 1;
    return (uint32_t)op_hash_pair(XXH3_64bits(bytes, size), size, pool->seed);
}

static int64_t find_or_add(struct op_intern *pool, const void *bytes, size_t size, uint32_t hash)
{
    struct op_id_search search = {.hash = hash};
    while (op_id_index_next(&pool->ids, &search)) {
        if (is_copy_of(pool->copies.items[search.id], bytes, size))
            return search.id;
    }
    size_t id = pool->copies.count;
    const void *copy = OP_ARRAY_RESERVE(&pool->copies, id + 1) ? NULL : copy_in(pool, bytes, size);
    if (!copy || op_id_index_add(&pool->ids, search.hash, id))
        return -ENOMEM;
    pool->copies.items[pool->copies.count++] = copy;
    return (int64_t)id;
}

int64_t op_intern_id(struct op_intern *pool, const void *bytes, size_t size)
{
    return find_or_add(pool, bytes, size, hash_of(pool, bytes, size));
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

int op_intern_strings(struct op_intern *pool, const char **const *texts, size_t count)
{
    size_t sizes[OP_INTERN_BATCH];
    uint32_t hashes[OP_INTERN_BATCH];
    for (size_t i = 0; i < count; i++) {
        sizes[i] = strlen(*texts[i]);
        hashes[i] = hash_of(pool, *texts[i], sizes[i]);
        if (pool->ids.capacity)
            op_prefetch(&pool->ids.slots[hashes[i] & (pool->ids.capacity - 1)]);
    }
    for (size_t i = 0; i < count; i++) {
        struct op_id_search search = {.hash = hashes[i]};
        if (op_id_index_next(&pool->ids, &search)) {
            const char *copy = pool->copies.items[search.id];
            op_prefetch(copy - sizeof(uint64_t));
            op_prefetch(copy + sizes[i]);
        }
    }
    int status = 0;
    for (size_t i = 0; i < count; i++) {
        int64_t id = find_or_add(pool, *texts[i], sizes[i], hashes[i]);
        *texts[i] = id < 0 ? "" : pool->copies.items[id];
        if (id < 0)
            status = -ENOMEM;
    }
    return status;
}
