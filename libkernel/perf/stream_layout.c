/* Each event has rings of its own. Samples then need no event id or CPU number, and a flood of them
 * cannot crowd out a mapping. A change wakes the collector at once, so that it can open a
 * short-lived program's file; samples wake it only when their ring is filling. */
#include "libkernel/perf/stream_layout.h"

#include <limits.h>
#include <unistd.h>

#include "libkernel/perf/abi.h"
#include "libkernel/perf/heap_events.h"
#include "libkernel/perf/merge.h"
#include "libkernel/perf/tracepoints.h"
#include "libutil/clock.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

/* A ring's size is its part of a budget for the whole machine, but never below the floor or above
 * the ceiling. Records that find a ring full are lost, and counted. */
#define CHANGES_BUDGET (2 * MIB)
#define CHANGES_FLOOR (64 * KIB)
#define CHANGES_CEILING (512 * KIB)
#define SAMPLES_BUDGET (8 * MIB)
#define SAMPLES_FLOOR (64 * KIB)
#define STACKS_FLOOR (1 * MIB)
#define SAMPLES_CEILING (4 * MIB)
/* If copies of stacks would fill a ring within half a second, it is made this many times as large
 * and wakes the collector when half full. Each wake-up is dear, because it finds the CPU's caches
 * cold. */
#define FAST_FACTOR 2
/* The hits of a probe or a tracepoint come in bursts that no rate bounds, so with stack copies it
 * gets more. */
#define BURST_FACTOR 4
/* A program may allocate or free a thousand sampled blocks before the collector has woken up. */
#define HEAP_STACKS_BUDGET (64 * MIB)
#define HEAP_RING (512 * KIB)

/* These serve to estimate how many bytes a stream writes, and how large one record can be. */
#define UNKNOWN_RATE 50000 /* samples a second, for an event with a count */
#define TYPICAL_CHAIN 256  /* bytes */
#define LONGEST_CHAIN (8 * 1024)
#define LARGEST_STACK_COPY 65528

static size_t ring_size(uint64_t wanted, size_t floor, size_t ceiling)
{
    size_t size = OP_MAX(floor, (size_t)getpagesize());
    while (size < wanted && 2 * size <= ceiling)
        size *= 2;
    return size;
}

static struct op_stream *add_stream(struct op_stream_layout *layout, const char *name,
                                    struct perf_event_attr attr, bool per_task,
                                    const struct op_sampler_options *options)
{
    attr.sample_type = PERF_SAMPLE_TID | PERF_SAMPLE_TIME;
    if (per_task && !options->from_exec)
        attr.sample_type |= PERF_SAMPLE_ID; /* to tell a thread's doubled events apart */
    attr.read_format = OP_READ_FORMAT | (layout->support->counts_losses ? OP_PERF_FORMAT_LOST : 0);
    attr.inherit = per_task;
    attr.sample_id_all = attr.use_clockid = attr.watermark = 1;
    attr.clockid = CLOCK_MONOTONIC;
    struct op_stream *stream = &layout->items[layout->count++];
    *stream = (struct op_stream){.name = name, .attr = attr, .per_task = per_task};
    return stream;
}

static void add_changes(struct op_stream_layout *layout, const struct op_sampler_options *options,
                        size_t cpu_count)
{
    bool per_task = options->pid_count;
    struct op_stream *stream = add_stream(layout, "dummy", op_dummy_event(), per_task, options);
    stream->attr.mmap = stream->attr.mmap2 = stream->attr.task = 1;
    stream->attr.comm = stream->attr.comm_exec = 1;
    stream->ring_size =
        ring_size(CHANGES_BUDGET / cpu_count / (per_task ? 8 : 1), CHANGES_FLOOR, CHANGES_CEILING);
    /* A BPF program is unloaded by a kernel thread, which no per-task event sees. */
    if (per_task) {
        stream = add_stream(layout, "dummy", op_dummy_event(), false, options);
        stream->optional = true;
        stream->ring_size = ring_size(0, 16 * KIB, 0);
    }
    stream->attr.cgroup = layout->support->reports_cgroups;
    stream->attr.ksymbol = layout->support->reports_ksymbols;
}

static uint64_t bytes_a_second(const struct perf_event_attr *attr)
{
    uint64_t size = 8 + 8 * (uint64_t)__builtin_popcountll(attr->sample_type);
    if (attr->sample_type & PERF_SAMPLE_CALLCHAIN)
        size += TYPICAL_CHAIN + attr->sample_stack_user;
    if (attr->freq)
        return size * attr->sample_freq;
    return size * (op_event_is_timer(attr) ? OP_SECOND / attr->sample_period : UNKNOWN_RATE);
}

/* A wait's leaf is in its kernel chain, which BPF takes by itself and puts in the raw data. */
static void fit_to_waits(struct perf_event_attr *attr)
{
    if (op_event_is_wait(attr)) {
        attr->sample_type |= PERF_SAMPLE_RAW;
        attr->exclude_callchain_kernel = 1;
        attr->sample_stack_user = attr->sample_stack_user ? OP_WAIT_STACK_COPY : 0;
    } else if (!(attr->sample_type & PERF_SAMPLE_CALLCHAIN)) {
        attr->sample_type |= PERF_SAMPLE_CALLCHAIN;
        attr->exclude_callchain_user = 1;
    }
}

/* Its samples come at a rate that a timer or a counter sets, and not with what programs do. */
static bool is_steady(const struct op_stream *stream)
{
    const struct op_planned_event *event = stream->event;
    return event && !event->sites && !event->counts_hits && !event->wait_period &&
           !op_event_watches_heap(&stream->attr);
}

static struct op_stream *add_samples(struct op_stream_layout *layout,
                                     const struct op_event_plan *plan, uint32_t index,
                                     bool per_task, const struct op_sampler_options *options,
                                     size_t cpu_count)
{
    const struct op_planned_event *event = &plan->events[index];
    struct op_stream *stream =
        add_stream(layout, plan->shown[index].name, event->attr, per_task, options);
    stream->event = event;
    stream->event_index = index;
    stream->narrowed = options->pid_count && !per_task;

    struct perf_event_attr *attr = &stream->attr;
    attr->enable_on_exec = per_task && options->from_exec;
    attr->sample_type |= PERF_SAMPLE_IP | (attr->freq ? PERF_SAMPLE_PERIOD : 0);
    if (layout->support->reports_cgroups)
        attr->sample_type |= PERF_SAMPLE_CGROUP;
    if (options->callgraph != OP_CALLGRAPH_NONE)
        attr->sample_type |= PERF_SAMPLE_CALLCHAIN;
    /* The kernel treats a chain as a request for its own addresses, unless this is set too. */
    attr->exclude_callchain_kernel = attr->exclude_kernel;
    if (options->callgraph == OP_CALLGRAPH_DWARF && options->register_mask) {
        attr->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
        attr->sample_regs_user = options->register_mask;
        attr->sample_stack_user = OP_MIN(options->stack_copy_size, LARGEST_STACK_COPY) & ~7U;
    }
    if (event->traits & OP_TRACEPOINT_ANY_SYSTEM_CALL) {
        attr->sample_type |= PERF_SAMPLE_CALLCHAIN;
        attr->exclude_callchain_kernel = 1;
        attr->sample_max_stack = options->callgraph == OP_CALLGRAPH_NONE;
    }
    /* Without this field, the kernel would write a sample for each nanosecond. */
    if (event->traits & OP_TRACEPOINT_COUNTS_TIME)
        attr->sample_type |= PERF_SAMPLE_PERIOD;
    /* A hit in the idle task is a real one, such as the interrupt of a disk. */
    bool has_hits = event->sites || event->counts_hits;
    if ((!options->include_idle || stream->narrowed) && !per_task && !has_hits) {
        attr->exclude_idle = op_event_is_timer(attr);
        stream->drops_idle = !op_event_is_timer(attr);
    }
    stream->ring_size =
        ring_size(2 * bytes_a_second(attr), attr->sample_stack_user ? STACKS_FLOOR : SAMPLES_FLOOR,
                  OP_MIN(SAMPLES_BUDGET / cpu_count / plan->count, SAMPLES_CEILING));
    if ((has_hits || attr->context_switch) && attr->sample_stack_user)
        stream->ring_size *= BURST_FACTOR;
    else if (is_steady(stream) && attr->sample_stack_user && stream->ring_size == SAMPLES_CEILING &&
             bytes_a_second(attr) > 2 * SAMPLES_CEILING)
        stream->ring_size *= FAST_FACTOR;
    if (event->wait_period)
        fit_to_waits(attr);
    return stream;
}

/* A report is in registers. A free needs no stack, but must not be lost, even during a pause. */
static void adapt_to_heap(struct op_stream *stream, size_t cpu_count)
{
    struct perf_event_attr *attr = &stream->attr;
    if (op_event_watches_frees(attr)) {
        attr->sample_type &= ~(uint64_t)(PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_STACK_USER);
        attr->sample_regs_user = attr->sample_stack_user = 0;
        stream->never_pauses = true;
    }
    attr->sample_type |= PERF_SAMPLE_REGS_USER;
    attr->sample_regs_user |= OP_HEAP_REGISTERS;
    stream->ring_size = attr->sample_stack_user
                            ? ring_size(HEAP_STACKS_BUDGET / cpu_count, BURST_FACTOR * STACKS_FLOOR,
                                        HEAP_STACKS_BUDGET / 2)
                            : HEAP_RING;
}

void op_streams_lay_out(struct op_stream_layout *layout, const struct op_event_plan *plan,
                        const struct op_sampler_options *options, size_t cpu_count)
{
    add_changes(layout, options, cpu_count);
    for (uint32_t i = 0; i < plan->count; i++) {
        /* An inherited uprobe makes fork() fail, and one that is not inherited misses children. */
        bool per_task = options->pid_count && !op_event_is_wait(&plan->events[i].attr) &&
                        !plan->events[i].sites &&
                        !(plan->events[i].traits & OP_TRACEPOINT_REACHES_OTHER_TASK);
        struct op_stream *stream = add_samples(layout, plan, i, per_task, options, cpu_count);
        if (op_event_watches_heap(&stream->attr))
            adapt_to_heap(stream, cpu_count);
        if (per_task && op_event_measures_time(&plan->events[i].attr))
            add_samples(layout, plan, i, false, options, cpu_count)->unused = true;
    }
}

uint32_t op_stream_largest_record(const struct op_stream *stream)
{
    const struct perf_event_attr *attr = &stream->attr;
    if (!stream->event)
        return attr->mmap ? PATH_MAX + 256 : 1024;
    return 512 + (attr->sample_type & PERF_SAMPLE_CALLCHAIN ? LONGEST_CHAIN : 0) +
           (op_event_is_wait(attr) ? 4 * OP_BPF_STACK_PART_SIZE : 0) + attr->sample_stack_user;
}

uint32_t op_stream_watermark(const struct op_stream *stream)
{
    if (!stream->event)
        return 1;
    return (uint32_t)(stream->ring_size /
                      (is_steady(stream) && stream->ring_size > SAMPLES_CEILING ? 2 : 4));
}

bool op_stream_may_group(const struct op_stream *stream)
{
    /* A thread's two events may write a page fault twice with one id, which a group would hide. */
    bool may_repeat = stream->per_task && stream->attr.type == PERF_TYPE_SOFTWARE &&
                      !op_event_is_timer(&stream->attr);
    return is_steady(stream) && !stream->attr.sample_regs_user && !may_repeat;
}

static bool can_shrink(const struct op_stream *stream)
{
    return stream->ring_size / 2 >=
           OP_MAX((size_t)op_stream_largest_record(stream), (size_t)getpagesize());
}

bool op_streams_shrink(struct op_stream_layout *layout)
{
    size_t largest = 0;
    for (size_t i = 0; i < layout->count; i++)
        if (can_shrink(&layout->items[i]))
            largest = OP_MAX(largest, layout->items[i].ring_size);
    for (size_t i = 0; i < layout->count; i++)
        if (can_shrink(&layout->items[i]) && layout->items[i].ring_size == largest)
            layout->items[i].ring_size /= 2;
    return largest;
}
