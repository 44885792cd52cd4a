/*
 * A fork copies its parent's events near its start, and the new task is listed only at its end. A
 * change to the events in between never reaches that task or its descendants:
 *
 * - Events that are opened meanwhile are not copied. Such a task is given events of its own.
 * - Events that are switched on or off meanwhile are copied in their old state. Where the kernel
 *   swaps events between parent and child, that state soon spreads to the parent's later children
 *   too. The switch is therefore repeated after each fork, until no fork can be affected any more.
 *
 * The kernel neither tells whether a fork was affected, nor offers a way to hold forks off. But
 * each fork ends with a record, so every one that ends soon after a change is treated as affected.
 */
#include "libkernel/perf/fork_races.h"

#include "libkernel/perf/attach.h"
#include "libutil/clock.h"

/* A fork that ends later than this after a change is assumed to have begun after it. */
#define LONGEST_FORK OP_SECOND

void op_fork_races_after_attach(struct op_fork_races *races)
{
    races->attached_at = op_now();
}

void op_fork_races_after_switch(struct op_fork_races *races)
{
    races->repeat_switch_until = op_now() + LONGEST_FORK;
}

static bool may_lack_events(const struct op_fork_races *races, struct op_streams *streams,
                            const struct op_record *fork)
{
    if (fork->time <= races->attached_at)
        return true;
    return fork->time < races->attached_at + LONGEST_FORK &&
           op_table_remove(&streams->busy_threads, fork->fork.parent_tid, 0);
}

void op_fork_races_note_fork(struct op_fork_races *races, struct op_streams *streams,
                             const struct op_record *fork)
{
    races->forked = true;
    if (may_lack_events(races, streams, fork))
        op_id_list_add(&races->suspects, fork->tid);
}

bool op_fork_races_repair(struct op_fork_races *races, struct op_streams *streams,
                          struct op_log *notices)
{
    size_t attached = streams->threads.count;
    for (size_t i = 0; i < races->suspects.count; i++) {
        uint32_t tid = races->suspects.items[i];
        struct op_error error;
        if (op_attach_late(streams, tid, &error))
            op_log(notices, "thread %u started during the attach, and may not be sampled: %s", tid,
                   error.text);
    }
    races->suspects.count = 0;

    if (races->forked && races->repeat_switch_until) {
        if (op_now() >= races->repeat_switch_until)
            races->repeat_switch_until = 0;
        op_streams_repeat_switch(streams);
    }
    races->forked = false;
    return streams->threads.count > attached;
}

void op_fork_races_free(struct op_fork_races *races)
{
    OP_ARRAY_FREE(&races->suspects);
}
