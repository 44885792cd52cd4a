/*
 * Sorting and searching arrays whose items begin with a 64-bit address. A radix sort, because
 * qsort() would take most of the time that indexing a large program does.
 */
#ifndef LIBUTIL_SORT_H
#define LIBUTIL_SORT_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "libutil/prefetch.h"

/* Equal items keep their order. Returns 0, or -ENOMEM with the items untouched. */
int op_sort_by_address(void *items, size_t count, size_t item_size);

/* Compares two such items for qsort(), which suits short arrays and cannot fail. */
int op_compare_addresses(const void *a, const void *b);

/* Sorts pointers to strings by their bytes. `texts` may be NULL if there are none. */
void op_sort_texts(const char **texts, size_t count);

static inline uint64_t op_item_address(const void *items, size_t index, size_t item_size)
{
    uint64_t address;
    memcpy(&address, (const char *)items + index * item_size, sizeof address);
    return address;
}

/* Returns the number of sorted items whose address is at most `address`. */
static inline size_t op_count_up_to(const void *items, size_t count, size_t item_size,
                                    uint64_t address)
{
    if (!count)
        return 0;
    size_t low = 0;
    for (; count > 1; count -= count / 2) {
        /* The search has no branch for the CPU to predict, so both next items are prefetched. */
        op_prefetch((const char *)items + (low + count / 4) * item_size);
        op_prefetch((const char *)items + (low + count / 2 + count / 4) * item_size);
        low += op_item_address(items, low + count / 2, item_size) <= address ? count / 2 : 0;
    }
    return low + (op_item_address(items, low, item_size) <= address);
}

/* Gives back the room beyond `count` items. `items_pointer` is as for op_array_reserve(). */
void op_trim(void *items_pointer, size_t *capacity, size_t count, size_t item_size);

/* These apply the functions above to an OP_ARRAY. */
#define OP_ARRAY_TRIM(array)                                                                       \
    op_trim(&(array)->items, &(array)->capacity, (array)->count, sizeof *(array)->items)
#define OP_SORT_BY_ADDRESS(array)                                                                  \
    op_sort_by_address((array)->items, (array)->count, sizeof *(array)->items)
#define OP_COUNT_UP_TO(array, address)                                                             \
    ((array)->items                                                                                \
         ? op_count_up_to((array)->items, (array)->count, sizeof *(array)->items, address)         \
         : 0)

#endif
