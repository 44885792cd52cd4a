/*
 * Every segment brings its symbols anew, and each is looked up only a few times, so sorting them
 * would cost as much as all lookups. A bucket sort by offset, with about one symbol in a bucket,
 * leaves little to sort and little to search. It runs at the first search, so it also brings the
 * symbols into the cache for the following ones.
 */
#include "libsession/read/symbols.h"

#include <errno.h>

#include "libutil/sort.h"

struct op_symbol_start {
    uint64_t offset;
    size_t symbol;
};

static int compare_starts(const void *left, const void *right)
{
    const struct op_symbol_start *a = left, *b = right;
    return a->offset != b->offset ? OP_COMPARE(a->offset, b->offset)
                                  : OP_COMPARE(a->symbol, b->symbol);
}

static size_t bucket_of(const struct op_symbols *symbols, uint64_t offset)
{
    return (OP_MIN(offset, symbols->high) - symbols->low) >> symbols->shift;
}

static size_t bucket_start(const struct op_symbols *symbols, size_t bucket)
{
    return bucket ? symbols->bucket_ends[bucket - 1] : 0;
}

static int fill_buckets(struct op_symbols *symbols)
{
    const struct op_defined_symbol *list = symbols->list.items;
    size_t count = symbols->list.count;
    symbols->low = UINT64_MAX;
    for (size_t i = 0; i < count; i++) {
        symbols->low = OP_MIN(symbols->low, list[i].def.offset);
        symbols->high = OP_MAX(symbols->high, list[i].def.offset);
    }
    while (bucket_of(symbols, symbols->high) >= 2 * count)
        symbols->shift++;
    size_t buckets = bucket_of(symbols, symbols->high) + 1;
    free(symbols->bucket_ends);
    uint32_t *ends = symbols->bucket_ends = calloc(buckets + 1, sizeof *ends);
    if (count > UINT32_MAX || !ends || !(symbols->starts = calloc(count, sizeof *symbols->starts)))
        return -ENOMEM;

    for (size_t i = 0; i < count; i++)
        ends[bucket_of(symbols, list[i].def.offset) + 1]++;
    for (size_t bucket = 1; bucket < buckets; bucket++)
        ends[bucket] += ends[bucket - 1];
    for (size_t i = 0; i < count; i++)
        symbols->starts[ends[bucket_of(symbols, list[i].def.offset)]++] =
            (struct op_symbol_start){list[i].def.offset, i};
    for (size_t bucket = 0; bucket < buckets; bucket++) {
        size_t first = bucket_start(symbols, bucket);
        if (ends[bucket] - first > 1)
            qsort(symbols->starts + first, ends[bucket] - first, sizeof *symbols->starts,
                  compare_starts);
    }
    return 0;
}

struct op_defined_symbol *op_symbols_find(struct op_symbols *symbols, uint64_t offset, bool *failed)
{
    if (!symbols->starts && symbols->list.count && fill_buckets(symbols))
        *failed = true;
    if (!symbols->starts || offset < symbols->low)
        return NULL;
    size_t bucket = bucket_of(symbols, offset), rank = symbols->bucket_ends[bucket];
    if (symbols->starts[rank - 1].offset > offset) {
        size_t first = bucket_start(symbols, bucket);
        rank = first + op_count_up_to(symbols->starts + first, rank - 1 - first,
                                      sizeof *symbols->starts, offset);
    }
    struct op_defined_symbol *symbol = &symbols->list.items[symbols->starts[rank - 1].symbol];
    return offset - symbol->def.offset < symbol->def.size ? symbol : NULL;
}

void op_symbols_free(struct op_symbols *symbols)
{
    OP_ARRAY_FREE(&symbols->list);
    free(symbols->starts);
    free(symbols->bucket_ends);
    *symbols = (struct op_symbols){0};
}
