/* Growing arrays of any type. */
#ifndef LIBUTIL_ARRAY_H
#define LIBUTIL_ARRAY_H

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define OP_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define OP_MIN(a, b) ((a) < (b) ? (a) : (b))
#define OP_MAX(a, b) ((a) > (b) ? (a) : (b))
/* Yields -1, 0 or 1, for comparison functions. */
#define OP_COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

/*
 * Makes room for `wanted` items. `items_pointer` is the address of the array's pointer.
 * Returns 0, or -ENOMEM with the array unchanged.
 */
int op_array_reserve(void *items_pointer, size_t *capacity, size_t wanted, size_t item_size);

/* Does what calloc() does, for a hash table. It also writes each page once, because a fresh page
 * that is read first faults twice. */
void *op_allocate_slots(size_t count, size_t slot_size);

/* All zeroes is an empty array. The macros evaluate `array`, a pointer to one, more than once. */
#define OP_ARRAY(type)                                                                             \
    struct {                                                                                       \
        __typeof__(type) *items;                                                                   \
        size_t count;                                                                              \
        size_t capacity;                                                                           \
    }

/* Makes room for `wanted` items in all, and yields 0 or -ENOMEM. */
#define OP_ARRAY_RESERVE(array, wanted)                                                            \
    op_array_reserve(&(array)->items, &(array)->capacity, (wanted), sizeof *(array)->items)

/* Appends a zeroed item and yields its address, or NULL when memory runs out. */
#define OP_ARRAY_PUSH(array)                                                                       \
    ((__typeof__((array)->items))((array)->count >= (array)->capacity &&                           \
                                          OP_ARRAY_RESERVE(array, (array)->count + 1)              \
                                      ? NULL                                                       \
                                      : memset(&(array)->items[(array)->count++], 0,               \
                                               sizeof *(array)->items)))

/* Appends a value, which may be a compound literal, and yields 0 or -ENOMEM. */
#define OP_ARRAY_APPEND(array, ...)                                                                \
    (((array)->count < (array)->capacity ? 0 : OP_ARRAY_RESERVE(array, (array)->count + 1))        \
         ?: ((array)->items[(array)->count] = (__VA_ARGS__), (array)->count++, 0))

#define OP_ARRAY_SORT(array, compare)                                                              \
    ((array)->count > 1 ? qsort((array)->items, (array)->count, sizeof *(array)->items, compare)   \
                        : (void)0)

#define OP_ARRAY_FREE(array) (free((array)->items), (void)memset((array), 0, sizeof *(array)))

#endif
