/* A reader is one ring on one CPU, with the events that write to it. Taps are read merged by time.
 */
#ifndef LIBKERNEL_PERF_MERGE_H
#define LIBKERNEL_PERF_MERGE_H

#include "libkernel/perf/decode.h"
#include "libkernel/perf/ring.h"
#include "libutil/array.h"

struct op_stream;

struct op_ring_reader {
    struct op_ring ring;
    struct op_decoder decoder;
    bool holds_samples;
    bool filtered;           /* the merge asks before it delivers one of its records */
    uint32_t largest_record; /* with less room than this, records may have been lost */
    OP_ARRAY(int) events;
    int ring_fd;                    /* one of `events`, or an event that only holds the ring */
    const struct op_stream *stream; /* for the owner */
    bool had_records;               /* set by the merge when there was a record */

    /* Private to the merge. */
    const struct perf_event_header *next;
    uint64_t released; /* the tail as the kernel knows it */
    bool was_nearly_full;
    uint64_t lost_in_records, lost_reported;
};

struct op_ring_merge_entry {
    uint64_t time;
    struct op_ring_reader *reader;
};

struct op_ring_merge {
    OP_ARRAY(struct op_ring_reader *) readers;
    OP_ARRAY(struct op_ring_merge_entry) heap; /* the owner keeps room for every reader */
    bool (*accept)(void *owner, const struct op_ring_reader *reader,
                   const struct op_record *record);
    void *owner;
};

/*
 * Delivers the records up to `horizon`, and each loss once, as soon as it is known.
 * Returns whether a record that is not a sample was left for later.
 */
bool op_ring_merge_drain(struct op_ring_merge *merge, uint64_t horizon, op_record_handler *handle,
                         void *context);

#endif
