/*
 * Finds items of an array by their hash. A slot has 8 bytes, a third of one in libutil/table.h,
 * because the keys stay in the array, where the caller compares them. All zeroes is an empty index.
 */
#ifndef LIBUTIL_ID_INDEX_H
#define LIBUTIL_ID_INDEX_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct op_id_slot {
    uint32_t hash;
    uint32_t id; /* plus one; 0 if vacant */
};

struct op_id_index {
    struct op_id_slot *slots;
    size_t capacity; /* 0 or a power of two */
    size_t count;
};

struct op_id_search {
    uint32_t hash;
    uint32_t probes; /* start with 0 */
    uint32_t id;
};

/* Steps to the next id that was added with the search's hash; false if there is none. */
static inline bool op_id_index_next(const struct op_id_index *index, struct op_id_search *search)
{
    while (index->capacity) {
        struct op_id_slot slot =
            index->slots[(search->hash + search->probes++) & (index->capacity - 1)];
        if (!slot.id)
            break;
        if (slot.hash == search->hash) {
            search->id = slot.id - 1;
            return true;
        }
    }
    return false;
}

/* Records that the item `id` has this hash. Returns 0 or -ENOMEM. */
int op_id_index_add(struct op_id_index *index, uint32_t hash, size_t id);
void op_id_index_free(struct op_id_index *index);

#endif
