/* The kernel's side of tracing: a uprobe event for each site and CPU, and a ring for each CPU. */
#ifndef TOOLS_OPPROBE_EVENTS_H
#define TOOLS_OPPROBE_EVENTS_H

#include "tools/opprobe/values.h"

struct events;

struct events_options {
    int root;           /* a descriptor of "/" */
    int cgroup_fd;      /* of the processes to trace, or -1 for all */
    bool wants_records; /* of hits; they are also made if there turns out to be no cgroup */
    const struct wanted_values *values;
    uint64_t ring_size; /* 0 for the default */
};

/* `site` is NULL unless the record is a hit. */
typedef void events_handler(void *context, const struct site *site, const struct op_record *record);

/* From now on, forks and mappings are recorded. */
int events_open(const struct events_options *options, struct events **opened,
                struct op_error *error);
/*
 * Detaches, which takes the kernel some 50 ms for each site and CPU. Returns false if it has left
 * what remained after `timeout` nanoseconds to a process in the background. The files of the
 * attached sites must still be open.
 */
bool events_close(struct events *events, uint64_t timeout);
/* False if records of all processes arrive, and the caller must pick its own. */
bool events_in_cgroup(const struct events *events);
/* For poll(): records are waiting. */
int events_fd(const struct events *events);

/* The site must outlive the events. */
int events_attach(struct events *events, const struct site *site, struct op_error *error);
/* Delivers the records so far in time order, and returns that time. The handler may attach. */
uint64_t events_drain(struct events *events, events_handler *handle, void *context);
/* Stops counting and recording. */
void events_stop(struct events *events);
/* Call it after a stop and a drain. If hits made no records, it adds the kernel's counts to the
 * probes. Returns how many hits should have made a record but did not. */
uint64_t events_read_counts(struct events *events);

#endif
