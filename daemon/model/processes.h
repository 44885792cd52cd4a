/* The processes and threads that run, or lately ran. All of this belongs to the collector's thread.
 */
#ifndef DAEMON_MODEL_PROCESSES_H
#define DAEMON_MODEL_PROCESSES_H

#include "daemon/collector.h"
#include "daemon/model/images.h"
#include "libsession/write/encoder.h"

struct op_segment_id {
    uint32_t segment, id;
};

/* The ranges of one scope as they are now; the values are struct op_live_range. */
struct op_live_ranges {
    struct op_range_map map;
    uint64_t latest;           /* the time of the newest operation */
    uint64_t unstored_removal; /* the time of the newest one, or 0 */
};

struct op_space {
    struct op_range_map mappings; /* of struct op_mapping */
    struct op_live_ranges ranges;
};

/* Takes constant time, and keeps the space as it is now for whoever needs it later. */
struct op_space op_space_copy(const struct op_space *space);
void op_space_free(struct op_space *space);

struct op_shared_text {
    struct op_shared shared;
    char text[];
};

/* What a user pays for the entries of a process's range map. */
struct op_piece_charge {
    struct op_quota *shares; /* NULL until something is paid */
    uint32_t user;
    uint64_t bytes;
};

/* One program run by one process. After its end it stays a while, for samples and names that are
 * late. */
struct op_process {
    struct op_shared shared;
    struct op_space space;
    struct op_process_key key;
    struct op_process_key ancestors[OP_ANCESTOR_LIMIT];
    uint32_t fork_depth; /* forks since an exec; may exceed the ancestors that are kept */
    uint32_t live_tasks;
    uint32_t user; /* as in libutil/quota.h; its parent's until it is checked */
    bool user_is_checked;
    uint64_t started;                    /* its fork, which an exec does not change */
    uint64_t end;                        /* 0 while it runs */
    struct op_shared_text *app, *cgroup; /* NULL while unknown */
    bool chosen;                         /* by --image */
    bool retired;                        /* its space is gone */
    bool has_unlisted_mappings;

    struct op_process *previous; /* an ended one with this pid */
    struct op_process *next_ended;

    struct op_segment_id stored;
    uint64_t samples;
    uint64_t last_miss, last_maps_read, last_cgroup_read;
    uint64_t late_ranges;      /* stored for its samples alone, past its user's allowance */
    uint64_t swept_down_to;    /* in the search for ranges that are no code */
    unsigned logged_shortages; /* a bit for each */
    struct op_piece_charge pieces;
    struct op_table sampled; /* where outside files it has been sampled */
};

struct op_task {
    struct op_shared shared;
    struct op_process *process;
    uint32_t tid;
    uint64_t end; /* 0 while it runs */
    char command[32];

    struct op_segment_id stored;
    uint32_t last_slice; /* the last one in which it was sampled */
    uint32_t stored_process;
    struct op_shared_text *stored_cgroup;
};

struct op_ended_list {
    struct op_process *first, *last;
    size_t count;
};

struct op_processes {
    struct op_table by_pid, by_tid;
    struct op_ended_list lingering, retired;
    size_t running;
    uint64_t next_sweep;
    struct op_buffer scratch;
};

/* Follows a mmap, comm, fork or exit record. */
void op_processes_handle(struct op_collector *collector, const struct op_record *record);
/* The task of a sample, which is made up if it was never heard of. NULL if memory runs out. */
struct op_task *op_processes_task(struct op_collector *collector, uint32_t pid, uint32_t tid,
                                  uint64_t time);
/* The process that had this pid at this time, or else the first one known to have it after. */
struct op_process *op_processes_at(struct op_collector *collector, uint32_t pid, uint64_t time);
/* Forgets what ended long enough ago. */
void op_processes_sweep(struct op_collector *collector, uint64_t now);
void op_processes_free(struct op_processes *processes);

/* The steps from which both records and /proc build processes. They return NULL without memory. */
struct op_process *op_process_begin(struct op_collector *collector, uint32_t pid, uint64_t birth,
                                    const struct op_process *forked_from);
struct op_task *op_process_add_task(struct op_collector *collector, struct op_process *process,
                                    uint32_t tid, const char *command);
void op_process_map(struct op_collector *collector, struct op_process *process, uint64_t time,
                    const struct op_mmap *mmap);
void op_process_set_app(struct op_collector *collector, struct op_process *process,
                        const char *path);
/* Asks /proc whose it is now, unless it has ended. */
void op_process_check_user(struct op_collector *collector, struct op_process *process);
void op_process_set_cgroup(struct op_process *process, const char *path);
void op_process_end(struct op_collector *collector, struct op_process *process, uint64_t time);
void op_task_end(struct op_collector *collector, struct op_task *task, uint64_t time);
void op_process_announce(struct op_collector *collector, const struct op_process_news *news);

#endif
