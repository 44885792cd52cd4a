/*
 * A segment has the same stacks second after second. For a visitor that only adds up, they are
 * summed here under the segment's own ids, and each is resolved once, at the end. Nearly every
 * stack is seen in one bucket only, so a stack has one total, and a count for another bucket is
 * resolved and delivered at once. Timed samples cannot be summed, so they are only queued.
 *
 * Reading is bound by cache misses. The totals are resolved bucket by bucket, because the symbols,
 * ranges and stacks of one application fit in the cache where the whole machine's do not. That also
 * gives them neighbouring ids in the profile, which makes every view faster.
 */
#include "libsession/read/samples.h"

#include "libsession/read/catalog.h"
#include "libsession/read/sink.h"
#include "libutil/prefetch.h"

enum {
    SUM_BATCH = 1024,      /* sums in one call of the visitor */
    TIMED_LIMIT = 1 << 20, /* queued timed samples, at which they are delivered to bound memory */
    LOOKAHEAD = 24         /* how many stacks ahead their memory is prefetched */
};

struct op_stored_count {
    uint64_t stack, samples, weight;
    uint64_t time; /* only of a timed sample */
};

struct op_stack_total {
    uint32_t bucket; /* 0 until it has one; OP_STACK_VARIES if the stack cannot be summed */
    uint32_t samples;
};

struct op_heap_total {
    uint32_t thread, event;
    struct op_profile_count count;
};

struct timed_sample {
    uint32_t stack, process;
    uint64_t time, weight;
};

struct summed_stack {
    uint32_t stack, samples;
};

/* What a bucket has got from this segment. */
struct op_bucket {
    bool is_used;
    uint64_t period; /* of the samples in its totals */
    OP_ARRAY(struct timed_sample) timed;
    OP_ARRAY(struct summed_stack) stacks; /* filled at the end */
};

struct stored_group {
    uint32_t process;
    uint32_t version;
    uint64_t period; /* 0 if each entry has its weight */
    struct op_sample_time slice;
    struct op_cursor counted, timed;
    size_t first_timed; /* among its decoded counts */
};

static int check_memory(const struct op_sample_reader *reader)
{
    return reader->resolver->profile->index->failed ? op_fail_memory(reader->error) : 0;
}

int op_samples_start(struct op_sample_reader *reader)
{
    reader->met_unknown_state = false;
    reader->begins_segment = true;
    if (!reader->visitor->sums)
        return 0;
    size_t count = reader->resolver->stacks.count;
    if (OP_ARRAY_RESERVE(&reader->totals, count) || OP_ARRAY_RESERVE(&reader->sums, SUM_BATCH))
        return op_fail_memory(reader->error);
    for (size_t i = 0; i < count; i++) {
        bool varies = op_stack_varies(reader->resolver, i);
        reader->totals.items[i] = (struct op_stack_total){.bucket = varies ? OP_STACK_VARIES : 0};
    }
    reader->totals.count = count;
    reader->weights.count = 0;
    return 0;
}

static void free_bucket(struct op_bucket *bucket)
{
    OP_ARRAY_FREE(&bucket->timed);
    OP_ARRAY_FREE(&bucket->stacks);
}

void op_samples_free(struct op_sample_reader *reader)
{
    OP_ARRAY_FREE(&reader->stored);
    OP_ARRAY_FREE(&reader->counts);
    OP_ARRAY_FREE(&reader->totals);
    OP_ARRAY_FREE(&reader->weights);
    for (size_t i = 0; i < reader->buckets.count; i++)
        free_bucket(&reader->buckets.items[i]);
    OP_ARRAY_FREE(&reader->buckets);
    OP_ARRAY_FREE(&reader->sums);
    OP_ARRAY_FREE(&reader->heap);
    op_table_free(&reader->heap_index);
}

/* The caller has made room for one count for each byte. Returns false if they are malformed. */
static bool decode_counts(struct op_sample_reader *reader, struct stored_group *group)
{
    struct op_stored_count *next = reader->stored.items;
    const struct op_stack_total *totals = reader->totals.items;
    uint64_t period = group->period, stacks = reader->resolver->stacks.count;
    struct op_cursor counted = group->counted, timed = group->timed;
    for (uint64_t stack = 0; op_cursor_left(&counted); next++) {
        uint64_t step = op_frame_number(&counted);
        stack += step >> 1;
        next->stack = stack < stacks ? stack : 0;
        if (totals)
            op_prefetch(&totals[next->stack]);
        next->samples = step & 1 ? op_cursor_uleb(&counted) : 1;
        next->weight = period ? next->samples * period : op_cursor_uleb(&counted);
    }
    group->first_timed = (size_t)(next - reader->stored.items);
    for (uint64_t time = 0, last_gap = 0; op_cursor_left(&timed); next++) {
        uint64_t stack = op_frame_number(&timed), samples = 1, weight = period;
        if (__builtin_expect(!stack, 0) && group->version > 1) {
            samples = op_cursor_uleb(&timed);
            stack = op_cursor_uleb(&timed);
            weight = samples * period;
        }
        uint64_t gap = last_gap + (uint64_t)op_frame_signed(&timed);
        last_gap = time ? gap : 0;
        time += gap;
        *next = (struct op_stored_count){stack < stacks ? stack : 0, samples,
                                         period ? weight : op_cursor_uleb(&timed), time};
    }
    reader->stored.count = (size_t)(next - reader->stored.items);
    return !counted.failed && !timed.failed;
}

static inline struct op_profile_count resolve_count(struct op_sample_reader *reader,
                                                    const struct stored_group *group, size_t i)
{
    const struct op_stored_count *count = &reader->stored.items[i];
    struct op_sample_time when =
        i < group->first_timed ? group->slice : (struct op_sample_time){count->time, count->time};
    return (struct op_profile_count){
        op_resolve_stack(reader->resolver, (uint32_t)count->stack, group->process, when),
        count->samples, count->weight};
}

static int deliver_group(struct op_sample_reader *reader, const struct stored_group *stored,
                         struct op_profile_group *group)
{
    if (OP_ARRAY_RESERVE(&reader->counts, reader->stored.count))
        return op_fail_memory(reader->error);
    for (size_t i = 0; i < reader->stored.count; i++)
        reader->counts.items[i] = resolve_count(reader, stored, i);
    group->counts = reader->counts.items;
    group->count = reader->stored.count;
    int status = check_memory(reader);
    const struct op_profile_visitor *visitor = reader->visitor;
    return status || !visitor->group ? status : visitor->group(visitor->context, group);
}

static int deliver_sums(struct op_sample_reader *reader)
{
    size_t count = reader->sums.count;
    reader->sums.count = 0;
    int status = check_memory(reader);
    return status ? status
                  : reader->visitor->sums(reader->visitor->context, reader->sums.items, count);
}

static inline int queue_sum(struct op_sample_reader *reader, struct op_profile_sum sum)
{
    reader->sums.items[reader->sums.count++] = sum;
    return reader->sums.count == SUM_BATCH ? deliver_sums(reader) : 0;
}

static inline int queue_count(struct op_sample_reader *reader, const struct stored_group *stored,
                              size_t i, uint32_t bucket)
{
    struct op_profile_count one = resolve_count(reader, stored, i);
    return queue_sum(reader, (struct op_profile_sum){bucket, one.stack, one.samples, one.weight});
}

static int deliver_timed(struct op_sample_reader *reader, uint32_t id)
{
    struct op_bucket *bucket = &reader->buckets.items[id];
    const struct timed_sample *timed = bucket->timed.items;
    size_t count = bucket->timed.count;
    struct op_resolver *resolver = reader->resolver;
    int status = 0;
    for (size_t i = 0; !status && i < count; i++) {
        op_resolver_prefetch(resolver, timed[OP_MIN(i + LOOKAHEAD, count - 1)].stack);
        op_resolver_prefetch_soon(resolver, timed[OP_MIN(i + LOOKAHEAD / 2, count - 1)].stack);
        uint32_t stack = op_resolve_stack(resolver, timed[i].stack, timed[i].process,
                                          (struct op_sample_time){timed[i].time, timed[i].time});
        status = queue_sum(reader, (struct op_profile_sum){id, stack, 1, timed[i].weight});
    }
    reader->timed_count -= count;
    bucket->timed.count = 0;
    return status;
}

static int deliver_totals(struct op_sample_reader *reader, uint32_t id)
{
    struct op_bucket *bucket = &reader->buckets.items[id];
    const struct summed_stack *summed = bucket->stacks.items;
    size_t count = bucket->stacks.count;
    struct op_resolver *resolver = reader->resolver;
    int status = 0;
    for (size_t i = 0; !status && i < count; i++) {
        op_resolver_prefetch(resolver, summed[OP_MIN(i + LOOKAHEAD, count - 1)].stack);
        op_resolver_prefetch_soon(resolver, summed[OP_MIN(i + LOOKAHEAD / 2, count - 1)].stack);
        uint32_t stack = op_resolve_stack(resolver, summed[i].stack, 0, (struct op_sample_time){0});
        uint64_t weight = bucket->period ? summed[i].samples * bucket->period
                                         : reader->weights.items[summed[i].stack];
        status = queue_sum(reader, (struct op_profile_sum){id, stack, summed[i].samples, weight});
    }
    bucket->stacks.count = 0;
    bucket->is_used = false;
    return status;
}

/* Returns NULL if memory runs out. */
static struct op_bucket *use_bucket(struct op_sample_reader *reader, uint32_t id, uint64_t period)
{
    while (reader->buckets.count <= id) {
        if (!OP_ARRAY_PUSH(&reader->buckets))
            return NULL;
    }
    if (!period && !reader->weights.count &&
        !OP_FILL_WITH_ZEROES(&reader->weights, reader->totals.count))
        return NULL;
    struct op_bucket *bucket = &reader->buckets.items[id];
    if (!bucket->is_used)
        bucket->period = period;
    bucket->is_used = true;
    return bucket;
}

static int queue_timed(struct op_sample_reader *reader, const struct stored_group *stored,
                       uint32_t bucket_id)
{
    struct op_bucket *bucket = &reader->buckets.items[bucket_id];
    size_t count = reader->stored.count - stored->first_timed;
    if (OP_ARRAY_RESERVE(&bucket->timed, bucket->timed.count + count))
        return op_fail_memory(reader->error);
    int status = 0;
    struct timed_sample *queued = bucket->timed.items;
    size_t end = bucket->timed.count;
    const struct op_stored_count *one = &reader->stored.items[stored->first_timed];
    for (uint32_t process = stored->process; count--; one++) {
        if (__builtin_expect(one->samples == 1, 1))
            queued[end++] =
                (struct timed_sample){(uint32_t)one->stack, process, one->time, one->weight};
        else if ((status =
                      queue_count(reader, stored, (size_t)(one - reader->stored.items), bucket_id)))
            break;
    }
    reader->timed_count += end - bucket->timed.count;
    bucket->timed.count = end;
    bool is_full = reader->timed_count >= TIMED_LIMIT;
    for (uint32_t id = 0; is_full && !status && id < reader->buckets.count; id++) {
        status = deliver_timed(reader, id);
        OP_ARRAY_FREE(&reader->buckets.items[id].timed);
    }
    return status;
}

static int add_up_without_code(struct op_sample_reader *reader, uint32_t bucket)
{
    struct op_profile_sum sum = {bucket, .stack = op_catalog_stand_in(reader->resolver->profile)};
    for (size_t i = 0; i < reader->stored.count; i++) {
        sum.samples += reader->stored.items[i].samples;
        sum.weight += reader->stored.items[i].weight;
    }
    return queue_sum(reader, sum);
}

static int add_up_group(struct op_sample_reader *reader, const struct stored_group *stored,
                        const struct op_profile_group *group)
{
    uint32_t id = reader->visitor->bucket(reader->visitor->context, group);
    if (id && (reader->visitor->omits & OP_WITHOUT_CODE))
        return add_up_without_code(reader, id);
    struct op_bucket *bucket = id ? use_bucket(reader, id, stored->period) : NULL;
    if (!bucket)
        return op_fail_memory(reader->error);
    bool has_same_period = bucket->period == stored->period;
    int status = 0;
    for (size_t i = 0; !status && i < stored->first_timed; i++) {
        const struct op_stored_count *count = &reader->stored.items[i];
        struct op_stack_total *total = &reader->totals.items[count->stack];
        /* The first bucket to see a stack owns its total. A branch here would be mispredicted. */
        uint32_t owner = total->bucket | (id & -(uint32_t)!total->bucket);
        if (owner == id && has_same_period && count->samples <= UINT32_MAX - total->samples) {
            *total = (struct op_stack_total){id, total->samples + (uint32_t)count->samples};
            if (!stored->period)
                reader->weights.items[count->stack] += count->weight;
        } else {
            status = queue_count(reader, stored, i, id);
        }
    }
    return status ? status : queue_timed(reader, stored, id);
}

/* A block is freed under the names that it was allocated under, so the two cancel out. */
static int add_to_heap(struct op_sample_reader *reader, const struct stored_group *stored,
                       const struct op_profile_group *group, bool is_freed)
{
    uint64_t owner = (uint64_t)group->thread << 32 | group->event;
    for (size_t i = 0; i < reader->stored.count; i++) {
        struct op_profile_count count = resolve_count(reader, stored, i);
        uint64_t place = op_table_get(&reader->heap_index, owner, count.stack);
        if (!place &&
            (!OP_ARRAY_PUSH(&reader->heap) ||
             op_table_put(&reader->heap_index, owner, count.stack, place = reader->heap.count)))
            return op_fail_memory(reader->error);
        struct op_heap_total *total = &reader->heap.items[place - 1];
        count.samples = total->count.samples + (is_freed ? -count.samples : count.samples);
        count.weight = total->count.weight + (is_freed ? -count.weight : count.weight);
        *total = (struct op_heap_total){group->thread, group->event, count};
    }
    return check_memory(reader);
}

static uint64_t middle_of(const struct op_profile_group *slice)
{
    return slice->time + slice->duration / 2;
}

/* The live heap is delivered as if it had all been allocated in the last slice. */
static int deliver_heap(struct op_sample_reader *reader)
{
    const struct op_profile_visitor *visitor = reader->visitor;
    if (op_follows_heap_over_time(visitor) && middle_of(&reader->last_slice) < visitor->since)
        return 0;
    int status = 0;
    for (size_t i = 0; !status && i < reader->heap.count; i++) {
        const struct op_heap_total *total = &reader->heap.items[i];
        const struct op_profile_count *count = &total->count;
        struct op_profile_group group = {.time = reader->last_slice.time,
                                         .duration = reader->last_slice.duration,
                                         .longest_slice = reader->last_slice.duration,
                                         .thread = total->thread,
                                         .cpu = OP_CPU_UNKNOWN,
                                         .event = total->event,
                                         .state = OP_STATE_ALLOCATED,
                                         .counts = count,
                                         .count = 1};
        /* A total is negative if damage has cost an allocation and left its free. */
        if ((int64_t)count->samples <= 0 || (int64_t)count->weight < 0)
            continue;
        uint32_t bucket = visitor->sums ? visitor->bucket(visitor->context, &group) : 0;
        if (bucket)
            status = queue_sum(reader, (struct op_profile_sum){bucket, count->stack, count->samples,
                                                               count->weight});
        else if (visitor->sums)
            status = op_fail_memory(reader->error);
        else if (visitor->group)
            status = visitor->group(visitor->context, &group);
    }
    return status;
}

/* A step's heap is known only once the next slice proves to be in another, in whatever segment. */
static int begin_slice_of_heap(struct op_sample_reader *reader,
                               const struct op_profile_group *slice)
{
    const struct op_profile_visitor *visitor = reader->visitor;
    uint64_t middle = middle_of(slice);
    if (!reader->begins_segment && middle < middle_of(&reader->last_slice))
        return 0; /* A long wait is stored late. */
    int status = 0;
    if (op_follows_heap_over_time(visitor) &&
        op_step_of(visitor, middle) > op_step_of(visitor, middle_of(&reader->last_slice)))
        status = deliver_heap(reader);
    if (reader->begins_segment) {
        reader->heap.count = 0;
        op_table_clear(&reader->heap_index);
    }
    reader->begins_segment = false;
    reader->last_slice = *slice;
    return status;
}

int op_samples_end(struct op_sample_reader *reader)
{
    if (!reader->heap.count)
        return 0;
    return deliver_heap(reader) ?: reader->visitor->sums ? deliver_sums(reader) : 0;
}

int op_samples_finish(struct op_sample_reader *reader)
{
    if (!reader->visitor->sums)
        return 0;
    int status = 0;
    for (uint32_t stack = 0; stack < reader->totals.count; stack++) {
        struct op_stack_total total = reader->totals.items[stack];
        if (total.samples && OP_ARRAY_APPEND(&reader->buckets.items[total.bucket].stacks,
                                             (struct summed_stack){stack, total.samples}))
            return op_fail_memory(reader->error);
    }
    for (uint32_t id = 0; !status && id < reader->buckets.count; id++) {
        if (!reader->buckets.items[id].is_used)
            free_bucket(&reader->buckets.items[id]);
        else if (!(status = deliver_totals(reader, id)))
            status = deliver_timed(reader, id);
    }
    return status ? status : deliver_sums(reader);
}

/* Reads a group's event, and its period or 0. Only format 1 stores the period in the group. */
static uint64_t read_event(const struct op_run_info *run, struct op_cursor *in,
                           struct stored_group *stored)
{
    uint64_t number = op_cursor_uleb(in), event = number >> 1;
    if (stored->version == 1) {
        stored->period = op_frame_number(in);
        return number;
    }
    uint64_t period = event < run->event_count ? run->events[event].period : 0;
    stored->period = number & 1 ? 0 : OP_MAX(period, 1);
    return event;
}

/* A segment's first slice may lie past the bounds, and is then read only for the older blocks. */
static bool belongs_to_heap(const struct op_profile_visitor *visitor,
                            const struct op_profile_group *slice, uint64_t state)
{
    bool is_past = visitor->until && middle_of(slice) >= visitor->until;
    return state >= (is_past ? OP_STATE_STILL_ALLOCATED : OP_STATE_ALLOCATED);
}

/* `group` and `stored` come with what is the same for the whole slice. */
static int read_group(struct op_sample_reader *reader, struct op_cursor *in,
                      struct op_profile_group *group, struct stored_group *stored)
{
    const struct op_profile_visitor *visitor = reader->visitor;
    struct op_resolver *resolver = reader->resolver;
    uint64_t thread = op_cursor_uleb(in);
    group->cpu = (uint32_t)op_cursor_uleb(in);
    uint64_t event = read_event(&resolver->definitions->run, in, stored);
    stored->counted = op_frame_block(in);
    stored->timed = op_frame_block(in);
    uint64_t state = OP_STATE_RUNNING,
             extension_size = stored->version > 1 ? op_cursor_uleb(in) : 0;
    if (extension_size) { /* Most groups have none, and there are very many groups. */
        struct op_cursor extension = op_cursor_take(in, extension_size);
        state = op_cursor_uleb(&extension);
        reader->met_unknown_state |= state >= OP_STATE_COUNT;
    }
    bool is_wanted =
        visitor->live_heap ? belongs_to_heap(visitor, group, state) : state <= OP_STATE_ALLOCATED;
    if (in->failed || state >= OP_STATE_COUNT || !is_wanted)
        return 0;
    if (visitor->live_heap) /* A free does not have the CPU of its allocation. */
        group->cpu = OP_CPU_UNKNOWN;
    stored->process = OP_DEFINED(resolver->definitions->threads, thread)->process;
    group->thread = op_resolve_thread(resolver, thread);
    group->event = op_resolve_event(resolver, event);
    group->state = (enum op_sample_state)OP_MIN(state, OP_STATE_ALLOCATED);
    group->counts = NULL;
    group->count = 0;
    int status = check_memory(reader);
    if (status || (visitor->wants && !visitor->wants(visitor->context, group)))
        return status;
    if (OP_ARRAY_RESERVE(&reader->stored,
                         op_cursor_left(&stored->counted) + op_cursor_left(&stored->timed) + 1))
        return op_fail_memory(reader->error);
    if (!decode_counts(reader, stored)) {
        op_cursor_fail(in);
        return 0;
    }
    if (visitor->live_heap)
        return add_to_heap(reader, stored, group, state == OP_STATE_FREED);
    return visitor->sums ? add_up_group(reader, stored, group)
                         : deliver_group(reader, stored, group);
}

static void read_counters(struct op_sample_reader *reader, struct op_frame *frame)
{
    struct op_cursor *in = &frame->payload;
    for (uint64_t i = 0, counters = op_cursor_uleb(in); i < counters && !in->failed; i++) {
        uint64_t amount = op_cursor_uleb(in);
        if (i < OP_COUNTER_COUNT)
            reader->counters[i] += amount;
    }
    const struct op_profile_visitor *visitor = reader->visitor;
    for (struct op_cursor list = op_frame_extension(in, frame->version); op_cursor_left(&list);) {
        uint32_t event = op_resolve_event(reader->resolver, op_cursor_uleb(&list));
        uint64_t counter = op_cursor_uleb(&list), amount = op_cursor_uleb(&list);
        if (counter >= OP_COUNTER_COUNT || check_memory(reader))
            continue;
        reader->counters[counter] += amount;
        if (visitor->event_counter)
            visitor->event_counter(visitor->context, event, (enum op_counter)counter, amount);
    }
}

int op_samples_read(struct op_sample_reader *reader, struct op_frame *frame)
{
    struct op_cursor *in = &frame->payload;
    struct op_profile_group group = {.duration = op_cursor_uleb(in)};
    struct stored_group stored = {.version = frame->version, .slice.start = op_cursor_uleb(in)};
    group.time = frame->time - group.duration / 2;
    stored.slice.end = stored.slice.start + group.duration;
    group.longest_slice = group.duration;
    int status = reader->visitor->live_heap ? begin_slice_of_heap(reader, &group) : 0;
    if (reader->visitor->recorded && !in->failed && frame->time >= reader->visitor->since)
        reader->visitor->recorded(reader->visitor->context, reader->resolver->run, group.time,
                                  group.duration);
    read_counters(reader, frame);
    while (!status && op_cursor_left(in))
        status = read_group(reader, in, &group, &stored);
    return status;
}
