/*
 * A fork copies its parent's events early, and the new task shows only at the end. What is done to
 * the events in between passes the task by, for good, and its descendants with it:
 *
 * - Events that are opened meanwhile are not copied. Such a task gets events of its own.
 * - Events that are switched on or off meanwhile are copied in their old state. The kernel trades
 *   equal sets of events between parent and child, so the stale set soon spreads to the parent's
 *   later children too. The switch is repeated, and again if that one may have been hit as well.
 *
 * Nothing tells whether a fork was hit, and nothing holds forks off. But each ends with a record,
 * which wakes the reader, so those that end soon after are taken as hit.
 */
#include "libkernel/perf/stragglers.h"

#include "libutil/clock.h"

#define LONGEST_FORK OP_SECOND

void op_stragglers_after_attach(struct op_stragglers *stragglers)
{
    stragglers->attached_at = op_now();
}

void op_stragglers_after_switch(struct op_stragglers *stragglers)
{
    stragglers->unsettled_until = op_now() + LONGEST_FORK;
}

static bool may_lack_events(const struct op_stragglers *stragglers, struct op_streams *streams,
                            const struct op_record *fork)
{
    if (fork->time <= stragglers->attached_at)
        return true;
    return fork->time < stragglers->attached_at + LONGEST_FORK &&
           op_table_remove(&streams->busy_threads, fork->fork.parent_tid, 0);
}

void op_stragglers_note_fork(struct op_stragglers *stragglers, struct op_streams *streams,
                             const struct op_record *fork)
{
    stragglers->forked = true;
    if (may_lack_events(stragglers, streams, fork))
        op_id_list_add(&stragglers->suspects, fork->tid);
}

bool op_stragglers_bring_in(struct op_stragglers *stragglers, struct op_streams *streams,
                            struct op_log *notices)
{
    size_t attached = streams->threads.count;
    for (size_t i = 0; i < stragglers->suspects.count; i++) {
        uint32_t tid = stragglers->suspects.items[i];
        struct op_error error;
        if (op_streams_attach_late(streams, tid, &error))
            op_log(notices, "thread %u started during the attach, and may not be sampled: %s", tid,
                   error.text);
    }
    stragglers->suspects.count = 0;

    if (stragglers->forked && stragglers->unsettled_until) {
        if (op_now() >= stragglers->unsettled_until)
            stragglers->unsettled_until = 0;
        op_streams_repeat_switch(streams);
    }
    stragglers->forked = false;
    return streams->threads.count > attached;
}

void op_stragglers_free(struct op_stragglers *stragglers)
{
    OP_ARRAY_FREE(&stragglers->suspects);
}
