/*
 * The reading end of one perf_event ring. Records are read in place; only one that wraps is copied.
 *
 *     op_ring_refresh(ring);
 *     for (const struct perf_event_header *record; (record = op_ring_peek(ring));)
 *         handle(record), op_ring_skip(ring, record);
 *     op_ring_release(ring);
 */
#ifndef LIBKERNEL_PERF_RING_H
#define LIBKERNEL_PERF_RING_H

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "libutil/prefetch.h"

/* All zeroes is a ring that is not mapped. */
struct op_ring {
    struct perf_event_mmap_page *control;
    const uint8_t *data;
    uint64_t size;       /* a power of two */
    uint64_t head, tail; /* bytes written as of the last refresh; bytes skipped */
    uint8_t *joined;     /* room for a record that wraps */
};

/* perf_event_open(2) with close-on-exec. Returns a descriptor or a negative errno. */
int op_perf_event_open(const struct perf_event_attr *attr, int pid, int cpu, unsigned long flags);

/*
 * `size` is a power of two, and at least a page. The caller keeps `fd`.
 * Returns 0 or a negative errno; -EPERM means that it is past the limit on locked memory.
 */
int op_ring_map(struct op_ring *ring, int fd, size_t size);
void op_ring_unmap(struct op_ring *ring);

/* Makes what the kernel has written by now visible. */
static inline void op_ring_refresh(struct op_ring *ring)
{
    ring->head = __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE);
}

/* Returns the oldest record, or NULL if there is none or it does not lie in one piece. */
static inline const struct perf_event_header *op_ring_peek_in_place(const struct op_ring *ring)
{
    if (ring->tail == ring->head)
        return NULL;
    uint64_t offset = ring->tail & (ring->size - 1);
    const struct perf_event_header *record = (const void *)(ring->data + offset);
    /* The pages are scattered, which stops the CPU's own prefetcher at each one. */
    op_prefetch(ring->data + ((offset + 1024) & (ring->size - 1)));
    bool is_whole = record->size >= sizeof *record && offset + record->size <= ring->size &&
                    record->size <= ring->head - ring->tail;
    return __builtin_expect(is_whole, 1) ? record : NULL;
}

/* The slow path of op_ring_peek(). */
const struct perf_event_header *op_ring_join(struct op_ring *ring);

/* Returns the oldest record, whole and 8-aligned, or NULL. It lasts until the next peek or
 * release. */
static inline const struct perf_event_header *op_ring_peek(struct op_ring *ring)
{
    const struct perf_event_header *record = op_ring_peek_in_place(ring);
    return record || ring->tail == ring->head ? record : op_ring_join(ring);
}

static inline void op_ring_skip(struct op_ring *ring, const struct perf_event_header *record)
{
    ring->tail += record->size;
}

/* Gives the room of the skipped records back to the kernel. */
static inline void op_ring_release(struct op_ring *ring)
{
    __atomic_store_n(&ring->control->data_tail, ring->tail, __ATOMIC_RELEASE);
}

#endif
