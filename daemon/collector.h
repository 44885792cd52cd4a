/*
 * The collector: turns a source's records into a profile. One thread, the caller of
 * op_collector_run(), drains, attributes and counts. Everything else reaches it through its inbox.
 */
#ifndef DAEMON_COLLECTOR_H
#define DAEMON_COLLECTOR_H

#include "libkernel/perf/record.h"
#include "libkernel/perf/sampler.h"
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

    /* Opens, and creates if need be, the folder for the next segment: a new descriptor or a
     * negative errno. Called on the writer's thread. */
    int (*open_folder)(void *context);
    void *folder_context;
    uint64_t max_size, max_age; /* retention; 0 for no limit */

    int root; /* a descriptor of "/", under which proc/ is read; -1 to know only the records */
    const uint32_t *pids; /* the running processes to pick up; all of them if there is none */
    size_t pid_count;
    const char *const *images; /* keep only samples in these files or programs; all if none */
    size_t image_count;
    enum op_callgraph callgraph;
    uint32_t max_depth;  /* 0 for the default */
    int64_t wall_offset; /* for a source that is not live */
};

/* Starts the writer and the loader; fails if the first segment cannot be written. */
int op_collector_create(const struct op_collector_options *options, struct op_collector **result,
                        struct op_error *error);
/* Stop every thread that submits or requests first. */
void op_collector_destroy(struct op_collector *collector);

/* What a process did. Times are the records'. */
struct op_process_news {
    enum {
        OP_PROCESS_FOUND,
        OP_PROCESS_FORK,
        OP_PROCESS_EXEC,
        OP_PROCESS_EXIT
    } what;
    uint32_t pid;
    uint32_t parent_pid; /* for a fork */
    uint64_t time;       /* for one found running, when it started */
};

/* Each function is optional, runs on the collector's thread, and must neither wait nor submit. */
struct op_observer {
    void *context;
    void (*process)(void *context, const struct op_process_news *news);
    /* Every executable mapping: new ones, and those of a process found running. */
    void (*mapping)(void *context, uint32_t pid, uint64_t time, const struct op_mmap *mapping);
    /* A frame that neither a file nor a range covers; `pid` is 0 for a kernel address. At most one
     * call for each process in 10 ms. */
    void (*miss)(void *context, uint32_t pid, uint64_t address, uint64_t time);
};

/* Before op_collector_start(); at most 8. The observer is copied. */
void op_collector_observe(struct op_collector *collector, const struct op_observer *observer);
/* Picks up the running processes and, if `sampling` is set, starts the source's samples. */
int op_collector_start(struct op_collector *collector, bool sampling, struct op_error *error);
/*
 * Runs until OP_REQUEST_QUIT, and then writes everything out. When the source ends it calls
 * `source_ended` once and goes on, so that the last names can be submitted before the quit; if that
 * is NULL it quits by itself.
 */
int op_collector_run(struct op_collector *collector, void (*source_ended)(void *context),
                     void *context, struct op_error *error);

/* The rest may be called from any thread. Submissions and requests are carried out in order. */

struct op_range_batch;

struct op_range_batch *op_range_batch_create(void);
void op_range_batch_destroy(struct op_range_batch *batch);
/* Copies the operation with all that it points to. Returns 0 or -ENOMEM. */
int op_range_batch_add(struct op_range_batch *batch, const struct op_range_op *op);
/* A user as in daemon/model/shares.h, who pays for it and names their own processes only. By
 * default the trusted one. */
void op_range_batch_set_author(struct op_range_batch *batch, uint32_t user);
size_t op_range_batch_count(const struct op_range_batch *batch);

/*
 * Takes the batch, and applies it once the records up to now have been handled. A pid means the
 * process that had it at the operation's time, even if that has ended (in the last ten minutes).
 * Waits while the inbox, of 64 entries, is full; keep batches to some thousand operations.
 * Returns 0, or -EPIPE after the run.
 */
int op_collector_submit(struct op_collector *collector, struct op_range_batch *batch);

enum op_request {
    OP_REQUEST_FLUSH, /* done once all samples so far, with their names, are on disk */
    OP_REQUEST_START,
    OP_REQUEST_STOP,
    OP_REQUEST_REOPEN, /* a flush, after which a new segment begins, in a folder opened anew */
    OP_REQUEST_QUIT,
};

/*
 * `done` is optional. It is called exactly once if this returns 0, on any thread, with 0 or a
 * negative errno, and must not wait for the collector. Returns 0, -ENOMEM, or -EPIPE after the run.
 */
int op_collector_request(struct op_collector *collector, enum op_request request,
                         void (*done)(void *context, int status), void *context);

struct op_collector_counters {
    bool sampling;
    uint64_t samples; /* counted: attributed or unknown */
    uint64_t unknown; /* whose leaf had neither a file nor a range when it was counted */
    uint64_t totals[OP_COUNTER_COUNT];
    uint64_t mappings;         /* announced ranges that are live */
    uint64_t mappings_refused; /* for an unknown process, or past a limit */
    uint64_t processes;
};

/* As of the collector's last round; exact after a request is done. */
void op_collector_counters(struct op_collector *collector, struct op_collector_counters *counters);

#endif
