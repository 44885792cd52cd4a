#include "libutil/sort.h"

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>

#include "libutil/array.h"

enum {
    DIGIT_BITS = 9,
    DIGITS = 1 << DIGIT_BITS,
};

int op_compare_addresses(const void *a, const void *b)
{
    return OP_COMPARE(*(const uint64_t *)a, *(const uint64_t *)b);
}

static void distribute(const char *from, char *to, size_t count, size_t item_size, unsigned shift)
{
    size_t places[DIGITS] = {0};
    for (size_t i = 0; i < count; i++)
        places[(op_item_address(from, i, item_size) >> shift) % DIGITS]++;
    for (size_t digit = 0, total = 0; digit < DIGITS; digit++) {
        size_t items = places[digit];
        places[digit] = total;
        total += items;
    }
    for (size_t i = 0; i < count; i++) {
        size_t place = places[(op_item_address(from, i, item_size) >> shift) % DIGITS]++;
        if (item_size == 16) /* the usual size, copied without a call */
            memcpy(to + place * 16, from + i * 16, 16);
        else
            memcpy(to + place * item_size, from + i * item_size, item_size);
    }
}

int op_sort_by_address(void *items, size_t count, size_t item_size)
{
    uint64_t varying_bits = 0;
    bool sorted = true;
    for (size_t i = 1; i < count; i++) {
        uint64_t previous = op_item_address(items, i - 1, item_size);
        uint64_t address = op_item_address(items, i, item_size);
        varying_bits |= previous ^ address;
        sorted &= previous <= address;
    }
    if (sorted)
        return 0;

    char *spare = malloc(count * item_size);
    if (!spare)
        return -ENOMEM;
    char *from = items, *to = spare;
    for (unsigned shift = 0; shift < 64; shift += DIGIT_BITS) {
        if ((varying_bits >> shift) % DIGITS == 0)
            continue;
        distribute(from, to, count, item_size, shift);
        char *emptied = from;
        from = to;
        to = emptied;
    }
    if (from != items)
        memcpy(items, from, count * item_size);
    free(spare);
    return 0;
}

void op_trim(void *items_pointer, size_t *capacity, size_t count, size_t item_size)
{
    void *items;
    memcpy(&items, items_pointer, sizeof items);
    void *smaller = count && count < *capacity ? realloc(items, count * item_size) : NULL;
    if (smaller) {
        memcpy(items_pointer, &smaller, sizeof smaller);
        *capacity = count;
    }
}

static int compare_texts(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void op_sort_texts(const char **texts, size_t count)
{
    if (count)
        qsort(texts, count, sizeof *texts, compare_texts);
}
