/*
 * The thread that reads /proc for the collector. Reading a process's maps takes a lock of that
 * process, which can be held for as long as one of its file systems hangs.
 */
#ifndef DAEMON_HELPER_PROC_READER_H
#define DAEMON_HELPER_PROC_READER_H

#include "libproc/cgroup.h"
#include "libproc/proc.h"

enum op_proc_part {
    OP_READ_PIDS = 1, /* the list of all processes; it needs no pid */
    OP_READ_CGROUP = 2,
    OP_READ_MAPS = 4,    /* the program and its executable mappings */
    OP_READ_THREADS = 8, /* the process's own stat, and its threads */
    OP_READ_SCOPE = 16,  /* whether it is in the reader's cgroup; if not, nothing else is read */
};

struct op_proc_thread {
    uint32_t tid;
    struct op_proc_stat stat;
};

/* Set the pid and the parts, and zero the rest, which the reader fills in. */
struct op_proc_query {
    uint32_t pid;
    unsigned parts;

    int status; /* a negative errno if the process is gone, or the list cannot be read */
    bool is_outside;
    struct op_id_list pids;
    char *cgroup, *program; /* NULL if there is none */
    OP_ARRAY(struct op_mmap) mappings;
    struct op_proc_stat stat;
    uint64_t started;        /* on the records' clock */
    bool has_parents_layout; /* so it has not called exec since its fork */
    OP_ARRAY(struct op_proc_thread) threads;
};

/* Frees what the reader has filled in. */
void op_proc_query_free(struct op_proc_query *query);

/* The queries that may be unanswered, or answered but not yet taken. */
#define OP_PROC_QUERY_LIMIT 256

struct op_proc_reader;

/* Borrows `root`, a descriptor of "/", and `cgroup`, which may be NULL. Returns 0 or a negative
 * errno. */
int op_proc_reader_start(int root, const struct op_cgroup_path *cgroup,
                         struct op_proc_reader **result);
/* Returns false if the thread hangs. Its queries must then never be freed. Takes NULL. */
bool op_proc_reader_stop(struct op_proc_reader *reader);

/* Lends the query to the reader. The caller keeps within OP_PROC_QUERY_LIMIT. */
void op_proc_reader_ask(struct op_proc_reader *reader, struct op_proc_query *query);
/* Returns the queries in the order of asking, or NULL if none is answered by `deadline`. */
struct op_proc_query *op_proc_reader_take(struct op_proc_reader *reader, uint64_t deadline);
/* For poll(): the descriptor is readable while an answer waits. */
int op_proc_reader_fd(const struct op_proc_reader *reader);

#endif
