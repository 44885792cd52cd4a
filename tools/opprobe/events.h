/* The kernel's side of tracing: uprobes, as perf events or BPF links, and a ring for each CPU. */
#ifndef TOOLS_OPPROBE_EVENTS_H
#define TOOLS_OPPROBE_EVENTS_H

#include "tools/opprobe/values.h"

struct events;

struct events_options {
    int root;           /* a descriptor of "/" */
    int cgroup_fd;      /* of the processes to trace, or -1 for all */
    bool wants_records; /* of hits; they are also made if there is neither a cgroup nor BPF */
    bool may_use_bpf;   /* to count hits whose records are not wanted */
    const struct wanted_values *values;
    uint64_t ring_size; /* 0 for the default */
};

/* `site` is NULL unless the record is a hit. */
typedef void events_handler(void *context, const struct site *site, const struct op_record *record);

/* From now on, forks and mappings are recorded. */
int events_open(const struct events_options *options, struct events **opened,
                struct op_error *error);
/*
 * Detaches, which takes the kernel some 50 ms for each event or link. Returns false if it has left
 * what remained after `timeout` nanoseconds to a process in the background. The files of the
 * attached sites must still be open.
 */
bool events_close(struct events *events, uint64_t timeout);
/* False if records of all processes arrive, and the caller must pick its own. */
bool events_in_cgroup(const struct events *events);
/* For poll(): records are waiting. */
int events_fd(const struct events *events);

/* Gives the pids that are the table's keys to the BPF program, if there is one and it has no cgroup
 * to go by. Returns true if any of them was new to it. */
bool events_add_processes(struct events *events, const struct op_table *pids);

/* Attaches in one step to the first sites, as far as they are in one file, and returns their
 * number. If that is 0, call events_attach() for the first. Sites must outlive the events. */
size_t events_attach_together(struct events *events, struct site *const *sites, size_t count);
int events_attach(struct events *events, const struct site *site, struct op_error *error);
/* Delivers the records so far in time order, and returns that time. The handler may attach. */
uint64_t events_drain(struct events *events, events_handler *handle, void *context);
/* Stops counting and recording, and adds what BPF has counted to the probes. */
int events_stop(struct events *events, struct op_error *error);
/* Call it after a stop and a drain. If hits made no records, it adds the events' counts to the
 * probes. Returns how many hits should have made a record but did not. */
uint64_t events_read_counts(struct events *events);

#endif
