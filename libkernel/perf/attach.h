/* Opens the per-task events on the threads of running processes. */
#ifndef LIBKERNEL_PERF_ATTACH_H
#define LIBKERNEL_PERF_ATTACH_H

#include "libkernel/perf/streams.h"

/*
 * Attaches to the options' processes and to the descendants that they already have. A descendant
 * that may not be sampled gets a notice. Later threads and children inherit the events.
 */
int op_attach_processes(struct op_streams *streams, int root,
                        const struct op_sampler_options *options, struct op_error *error);
/* Gives a thread events of its own, unless it has them or has ended. It may have inherited some. */
int op_attach_late(struct op_streams *streams, uint32_t tid, struct op_error *error);

#endif
