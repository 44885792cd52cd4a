#include "libkernel/perf/ring.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "libutil/array.h"

int op_perf_event_open(const struct perf_event_attr *attr, int pid, int cpu, unsigned long flags)
{
    struct perf_event_attr copy = *attr; /* the kernel may write to it */
    copy.size = sizeof copy;
    long fd = syscall(SYS_perf_event_open, &copy, pid, cpu, -1, flags | PERF_FLAG_FD_CLOEXEC);
    return fd < 0 ? -errno : (int)fd;
}

int op_ring_map(struct op_ring *ring, int fd, size_t size)
{
    size_t page = (size_t)getpagesize();
    uint8_t *joined = malloc(OP_MIN(size, (size_t)UINT16_MAX + 1));
    if (!joined)
        return -ENOMEM;
    uint8_t *memory = mmap(NULL, page + size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED) {
        int status = -errno;
        free(joined);
        return status;
    }
    *ring = (struct op_ring){
        .control = (void *)memory, .data = memory + page, .size = size, .joined = joined};
    return 0;
}

void op_ring_unmap(struct op_ring *ring)
{
    if (ring->control)
        munmap(ring->control, (size_t)getpagesize() + ring->size);
    free(ring->joined);
    *ring = (struct op_ring){0};
}

const struct perf_event_header *op_ring_join(struct op_ring *ring)
{
    uint64_t offset = ring->tail & (ring->size - 1);
    const struct perf_event_header *record = (const void *)(ring->data + offset);
    if (record->size < sizeof *record || record->size > ring->head - ring->tail) {
        ring->tail = ring->head; /* there is no telling where the next record starts */
        return NULL;
    }
    size_t first = ring->size - offset;
    memcpy(ring->joined, record, first);
    memcpy(ring->joined + first, ring->data, record->size - first);
    return (const void *)ring->joined;
}
