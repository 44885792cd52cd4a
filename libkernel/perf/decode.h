/*
 * Turns the kernel's records, from a ring or a recorded file, into op_records. What a record holds
 * depends on the perf_event_attr of its event. Records are untrusted, 8-aligned and in this
 * machine's byte order, and `header->size` bytes of each must be readable.
 */
#ifndef LIBKERNEL_PERF_DECODE_H
#define LIBKERNEL_PERF_DECODE_H

#include <linux/perf_event.h>

#include "libkernel/perf/record.h"
#include "libutil/cursor.h"

struct op_decoder {
    uint64_t sample_type, read_format, branch_sample_type, register_mask, interrupt_register_mask;
    uint64_t period; /* the weight of a sample that does not carry one */
    uint32_t event;
    bool wants_switches; /* false until the caller sets it */
    uint32_t cpu;        /* for records that do not carry one; 0 until the caller sets it */

    /* Private: byte offsets from a sample's start, and from another record's end; 0 for none. */
    uint8_t sample_time, sample_id, trailer_time, trailer_id, trailer_size;
    uint8_t plain_size; /* of a sample that has only the usual fields, and an empty chain; or 0 */
};

/* `event` becomes op_sample.event. */
void op_decoder_init(struct op_decoder *decoder, const struct perf_event_attr *attr,
                     uint32_t event);

/*
 * Returns 1 with `record` filled in and pointing into the input; 0 for a record of no interest to a
 * collector, such as a mapping of data; or -EBADMSG. A loss is said to be of samples, since only
 * the caller knows what else shares the ring.
 */
int op_decode(const struct op_decoder *decoder, const struct perf_event_header *header,
              struct op_record *record);

struct op_ring;

/*
 * Takes from the ring the samples that come next and form a group with `first`, up to the time
 * `last`. `first` is a sample that has been skipped. They point into the ring until it is released.
 */
void op_decode_group(const struct op_decoder *decoder, struct op_ring *ring,
                     const struct perf_event_header *first, uint64_t last,
                     struct op_sample_group *group);

/* The fields of a sample that few events have. Each is empty if the sample lacks it. */
struct op_sample_extras {
    struct op_cursor counts;   /* what the event read, laid out as its read_format says */
    struct op_cursor raw;      /* what a tracepoint or a BPF program added */
    struct op_cursor branches; /* three words for each: from, to and flags */
};

/* Decodes a sample as op_decode() does, and finds its extras. */
int op_decode_sample(const struct op_decoder *decoder, const struct perf_event_header *header,
                     struct op_record *record, struct op_sample_extras *extras);

/* Returns where the trailer ends in a record that is not a sample. It is at most `header->size`. */
size_t op_decode_trailer_end(const struct op_decoder *decoder,
                             const struct perf_event_header *header);

static inline uint64_t op_decode_word(const struct op_decoder *decoder,
                                      const struct perf_event_header *header, size_t from_start,
                                      size_t from_end)
{
    bool is_sample = header->type == PERF_RECORD_SAMPLE;
    size_t end = is_sample ? header->size : op_decode_trailer_end(decoder, header);
    size_t offset = is_sample ? from_start : end - from_end;
    if (offset < sizeof *header || offset > end || end - offset < 8)
        return 0;
    uint64_t word;
    __builtin_memcpy(&word, (const uint8_t *)header + offset, sizeof word);
    return word;
}

/* Returns a record's time without decoding the rest, or 0 if it has none. */
static inline uint64_t op_decode_time(const struct op_decoder *decoder,
                                      const struct perf_event_header *header)
{
    return op_decode_word(decoder, header, decoder->sample_time, decoder->trailer_time);
}

/* Returns the id of the event that wrote the record. Events that share a ring or a file all keep it
 * in the same place. */
static inline uint64_t op_decode_id(const struct op_decoder *decoder,
                                    const struct perf_event_header *header)
{
    return op_decode_word(decoder, header, decoder->sample_id, decoder->trailer_id);
}

#endif
