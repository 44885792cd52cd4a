/*
 * A sweep looks for the threads that are blocked, and takes their stacks. That reads their memory,
 * which can block for any time, so it is done on a thread of its own.
 */
#ifndef LIBKERNEL_PERF_SWEEPER_H
#define LIBKERNEL_PERF_SWEEPER_H

#include "libkernel/bpf/waits.h"
#include "libkernel/perf/record.h"

struct op_sweeper;

struct op_sweeper_options {
    /* What finds the threads. If it is NULL, /proc does, and shows no kernel frames. */
    struct op_bpf_waits *bpf;
    int root;            /* a descriptor of "/" */
    uint32_t stack_size; /* how much of a stack to copy through /proc */
};

struct op_sweep {
    uint64_t epoch;         /* what an earlier one finds is dropped */
    uint64_t began_before;  /* through /proc, each wait is said to have begun at this time */
    struct op_id_list pids; /* whose threads are looked up in /proc */
};

int op_sweeper_start(const struct op_sweeper_options *options, struct op_sweeper **result);
/* Takes NULL. Returns false if the thread hangs. What the options point to must then be leaked. */
bool op_sweeper_stop(struct op_sweeper *sweeper);

/* Whether a sweep has been asked for, and op_sweeper_take() has not yet come to its end. */
bool op_sweeper_is_busy(const struct op_sweeper *sweeper);
/* Starts a sweep, and takes its list. The sweeper must not be busy. */
void op_sweeper_ask(struct op_sweeper *sweeper, struct op_sweep sweep);
/*
 * Hands over the waits that were found in that epoch, as records of OP_WAIT_GOES_ON or
 * OP_WAIT_UNKNOWN without a time, until the sweep ends or `deadline` has passed. Returns 0, or the
 * negative errno of a sweep that failed.
 */
int op_sweeper_take(struct op_sweeper *sweeper, uint64_t epoch, uint64_t deadline,
                    op_record_handler *handle, void *context);
/* Returns a descriptor that is readable while there is something to take. */
int op_sweeper_fd(const struct op_sweeper *sweeper);

#endif
