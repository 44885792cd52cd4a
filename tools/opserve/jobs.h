/*
 * Runs each query in a process of its own. A query reads gigabytes and parses other users'
 * binaries, with libraries that cannot be interrupted. A process can be given limits, can be ended
 * at any moment, takes nobody along when it crashes, and returns all of its memory. The server has
 * one thread, so it may fork without an exec.
 */
#ifndef TOOLS_OPSERVE_JOBS_H
#define TOOLS_OPSERVE_JOBS_H

#include <stdbool.h>
#include <stdio.h>
#include <sys/types.h>

#include "libutil/array.h"
#include "libutil/error.h"

struct job_limits {
    size_t running; /* at most JOB_WORKER_LIMIT */
    size_t waiting;
    /*
     * Jobs that have run for `slow_after` may keep only `slow` of the places from others. One more
     * is ended, and starts again when there is room among the slow ones.
     */
    size_t slow;
    uint64_t slow_after;     /* nanoseconds */
    uint64_t time;           /* nanoseconds from when a job is due, waiting included */
    uint64_t memory, output; /* bytes */
};

/* What a job has to say besides its output. It is copied between processes. */
struct job_result {
    int status; /* 0 or a negative errno */
    struct op_error error;
    uint64_t due;       /* for a request that has a second job: the reply's */
    char type[64];      /* the output's media type */
    char notices[3072]; /* for a header; proxies allow 4 KiB for all of them */
};

/* Set the first three members and zero the rest. */
struct job {
    /* Runs in the new process, and fills in a zeroed result. */
    void (*work)(void *context, FILE *output, struct job_result *result);
    void *context;
    uint64_t due; /* it does not start earlier; CLOCK_MONOTONIC */

    bool done;
    /* Its status is -EBUSY if the job never got its turn, and -ECHILD if it crashed. */
    struct job_result result;
    int output; /* once done: a file in memory, which the caller closes; -1 after a failure */
    bool slow;  /* private */
};

enum {
    JOB_WORKER_LIMIT = 8
};

struct worker {
    pid_t pid;       /* 0 for a free place */
    struct job *job; /* NULL once the process has been told to end */
    int channel;     /* readable when the job has ended */
    int output;
    uint64_t started;
};

/* Set the limits and zero the rest. */
struct jobs {
    struct job_limits limits;
    OP_ARRAY(struct job *) waiting; /* oldest first */
    struct worker workers[JOB_WORKER_LIMIT];
};

/* Borrows the job until it is done or cancelled. If too many wait, it is done at once. */
void jobs_add(struct jobs *jobs, struct job *job);
/* Ends a job that is not done. */
void jobs_cancel(struct jobs *jobs, struct job *job);
/*
 * Collects results, enforces the limits and starts what is due, without blocking. Call it when a
 * channel is readable, after SIGCHLD, and several times a second while a job is not done.
 */
void jobs_advance(struct jobs *jobs);
/* All jobs must be done or cancelled. */
void jobs_free(struct jobs *jobs);

#endif
