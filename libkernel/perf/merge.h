/* Reads several perf_event rings as one sequence of records, in time order. */
#ifndef LIBKERNEL_PERF_MERGE_H
#define LIBKERNEL_PERF_MERGE_H

#include "libkernel/perf/decode.h"
#include "libkernel/perf/frame_output.h"
#include "libkernel/perf/ring.h"
#include "libutil/array.h"
#include "libutil/table.h"

struct op_stream;

/* What read(2) gives for an event that has OP_READ_FORMAT, and for all its inherited copies. */
struct op_event_totals {
    uint64_t count;
    uint64_t enabled, running; /* nanoseconds */
    uint64_t lost;             /* 0 without OP_PERF_FORMAT_LOST */
};
#define OP_READ_FORMAT (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING)

/* One ring on one CPU, with the events that write to it. */
struct op_ring_reader {
    struct op_ring ring;
    struct op_decoder decoder;
    /* If not NULL, samples differ in form, and this maps (event id, 0) to the decoder of each. */
    const struct op_table *sample_decoders;
    bool holds_samples;
    bool filtered;           /* the merge passes its records through `accept` */
    bool may_group;          /* its samples need no order among those of other such readers */
    uint32_t largest_record; /* with less room than this, records may have been lost */
    OP_ARRAY(int) events;
    struct op_frame_output frame_output;
    int ring_fd;      /* one of `events`, or an event that only holds the ring */
    bool had_records; /* set by the merge, and cleared by the owner */

    /* The sampler's own. The merge does not look at them. */
    const struct op_stream *stream;
    struct op_event_totals totals, increase; /* at the last measurement; since the one before */
    uint64_t stolen;                         /* the CPU's steal time at the last measurement */
    uint64_t read_ahead; /* how far its running time has got ahead of its threads' CPU time */
    double scale;        /* for the weights of a multiplexed event; 0 for any other */

    /* Only the merge writes these. */
    const struct perf_event_header *next; /* during a delivery, the record being delivered */
    uint64_t released;                    /* the tail as the kernel knows it */
    bool was_nearly_full;
    uint64_t lost_in_records, lost_reported;
};

/* Adds up the totals of the reader's events. Reading an event that runs interrupts its CPU. */
struct op_event_totals op_ring_reader_totals(const struct op_ring_reader *reader);

struct op_ring_merge_entry {
    uint64_t time;
    struct op_ring_reader *reader;
};

/* All zeroes is a merge without readers. */
struct op_ring_merge {
    OP_ARRAY(struct op_ring_reader *) readers;
    OP_ARRAY(struct op_ring_merge_entry) heap; /* has room for every reader twice */
    const uint64_t *group_before;              /* as in struct op_record_source */
    /* Returns whether to deliver the record, which it may change. It is not asked about losses. */
    bool (*accept)(void *owner, const struct op_ring_reader *reader, struct op_record *record);
    void *owner;
};

/* Appends a reader that has no ring yet, or returns NULL for lack of memory. The merge owns it. */
struct op_ring_reader *op_ring_merge_add(struct op_ring_merge *merge);
/* Closes a reader with its ring and events. The last reader takes its index. */
void op_ring_merge_remove(struct op_ring_merge *merge, size_t index);
void op_ring_merge_free(struct op_ring_merge *merge);
/*
 * A drain looks at every ring, and each ring wakes its reader by itself, so their cost would grow
 * with the square of the CPUs. Returns a pause between drains that keeps it small; 0 for a few
 * CPUs.
 */
uint64_t op_ring_merge_least_interval(const struct op_ring_merge *merge);
/*
 * Delivers the records up to `horizon`, and each loss once, as soon as it is known.
 * Returns whether a record that is not a sample was left for later.
 */
bool op_ring_merge_drain(struct op_ring_merge *merge, uint64_t horizon, op_record_handler *handle,
                         void *context);

#endif
