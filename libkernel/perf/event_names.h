/* The events that have the same name on every machine, in perf's and in OProfile's spelling. */
#ifndef LIBKERNEL_PERF_EVENT_NAMES_H
#define LIBKERNEL_PERF_EVENT_NAMES_H

#include <stddef.h>
#include <stdint.h>

#include "libkernel/perf/tracepoints.h"
#include "libutil/buffer.h"

struct op_generic_event {
    const char *names[8]; /* perf's first; NULL-ended */
    const char *description, *unit;
    uint32_t type; /* for perf_event_attr */
    uint64_t config;
};

const struct op_generic_event *op_generic_events(size_t *count);
/* Finds an event in any letter case, or returns NULL. `*spelling` gets the name as it is listed. */
const struct op_generic_event *op_generic_event_find(const char *name, const char **spelling);

/* Appends the generic events and tracepoints that `typed` may have meant, if any is near it. */
void op_suggest_events(const char *typed, const struct op_tracepoints *tracepoints,
                       struct op_buffer *names);

#endif
