#include "daemon/pace.h"

#include "libutil/array.h"
#include "libutil/clock.h"

#define SHORT_INTERVAL (8 * OP_MILLISECOND)
#define LONG_INTERVAL (40 * OP_MILLISECOND)
/* After an urgent change, others like it are expected for this long. */
#define URGENCY_TIME (2 * OP_SECOND)
/* More records than this in one round could fill the smallest ring in a long interval. */
#define MANY_CHANGES 256
/* After this many alarms in quick succession, there is at most one in each short interval. */
#define ALARM_BURST 8
/* The machine counts as idle after this long without activity. */
#define IDLE_TIME (3 * OP_SECOND)

struct op_wait_plan op_pace_plan_wait(struct op_pace *pace, uint64_t now, uint64_t slice_end,
                                      uint64_t last_urgent)
{
    uint32_t changes = pace->changes;
    pace->changes = 0;
    if (!changes && now >= pace->batch_end) {
        bool is_idle = now > pace->last_activity + IDLE_TIME;
        return (struct op_wait_plan){slice_end + (is_idle ? OP_SECOND : 0),
                                     .wakes_for_changes = true};
    }
    pace->last_activity = now;
    bool hears_alarm =
        pace->has_alarm && pace->alarms_paid_until < now + ALARM_BURST * SHORT_INTERVAL;
    bool is_urgent = changes > MANY_CHANGES || (last_urgent && now < last_urgent + URGENCY_TIME);
    if (changes)
        pace->batch_end = now + LONG_INTERVAL;
    if (is_urgent || !hears_alarm)
        pace->batch_end = OP_MIN(pace->batch_end, now + SHORT_INTERVAL);
    return (struct op_wait_plan){.deadline = pace->batch_end, .wakes_for_alarm = hears_alarm};
}

void op_pace_note_alarm(struct op_pace *pace, uint64_t now)
{
    pace->alarms_paid_until = OP_MAX(pace->alarms_paid_until, now) + SHORT_INTERVAL;
}
