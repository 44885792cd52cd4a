/*
 * Chooses the blocks that are reported, and remembers them until they are freed. Any thread may
 * call these functions. They take no lock, allocate nothing and leave errno alone.
 */
#ifndef CLIENT_OPHEAP_SAMPLER_H
#define CLIENT_OPHEAP_SAMPLER_H

#include <stdbool.h>
#include <stddef.h>

#include "client/opheap/report.h"

#define OP_EXPORTED __attribute__((visibility("default")))
#define OP_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define OP_CALLER ((uintptr_t)__builtin_return_address(0))

#pragma GCC visibility push(hidden)

#define OP_HEAP_BUCKET_BITS 15

/*
 * The bytes that this thread may allocate before its next point. It starts at 0. Counting a block
 * changes it, which is how a caller can tell whether a nested call has counted one.
 */
extern __thread uint64_t op_heap_countdown;
/* For each bucket of addresses, how many reported blocks are in it. */
extern uint8_t op_heap_bucket_counts[1 << OP_HEAP_BUCKET_BITS];

/* Maps the page for the reports. Until then, and for good if that fails, no block is reported. */
void op_heap_start_sampler(void);

/* Counts a block and returns true, unless it needs op_heap_count(). */
static inline bool op_heap_count_quickly(size_t size)
{
    if (!OP_LIKELY(size < op_heap_countdown))
        return false;
    op_heap_countdown -= size;
    return true;
}

/* Counts a new block, which may be NULL, and returns it. `caller` is a return address. */
void *op_heap_count(void *block, size_t size, uintptr_t caller);

static inline uint32_t op_heap_bucket(const void *block)
{
    return (uint32_t)((uintptr_t)block * UINT64_C(0x9e3779b97f4a7c15) >>
                      (64 - OP_HEAP_BUCKET_BITS));
}

/* If this is false, the block was not reported. */
static inline bool op_heap_may_know(const void *block)
{
    return !OP_LIKELY(
        !__atomic_load_n(&op_heap_bucket_counts[op_heap_bucket(block)], __ATOMIC_RELAXED));
}

/* Reports that a block is freed, if it was reported. Call it before its address can be reused. */
void op_heap_forget(const void *block);
/*
 * These do the same around a call that may free the block or fail. The first returns the block's
 * number, or OP_HEAP_BLOCK_LIMIT if it has none.
 */
uint32_t op_heap_set_aside(const void *block);
void op_heap_settle(uint32_t number, bool is_freed);

#pragma GCC visibility pop

#endif
