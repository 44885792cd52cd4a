/*
 * Each ring is in time order already, so a heap of the rings' oldest records merges them in place:
 * no record is copied or queued. What lies past the horizon just stays in its ring.
 */
#include "libkernel/perf/merge.h"

#include <unistd.h>

#include "libkernel/perf/abi.h"
#include "libutil/clock.h"
#include "libutil/io.h"

struct delivery {
    struct op_ring_merge *merge;
    op_record_handler *handle;
    void *context;
};

struct op_ring_reader *op_ring_merge_add(struct op_ring_merge *merge)
{
    size_t count = merge->readers.count + 1;
    if (OP_ARRAY_RESERVE(&merge->readers, count) || OP_ARRAY_RESERVE(&merge->heap, count))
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

static inline void deliver(const struct delivery *to, struct op_ring_reader *reader)
{
    struct op_record record;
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

static inline void sift_down(struct op_ring_merge_entry *heap, size_t count, size_t at,
                             struct op_ring_merge_entry entry)
{
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && heap[child + 1].time < heap[child].time;
        if (entry.time <= heap[child].time)
            break;
        heap[at] = heap[child];
    }
    heap[at] = entry;
}

bool op_ring_merge_drain(struct op_ring_merge *merge, uint64_t horizon, op_record_handler *handle,
                         void *context)
{
    const struct delivery to = {merge, handle, context};
    struct op_ring_merge_entry *heap = merge->heap.items;
    size_t count = 0;
    for (size_t i = 0; i < merge->readers.count; i++) {
        struct op_ring_merge_entry entry = {.reader = merge->readers.items[i]};
        op_ring_refresh(&entry.reader->ring);
        if (look_ahead(&entry, horizon)) {
            entry.reader->had_records = true;
            heap[count++] = entry;
        }
    }
    for (size_t i = count / 2; i-- > 0;)
        sift_down(heap, count, i, heap[i]);

    while (count) {
        struct op_ring_merge_entry oldest = heap[0];
        struct op_ring_reader *reader = oldest.reader;
        uint64_t time = oldest.time;
        deliver(&to, reader);
        op_ring_skip(&reader->ring, reader->next);
        if (!look_ahead(&oldest, horizon)) {
            finish(&to, reader, time);
            oldest = heap[--count];
        } else if (reader->ring.tail - reader->released > reader->ring.size / 8) {
            release(reader);
        }
        sift_down(heap, count, 0, oldest);
    }

    for (size_t i = 0; i < merge->readers.count; i++)
        if (merge->readers.items[i]->next && !merge->readers.items[i]->holds_samples)
            return true;
    return false;
}
