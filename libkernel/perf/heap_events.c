#include "libkernel/perf/heap_events.h"

#include <linux/hw_breakpoint.h>

/* No address space is larger, and no sum of a process's blocks can then overflow by much. */
#define WEIGHT_LIMIT (UINT64_C(1) << 45)

struct perf_event_attr op_heap_watchpoint(uint64_t byte)
{
    return (struct perf_event_attr){.type = PERF_TYPE_BREAKPOINT,
                                    .bp_type = HW_BREAKPOINT_W,
                                    .bp_addr = byte,
                                    .bp_len = HW_BREAKPOINT_LEN_1,
                                    .sample_period = 1,
                                    .exclude_kernel = 1,
                                    .exclude_hv = 1};
}

static uint64_t register_at(const struct op_sample *sample, unsigned bit)
{
    return sample->registers[__builtin_popcountll(sample->register_mask & ((1U << bit) - 1))];
}

bool op_heap_report_decode(const struct op_sample *sample, struct op_heap_report *report)
{
    enum {
        AX = 0,
        CX = 2,
        DX = 3,
        SI = 4
    };
    if ((sample->register_mask & OP_HEAP_REGISTERS) != OP_HEAP_REGISTERS ||
        register_at(sample, AX) != OP_HEAP_MARK || register_at(sample, CX) > OP_HEAP_BLOCK_LIMIT ||
        register_at(sample, DX) > WEIGHT_LIMIT)
        return false;
    *report = (struct op_heap_report){(uint32_t)register_at(sample, CX), register_at(sample, DX),
                                      register_at(sample, SI) - 1};
    return true;
}
