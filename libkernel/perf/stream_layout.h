/* Which streams a sampler has, what their records hold, and how large their rings are. */
#ifndef LIBKERNEL_PERF_STREAM_LAYOUT_H
#define LIBKERNEL_PERF_STREAM_LAYOUT_H

#include "libkernel/perf/streams.h"

/* Fills in `streams->items`, changes first. */
void op_streams_lay_out(struct op_streams *streams, const struct op_event_plan *plan,
                        const struct op_sampler_options *options, size_t cpu_count);
/* Halves the largest rings. False if none can be smaller. */
bool op_streams_shrink(struct op_streams *streams);
uint32_t op_stream_largest_record(const struct op_stream *stream);

#endif
