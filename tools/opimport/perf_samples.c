#include "tools/opimport/perf_samples.h"

#include "cli/cli.h"
#include "libkernel/perf/abi.h"

/* No code lies here, so a chain that ends with this address is marked as truncated. */
#define MISSING_CALLERS 1

struct deferred_sample {
    struct deferred_sample *next;
    struct perf_event_header *header;
};

static void put(struct op_table *table, uint64_t a, uint64_t b, uint64_t value)
{
    if (op_table_put(table, a, b, value))
        op_die("out of memory");
}

static void add_to_chain(struct op_perf_samples *samples, uint64_t address)
{
    *(uint64_t *)op_must(OP_ARRAY_PUSH(&samples->chain)) = address;
}

/* Returns the place of a marker in the sample's chain, or the chain's length. */
static size_t find_marker(const struct op_sample *sample, uint64_t marker)
{
    size_t place = 0;
    while (place < sample->chain_length && sample->chain[place] != marker)
        place++;
    return place;
}

/* Starts a new chain with the first `length` entries of the sample's, for user frames to follow. */
static void begin_chain(struct op_perf_samples *samples, const struct op_sample *sample,
                        size_t length)
{
    samples->chain.count = 0;
    for (size_t i = 0; i < length; i++)
        add_to_chain(samples, sample->chain[i]);
    add_to_chain(samples, PERF_CONTEXT_USER);
}

static void end_chain(struct op_perf_samples *samples, struct op_sample *sample, bool is_whole)
{
    if (!is_whole) {
        add_to_chain(samples, MISSING_CALLERS);
        samples->incomplete_stacks++;
    }
    sample->chain = samples->chain.items;
    sample->chain_length = (uint32_t)samples->chain.count;
}

/* With --call-graph lbr, the branches are the calls that have not returned, innermost first. */
static void take_callers_from_branches(struct op_perf_samples *samples, struct op_sample *sample,
                                       struct op_cursor branches)
{
    size_t user = find_marker(sample, PERF_CONTEXT_USER), count = 0;
    begin_chain(samples, sample, user);
    for (; op_cursor_left(&branches); count++) {
        uint64_t from = op_cursor_u64(&branches), to = op_cursor_u64(&branches);
        op_cursor_u64(&branches); /* flags */
        /* A sample in the kernel may lack the user's address. The last call's target is at least
         * in the same function. */
        if (!count)
            add_to_chain(samples, !sample->in_kernel                ? sample->ip
                                  : user + 1 < sample->chain_length ? sample->chain[user + 1]
                                                                    : to);
        add_to_chain(samples, from + 1); /* A chain's callers point behind their call's start. */
    }
    /* When the CPU's registers are full, the outermost calls have been overwritten. */
    if (count)
        end_chain(samples, sample, count < samples->file->branch_limit);
}

/* A sample that reads its group stands for all that each member has counted since the last one. */
static void deliver_for_each_counter(struct op_perf_samples *samples, struct op_record *record,
                                     const struct perf_event_attr *attr, struct op_cursor counts)
{
    uint64_t format = attr->read_format;
    size_t times = 8 * (size_t)__builtin_popcountll(format & (PERF_FORMAT_TOTAL_TIME_ENABLED |
                                                              PERF_FORMAT_TOTAL_TIME_RUNNING));
    bool is_group = format & PERF_FORMAT_GROUP;
    op_cursor_bytes(&counts, is_group ? 8 + times : 0);
    while (op_cursor_left(&counts)) {
        uint64_t count = op_cursor_u64(&counts);
        op_cursor_bytes(&counts, is_group ? 0 : times);
        uint64_t id = op_cursor_u64(&counts), thread = attr->inherit ? record->tid : 0;
        op_cursor_bytes(&counts, format & OP_PERF_FORMAT_LOST ? 8 : 0);

        uint64_t last = op_table_get(&samples->last_counts, id, thread);
        size_t event = op_perf_file_event_index(samples->file, id);
        if (!count || count == last)
            continue;
        put(&samples->last_counts, id, thread, count);
        /* A lower count is that of a new thread with the same id. */
        record->sample.weight = count > last ? count - last : count;
        record->sample.event = (uint32_t)event;
        if (event < samples->event_count)
            samples->deliver(samples->context, record);
        else
            samples->of_unknown_event++;
    }
}

static void deliver(struct op_perf_samples *samples, const struct op_perf_event *event,
                    struct op_record *record, const struct op_sample_extras *extras)
{
    if (op_perf_event_has_call_branches(event))
        take_callers_from_branches(samples, &record->sample, extras->branches);
    if (op_perf_event_reads_counters(event))
        deliver_for_each_counter(samples, record, &event->attr, extras->counts);
    else
        samples->deliver(samples->context, record);
}

/* Delivers a thread's waiting samples. Those with this cookie get `callers` as user frames. */
static void release_deferred(struct op_perf_samples *samples, uint32_t tid, uint64_t cookie,
                             struct op_cursor callers)
{
    struct deferred_sample *oldest = NULL, *next;
    for (struct deferred_sample *one =
             (void *)(uintptr_t)op_table_remove(&samples->deferred, tid, 0);
         one; oldest = one, one = next) {
        next = one->next;
        one->next = oldest;
    }
    for (struct deferred_sample *one = oldest; one; one = next) {
        const struct op_perf_event *event = op_perf_file_event(samples->file, one->header);
        struct op_record record;
        struct op_sample_extras extras;
        op_decode_sample(&event->decoder, one->header, &record, &extras);
        struct op_sample *sample = &record.sample;
        size_t marker = find_marker(sample, OP_PERF_CONTEXT_USER_DEFERRED);
        bool matches = op_cursor_left(&callers) && marker + 1 < sample->chain_length &&
                       sample->chain[marker + 1] == cookie;
        begin_chain(samples, sample, marker);
        for (struct op_cursor left = callers; matches && op_cursor_left(&left);)
            add_to_chain(samples, op_cursor_u64(&left));
        end_chain(samples, sample, matches);
        deliver(samples, event, &record, &extras);
        next = one->next;
        free(one->header);
        free(one);
    }
}

/* The kernel writes this record as the thread returns to user space, where it may take faults. */
static bool take_deferred_callers(struct op_perf_samples *samples,
                                  const struct perf_event_header *header)
{
    struct op_cursor in = op_cursor_over(header + 1, header->size - sizeof *header);
    uint64_t cookie = op_cursor_u64(&in), count = op_cursor_u64(&in);
    struct op_cursor callers = op_cursor_take(&in, OP_MIN(count, UINT16_MAX) * 8);
    op_cursor_u32(&in); /* the process */
    uint32_t tid = op_cursor_u32(&in);
    if (!in.failed)
        release_deferred(samples, tid, cookie, callers);
    return !in.failed;
}

bool op_perf_samples_take(struct op_perf_samples *samples, struct perf_event_header *header)
{
    const struct op_perf_event *event = op_perf_file_event(samples->file, header);
    struct op_record record;
    struct op_sample_extras extras;
    bool is_valid = true;
    if (header->type == OP_PERF_RECORD_CALLCHAIN_DEFERRED) {
        is_valid = take_deferred_callers(samples, header);
    } else if (op_decode_sample(&event->decoder, header, &record, &extras) < 0) {
        is_valid = false;
    } else if (record.sample.event >= samples->event_count ||
               !op_perf_file_knows_event(samples->file, header)) {
        samples->of_unknown_event++;
    } else if (find_marker(&record.sample, OP_PERF_CONTEXT_USER_DEFERRED) <
               record.sample.chain_length) {
        struct deferred_sample *waiting = op_must(malloc(sizeof *waiting));
        *waiting = (struct deferred_sample){op_table_get_pointer(&samples->deferred, record.tid, 0),
                                            header};
        put(&samples->deferred, record.tid, 0, (uintptr_t)waiting);
        return true;
    } else {
        deliver(samples, event, &record, &extras);
    }
    free(header);
    return is_valid;
}

void op_perf_samples_end_thread(struct op_perf_samples *samples, uint32_t tid)
{
    release_deferred(samples, tid, 0, op_cursor_over(NULL, 0));
}

void op_perf_samples_finish(struct op_perf_samples *samples)
{
    OP_ARRAY(uint32_t) threads = {0};
    size_t position = 0;
    for (struct op_table_entry *entry; (entry = op_table_next(&samples->deferred, &position));)
        *(uint32_t *)op_must(OP_ARRAY_PUSH(&threads)) = (uint32_t)entry->a;
    for (size_t i = 0; i < threads.count; i++)
        op_perf_samples_end_thread(samples, threads.items[i]);
    OP_ARRAY_FREE(&threads);
    OP_ARRAY_FREE(&samples->chain);
    op_table_free(&samples->deferred);
    op_table_free(&samples->last_counts);
}
