/*
 * Learns from /proc what no record has told: at the start, after records were lost, and when a
 * process or an address turns up that the model has never heard of.
 */
#ifndef DAEMON_MODEL_SCAN_H
#define DAEMON_MODEL_SCAN_H

#include "daemon/helper/proc_reader.h"
#include "daemon/model/processes.h"

struct op_scan {
    /* Set these, zero the rest, and call op_scan_start(). */
    struct op_processes *processes;
    bool live;            /* if not, every read is waited for, so that results are exact */
    const uint32_t *pids; /* the processes of --pid; none for all */
    size_t pid_count;
    const struct op_cgroup_path *cgroup; /* of --cgroup, or NULL */

    struct op_proc_reader *reader;    /* NULL without a root, and then nothing is ever read */
    TAILQ_HEAD(, op_scan_read) reads; /* in the order of asking */
    size_t read_count;
    bool reader_is_slow; /* a wait has run out, and no answer has come since */

    /* The processes to read next: for a scan if one is running, and else for a check of scope. */
    struct op_id_list to_read;
    size_t next_to_read;
    uint64_t next_scope_check;

    /* The scan of all processes. */
    bool is_running, has_gaps;
    int status;
    uint64_t began, next_scan;
    uint64_t unrepaired_loss; /* the time of the first loss since the last scan began, or 0 */
    uint64_t repaired_loss;   /* the same for the loss that the running scan repairs */
};

/* Both return 0 or a negative errno. The first starts the reader's thread. */
int op_scan_start(struct op_scan *scan);
/* Adds the processes that are already running, and waits until that is done. */
int op_scan_all(struct op_scan *scan);
/* It may be called again. */
void op_scan_stop(struct op_scan *scan);

/* Call it for each record of a process, which may outdate an answer that is on its way. */
void op_scan_note_record(struct op_scan *scan, uint32_t pid);
/* Has all processes scanned again soon, because records were lost. */
void op_scan_note_loss(struct op_scan *scan, uint64_t time);
/*
 * Applies the answers that have come, and goes on with a scan. With `wait`, it gives the reader a
 * moment to finish. Call it between drains, and whenever op_scan_fd() is readable.
 */
void op_scan_poll(struct op_scan *scan, bool wait);
int op_scan_fd(const struct op_scan *scan);

/* The rest may be called while a record is handled. They change no other process. */

/*
 * Both add a process or bring it up to date, and return NULL if it is gone or the answer is late.
 * The first is for a process that is known to be in scope. The second returns NULL if it is not.
 */
struct op_process *op_scan_process(struct op_scan *scan, uint32_t pid);
struct op_process *op_scan_process_in_scope(struct op_scan *scan, uint32_t pid);
/* Asks whether an undecided process is in the cgroup, and does not wait. */
void op_scan_scope(struct op_scan *scan, const struct op_process *process);
/* Finds out whether a process with `may_have_moved_text` has, unless it was asked a moment ago. */
void op_scan_moved_text(struct op_scan *scan, struct op_process *process);
/* These two refresh a process's mappings and its cgroup, each at most once a second. */
void op_scan_mappings(struct op_scan *scan, struct op_process *process);
void op_scan_cgroup(struct op_scan *scan, struct op_process *process);

#endif
