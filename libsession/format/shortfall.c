#include "libsession/format/shortfall.h"

#include <stdio.h>

#include "libutil/array.h"
#include "libutil/clock.h"

/* A smaller difference gets no notice, because starting a program can cause it. */
#define SMALLEST_DIFFERENCE (50 * OP_MILLISECOND)

bool op_describe_multiplexing(const char *event, uint64_t enabled, uint64_t running,
                              char text[OP_SHORTFALL_SIZE])
{
    double percent = enabled ? 100 * (double)running / (double)enabled : 100;
    snprintf(text, OP_SHORTFALL_SIZE,
             "%.100s had a hardware counter for only %.0f%% of the time, so its weights are scaled "
             "estimates; record fewer events at once for exact ones",
             event, percent);
    return percent < 99;
}

bool op_describe_missed_cpu_time(const uint64_t counters[OP_COUNTER_COUNT],
                                 char text[OP_SHORTFALL_SIZE])
{
    uint64_t used = counters[OP_COUNTER_CPU_TIME_USED],
             sampled = counters[OP_COUNTER_CPU_TIME_SAMPLED];
    snprintf(text, OP_SHORTFALL_SIZE,
             "the samples stand for %.2f s of CPU time, but %.2f s was used%s",
             (double)sampled / OP_SECOND, (double)used / OP_SECOND,
             sampled < used ? "; only root can sample the kernel, and threads that end within one "
                              "sampling period"
                            : "");
    return OP_MAX(used, sampled) - OP_MIN(used, sampled) > OP_MAX(used / 10, SMALLEST_DIFFERENCE);
}
