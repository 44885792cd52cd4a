/* The live record source: perf_event rings on every CPU, merged in time order. */
#ifndef LIBKERNEL_PERF_SAMPLER_H
#define LIBKERNEL_PERF_SAMPLER_H

#include "libkernel/perf/options.h"
#include "libkernel/perf/record.h"

/*
 * Opens the events with their samples paused, unless `from_exec` is set. Other records flow at
 * once. With `pids`, the source ends when all of those processes have. The rings do not survive a
 * fork, so detach first; and drain at least once a second, which is when CPU hotplug is noticed.
 */
int op_sampler_open(const struct op_sampler_options *options, struct op_record_source **source,
                    struct op_error *error);
/* Returns the events as reports show them. The sampler owns them. */
const struct op_sampler_event *op_sampler_events(const struct op_record_source *source,
                                                 size_t *count);

/* Returns the chosen processes with their descendants at the start. The sampler owns the list. */
const struct op_id_list *op_sampler_processes(const struct op_record_source *source);

#endif
