/*
 * Each ring is in time order already, so a heap of the rings' oldest records merges them in place:
 * no record is copied or queued. What lies past the horizon just stays in its ring.
 *
 * Most samples need to be in order only with the records that are not samples. Their rings have a
 * heap of their own, so that a thread's next samples can come along with its oldest one, for as
 * long as they are older than the top of the other heap.
 */
#include "libkernel/perf/merge.h"

#include <unistd.h>

#include "libkernel/perf/abi.h"
#include "libutil/clock.h"
#include "libutil/io.h"
#include "libutil/prefetch.h"

/* Most walks end within this many bytes from the start of a record that has a copy of the stack. */
#define PREFETCHED_BYTES 2560
#define CACHE_LINE 64
/* The pause between drains grows by a millisecond for this many rings. */
#define RINGS_IN_A_MILLISECOND 64

struct heap {
    struct op_ring_merge_entry *entries;
    size_t count;
};

struct delivery {
    struct op_ring_merge *merge;
    op_record_handler *handle;
    void *context;
};

struct op_ring_reader *op_ring_merge_add(struct op_ring_merge *merge)
{
    size_t count = merge->readers.count + 1;
    if (OP_ARRAY_RESERVE(&merge->readers, count) || OP_ARRAY_RESERVE(&merge->heap, 2 * count))
        return NULL;
    struct op_ring_reader *reader = calloc(1, sizeof *reader);
    if (reader) {
        reader->ring_fd = -1;
        merge->readers.items[merge->readers.count++] = reader;
    }
    return reader;
}

void op_ring_merge_remove(struct op_ring_merge *merge, size_t index)
{
    struct op_ring_reader *reader = merge->readers.items[index];
    merge->readers.items[index] = merge->readers.items[--merge->readers.count];
    op_frame_output_close(&reader->frame_output);
    op_ring_unmap(&reader->ring);
    for (size_t i = 0; i < reader->events.count; i++)
        if (reader->events.items[i] != reader->ring_fd)
            close(reader->events.items[i]);
    op_close(&reader->ring_fd);
    OP_ARRAY_FREE(&reader->events);
    free(reader);
}

void op_ring_merge_free(struct op_ring_merge *merge)
{
    while (merge->readers.count)
        op_ring_merge_remove(merge, merge->readers.count - 1);
    OP_ARRAY_FREE(&merge->readers);
    OP_ARRAY_FREE(&merge->heap);
}

uint64_t op_ring_merge_least_interval(const struct op_ring_merge *merge)
{
    return OP_MIN(merge->readers.count / RINGS_IN_A_MILLISECOND, (size_t)4) * OP_MILLISECOND;
}

struct op_event_totals op_ring_reader_totals(const struct op_ring_reader *reader)
{
    struct op_event_totals sum = {0};
    for (size_t i = 0; i < reader->events.count; i++) {
        struct op_event_totals one = {0};
        if (read(reader->events.items[i], &one, sizeof one) < 0)
            continue;
        sum.count += one.count;
        sum.enabled += one.enabled;
        sum.running += one.running;
        sum.lost += one.lost;
    }
    return sum;
}

static void release(struct op_ring_reader *reader)
{
    op_ring_release(&reader->ring);
    uint64_t head = __atomic_load_n(&reader->ring.control->data_head, __ATOMIC_ACQUIRE);
    reader->was_nearly_full |=
        head - reader->released + reader->largest_record >= reader->ring.size;
    reader->released = reader->ring.tail;
}

static void report_loss(const struct delivery *to, struct op_ring_reader *reader, uint64_t total,
                        uint64_t time)
{
    if (total <= reader->lost_reported)
        return;
    struct op_record record = {.type = OP_RECORD_LOST,
                               .cpu = reader->decoder.cpu,
                               .time = time,
                               .lost = {total - reader->lost_reported, reader->holds_samples,
                                        reader->decoder.event, op_now()}};
    reader->lost_reported = total;
    to->handle(to->context, &record);
}

/* The kernel announces a loss only ahead of the ring's next record, which may never come. An
 * event's totals show it at once, but they are costly, so they are read only for a ring that was
 * nearly full. */
static void finish(const struct delivery *to, struct op_ring_reader *reader, uint64_t time)
{
    release(reader);
    if (!reader->was_nearly_full || !(reader->decoder.read_format & OP_PERF_FORMAT_LOST))
        return;
    reader->was_nearly_full = false;
    report_loss(to, reader, op_ring_reader_totals(reader).lost, time);
}

/* The reader's next record has been skipped. Samples up to the time `last` may come along with it.
 */
static inline void deliver(const struct delivery *to, struct op_ring_reader *reader, uint64_t last)
{
    struct op_record record;
    struct op_grouped_sample grouped[OP_GROUP_LIMIT];
    struct op_sample_group group = {grouped, 0};
    const struct op_decoder *decoder = &reader->decoder;
    if (reader->frame_output.is_open && op_frame_output_take(&reader->frame_output, reader->next))
        return;
    if (reader->sample_decoders && reader->next->type == PERF_RECORD_SAMPLE)
        decoder =
            op_table_get_pointer(reader->sample_decoders, op_decode_id(decoder, reader->next), 0);
    if (!decoder || op_decode(decoder, reader->next, &record) <= 0)
        return;
    if (reader->frame_output.is_open)
        op_frame_output_give(&reader->frame_output, &record);
    if (last && record.type == OP_RECORD_SAMPLE)
        op_decode_group(decoder, &reader->ring, reader->next, last, &group);
    if (group.count)
        record.sample.group = &group;
    /* The ring's count includes the BPF program's records, and the events' own totals do not. */
    if (record.type == OP_RECORD_LOST && reader->frame_output.is_open &&
        decoder->read_format & OP_PERF_FORMAT_LOST)
        report_loss(to, reader, op_ring_reader_totals(reader).lost, record.time);
    else if (record.type == OP_RECORD_LOST)
        report_loss(to, reader, reader->lost_in_records += record.lost.count, record.time);
    else if (!reader->filtered || to->merge->accept(to->merge->owner, reader, &record))
        to->handle(to->context, &record);
}

/* Finds the reader's next record, and returns whether it is due. */
static inline bool look_ahead(struct op_ring_merge_entry *entry, uint64_t horizon)
{
    struct op_ring_reader *reader = entry->reader;
    if (!(reader->next = op_ring_peek(&reader->ring)))
        return false;
    entry->time = op_decode_time(&reader->decoder, reader->next);
    return entry->time <= horizon;
}

static inline void sift_down(struct heap heap, size_t at, struct op_ring_merge_entry entry)
{
    struct op_ring_merge_entry *entries = heap.entries;
    for (size_t child; (child = 2 * at + 1) < heap.count; at = child) {
        child += child + 1 < heap.count && entries[child + 1].time < entries[child].time;
        if (entry.time <= entries[child].time)
            break;
        entries[at] = entries[child];
    }
    entries[at] = entry;
}

static void put_in_order(struct heap heap)
{
    for (size_t i = heap.count / 2; i-- > 0;)
        sift_down(heap, i, heap.entries[i]);
}

/* Each step of a walk needs the one before, so without this their cache misses would not overlap.
 * The record's last line is fetched too, and with it the next one's header. */
static void prefetch_stack(const struct perf_event_header *record)
{
    if (record->size <= PREFETCHED_BYTES)
        return;
    op_prefetch((const char *)record + record->size - 16);
    op_prefetch((const char *)record + record->size + 32);
    for (size_t at = CACHE_LINE; at < PREFETCHED_BYTES; at += CACHE_LINE)
        op_prefetch((const char *)record + at);
}

/* Returns the time up to which the oldest sample may bring others along, or 0. */
static uint64_t group_end(const struct op_ring_merge *merge, struct heap ordered, uint64_t horizon)
{
    uint64_t before =
        OP_MIN(*merge->group_before, ordered.count ? ordered.entries[0].time : UINT64_MAX);
    return before ? OP_MIN(before - 1, horizon) : 0;
}

bool op_ring_merge_drain(struct op_ring_merge *merge, uint64_t horizon, op_record_handler *handle,
                         void *context)
{
    const struct delivery to = {merge, handle, context};
    if (!merge->readers.count)
        return false;
    struct heap ordered = {merge->heap.items, 0};
    struct heap grouped = {merge->heap.items + merge->readers.count, 0};
    for (size_t i = 0; i < merge->readers.count; i++) {
        struct op_ring_merge_entry entry = {.reader = merge->readers.items[i]};
        op_ring_refresh(&entry.reader->ring);
        if (look_ahead(&entry, horizon)) {
            struct heap *heap =
                entry.reader->may_group && merge->group_before ? &grouped : &ordered;
            entry.reader->had_records = true;
            heap->entries[heap->count++] = entry;
        }
    }
    put_in_order(ordered);
    put_in_order(grouped);

    while (ordered.count || grouped.count) {
        bool is_grouped =
            !ordered.count || (grouped.count && grouped.entries[0].time < ordered.entries[0].time);
        struct heap *heap = is_grouped ? &grouped : &ordered;
        struct op_ring_merge_entry oldest = heap->entries[0];
        struct op_ring_reader *reader = oldest.reader;
        uint64_t time = oldest.time;
        op_ring_skip(&reader->ring, reader->next);
        const struct perf_event_header *after = op_ring_peek_in_place(&reader->ring);
        if (after)
            prefetch_stack(after);
        deliver(&to, reader, is_grouped ? group_end(merge, ordered, horizon) : 0);
        if (!look_ahead(&oldest, horizon)) {
            finish(&to, reader, time);
            oldest = heap->entries[--heap->count];
        } else if (reader->ring.tail - reader->released > reader->ring.size / 8) {
            release(reader);
        }
        sift_down(*heap, 0, oldest);
    }

    for (size_t i = 0; i < merge->readers.count; i++)
        if (merge->readers.items[i]->next && !merge->readers.items[i]->holds_samples)
            return true;
    return false;
}
