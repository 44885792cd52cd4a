#include "libsession/format/shortfall.h"

#include <math.h>
#include <stdio.h>

/* Below this many seconds a difference gets no notice: starting a program alone can cause it. */
#define SMALLEST_DIFFERENCE 0.05

struct op_shortfalls op_find_shortfalls(const uint64_t counters[OP_COUNTER_COUNT])
{
    struct op_shortfalls found = {0};
    double enabled = (double)counters[OP_COUNTER_TIME_ENABLED];
    double running = (double)counters[OP_COUNTER_TIME_RUNNING];
    if (running < 0.99 * enabled)
        snprintf(found.notices[found.count++], sizeof *found.notices,
                 "the hardware events had a counter for only %d%% of the time, so their weights "
                 "are scaled estimates; "
                 "for exact ones, record fewer events at once",
                 (int)(100 * running / enabled));

    double used = (double)counters[OP_COUNTER_CPU_TIME_USED] / 1e9;
    double sampled = (double)counters[OP_COUNTER_CPU_TIME_SAMPLED] / 1e9;
    double difference = fabs(used - sampled);
    if (difference > used / 10 && difference > SMALLEST_DIFFERENCE)
        snprintf(
            found.notices[found.count++], sizeof *found.notices,
            "the samples stand for %.2f s of the %.2f s of CPU time that was used; time in the "
            "kernel, "
            "and in threads that end within one sampling period, is sampled only with privilege",
            sampled, used);
    return found;
}
