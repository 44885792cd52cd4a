/*
 * The collector turns a source's records into a profile. One thread, the caller of
 * op_collector_run(), drains, attributes and counts. Everything else reaches it through its inbox.
 */
#ifndef DAEMON_COLLECTOR_H
#define DAEMON_COLLECTOR_H

#include "daemon/model/inbox.h"
#include "daemon/model/observer.h"
#include "libkernel/perf/sampler.h"
#include "libproc/cgroup.h"
#include "libsession/control/runtime_list.h"
#include "libsession/format/model.h"
#include "libutil/error.h"
#include "libutil/log.h"
#include "libutil/range_op.h"

struct op_collector;
struct op_kernel;

/* All that the options point to must outlive the collector. */
struct op_collector_options {
    struct op_record_source *source;
    struct op_run_info run;
    struct op_kernel *kernel; /* NULL: all kernel samples go to /no-vmlinux */
    struct op_log *log;

    /* These are as in daemon/store/folder.h. */
    int (*open_folder)(void *context);
    void *folder_context;
    uint64_t max_size, max_age, thin_after;
    bool has_upkeep;

    int root; /* a descriptor of "/", under which proc/ is read; -1 to know only the records */
    const uint32_t *pids; /* the processes of --pid; none for all */
    size_t pid_count;
    bool keeps_ended_heaps;              /* what a process never freed stays live after its exit */
    const struct op_cgroup_path *cgroup; /* of --cgroup, or NULL */
    const char *const *images; /* keep only samples in these files or programs; all if none */
    size_t image_count;
    enum op_callgraph callgraph;
    uint32_t max_depth;  /* 0 for the default */
    int64_t wall_offset; /* for a source that is not live */
    bool is_this_kernel; /* such a source was recorded under the running kernel, with its vdso */
    unsigned languages;  /* whose runtimes are followed; see libruntime/inspectors.h */
    struct op_bpf_frames *bpf;     /* the program on the source's events, or NULL */
    bool watches_for_new_programs; /* if BPF allows it; see daemon/pace.h */
};

/* Starts the writer and the loader; fails if the first segment cannot be written. */
int op_collector_create(const struct op_collector_options *options, struct op_collector **result,
                        struct op_error *error);
/* Stop every thread that submits or requests first. */
void op_collector_destroy(struct op_collector *collector);

/* These last as long as the collector. */
struct op_inbox *op_collector_inbox(struct op_collector *collector);
struct op_observers *op_collector_observers(struct op_collector *collector);

/* Scans /proc for the running processes and, if `sampling` is set, starts the source's samples. */
int op_collector_start(struct op_collector *collector, bool sampling, struct op_error *error);
/*
 * Runs until OP_REQUEST_QUIT, and then writes everything out. When the source ends it calls
 * `source_ended` once and goes on, so that the last names can be submitted before the quit; if that
 * is NULL it quits by itself.
 */
int op_collector_run(struct op_collector *collector, void (*source_ended)(void *context),
                     void *context, struct op_error *error);

struct op_collector_counters {
    bool sampling;
    uint64_t samples; /* counted: attributed or unknown */
    uint64_t unknown; /* whose leaf had neither a file nor a range when it was counted */
    uint64_t totals[OP_COUNTER_COUNT];
    uint64_t mappings;         /* announced ranges that are live */
    uint64_t mappings_refused; /* for an unknown process, or past a limit */
    uint64_t processes;
};

/* Any thread may call this. The values are those of the last round, or of a finished request. */
void op_collector_counters(struct op_collector *collector, struct op_collector_counters *counters);
/* Any thread may call this too. The list is that of the last slice, or of a finished flush. */
void op_collector_runtimes(struct op_collector *collector, struct op_runtimes_status *status);

#endif
