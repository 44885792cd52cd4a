/* What a sampler is asked to sample, and how it describes the events that it has opened. */
#ifndef LIBKERNEL_PERF_OPTIONS_H
#define LIBKERNEL_PERF_OPTIONS_H

#include "libkernel/bpf/frames.h"
#include "libkernel/perf/support.h"
#include "libutil/log.h"

enum op_callgraph {
    OP_CALLGRAPH_NONE,
    OP_CALLGRAPH_FP,
    OP_CALLGRAPH_DWARF
};

/* Finds the sites of "FILE:PROVIDER:NAME". They must last until op_sampler_open() returns. */
typedef int op_probe_finder(void *context, const char *probe, const struct op_uprobe_site **sites,
                            size_t *count, struct op_error *error);

/* Does the same for the entry points of a function. */
typedef int op_function_finder(void *context, const char *file, const char *function,
                               const struct op_uprobe_site **sites, size_t *count,
                               struct op_error *error);

struct op_sampler_options {
    const char *events; /* the --events list; NULL or "" for the default */
    uint64_t frequency; /* 0 for the default */
    enum op_callgraph callgraph;
    uint32_t stack_copy_size;  /* for OP_CALLGRAPH_DWARF */
    uint64_t register_mask;    /* for OP_CALLGRAPH_DWARF */
    struct op_bpf_frames *bpf; /* to put on the events, or NULL; must outlive the sampler */
    bool forbids_bpf;          /* off-cpu must do without it */
    bool include_idle;

    /* What to sample: these processes with their threads and descendants, or a cgroup (as a
     * folder, or relative to the cgroup mount), or else everything. */
    const uint32_t *pids;
    size_t pid_count;
    bool from_exec; /* the one pid is a child that waits to exec; begin when it does */
    const char *cgroup;

    op_probe_finder *find_probe;
    op_function_finder *find_function;
    void *find_probe_context; /* for both */
    struct op_log *notices;   /* for fallbacks and hotplug; must outlive the sampler */
};

/* An event as it was really opened. */
struct op_sampler_event {
    const char *name, *description, *unit;
    uint64_t period; /* 0 if the kernel varies it */
    uint64_t frequency, unit_mask;
    bool is_probe;    /* a static probe, whose every hit is a sample */
    bool counts_hits; /* a tracepoint or a function, where a COUNT is the hits for each sample */
    bool samples_every_switch; /* off-cpu without BPF */
};

#endif
