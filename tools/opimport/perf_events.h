/* Describes a perf.data file's events for a session. */
#ifndef TOOLS_OPIMPORT_PERF_EVENTS_H
#define TOOLS_OPIMPORT_PERF_EVENTS_H

#include "libsession/format/model.h"
#include "tools/opimport/perf_file.h"

/*
 * Returns an array with an entry for each event, which the caller frees. The file owns the names.
 * No two are equal, because reports add up the events of one name. Failures are fatal.
 */
struct op_event_info *op_perf_describe_events(struct op_perf_file *file);

#endif
