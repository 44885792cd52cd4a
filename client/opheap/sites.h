/*
 * Decides which blocks of each call site are reported. Any thread may call these functions at any
 * time. They take no lock, and where threads race, only the precision suffers.
 */
#ifndef CLIENT_OPHEAP_SITES_H
#define CLIENT_OPHEAP_SITES_H

#include <stdbool.h>
#include <stdint.h>

#include "libutil/table.h"

#pragma GCC visibility push(hidden)

#define OP_HEAP_SITE_BITS 12
/* The shortest window. 100 MB are over 500 of these, so their standard error is 4.4% at worst. */
#define OP_HEAP_WINDOW (UINT64_C(192) << 10)
#define OP_HEAP_HEAT_PER_DOUBLING 4096U
#define OP_HEAP_SCALE_BITS 3

#define OP_LOAD(place) __atomic_load_n(&(place), __ATOMIC_RELAXED)
#define OP_STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELAXED)
#define OP_ADD(place, amount) __atomic_fetch_add(&(place), amount, __ATOMIC_RELAXED)

/* It rises with each report, and falls with each tick, which is about a second. */
struct op_heap_heat {
    uint32_t level, tick;
};

/* The end of a site's line. It is one word, so that threads can move it without a lock. */
struct op_heap_line {
    uint64_t offset : 38; /* in its window */
    uint64_t doublings : 5;
    uint64_t serial : 21; /* of the window, whose point follows from this */
};

/* Call sites with the same hash share one. */
struct op_heap_call_site {
    struct op_heap_line line;
    struct op_heap_heat heat;
    uint32_t live_windows, most_live_windows; /* what its reported blocks stand for */
    uint16_t frees;                           /* of those, as far as they matter */
    uint16_t caller;                          /* an index of has_freed */
};

/* Set the seed, and zero the rest. */
struct op_heap_sites {
    uint64_t seed;
    struct op_heap_call_site items[1 << OP_HEAP_SITE_BITS];
    bool has_freed[1 << OP_HEAP_SITE_BITS]; /* by the hash of the return address alone */
    struct op_heap_heat churn_heat;
};

/* Scales the high bits of a random number to one below `limit`. */
static inline uint64_t op_heap_below(uint64_t limit, uint64_t random)
{
    return (uint64_t)((unsigned __int128)random * limit >> 64);
}

/*
 * A wrapper such as xmalloc() has one return address for all of its callers, so the depth of the
 * stack and the size's power of two also tell sites apart.
 */
static inline struct op_heap_call_site *
op_heap_find_site(struct op_heap_sites *sites, uint64_t caller, uint64_t depth, uint64_t size)
{
    uint64_t hash = op_hash_pair(caller, depth << 6 | (uint64_t)__builtin_clzll(size | 1), 0);
    return &sites->items[hash >> (64 - OP_HEAP_SITE_BITS)];
}

static inline uint32_t op_heap_doublings(const struct op_heap_heat *heat)
{
    return OP_LOAD(heat->level) / OP_HEAP_HEAT_PER_DOUBLING;
}

/*
 * Returns 0 for a block that is not to be reported, and otherwise the bytes that it stands for,
 * which are at least OP_HEAP_WINDOW. On average, the result is `size`.
 */
uint64_t op_heap_weigh(struct op_heap_sites *sites, struct op_heap_call_site *site, uint64_t caller,
                       uint64_t size, uint32_t tick);
/* Notes that a reported block is live. Returns a number of OP_HEAP_SCALE_BITS for its free. */
uint32_t op_heap_note_live(struct op_heap_call_site *site, uint64_t weight);
void op_heap_note_free(struct op_heap_sites *sites, struct op_heap_call_site *site, uint32_t scale);

#pragma GCC visibility pop

#endif
