#include "libutil/array.h"

#include <errno.h>

int op_array_reserve(void *items_pointer, size_t *capacity, size_t wanted, size_t item_size)
{
    if (wanted <= *capacity)
        return 0;
    size_t grown = OP_MAX(wanted, *capacity + *capacity / 2 + 8);
    size_t bytes;
    if (__builtin_mul_overflow(grown, item_size, &bytes))
        return -ENOMEM;
    void *items;
    memcpy(&items, items_pointer, sizeof items);
    items = realloc(items, bytes);
    if (!items)
        return -ENOMEM;
    memcpy(items_pointer, &items, sizeof items);
    *capacity = grown;
    return 0;
}

void *op_allocate_slots(size_t count, size_t slot_size)
{
    void *slots = calloc(count, slot_size);
    if (slots)
        explicit_bzero(slots, count * slot_size);
    return slots;
}
