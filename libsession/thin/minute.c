/*
 * A sample in generated code keeps its exact time, because its names depend on it. Thinning does
 * not settle those names, so that one which comes late still lands. It only asks whether a range
 * operation touched one of the stack's addresses during the minute. Mostly none did, and the sample
 * becomes a plain count. Otherwise it is dated back to the last operation before it, which changes
 * no name and makes it equal to its neighbours.
 *
 * What cannot be merged without changing a report stays in a slice with its original bounds.
 */
#include "libsession/thin/minute.h"

#include "libsession/format/thinned.h"
#include "libsession/read/catalog.h"
#include "libutil/clock.h"
#include "libutil/prefetch.h"
#include "libutil/sort.h"

#define MINUTE (60 * OP_SECOND)
/* A longer gap between two slices is a time in which nothing was recorded, and so is kept. */
#define GAP_LIMIT (OP_SECOND / 2)
/* A slice may reach this far beyond the minute that its middle is in. */
#define OVERHANG (2 * OP_SECOND)
#define SEVERAL UINT64_MAX
/* This verdict on a stack holds in every turn. */
#define NEVER_CHANGES (UINT32_MAX - 1)

enum {
    /*
     * A minute with more sums than this no longer tells a pool's threads or their CPUs apart. They
     * all have the same stacks, so keeping them would make such a minute several times as large.
     */
    BUSY_SUMS = 20000,
    /* From there up to this many, a count is only appended: the encoder adds up more cheaply. */
    APPENDED_SUMS = 1 << 17,
    LOOKAHEAD = 8, /* how many samples ahead their stack's entries are prefetched */
    /* The merged slice ends early at this many, which bounds the memory. */
    SUM_LIMIT = 1 << 19,
};

struct op_minute_sum {
    uint64_t time; /* first, because they are sorted by it */
    uint32_t thread, cpu, stack;
    uint16_t event, state;
    uint64_t count, weight;
};

static bool is_touched(const struct op_minute *minute, uint32_t id)
{
    const struct op_joined_location *location = &minute->joined->locations.items[id];
    return location->may_be_generated && op_changes_touch(minute->changes, location->address);
}

/* One pass in the order of the ids clears most stacks for all of the source's minutes. */
int op_minute_begin_source(struct op_minute *minute)
{
    const struct op_thin_source *source = minute->source;
    const struct op_definitions *all = &source->definitions;
    uint64_t reach = MINUTE + 2 * OVERHANG;
    bool *touched = calloc(all->locations.count, sizeof *touched);
    if (!touched || OP_ARRAY_RESERVE(&minute->verdicts, all->stacks.count) ||
        op_changes_focus(minute->changes, source->start - OP_MIN(source->start, reach),
                         source->end + OP_MIN(reach, UINT64_MAX - source->end))) {
        free(touched);
        return -ENOMEM;
    }
    for (uint32_t i = 1; i < all->locations.count; i++)
        touched[i] = is_touched(minute, i);
    uint32_t *verdicts = minute->verdicts.items;
    verdicts[0] = NEVER_CHANGES;
    for (size_t i = 1; i < all->stacks.count; i++) {
        const struct op_defined_stack *stack = &all->stacks.items[i];
        verdicts[i] = touched[stack->location] ? 0 : verdicts[stack->caller];
    }
    free(touched);
    return op_changes_focus(minute->changes, minute->low, minute->high);
}

/* Returns 1 if some name in the source's stack may change in this minute, else 0 or -ENOMEM. */
static int names_change(struct op_minute *minute, uint32_t stack)
{
    if (!minute->changes->touched.count)
        return 0;
    const struct op_defined_stack *stacks = minute->source->definitions.stacks.items;
    uint32_t *verdicts = minute->verdicts.items;
    minute->path.count = 0;
    for (; verdicts[stack] / 2 < minute->turn; stack = stacks[stack].caller) {
        if (OP_ARRAY_APPEND(&minute->path, stack))
            return -ENOMEM;
    }
    bool changed = verdicts[stack] % 2;
    while (minute->path.count) {
        stack = minute->path.items[--minute->path.count];
        changed = changed || is_touched(minute, stacks[stack].location);
        verdicts[stack] = 2 * minute->turn + changed;
    }
    return changed;
}

static int add_to_sum(struct op_minute *minute, const struct op_encoder_sample *sample)
{
    struct op_minute_sum added = {sample->time,  sample->thread,          sample->cpu,
                                  sample->stack, (uint16_t)sample->event, (uint16_t)sample->state,
                                  sample->count, sample->weight};
    if (!added.time && minute->sums.count > BUSY_SUMS && minute->sums.count < APPENDED_SUMS)
        return OP_ARRAY_APPEND(&minute->sums, added);
    uint64_t rest = added.time ^ ((uint64_t)added.cpu << 32 | added.event << 3 | added.state);
    struct op_id_search search = {
        .hash =
            (uint32_t)op_hash_pair((uint64_t)added.thread << 32 | added.stack, rest, minute->seed)};
    while (op_id_index_next(&minute->index, &search)) {
        struct op_minute_sum *sum = &minute->sums.items[search.id];
        if (!memcmp(sum, &added, offsetof(struct op_minute_sum, count)) &&
            added.count <= UINT64_MAX - sum->count && added.weight <= UINT64_MAX - sum->weight) {
            sum->count += added.count;
            sum->weight += added.weight;
            return 0;
        }
    }
    int status = OP_ARRAY_APPEND(&minute->sums, added);
    return status ? status : op_id_index_add(&minute->index, search.hash, minute->sums.count - 1);
}

static struct op_encoder_sample with_joined_ids(const struct op_minute *minute,
                                                struct op_encoder_sample sample)
{
    sample.thread = minute->joined->threads.items[sample.thread];
    sample.stack = minute->joined->stacks.items[sample.stack];
    return sample;
}

static int end_slice(struct op_minute *minute, uint64_t start, uint64_t end, int64_t wall_offset)
{
    op_encoder_keep_slice(minute->joined->encoder);
    op_encoder_set_wall_offset(minute->joined->encoder, wall_offset);
    return op_encoder_end_slice(minute->joined->encoder, start, end, minute->frames);
}

static int copy_slice(struct op_minute *minute, const struct op_source_slice *slice)
{
    struct op_encoder *encoder = minute->joined->encoder;
    for (size_t i = 0; i < slice->samples.count; i++) {
        struct op_encoder_sample sample = with_joined_ids(minute, slice->samples.items[i]);
        if (op_encoder_sample(encoder, &sample))
            return -ENOMEM;
    }
    for (size_t i = 0; i < OP_COUNTER_COUNT; i++)
        op_encoder_add_counter(encoder, (enum op_counter)i, slice->counters[i]);
    for (struct op_cursor list = slice->event_counters; op_cursor_left(&list);) {
        uint64_t event = op_cursor_uleb(&list), counter = op_cursor_uleb(&list);
        op_encoder_add_event_counter(encoder, (uint32_t)event, (enum op_counter)counter,
                                     op_cursor_uleb(&list));
    }
    return end_slice(minute, slice->start, slice->end, slice->wall_offset);
}

static int merge_counters(struct op_minute *minute, const struct op_source_slice *slice)
{
    for (size_t i = 0; i < OP_COUNTER_COUNT; i++)
        minute->counters[i] += slice->counters[i];
    for (struct op_cursor list = slice->event_counters; op_cursor_left(&list);) {
        uint64_t event = op_cursor_uleb(&list), counter = op_cursor_uleb(&list);
        uint64_t amount = op_cursor_uleb(&list);
        amount = OP_MIN(amount, UINT64_MAX - op_table_get(&minute->event_counters, event, counter));
        if (amount && op_table_add(&minute->event_counters, event, counter, amount))
            return -ENOMEM;
    }
    return 0;
}

static int merge_slice(struct op_minute *minute, const struct op_source_slice *slice)
{
    minute->start = OP_MIN(minute->start, slice->start);
    minute->end = OP_MAX(minute->end, slice->end);
    bool is_quiet = op_changes_latest(minute->changes, slice->end) <= slice->start;
    bool has_unmerged = false;
    int status = merge_counters(minute, slice);
    for (size_t i = 0; !status && i < slice->samples.count; i++) {
        uint32_t ahead =
            slice->samples.items[OP_MIN(i + LOOKAHEAD, slice->samples.count - 1)].stack;
        op_prefetch(&minute->joined->stacks.items[ahead]);
        op_prefetch(&minute->verdicts.items[ahead]);
        struct op_encoder_sample sample = with_joined_ids(minute, slice->samples.items[i]);
        int changed = names_change(minute, slice->samples.items[i].stack);
        if (changed < 0)
            return changed;
        /* A count is named by the bounds of its slice, and no single time can stand for those. */
        if (changed && !sample.time && !is_quiet) {
            has_unmerged = true;
            status = op_encoder_sample(minute->joined->encoder, &sample);
            continue;
        }
        uint64_t time = sample.time ? sample.time : slice->start;
        /* A freed block has the time of its allocation, which may be long ago. */
        if (time >= minute->low && time <= minute->high)
            sample.time =
                changed ? OP_MAX(op_changes_latest(minute->changes, time), OP_MAX(minute->low, 1))
                        : 0;
        status = add_to_sum(minute, &sample);
    }
    if (!status && has_unmerged)
        status = end_slice(minute, slice->start, slice->end, slice->wall_offset);
    return status;
}

/* Notes a value under a key, which gets SEVERAL once it has had two. */
static int note_value(struct op_table *values, uint32_t key, uint32_t state, uint32_t value)
{
    uint64_t known = op_table_get(values, key, state), own = value + UINT64_C(1);
    return known == own || known == SEVERAL
               ? 0
               : op_table_put(values, key, state, known ? SEVERAL : own);
}

/* Blocks of the heap are left alone, because a free must name the thread that its block names. */
static int merge_threads_and_cpus(struct op_minute *minute)
{
    struct op_joined *joined = minute->joined;
    struct op_minute_sum *sums = minute->sums.items;
    struct op_table threads = {0}, cpus = {0}; /* by pool; by thread and state */
    bool has_merged = false;
    int status = 0;
    for (size_t i = 0; !status && i < minute->sums.count; i++) {
        if (sums[i].state < OP_STATE_ALLOCATED)
            status = note_value(&threads, joined->known_threads.items[sums[i].thread - 1].pool, 0,
                                sums[i].thread);
    }
    for (size_t i = 0; !status && i < minute->sums.count; i++) {
        uint32_t pool = joined->known_threads.items[sums[i].thread - 1].pool;
        if (sums[i].state >= OP_STATE_ALLOCATED)
            continue;
        if (op_table_get(&threads, pool, 0) == SEVERAL) {
            has_merged = true;
            sums[i].thread = op_joined_merged_thread(joined, sums[i].thread);
        }
        status = sums[i].thread ? note_value(&cpus, sums[i].thread, sums[i].state, sums[i].cpu)
                                : -ENOMEM;
    }
    for (size_t i = 0; !status && i < minute->sums.count; i++) {
        if (op_table_get(&cpus, sums[i].thread, sums[i].state) == SEVERAL) {
            has_merged = true;
            sums[i].cpu = OP_CPU_UNKNOWN;
        }
    }
    if (has_merged)
        op_joined_notice(joined, 0, op_catalog_text(minute->source->texts, OP_BUSY_MINUTE_NOTICE));
    op_table_free(&threads);
    op_table_free(&cpus);
    return joined->failed || minute->source->texts->index->failed ? -ENOMEM : status;
}

static int encode_sum(struct op_minute *minute, const struct op_minute_sum *sum)
{
    return op_encoder_sample(minute->joined->encoder,
                             &(struct op_encoder_sample){sum->thread, sum->cpu, sum->event,
                                                         sum->stack, sum->weight, sum->time,
                                                         sum->count, sum->state});
}

/* Timed samples are smallest in the order of their times. */
static int encode_sums(struct op_minute *minute)
{
    struct op_minute_sum *sums = minute->sums.items;
    size_t timed = 0;
    int status = minute->sums.count > BUSY_SUMS ? merge_threads_and_cpus(minute) : 0;
    for (size_t i = 0; !status && i < minute->sums.count; i++) {
        if (sums[i].time)
            sums[timed++] = sums[i];
        else
            status = encode_sum(minute, &sums[i]);
    }
    if (!status && timed)
        status = op_sort_by_address(sums, timed, sizeof *sums);
    for (size_t i = 0; !status && i < timed; i++)
        status = encode_sum(minute, &sums[i]);
    return status;
}

int op_minute_end(struct op_minute *minute)
{
    if (!minute->is_open)
        return 0;
    minute->is_open = false;
    struct op_encoder *encoder = minute->joined->encoder;
    for (size_t i = 0; i < OP_COUNTER_COUNT; i++)
        op_encoder_add_counter(encoder, (enum op_counter)i, minute->counters[i]);
    size_t position = 0;
    for (const struct op_table_entry *entry;
         (entry = op_table_next(&minute->event_counters, &position));)
        op_encoder_add_event_counter(encoder, (uint32_t)entry->a, (enum op_counter)entry->b,
                                     entry->value);
    int status = encode_sums(minute);
    return status ? status : end_slice(minute, minute->start, minute->end, minute->wall_offset);
}

static uint64_t minute_of(const struct op_source_slice *slice)
{
    return (slice->start + (slice->end - slice->start) / 2 + (uint64_t)slice->wall_offset) / MINUTE;
}

static bool continues(const struct op_minute *minute, const struct op_source_slice *slice)
{
    uint64_t step = (uint64_t)slice->wall_offset - (uint64_t)minute->wall_offset;
    return minute->is_open && minute_of(slice) == minute->number &&
           OP_MIN(step, -step) <= GAP_LIMIT && slice->start >= minute->low &&
           slice->end <= minute->high && slice->start <= minute->end + GAP_LIMIT &&
           slice->end + GAP_LIMIT >= minute->start && minute->sums.count < SUM_LIMIT;
}

/* Begins a merged slice, unless this one is too long or the changes of its minute are unknown. */
static int begin(struct op_minute *minute, const struct op_source_slice *slice)
{
    minute->number = minute_of(slice);
    uint64_t wall_start = slice->start + (uint64_t)slice->wall_offset;
    uint64_t lead = wall_start + OVERHANG - minute->number * MINUTE;
    minute->low = slice->start - OP_MIN(lead, slice->start);
    minute->high = slice->start + (MINUTE + 2 * OVERHANG - lead);
    if (lead > MINUTE + OVERHANG || slice->end > minute->high ||
        minute->low < minute->changes->first || minute->high > minute->changes->last)
        return 0;
    minute->is_open = true;
    minute->start = slice->start;
    minute->end = slice->end;
    minute->wall_offset = slice->wall_offset;
    minute->turn++;
    minute->seed = op_hash_pair(op_now(), (uintptr_t)minute, 0);
    minute->sums.count = 0;
    memset(minute->counters, 0, sizeof minute->counters);
    op_table_clear(&minute->event_counters);
    op_id_index_free(&minute->index);
    return op_changes_focus(minute->changes, minute->low, minute->high);
}

int op_minute_add_slice(struct op_minute *minute)
{
    const struct op_source_slice *slice = &minute->source->slice;
    /* A report on the live heap needs the older blocks whatever its bounds, so they stay first. */
    if (slice->carries_heap)
        return copy_slice(minute, slice);
    if (continues(minute, slice))
        return merge_slice(minute, slice);
    /* A long slice, or one for an earlier segment's time, must not cut the current minute in two.
     */
    if (minute->is_open && slice->start < minute->start)
        return copy_slice(minute, slice);
    int status = op_minute_end(minute);
    if (status || (status = begin(minute, slice)))
        return status;
    return minute->is_open ? merge_slice(minute, slice) : copy_slice(minute, slice);
}

void op_minute_free(struct op_minute *minute)
{
    op_table_free(&minute->event_counters);
    op_id_index_free(&minute->index);
    OP_ARRAY_FREE(&minute->sums);
    OP_ARRAY_FREE(&minute->verdicts);
    OP_ARRAY_FREE(&minute->path);
}
