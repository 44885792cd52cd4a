#include "libutil/id_index.h"

#include <errno.h>
#include <stdlib.h>

#include "libutil/array.h"

static void place(struct op_id_index *index, struct op_id_slot slot)
{
    size_t mask = index->capacity - 1, at = slot.hash & mask;
    while (index->slots[at].id)
        at = (at + 1) & mask;
    index->slots[at] = slot;
    index->count++;
}

static int grow(struct op_id_index *index)
{
    struct op_id_index grown = {.capacity = index->capacity ? 2 * index->capacity : 8};
    grown.slots = op_allocate_slots(grown.capacity, sizeof *grown.slots);
    if (!grown.slots)
        return -ENOMEM;
    for (size_t i = 0; i < index->capacity; i++) {
        if (index->slots[i].id)
            place(&grown, index->slots[i]);
    }
    free(index->slots);
    *index = grown;
    return 0;
}

int op_id_index_add(struct op_id_index *index, uint32_t hash, size_t id)
{
    if (id >= INT32_MAX || (2 * index->count >= index->capacity && grow(index)))
        return -ENOMEM;
    place(index, (struct op_id_slot){hash, (uint32_t)id + 1});
    return 0;
}

void op_id_index_free(struct op_id_index *index)
{
    free(index->slots);
    *index = (struct op_id_index){0};
}
