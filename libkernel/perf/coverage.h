/*
 * Measures how much of the work the samples stand for. It scales the weights of events that take
 * turns at a hardware counter, and compares the samples of chosen processes with their CPU time.
 */
#ifndef LIBKERNEL_PERF_COVERAGE_H
#define LIBKERNEL_PERF_COVERAGE_H

#include "libkernel/perf/streams.h"

#define OP_NO_EVENT UINT32_MAX

struct op_coverage {
    int root; /* a borrowed descriptor of "/" */
    uint64_t started_at, measured_at, next_measurement;
    struct op_event_times unreported[OP_EVENT_LIMIT];
    bool has_new_samples;

    /* The event that is compared with the CPU time, or OP_NO_EVENT; and its sums so far. */
    uint32_t timed_event;
    uint64_t samples, weight;
    uint64_t count, running; /* by the kernel's account; their ratio turns a weight into time */
    uint64_t cpu_time, reported_sampled_time;
};

void op_coverage_init(struct op_coverage *coverage, const struct op_streams *streams, int root);
/* Reads the events' times. Call it at `next_measurement`, and before sampling is switched. */
void op_coverage_measure(struct op_coverage *coverage, struct op_streams *streams);
/* Delivers OP_RECORD_TIMES. Call it once the samples up to the measurement have been added. */
void op_coverage_report(struct op_coverage *coverage, const struct op_streams *streams,
                        uint64_t time, op_record_handler *handle, void *context);

static inline void op_coverage_add_weight(struct op_coverage *coverage, double scale, bool is_timed,
                                          uint64_t *weight)
{
    if (scale > 1)
        *weight = (uint64_t)((double)*weight * scale + 0.5);
    coverage->samples += is_timed;
    coverage->weight += is_timed ? *weight : 0;
}

/* Scales the weights of a sample and its group if the event is multiplexed, and adds them up. */
static inline void op_coverage_add_sample(struct op_coverage *coverage,
                                          const struct op_ring_reader *reader,
                                          struct op_sample *sample)
{
    bool is_timed = sample->event == coverage->timed_event;
    coverage->has_new_samples = true;
    op_coverage_add_weight(coverage, reader->scale, is_timed, &sample->weight);
    for (size_t i = 0; sample->group && i < sample->group->count; i++)
        op_coverage_add_weight(coverage, reader->scale, is_timed,
                               &sample->group->samples[i].weight);
}

#endif
