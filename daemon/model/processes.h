/*
 * The processes and threads that run, or lately ran, and the steps from which both the kernel's
 * records and /proc build them. All of this belongs to the collector's thread.
 */
#ifndef DAEMON_MODEL_PROCESSES_H
#define DAEMON_MODEL_PROCESSES_H

#include <sys/queue.h>

#include "daemon/model/file_use.h"
#include "daemon/model/observer.h"
#include "libsession/format/range_rule.h"

/* The code in one address space. */
struct op_space {
    struct op_range_map mappings; /* of struct op_mapping */
    struct op_timed_map ranges;   /* of struct op_live_range */
    struct op_range_map files;    /* keeps mapped files open; see op_images_use() */
};

/* Takes constant time. The copy keeps the space as it is now, and is freed on its own. */
struct op_space op_space_copy(const struct op_space *space);
void op_space_free(struct op_space *space);

struct op_shared_text {
    struct op_shared shared;
    char text[];
};

/* Replaces the reference in `*place`, unless its text is the same or memory runs out. */
void op_shared_text_set(struct op_shared_text **place, const char *text, size_t length);

/* Bytes taken from a quota, which are returned when the process retires. */
struct op_charge {
    struct op_quota *quota;
    uint32_t user;
    uint64_t bytes;
};

/*
 * One program run by one process, so an exec begins another. After its end it lingers for late
 * samples. Then it retires: it loses its address space, and if it was sampled, the rest is kept
 * for names that come later still.
 */
struct op_process {
    struct op_shared shared;
    struct op_space space;
    struct op_process_key key;
    struct op_process_key ancestors[OP_ANCESTOR_LIMIT];
    uint32_t fork_depth; /* forks since an exec; may exceed the ancestors that are kept */
    uint32_t live_tasks;
    uint32_t user; /* as in libutil/quota.h; its parent's until it is checked */
    bool user_is_checked;
    bool is_gone; /* from /proc, though the record of its exit may not have come yet */
    bool chosen;  /* by --image */
    bool retired;
    bool has_lost_details;         /* the log has said that its ranges lose their code */
    uint64_t started;              /* the time of its fork, which an exec does not change */
    uint64_t end;                  /* 0 while it runs */
    struct op_shared_text *app;    /* the program's path; NULL while unknown */
    struct op_shared_text *cgroup; /* from /proc, for samples that carry none; NULL while unknown */
    uint64_t samples;
    uint32_t parked_samples; /* those that still wait to be walked; see daemon/sample/stacks.c */
    uint64_t files_mapped;   /* rises with each mapping of a file */
    uint64_t last_miss, next_maps_read, next_cgroup_read;
    bool may_have_moved_text; /* see op_process_map() */
    uint64_t next_moved_text_read;
    uint64_t swept_down_to; /* where the search for ranges outside executable memory goes on */
    struct op_charge range_entries;
    struct op_shared *store_data; /* the store attaches its own state here */
    struct op_followed *runtime;  /* daemon/runtimes/ sets and clears it */

    /* See daemon/model/scope.h. Without --cgroup, every process is inside. */
    enum {
        OP_INSIDE,
        OP_UNDECIDED,
        OP_OUTSIDE
    } scope;
    struct op_deferred_mapping *deferred;
    bool lacks_mappings;       /* so they must be read from /proc when it enters */
    uint64_t samples_at_check; /* its `samples` at the last periodic check of the scope */

    struct op_process *previous; /* an ended one with this pid */
    STAILQ_ENTRY(op_process) ended;
};

enum {
    OP_COMMAND_SIZE = 32
};

/* A thread. */
struct op_task {
    struct op_shared shared;
    struct op_process *process;
    struct op_shared *store_data; /* the store attaches its own state here */
    /* The cgroup that its last sample carried. The path is NULL if it is unknown. */
    uint64_t cgroup_id;
    struct op_shared_text *cgroup;
    uint32_t tid;
    uint32_t scan; /* the number of the last scan of /proc during which it was known to exist */
    uint64_t end;  /* 0 while it runs */
    /* For daemon/sample/waits.c: how far its waiting is counted, and when it last resumed. */
    uint64_t wait_counted, wait_ended;
    char command[OP_COMMAND_SIZE];
};

enum op_process_change {
    OP_CHANGE_PROGRAM, /* its `app` has become known */
    OP_CHANGE_ENDED,
    OP_CHANGE_RETIRED,
};

/* This tells the store of changes. Observers, in contrast, get only pids and not these objects. */
struct op_process_listener {
    void *context;
    void (*forked)(void *context, struct op_process *child, const struct op_process *parent);
    void (*changed)(void *context, struct op_process *process, enum op_process_change change);
};

struct op_ended_list {
    STAILQ_HEAD(, op_process) items; /* oldest first */
    size_t count;
};

struct op_processes {
    /* Set these, zero the rest, and call op_processes_init(). */
    struct op_images *images;
    const struct op_observers *observers;
    struct op_process_listener listener;
    struct op_log *log;
    int root; /* a descriptor of "/", or -1 */

    uint64_t now;           /* how far the records have been handled */
    uint32_t scan;          /* the number of the latest scan of /proc */
    struct op_table by_pid; /* the newest process with each pid */
    struct op_table by_tid; /* by tid and pid */
    struct op_ended_list lingering, retired;
    size_t running; /* inside the scope */
    uint64_t next_sweep;
};

void op_processes_init(struct op_processes *processes);
void op_processes_free(struct op_processes *processes);

/* These four return NULL if there is none. The first gives the newest, which may have ended. */
static inline struct op_process *op_processes_get(const struct op_processes *processes,
                                                  uint32_t pid)
{
    return op_table_get_pointer(&processes->by_pid, pid, 0);
}

static inline struct op_task *op_processes_task(const struct op_processes *processes, uint32_t pid,
                                                uint32_t tid)
{
    return op_table_get_pointer(&processes->by_tid, tid, pid);
}

struct op_process *op_processes_running(const struct op_processes *processes, uint32_t pid);
/* Returns the process that had this pid at this time, or else the first one to have it after. */
struct op_process *op_processes_at(const struct op_processes *processes, uint32_t pid,
                                   uint64_t time);

/* Retires and forgets what ended long enough ago. */
void op_processes_sweep(struct op_processes *processes);

/* Ends any other process with this pid. These two return NULL if memory runs out. */
struct op_process *op_process_begin(struct op_processes *processes, uint32_t pid, uint64_t birth,
                                    const struct op_process *forked_from);
/* Renames the thread if it is already there. */
struct op_task *op_process_add_task(struct op_processes *processes, struct op_process *process,
                                    uint32_t tid, const char *command);
/*
 * `time` is 0 for a mapping that was found in /proc. Returns true if it holds a file's code.
 * Anonymous code over the program's text is a copy of that text, and changes nothing. Over a
 * library's, it may instead have come after a dlclose, which the kernel does not report. Only /proc
 * can tell the two apart, so the process is marked with `may_have_moved_text`.
 */
bool op_process_map(struct op_processes *processes, struct op_process *process, uint64_t time,
                    const struct op_mmap *mmap);
void op_process_set_app(struct op_processes *processes, struct op_process *process,
                        const char *path);
/* Returns whether `path`, as the kernel spells it, is the process's program. */
bool op_process_runs(const struct op_process *process, const char *path);
/* Finds out which user the process belongs to now, unless it has ended. */
void op_process_check_user(const struct op_processes *processes, struct op_process *process);
void op_process_end(struct op_processes *processes, struct op_process *process, uint64_t time);
/* Tells the observers, unless the process is outside the scope. */
void op_process_notify_exit(const struct op_processes *processes, const struct op_process *process,
                            uint64_t time);
/* Ends the process too, and tells the observers, if this was its last thread. */
void op_task_end(struct op_processes *processes, struct op_task *task, uint64_t time);

#endif
