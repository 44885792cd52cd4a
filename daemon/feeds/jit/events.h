/*
 * Carries what the collector observes to the follower. The collector's thread only fills a bounded
 * queue, so it never waits for the follower's lock, which a thread that has lost the CPU may hold.
 * The births and exits of processes that generate no code pile up, and wake nobody.
 */
#ifndef DAEMON_FEEDS_JIT_EVENTS_H
#define DAEMON_FEEDS_JIT_EVENTS_H

#include <stdatomic.h>

#include "daemon/model/observer.h"
#include "libutil/queue.h"

struct op_jit_event {
    enum op_jit_event_type {
        OP_JIT_PROCESS,        /* a process was found, or forked, ran a new program or exited */
        OP_JIT_ANONYMOUS_CODE, /* it mapped executable memory that belongs to no program file */
        OP_JIT_DUMP_MAPPED,
        OP_JIT_MISS, /* one of its samples has no name */
    } type;
    struct op_process_news news; /* for the other types, only the pid and the time are set */
    struct op_mmap mapping;      /* of the jitdump */
    char path[];                 /* where the mapping's path is kept */
};

struct op_jit_events {
    struct op_queue *queue;          /* of events, which whoever pops them frees */
    atomic_uint_fast64_t first_drop; /* the time of an event that found no room, or else 0 */
    int wake_fd; /* an eventfd, which is readable if the events should be taken now */

    /* These are private. */
    atomic_ushort urgent[4096]; /* how many pids with each remainder are urgent */
    unsigned since_wake;
};

/* Returns 0 or -ENOMEM. Free the events in any case, once the collector has stopped. */
int op_jit_events_init(struct op_jit_events *events, struct op_observers *observers);
void op_jit_events_free(struct op_jit_events *events);
/* Makes `wake_fd` readable, so that a thread that waits on it can end. */
void op_jit_events_wake(struct op_jit_events *events);
/* Turns on, or off again, the waking for a process's exec, exit and children. After turning it on,
 * take the events that are already there. */
void op_jit_events_set_urgent(struct op_jit_events *events, uint32_t pid, bool is_urgent);

/* A process announces a jitdump by mapping it. This tells such a mapping by its path. */
bool op_jit_is_dump_path(const char *path);

#endif
