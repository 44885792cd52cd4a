/*
 * Each ring is in time order already, so a heap of the rings' oldest records merges them in place:
 * no record is copied or queued. What lies past the horizon just stays in its ring.
 */
#include "libkernel/perf/tap.h"

#include <unistd.h>

#include "libkernel/perf/abi.h"

struct delivery {
    struct op_merge *merge;
    op_record_handler *handle;
    void *context;
};

static void release(struct op_tap *tap)
{
    op_ring_release(&tap->ring);
    uint64_t head = __atomic_load_n(&tap->ring.control->data_head, __ATOMIC_ACQUIRE);
    tap->crowded |= head - tap->released + tap->largest_record >= tap->ring.size;
    tap->released = tap->ring.tail;
}

static void report_loss(const struct delivery *to, struct op_tap *tap, uint64_t total,
                        uint64_t time)
{
    if (total <= tap->lost_reported)
        return;
    struct op_record record = {.type = OP_RECORD_LOST,
                               .cpu = tap->decoder.cpu,
                               .time = time,
                               .lost = {total - tap->lost_reported, tap->holds_samples}};
    tap->lost_reported = total;
    to->handle(to->context, &record);
}

/*
 * The kernel announces a loss only ahead of the ring's next record, which may never come. Its
 * counters tell at once, but reading one interrupts its CPU, so only a crowded ring's are read.
 */
static void finish(const struct delivery *to, struct op_tap *tap, uint64_t time)
{
    release(tap);
    if (!tap->crowded || !(tap->decoder.read_format & OP_PERF_FORMAT_LOST))
        return;
    tap->crowded = false;
    uint64_t total = 0;
    for (size_t i = 0; i < tap->events.count; i++) {
        uint64_t values[4];
        ssize_t size = read(tap->events.items[i], values, sizeof values);
        if (size >= 16)
            total += values[size / 8 - 1];
    }
    report_loss(to, tap, total, time);
}

static inline void deliver(const struct delivery *to, struct op_tap *tap)
{
    struct op_record record;
    if (op_decode(&tap->decoder, tap->next, &record) <= 0)
        return;
    if (record.type == OP_RECORD_LOST)
        report_loss(to, tap, tap->lost_in_records += record.lost.count, record.time);
    else if (!tap->filtered || to->merge->accept(to->merge->owner, tap, &record))
        to->handle(to->context, &record);
}

/* Finds the tap's next record, and returns whether it is due. */
static inline bool look_ahead(struct op_merge_entry *entry, uint64_t horizon)
{
    struct op_tap *tap = entry->tap;
    if (!(tap->next = op_ring_peek(&tap->ring)))
        return false;
    entry->time = op_decode_time(&tap->decoder, tap->next);
    return entry->time <= horizon;
}

static inline void sift_down(struct op_merge_entry *heap, size_t count, size_t at,
                             struct op_merge_entry entry)
{
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && heap[child + 1].time < heap[child].time;
        if (entry.time <= heap[child].time)
            break;
        heap[at] = heap[child];
    }
    heap[at] = entry;
}

bool op_merge_drain(struct op_merge *merge, uint64_t horizon, op_record_handler *handle,
                    void *context)
{
    const struct delivery to = {merge, handle, context};
    struct op_merge_entry *heap = merge->heap.items;
    size_t count = 0;
    for (size_t i = 0; i < merge->taps.count; i++) {
        struct op_merge_entry entry = {.tap = merge->taps.items[i]};
        op_ring_refresh(&entry.tap->ring);
        if (look_ahead(&entry, horizon)) {
            entry.tap->heard = true;
            heap[count++] = entry;
        }
    }
    for (size_t i = count / 2; i-- > 0;)
        sift_down(heap, count, i, heap[i]);

    while (count) {
        struct op_merge_entry oldest = heap[0];
        struct op_tap *tap = oldest.tap;
        uint64_t time = oldest.time;
        deliver(&to, tap);
        op_ring_skip(&tap->ring, tap->next);
        if (!look_ahead(&oldest, horizon)) {
            finish(&to, tap, time);
            oldest = heap[--count];
        } else if (tap->ring.tail - tap->released > tap->ring.size / 8) {
            release(tap);
        }
        sift_down(heap, count, 0, oldest);
    }

    for (size_t i = 0; i < merge->taps.count; i++)
        if (merge->taps.items[i]->next && !merge->taps.items[i]->holds_samples)
            return true;
    return false;
}
