/* What the user asked opprobe for, and the parts that carry it out. */
#ifndef TOOLS_OPPROBE_REQUEST_H
#define TOOLS_OPPROBE_REQUEST_H

#include <stdio.h>

#include "tools/opprobe/values.h"

#define NO_ARGUMENT (-1)

struct request {
    const char **words; /* the probes, or the files to list */
    size_t word_count;
    const char **command; /* NULL with a pid */
    uint32_t pid;
    uint64_t duration;  /* 0 for no limit */
    uint64_t ring_size; /* 0 for the default */
    bool no_cgroup, no_bpf;

    const char *output_path; /* NULL for stdout */
    FILE *output;            /* opened only once the request is known to be good */
    bool json;
    struct op_log *warnings;

    bool list_sites;
    struct wanted_values values;
    int histogram; /* an argument, or NO_ARGUMENT */
    bool latency;
    int latency_key; /* an argument, or NO_ARGUMENT to pair hits by thread */
};

/* What becomes of the hits. */
struct view {
    /* NULL if the kernel's totals are enough. Hits come in an order that respects causes. */
    void (*hit)(struct view *view, const struct site *site, const struct op_record *record);
    /* All hits up to about `time` have come. May be NULL. */
    void (*progress)(struct view *view, uint64_t time);
    /* Writes what is left. */
    void (*finish)(struct view *view, const struct catalog *catalog, uint64_t lost);
    void (*destroy)(struct view *view);
    int write_error; /* the errno of a failed write to the output, or 0 */
};

struct view *summary_view(const struct request *request);
struct view *trace_view(const struct request *request);

/* Both return the exit status. */
int run_list(struct request *request);
int run_session(struct request *request, struct view *view);

#endif
