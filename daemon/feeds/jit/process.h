/* Finds and reads the files of one process that may generate code. For one thread at a time. */
#ifndef DAEMON_FEEDS_JIT_PROCESS_H
#define DAEMON_FEEDS_JIT_PROCESS_H

#include "daemon/feeds/jit/context.h"
#include "libproc/mapping.h"

/* The jitdumps that are followed for one process. Further ones are refused, and that is logged. */
#define OP_JIT_DUMP_LIMIT 8

/* One program in one process: an exec begins a new lifetime. */
struct op_jit_lifetime {
    uint64_t birth;
    uint64_t death;    /* 0 while it runs */
    bool found;        /* it was running before we were */
    bool delete_files; /* once they have been read */
};

/* The mapping by which a process announces a jitdump. It owns the mapping's path. */
struct op_jit_dump_mapping {
    struct op_mmap mapping;
    struct op_jit_lifetime lifetime; /* of the program that mapped it */
};

/* What the follower has learned of a process since its last visit. */
struct op_jit_request {
    struct op_jit_lifetime lifetime;
    bool search;              /* look for files that are not open yet */
    bool missed_events;       /* ask /proc whether it has ended, and which jitdumps it maps */
    uint64_t first_code_time; /* when its map was created, or else it first mapped code; or 0 */
    OP_ARRAY(struct op_jit_dump_mapping) new_dumps;
};

struct op_jit_result {
    bool has_files, has_map;
    bool more;          /* the visit ended before the files did */
    bool postponed;     /* its user has used up the time allowance for now */
    bool needs_polling; /* a file of its cannot be watched with inotify */
    bool has_ended;     /* is set only in answer to `missed_events` */
    int tmp_watch_id;   /* of its /tmp; negative if that is ours, or has no watch */
    uint32_t inner_pid; /* the pid as the process itself sees it */
};

struct op_jit_process;

/* Returns NULL when memory runs out. */
struct op_jit_process *op_jit_process_create(struct op_jit_context *context, uint32_t pid);
/* Takes NULL. */
void op_jit_process_destroy(struct op_jit_process *process);
/* Submits what is new in its files. It can block for as long as a file system does. */
struct op_jit_result op_jit_process_visit(struct op_jit_process *process,
                                          const struct op_jit_request *request);

/* Returns the pid in the name of a file in /tmp, or 0 if we follow no files with such names. */
uint32_t op_jit_pid_in_name(const char *name);

#endif
