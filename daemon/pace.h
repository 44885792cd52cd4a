/*
 * Decides how soon the collector looks at the changes to processes. It wakes with cold caches, so a
 * wake-up costs as much as a hundred records, and on a machine that keeps starting programs their
 * number decides the cost. But a file must be opened before it is deleted, and a runtime should be
 * followed from its start. So a first change wakes the collector at once, and further ones wait for
 * an interval. That is a long one if an alarm tells of new programs, and nothing else was urgent.
 * An idle machine is looked at every other second.
 */
#ifndef DAEMON_PACE_H
#define DAEMON_PACE_H

#include <stdbool.h>
#include <stdint.h>

/* Set the first member, and zero the rest. All times are those of op_now(). */
struct op_pace {
    bool has_alarm;
    uint32_t changes; /* the caller counts the records since the last wait here */
    uint64_t batch_end, alarms_paid_until;
    uint64_t last_activity; /* the caller also sets this, at a message or a busy slice */
};

struct op_wait_plan {
    uint64_t deadline;
    bool wakes_for_changes, wakes_for_alarm;
};

/* `last_urgent` is the time of the last change that should not have waited long, or 0. */
struct op_wait_plan op_pace_plan_wait(struct op_pace *pace, uint64_t now, uint64_t slice_end,
                                      uint64_t last_urgent);
/* Call it when the alarm has ended a wait. */
void op_pace_note_alarm(struct op_pace *pace, uint64_t now);

#endif
