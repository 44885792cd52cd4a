/*
 * How the feeds learn what processes do. They hear only of processes in the recording's scope: one
 * that enters the scope is reported as found, and one that leaves it as having exited.
 */
#ifndef DAEMON_MODEL_OBSERVER_H
#define DAEMON_MODEL_OBSERVER_H

#include "libkernel/perf/record.h"
#include "libutil/array.h"

struct op_process_news {
    enum {
        OP_PROCESS_FOUND,
        OP_PROCESS_FORK,
        OP_PROCESS_EXEC,
        OP_PROCESS_EXIT
    } what;
    uint32_t pid;
    uint32_t parent_pid; /* for a fork */
    uint64_t time;       /* the record's; for a process found running, the time of its start */
};

/*
 * Each function is optional. It runs on the collector's thread, so it must not wait, open a file,
 * take a lock that is held for long, or use the inbox.
 */
struct op_observer {
    void *context;
    void (*process)(void *context, const struct op_process_news *news);
    /* Gets every executable mapping: new ones, and those of a process found running. */
    void (*mapping)(void *context, uint32_t pid, uint64_t time, const struct op_mmap *mapping);
    /* Gets a sampled address that neither a file nor a range covers, at most once in 10 ms for each
     * process. `pid` is 0 for a kernel address. */
    void (*miss)(void *context, uint32_t pid, uint64_t address, uint64_t time);
    /* Is called about once a second, so that other threads need no timer of their own. */
    void (*slice)(void *context, bool has_samples);
};

/* All zeroes is an empty list. */
struct op_observers {
    OP_ARRAY(struct op_observer) list;
};

/* Copies the observer. Call it before the collector starts. Returns 0 or -ENOMEM. */
int op_observers_add(struct op_observers *observers, const struct op_observer *observer);

void op_notify_process(const struct op_observers *observers, struct op_process_news news);
void op_notify_mapping(const struct op_observers *observers, uint32_t pid, uint64_t time,
                       const struct op_mmap *mapping);
void op_notify_miss(const struct op_observers *observers, uint32_t pid, uint64_t address,
                    uint64_t time);
void op_notify_slice(const struct op_observers *observers, bool has_samples);

#endif
