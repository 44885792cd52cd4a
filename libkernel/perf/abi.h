/* Numbers of the perf_event interface that the headers of an older system lack. */
#ifndef LIBKERNEL_PERF_ABI_H
#define LIBKERNEL_PERF_ABI_H

#define OP_PERF_FORMAT_LOST (1U << 4)
#define OP_PERF_SAMPLE_WEIGHT_STRUCT (1U << 24)
#define OP_PERF_BRANCH_HW_INDEX (1U << 17)
#define OP_PERF_BRANCH_COUNTERS (1U << 19)
#define OP_PERF_RECORD_CALLCHAIN_DEFERRED 22
#define OP_PERF_CONTEXT_USER_DEFERRED ((uint64_t)-640)
#define OP_PERF_MISC_MMAP_BUILD_ID (1U << 14)
#define OP_PERF_PMU_TYPE_SHIFT 32
#define OP_PERF_SEMAPHORE_SHIFT 32

#endif
