/*
 * Turns a sample of a perf.data file into the samples that a collector expects. Some recordings
 * keep a sample's callers or its other events apart from the usual fields: in a branch stack, in a
 * later record, or among the counters of a group.
 */
#ifndef TOOLS_OPIMPORT_PERF_SAMPLES_H
#define TOOLS_OPIMPORT_PERF_SAMPLES_H

#include "tools/opimport/perf_file.h"

/* Set the first four members and zero the rest. Running out of memory is fatal. */
struct op_perf_samples {
    struct op_perf_file *file;
    size_t event_count; /* the events that the session has; a file may declare more later on */
    op_record_handler *deliver;
    void *context;

    uint64_t of_unknown_event; /* samples that were left out */
    uint64_t incomplete_stacks;

    /* Private. */
    struct op_table last_counts; /* by a counter's id and, if it is inherited, the thread */
    struct op_table deferred;    /* by thread: the list of samples that wait for their callers */
    OP_ARRAY(uint64_t) chain;
};

/*
 * Takes a sample, or a record of deferred callers. It must have been allocated with malloc(), and
 * is freed. Returns false if it is malformed.
 */
bool op_perf_samples_take(struct op_perf_samples *samples, struct perf_event_header *header);
/* Delivers the samples of an ending thread whose callers never came. */
void op_perf_samples_end_thread(struct op_perf_samples *samples, uint32_t tid);
/* Does that for every thread, and frees the tables. */
void op_perf_samples_finish(struct op_perf_samples *samples);

#endif
