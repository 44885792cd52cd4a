#include "daemon/store/store.h"

#include "client/opprobe/opprobe.h"
#include "libsession/write/retention.h"
#include "libutil/clock.h"

/* A new segment begins when the file or the encoder's tables reach this size, or at this age. */
#define SEGMENT_BYTES (16 << 20)
#define TABLE_BYTES (16 << 20)
#define SEGMENT_TIME (900 * OP_SECOND)
/* A longer pause in an imported profile is one slice, and not one for each second. */
#define LONGEST_SPLIT_PAUSE (60 * OP_SECOND)
/* A slice ends early when this much waits in the encoder. */
#define PENDING_BYTES (2 << 20)
/* A segment may end early at this many addresses, which is a little below where the encoder's
 * tables next grow, if it has lasted this long. See op_store_add_location(). */
#define USUAL_LOCATIONS 80000
#define SHORTEST_USUAL_SEGMENT (30 * OP_SECOND)
/* A segment has one offset to the wall clock, so a larger change of it begins a new segment. */
#define CLOCK_STEP (OP_SECOND / 2)
/* How long a dump or a segment's end waits for the names of new containers, and the recording's. */
#define CONTAINER_PATIENCE (100 * OP_MILLISECOND)
#define LAST_CONTAINER_PATIENCE (3 * OP_SECOND)

static int64_t wall_offset(const struct op_store *store)
{
    if (!store->options.live)
        return store->options.wall_offset;
    return (int64_t)(op_clock_read(CLOCK_REALTIME) - op_now());
}

/* Slices end on the wall clock's seconds, so that those of several hosts line up. */
uint64_t op_store_second_after(const struct op_store *store, uint64_t time)
{
    return time + OP_SECOND - (time + (uint64_t)store->wall_offset) % OP_SECOND;
}

static void begin_slice(struct op_store *store, uint64_t now)
{
    store->slice_start = now;
    store->slice_end = op_store_second_after(store, now);
}

static void send_counts(struct op_store *store, uint64_t end, bool wait)
{
    /* Samples that the writer had to drop turn from counted to lost. The rest is sent again. */
    struct op_unwritten unwritten = op_writer_take_unwritten(store->options.writer);
    store->total.samples -= unwritten.account.samples;
    op_store_add_counter(store, OP_COUNTER_LOST_DELETED, unwritten.deleted);
    op_store_add_counter(store, OP_COUNTER_LOST_WRITE,
                         unwritten.account.samples - unwritten.deleted);
    for (size_t i = 0; i < OP_COUNTER_COUNT; i++)
        store->slice.counters[i] += unwritten.account.counters[i];

    struct op_write write = {.segment = store->segment, .account = store->slice};
    store->slice = (struct op_account){0};
    store->has_blocks = false;
    for (size_t i = 0; store->encoder && i < OP_COUNTER_COUNT; i++)
        op_encoder_add_counter(store->encoder, (enum op_counter)i, write.account.counters[i]);
    if (!store->encoder ||
        op_encoder_end_slice(store->encoder, store->slice_start, end, &write.frames))
        write.frames.failed = true;
    if (unwritten.ranges.size)
        op_buffer_put(&write.frames, unwritten.ranges.data, unwritten.ranges.size);
    op_buffer_free(&unwritten.ranges);
    if (write.frames.size || write.frames.failed)
        op_writer_send(store->options.writer, &write, wait);
}

static void begin_segment(struct op_store *store, uint64_t now)
{
    op_encoder_destroy(store->encoder);
    store->segment++;
    op_containers_begin_segment(&store->containers);
    store->segment_start = now;
    store->wall_offset = wall_offset(store);
    store->encoder = op_encoder_create(store->options.run, store->wall_offset);
    store->has_failed = !store->encoder;
    if (store->encoder && store->options.live)
        op_names_recorder(op_encoder_names(store->encoder), store->start);
    store->locations = 0;
    store->ends_early = false;
    begin_slice(store, now);
    send_counts(store, now, !store->options.live);
}

int op_store_start(struct op_store *store, const struct op_store_options *options, uint64_t now)
{
    *store = (struct op_store){.options = *options,
                               .containers.root = options->live ? options->root : -1};
    store->start = now;
    store->idle_since = store->sampling_end = UINT64_MAX;
    begin_segment(store, now);
    return store->encoder ? 0 : -ENOMEM;
}

void op_store_free(struct op_store *store)
{
    op_containers_free(&store->containers);
    op_names_order_free(&store->order);
    op_encoder_destroy(store->encoder);
    store->encoder = NULL;
}

static bool clock_was_stepped(const struct op_store *store)
{
    int64_t step = wall_offset(store) - store->wall_offset;
    if ((uint64_t)llabs(step) <= CLOCK_STEP)
        return false;
    op_log(store->options.writing->log,
           "the clock was stepped by %+.1f s, or the machine has slept", (double)step / OP_SECOND);
    return true;
}

static bool segment_is_over(const struct op_store *store, uint64_t now)
{
    const struct op_writer_options *writing = store->options.writing;
    struct op_writer *writer = store->options.writer;
    uint64_t size_limit = SEGMENT_BYTES, time_limit = SEGMENT_TIME;
    if (writing->max_size)
        size_limit = OP_MIN(size_limit, writing->max_size / OP_SEGMENTS_IN_RETENTION);
    if (writing->max_age)
        time_limit = OP_MIN(time_limit, writing->max_age / OP_SEGMENTS_IN_RETENTION);
    /* Only closed segments are thinned. */
    if (writing->thin_after)
        time_limit = OP_MIN(time_limit, writing->thin_after / 2);
    return clock_was_stepped(store) || store->has_failed || store->ends_early ||
           op_writer_has_broken(writer, store->segment) ||
           op_writer_segment_size(writer, store->segment) > size_limit ||
           now - store->segment_start > time_limit ||
           op_encoder_table_bytes(store->encoder) > TABLE_BYTES;
}

struct write_after_names {
    struct op_writer *writer;
    struct op_write write;
};

/* Runs on the loader's thread. */
static void write_names(void *context, struct op_buffer frames)
{
    struct write_after_names *after = context;
    after->write.frames = frames;
    if (frames.size || frames.failed || after->write.close || after->write.synced.done)
        op_writer_send(after->writer, &after->write, true);
    op_buffer_free(&after->write.frames);
    free(after);
}

/* A segment is closed, and a dump confirmed, only after the names, so `write` travels with them. */
static void order_names(struct op_store *store, struct op_write write, bool wait)
{
    struct write_after_names *after = malloc(sizeof *after);
    if (after)
        *after = (struct write_after_names){store->options.writer, write};
    store->order.segment = store->segment;
    store->order.receive = write_names;
    store->order.context = after;
    int status =
        after ? op_loader_order_names(store->options.loader, &store->order, wait) : -ENOMEM;
    if (status)
        free(after);
    if (status && !write.close) { /* the order is tried again after the next slice */
        op_complete(write.synced, status);
        return;
    }
    if (status) {
        op_log(store->options.writing->log,
               "the loader does not keep up; some functions go unnamed");
        op_writer_send(store->options.writer, &write, wait);
    }
    op_names_order_free(&store->order);
}

/*
 * An empty slice tells readers that its time was idle, and not unrecorded. These slices wait for
 * the next sample, dump or end of the segment, so that an idle machine causes no writing.
 */
static void send_idle_time(struct op_store *store, uint64_t end, bool wait)
{
    uint64_t start = store->idle_since;
    end = OP_MIN(end, store->sampling_end);
    if (start >= end || !store->encoder)
        return;
    struct op_write write = {.segment = store->segment};
    bool is_split = end - start <= (store->options.live ? 2 * SEGMENT_TIME : LONGEST_SPLIT_PAUSE);
    for (uint64_t next; start < end; start = next) {
        next = is_split ? OP_MIN(op_store_second_after(store, start), end) : end;
        op_encoder_idle_slice(store->encoder, start, next, &write.frames);
    }
    store->idle_since = end;
    op_writer_send(store->options.writer, &write, wait);
}

static void send_slice(struct op_store *store, uint64_t end, bool wait)
{
    if (store->slice.samples || store->has_blocks) {
        send_idle_time(store, store->slice_start, wait);
        store->idle_since = end;
    }
    send_counts(store, OP_MIN(end, store->sampling_end), wait);
}

void op_store_send_slice(struct op_store *store, uint64_t end)
{
    send_slice(store, OP_MAX(end, store->slice_start), !store->options.live);
}

void op_store_send_past_slice(struct op_store *store, uint64_t start, uint64_t end)
{
    uint64_t current = store->slice_start;
    store->slice_start = start;
    send_counts(store, OP_MAX(start, end), !store->options.live);
    store->slice_start = current;
}

void op_store_set_sampling(struct op_store *store, bool on, uint64_t now)
{
    bool is_on = store->idle_since != UINT64_MAX && store->sampling_end == UINT64_MAX;
    if (on == is_on)
        return;
    if (!on) {
        store->sampling_end = now;
        return;
    }
    send_idle_time(store, now, false);
    store->sampling_end = UINT64_MAX;
    store->idle_since = now;
    if (!store->slice.samples)
        store->slice_start = OP_MIN(now, store->slice_end);
}

/* The next slice begins with its second, and not with its first record, so that no time is missed.
 */
static void begin_next_slice(struct op_store *store, uint64_t end, uint64_t now)
{
    begin_slice(store, now);
    uint64_t second = store->slice_end - OP_MIN(store->slice_end, OP_SECOND);
    if (store->idle_since <= now)
        store->slice_start = OP_MAX(OP_MAX(end, second), store->idle_since);
}

void op_store_end_slice(struct op_store *store, uint64_t now, enum op_slice_ending ending,
                        struct op_completion written)
{
    bool wait = ending == OP_END_RECORDING || !store->options.live;
    now = OP_MAX(now, store->slice_start);
    OP_PROBE(oprofiled, flush, store->slice.samples, store->segment);
    bool closing = ending != OP_END_SLICE || segment_is_over(store, now);
    uint64_t patience = closing || written.done ? CONTAINER_PATIENCE : 0;
    if (store->encoder)
        op_containers_write(&store->containers, wait ? LAST_CONTAINER_PATIENCE : patience,
                            op_encoder_names(store->encoder));
    uint64_t end = OP_MIN(now, store->slice_end);
    send_slice(store, end, wait);
    if (closing || written.done || now >= store->sampling_end || store->has_live_heap)
        send_idle_time(store, now, wait);
    if (store->order.wanted.count || closing || written.done)
        order_names(
            store,
            (struct op_write){.segment = store->segment, .close = closing, .synced = written},
            wait);
    if (ending == OP_END_RECORDING)
        op_store_free(store);
    else if (closing)
        begin_segment(store, now);
    else
        begin_next_slice(store, end, now);
}

bool op_store_is_full(const struct op_store *store)
{
    return store->encoder &&
           (store->ends_early || op_encoder_pending_bytes(store->encoder) > PENDING_BYTES ||
            op_encoder_table_bytes(store->encoder) > TABLE_BYTES);
}

void op_store_add_counter(struct op_store *store, enum op_counter counter, uint64_t amount)
{
    store->slice.counters[counter] += amount;
    store->total.counters[counter] += amount;
}

void op_store_add_event_counter(struct op_store *store, uint32_t event, enum op_counter counter,
                                uint64_t amount)
{
    if (store->encoder && amount)
        op_encoder_add_event_counter(store->encoder, event, counter, amount);
    store->total.counters[counter] += amount;
}

bool op_store_add_sample(struct op_store *store, const struct op_encoder_sample *sample)
{
    if (!sample->stack || op_encoder_sample(store->encoder, sample)) {
        op_store_add_counter(store, OP_COUNTER_LOST_MEMORY, sample->count);
        return false;
    }
    store->slice.samples += sample->count;
    store->total.samples += sample->count;
    return true;
}

void op_store_add_samples(struct op_store *store, const struct op_encoder_sample *like,
                          const uint32_t *stacks, const uint64_t *weights, size_t count)
{
    if (op_encoder_samples(store->encoder, like, stacks, weights, count)) {
        op_store_add_counter(store, OP_COUNTER_LOST_MEMORY, count);
        return;
    }
    store->slice.samples += count;
    store->total.samples += count;
}

/*
 * Each short process brings addresses that are never seen again. Once they fill the tables, a new
 * segment is cheaper than larger tables, unless the tables fill quickly or hold stacks.
 */
void op_store_add_location(struct op_store *store)
{
    if (++store->locations == USUAL_LOCATIONS && !store->options.run->has_stacks)
        store->ends_early = store->slice_start - store->segment_start > SHORTEST_USUAL_SEGMENT;
}
