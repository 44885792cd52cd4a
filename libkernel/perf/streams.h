/* The sampler's open events. A stream is one kind of event, with a ring on each CPU. There is one
 * for each sampled event, and one for the changes to processes: mmap, fork, exec and exit. */
#ifndef LIBKERNEL_PERF_STREAMS_H
#define LIBKERNEL_PERF_STREAMS_H

#include "libkernel/perf/merge.h"
#include "libkernel/perf/own_hits.h"
#include "libkernel/perf/stream_layout.h"
#include "libutil/table.h"

struct op_streams {
    struct op_stream_layout layout;
    struct op_ring_merge merge;
    struct op_bpf_frames *bpf; /* or NULL */
    /* Each event's copy of that program; its descriptor is 0 until it is loaded. */
    struct op_bpf_program programs[OP_EVENT_LIMIT];
    struct op_bpf_links tracepoint_links;
    struct op_id_list cpus;       /* that have readers of the streams that are not per task */
    struct op_id_list processes;  /* the chosen ones, then the descendants that they had at first */
    struct op_id_list threads;    /* that the per-task streams were opened on */
    struct op_table busy_threads; /* those of them that may still be in a fork begun before */
    bool may_have_duplicates;     /* a thread may have inherited events as well as its own */
    struct op_own_hits own_hits;
    bool sampling;
    int cgroup_fd;
    int samples_fd, changes_fd; /* epoll sets of the rings */
};

/* Call op_streams_close() even on failure. `support` and `plan` must outlive the streams. */
int op_streams_open(struct op_streams *streams, int root, const struct op_perf_support *support,
                    const struct op_event_plan *plan, const struct op_sampler_options *options,
                    struct op_error *error);
void op_streams_close(struct op_streams *streams);
int op_streams_set_sampling(struct op_streams *streams, bool on);

/* Switches the per-task events again to what they were last set to. */
void op_streams_repeat_switch(struct op_streams *streams);
/* Opens the per-task events on one thread of process `pid`. A thread that has ended is no error. */
int op_streams_open_on_thread(struct op_streams *streams, uint32_t pid, uint32_t tid,
                              struct op_error *error);
/*
 * Replaces the per-task events that measure time by events on whole CPUs, which also see threads
 * that end within one period. Returns the time from which the new ones are valid, or 0 with nothing
 * changed if there are no such events or they cannot be opened, as without privilege.
 */
uint64_t op_streams_widen(struct op_streams *streams);

/* For hotplug. These concern only streams that are not per task: the others survive it. */
int op_streams_add_cpu(struct op_streams *streams, uint32_t cpu, struct op_error *error);
void op_streams_remove_cpu(struct op_streams *streams, uint32_t cpu);
/* Whether a per-task event is missing there, because a hybrid CPU was offline at the start. */
bool op_streams_lack_cpu(const struct op_streams *streams, uint32_t cpu);
/* Whether the CPU has been offline since it was added, and all of its records have been read. */
bool op_streams_cpu_is_dead(struct op_streams *streams, uint32_t cpu);

#endif
