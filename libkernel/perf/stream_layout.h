/* Decides which streams a sampler has, what their records hold, and how large their rings are. */
#ifndef LIBKERNEL_PERF_STREAM_LAYOUT_H
#define LIBKERNEL_PERF_STREAM_LAYOUT_H

#include "libkernel/perf/event_plan.h"

/* One kind of event, which gets a ring on each CPU. */
struct op_stream {
    const char *name;
    struct perf_event_attr attr;
    const struct op_planned_event *event; /* NULL for a stream of changes */
    uint32_t event_index;
    size_t ring_size;
    bool per_task; /* opened on each chosen thread, not on each CPU as a whole */
    bool optional; /* left out where it is forbidden */
    bool narrowed; /* sees every process, of which only the chosen ones are wanted */
    bool unused;   /* not opened yet, or switched off for good: see op_streams_widen() */
    bool never_pauses;
    bool drops_idle; /* its PMU cannot leave out the idle task */
};

struct op_stream_layout {
    const struct op_perf_support *support;
    struct op_stream items[2 * OP_EVENT_LIMIT + 2]; /* the streams of changes come first */
    size_t count;
};

/* Fills in the streams of a layout whose `support` is set. */
void op_streams_lay_out(struct op_stream_layout *layout, const struct op_event_plan *plan,
                        const struct op_sampler_options *options, size_t cpu_count);
/* Halves the largest rings. Returns false if none can be smaller. */
bool op_streams_shrink(struct op_stream_layout *layout);
uint32_t op_stream_largest_record(const struct op_stream *stream);
/* Returns how many bytes the kernel writes into a ring before it wakes the reader. */
uint32_t op_stream_watermark(const struct op_stream *stream);
/* Whether each sample only counts, so that its place among other samples does not matter. */
bool op_stream_may_group(const struct op_stream *stream);

#endif
