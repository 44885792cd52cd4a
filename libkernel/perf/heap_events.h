/*
 * The two events that `--events heap` stands for. Each is a watchpoint on a byte that libopheap.so
 * writes to: see client/opheap/report.h. The first event reports allocations, and the second frees.
 */
#ifndef LIBKERNEL_PERF_HEAP_EVENTS_H
#define LIBKERNEL_PERF_HEAP_EVENTS_H

#include <linux/perf_event.h>

#include "client/opheap/report.h"
#include "libkernel/perf/record.h"

/* The bits of %rax, %rcx, %rdx and %rsi in a sample's mask of registers. */
#define OP_HEAP_REGISTERS UINT64_C(0x1d)

/* Returns the event for OP_HEAP_ALLOCATED_BYTE or OP_HEAP_FREED_BYTE. */
struct perf_event_attr op_heap_watchpoint(uint64_t byte);

static inline bool op_event_watches_heap(const struct perf_event_attr *attr)
{
    return attr->type == PERF_TYPE_BREAKPOINT;
}

static inline bool op_event_watches_frees(const struct perf_event_attr *attr)
{
    return op_event_watches_heap(attr) && attr->bp_addr == OP_HEAP_FREED_BYTE;
}

struct op_heap_report {
    uint32_t block;          /* at most OP_HEAP_BLOCK_LIMIT */
    uint64_t weight, caller; /* of an allocation; `caller` lies inside the call instruction */
};

/* Returns false if the sample is no report, because something else has written to the byte. */
bool op_heap_report_decode(const struct op_sample *sample, struct op_heap_report *report);

#endif
