/*
 * An event for one thread on one CPU counts as enabled while the thread runs on any CPU, so its own
 * two times say nothing of multiplexing. The event that reports the thread's changes never has to
 * wait for a counter: its running time is the thread's CPU time on that CPU, and takes their place.
 */
#include "libkernel/perf/coverage.h"

#include <unistd.h>

#include "libproc/lines.h"
#include "libutil/clock.h"

/* The times are read often at first, so that a short run is scaled too, and then less often. */
#define SHORTEST_INTERVAL (5 * OP_MILLISECOND)
#define LONGEST_INTERVAL OP_SECOND
/* With many threads and CPUs a measurement is costly, so it may take only one part in this many of
 * a long run's time. */
#define COST_DIVISOR 200
/* Two events are neither started nor read at the same instant, so a smaller difference between
 * their times does not mean that one had to wait for a counter. */
#define TOLERANCE (2 * OP_MILLISECOND)
/* The steal time is this one of the numbers in a CPU's line of /proc/stat, counted from 1. */
#define STEAL_COLUMN 8

/* An event that the user limited to user code or to the kernel is not meant to cover all time. */
static bool should_cover_cpu_time(const struct op_streams *streams, const struct op_stream *stream)
{
    return stream->per_task && op_event_measures_time(&stream->attr) &&
           !stream->attr.exclude_user &&
           (!stream->attr.exclude_kernel || !streams->layout.support->may_sample_kernel);
}

static bool has_cpu_time(const struct op_ring_reader *reader)
{
    return reader->stream->per_task && !reader->holds_samples;
}

struct steal_reading {
    const struct op_ring_merge *merge;
    uint64_t interval;
    uint64_t stolen; /* from the sampled threads */
};

static int visit_cpu_line(void *context, char *line)
{
    struct steal_reading *reading = context;
    if (strncmp(line, "cpu", 3) != 0)
        return 1; /* the lines of the CPUs come first */
    char *rest = line + 3;
    uint64_t cpu, ticks = 0;
    bool is_valid = *rest != ' ' && op_take_decimal(&rest, &cpu);
    for (int column = 0; is_valid && column < STEAL_COLUMN; column++)
        is_valid = op_take_decimal(&rest, &ticks);
    for (size_t i = 0; is_valid && i < reading->merge->readers.count; i++) {
        struct op_ring_reader *reader = reading->merge->readers.items[i];
        if (reader->decoder.cpu != cpu || !has_cpu_time(reader))
            continue;
        uint64_t total =
            OP_MAX(ticks * (OP_SECOND / (uint64_t)sysconf(_SC_CLK_TCK)), reader->stolen);
        double part = (double)(total - reader->stolen) / (double)reading->interval;
        reading->stolen += (uint64_t)(OP_MIN(part, 1.0) * (double)reader->increase.running);
        reader->stolen = total;
    }
    return 0;
}

/*
 * An event's running time goes on while a virtual machine's host has taken the CPU away, but no
 * thread uses that time and no sample falls into it. Returns how much of the readers' last increase
 * was such time, if each CPU's steal time hit the sampled threads as it hit the others.
 */
static uint64_t measure_stolen_time(struct op_coverage *coverage, const struct op_ring_merge *merge)
{
    uint64_t now = op_now();
    struct steal_reading reading = {merge, OP_MAX(now - coverage->measured_at, UINT64_C(1)), 0};
    coverage->measured_at = now;
    if (coverage->timed_event != OP_NO_EVENT)
        op_visit_lines(coverage->root, "proc/stat", visit_cpu_line, &reading);
    return reading.stolen;
}

void op_coverage_init(struct op_coverage *coverage, const struct op_streams *streams, int root)
{
    *coverage =
        (struct op_coverage){.root = root, .started_at = op_now(), .timed_event = OP_NO_EVENT};
    for (size_t i = streams->layout.count; i-- > 0;)
        if (should_cover_cpu_time(streams, &streams->layout.items[i]))
            coverage->timed_event = streams->layout.items[i].event_index;
    measure_stolen_time(coverage, &streams->merge);
}

static void read_increase(struct op_ring_reader *reader)
{
    struct op_event_totals old = reader->totals, now = op_ring_reader_totals(reader);
    /* A child's totals can be missed in the moment when they pass to its parent. */
    reader->totals = (struct op_event_totals){.count = OP_MAX(now.count, old.count),
                                              .enabled = OP_MAX(now.enabled, old.enabled),
                                              .running = OP_MAX(now.running, old.running)};
    reader->increase = (struct op_event_totals){.count = reader->totals.count - old.count,
                                                .enabled = reader->totals.enabled - old.enabled,
                                                .running = reader->totals.running - old.running};
}

/* Returns how long the reader's events wanted a counter since the last measurement. */
static uint64_t time_enabled(const struct op_ring_merge *merge, const struct op_ring_reader *reader)
{
    for (size_t i = 0; reader->stream->per_task && i < merge->readers.count; i++) {
        const struct op_ring_reader *other = merge->readers.items[i];
        if (has_cpu_time(other) && other->decoder.cpu == reader->decoder.cpu)
            return other->increase.running;
    }
    return reader->increase.enabled;
}

static void measure_multiplexing(struct op_coverage *coverage, const struct op_ring_merge *merge,
                                 struct op_ring_reader *reader)
{
    uint32_t event = reader->stream->event_index;
    uint64_t enabled = time_enabled(merge, reader), running = reader->increase.running;
    /* The thread may run between the two readings. What one interval gains so, the next lacks. */
    uint64_t seen = running + reader->read_ahead;
    reader->read_ahead = seen - OP_MIN(seen, enabled);
    enabled = enabled < seen + TOLERANCE ? running : running + enabled - seen;
    /* An interval that is too short to show a wait leaves the scale as it was. */
    if (running && enabled > 2 * TOLERANCE)
        reader->scale = (double)enabled / (double)running;
    coverage->unreported[event].enabled += enabled;
    coverage->unreported[event].running += running;
    if (event == coverage->timed_event && reader->stream->per_task) {
        coverage->count += reader->increase.count;
        coverage->running += running;
    }
}

void op_coverage_measure(struct op_coverage *coverage, struct op_streams *streams)
{
    const struct op_ring_merge *merge = &streams->merge;
    uint64_t cpu_time = 0, start = op_clock_read(CLOCK_THREAD_CPUTIME_ID);
    for (size_t i = 0; i < merge->readers.count; i++) {
        struct op_ring_reader *reader = merge->readers.items[i];
        if (has_cpu_time(reader)) {
            read_increase(reader);
            cpu_time += reader->increase.running;
        }
    }
    cpu_time -= measure_stolen_time(coverage, merge);
    for (size_t i = 0; i < merge->readers.count; i++) {
        struct op_ring_reader *reader = merge->readers.items[i];
        if (reader->stream->unused ||
            !op_event_is_hardware(streams->layout.support, &reader->stream->attr))
            continue;
        read_increase(reader);
        if (streams->sampling)
            measure_multiplexing(coverage, merge, reader);
    }
    if (streams->sampling && coverage->timed_event != OP_NO_EVENT) {
        coverage->cpu_time += cpu_time;
        coverage->unreported[coverage->timed_event].cpu_time += cpu_time;
    }

    uint64_t now = op_now(), cost = op_clock_read(CLOCK_THREAD_CPUTIME_ID) - start;
    if (!streams->sampling)
        coverage->started_at = now;
    uint64_t age = now - coverage->started_at;
    uint64_t interval = OP_MIN(age / 2, OP_MAX(LONGEST_INTERVAL, COST_DIVISOR * cost));
    coverage->next_measurement = now + OP_MAX(interval, SHORTEST_INTERVAL);
}

/* Lost samples are included, since they have a counter and a notice of their own. */
static uint64_t sampled_time(const struct op_coverage *coverage, const struct op_ring_merge *merge)
{
    uint64_t lost = 0;
    for (size_t i = 0; i < merge->readers.count; i++) {
        const struct op_ring_reader *reader = merge->readers.items[i];
        if (reader->holds_samples && reader->stream->event_index == coverage->timed_event)
            lost += reader->lost_reported;
    }
    double time = (double)coverage->weight;
    if (coverage->samples)
        time += time * (double)lost / (double)coverage->samples;
    if (coverage->count)
        time *= (double)coverage->running / (double)coverage->count;
    /* Events on whole CPUs also see the last moments of a thread, after its time has stopped. */
    return OP_MAX(OP_MIN((uint64_t)time, coverage->cpu_time), coverage->reported_sampled_time);
}

void op_coverage_report(struct op_coverage *coverage, const struct op_streams *streams,
                        uint64_t time, op_record_handler *handle, void *context)
{
    for (uint32_t event = 0; event < OP_EVENT_LIMIT; event++) {
        struct op_record record = {
            .type = OP_RECORD_TIMES, .time = time, .times = coverage->unreported[event]};
        struct op_event_times *times = &record.times;
        /* An idle machine's times wait for the next sample, so that they cause no writing. */
        if (!times->cpu_time && !(times->enabled && coverage->has_new_samples))
            continue;
        times->event = event;
        if (event == coverage->timed_event) {
            times->cpu_time_sampled =
                sampled_time(coverage, &streams->merge) - coverage->reported_sampled_time;
            coverage->reported_sampled_time += times->cpu_time_sampled;
        } else {
            times->cpu_time = 0; /* the comparison has been given up */
        }
        coverage->unreported[event] = (struct op_event_times){0};
        handle(context, &record);
    }
    coverage->has_new_samples = false;
}
