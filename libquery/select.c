/*
 * Sums a reading by application, column and stack. A day holds tens of millions of sums, so the
 * inner loop hashes nothing: nearly every stack is only ever seen in one bucket (an application in
 * a column), and that first bucket's sum lies in an array indexed by stack. The rest is hashed.
 * Image and symbol filters wait until the end, when there are far fewer counts to judge.
 */
#include "libquery/query.h"

#include "libquery/filter.h"
#include "libquery/naming.h"
#include "libquery/reading.h"

enum {
    LOOKAHEAD = 24
};

/* Until the end, a count's `column` is its bucket plus one. */
struct bucket {
    const char *app;
    uint32_t event, part;
};

struct selector {
    struct op_reading reading;
    struct op_selection *selection; /* its counts begin as the array indexed by stack */
    struct op_error *error;
    OP_ARRAY(struct bucket) buckets;
    struct op_table bucket_ids;    /* (app, event and part) */
    struct op_table group_buckets; /* (thread, the profile's event and part) */
    OP_ARRAY(struct op_count) others;
    struct op_table other_ids; /* (bucket, stack) */
};

static bool is_same_event(const struct selector *selector, const struct op_event_info *a,
                          const struct op_event_info *b)
{
    return strcmp(a->name, b->name) == 0 &&
           (a->unit_mask == b->unit_mask || selector->reading.query->options.merge_unit_masks);
}

static bool has_same_rate(const struct op_event_info *a, const struct op_event_info *b)
{
    return a->period == b->period && a->frequency == b->frequency;
}

/* One run may sample an event at two rates, and those must stay apart. */
static size_t namesakes_before(const struct selector *selector, const struct op_run_info *run,
                               const struct op_event_info *event)
{
    size_t rank = 0;
    for (size_t i = 0; i < run->event_count; i++) {
        if (!is_same_event(selector, &run->events[i], event))
            continue;
        if (has_same_rate(&run->events[i], event))
            return rank;
        rank++;
    }
    return 0;
}

static int find_event(struct selector *selector, const struct op_run_info *run,
                      const struct op_event_info *event)
{
    struct op_selection *selection = selector->selection;
    size_t rank = namesakes_before(selector, run, event);
    for (size_t i = 0; i < selection->events.count; i++) {
        struct op_selected_event *known = &selection->events.items[i];
        if (is_same_event(selector, &known->info, event) &&
            (has_same_rate(&known->info, event) || !rank--)) {
            known->mixed_rates |= !has_same_rate(&known->info, event);
            known->count_weight = OP_MIN(known->count_weight, event->period);
            return (int)i;
        }
    }
    struct op_selected_event *added = OP_ARRAY_PUSH(&selection->events);
    if (!added)
        return -ENOMEM;
    added->info = *event;
    added->count_weight = event->period;
    return (int)selection->events.count - 1;
}

/* Returns the bucket plus one, or 0 for lack of memory. */
static uint32_t add_bucket(struct selector *selector, const struct op_profile_group *group,
                           uint32_t part)
{
    struct op_selection *selection = selector->selection;
    const struct op_profile *profile = selector->reading.query->profile;
    const struct op_profile_thread *thread = &profile->threads.items[group->thread];
    const struct op_run_info *run = &profile->runs.items[thread->run];
    if (!selection->events.count)
        selection->run = thread->run;
    selection->has_stacks |= run->has_stacks;
    /* All of the run's events, so that they keep its order. */
    for (size_t i = 0; i < run->event_count; i++)
        if (op_filter_event(selector->reading.spec, &run->events[i]) == OP_PASSES &&
            find_event(selector, run, &run->events[i]) < 0)
            return 0;
    int event = find_event(selector, run, &profile->events.items[group->event]);
    const char *app = op_naming_string(selector->reading.query, thread->app);
    if (event < 0 || !app)
        return 0;

    uint64_t column = (uint64_t)event << 32 | part;
    uint64_t id = op_table_get(&selector->bucket_ids, (uintptr_t)app, column);
    if (id)
        return (uint32_t)id;
    struct bucket *bucket = OP_ARRAY_PUSH(&selector->buckets);
    if (!bucket)
        return 0;
    *bucket = (struct bucket){app, (uint32_t)event, part};
    id = selector->buckets.count;
    return op_table_put(&selector->bucket_ids, (uintptr_t)app, column, id) ? 0 : (uint32_t)id;
}

static uint32_t find_bucket(void *context, const struct op_profile_group *group)
{
    struct selector *selector = context;
    struct op_selection *selection = selector->selection;
    if (!selection->first_time || group->time < selection->first_time)
        selection->first_time = group->time;
    selection->last_time = OP_MAX(selection->last_time, group->time + group->duration);

    const struct op_query *query = selector->reading.query;
    const struct op_profile_thread *thread = &query->profile->threads.items[group->thread];
    uint32_t parts[] = {
        [OP_SPLIT_CPU] = group->cpu, [OP_SPLIT_TGID] = thread->pid, [OP_SPLIT_TID] = thread->tid};
    uint32_t part = parts[query->options.split];
    uint64_t column = (uint64_t)group->event << 32 | part;
    uint32_t id = (uint32_t)op_table_get(&selector->group_buckets, group->thread, column);
    if (id)
        return id;
    id = add_bucket(selector, group, part);
    return !id || op_table_put(&selector->group_buckets, group->thread, column, id) ? 0 : id;
}

static struct op_count *find_other(struct selector *selector, uint32_t bucket, uint32_t stack)
{
    uint64_t id = op_table_get(&selector->other_ids, bucket, stack);
    if (id)
        return &selector->others.items[id - 1];
    struct op_count *count = OP_ARRAY_PUSH(&selector->others);
    if (!count || op_table_put(&selector->other_ids, bucket, stack, selector->others.count))
        return NULL;
    return count;
}

static int add_sums(void *context, const struct op_profile_sum *sums, size_t sum_count)
{
    struct selector *selector = context;
    struct op_selection *selection = selector->selection;
    while (selection->counts.count < selector->reading.query->profile->stacks.count)
        if (!OP_ARRAY_PUSH(&selection->counts))
            return op_fail_memory(selector->error);
    for (size_t i = 0; i < sum_count; i++) {
        if (i + LOOKAHEAD < sum_count)
            __builtin_prefetch(&selection->counts.items[sums[i + LOOKAHEAD].stack], 1);
        const struct op_profile_sum *sum = &sums[i];
        struct op_count *count = &selection->counts.items[sum->stack];
        if (count->column != sum->bucket) {
            if (count->column)
                count = find_other(selector, sum->bucket, sum->stack);
            if (!count)
                return op_fail_memory(selector->error);
            count->column = sum->bucket;
            count->stack = sum->stack;
        }
        count->samples += sum->samples;
        count->weight += sum->weight;
    }
    return 0;
}

static void drop_unwanted(struct selector *selector, struct op_count *counts, size_t *count)
{
    size_t kept = 0;
    for (size_t i = 0; i < *count; i++)
        if (counts[i].samples &&
            op_reading_keeps(&selector->reading, selector->buckets.items[counts[i].column - 1].app,
                             counts[i].stack))
            counts[kept++] = counts[i];
    *count = kept;
}

static int gather_counts(struct selector *selector)
{
    struct op_selection *selection = selector->selection;
    op_table_free(&selector->other_ids);
    drop_unwanted(selector, selection->counts.items, &selection->counts.count);
    drop_unwanted(selector, selector->others.items, &selector->others.count);
    if (OP_ARRAY_RESERVE(&selection->counts, selection->counts.count + selector->others.count))
        return -ENOMEM;
    for (size_t i = 0; i < selector->others.count; i++)
        selection->counts.items[selection->counts.count++] = selector->others.items[i];
    struct op_count *fitted =
        realloc(selection->counts.items, (selection->counts.count + 1) * sizeof *fitted);
    if (fitted) {
        selection->counts.items = fitted;
        selection->counts.capacity = selection->counts.count + 1;
    }
    return 0;
}

static int compare_columns(const void *left, const void *right)
{
    const struct op_column *a = left, *b = right;
    return a->event != b->event ? OP_COMPARE(a->event, b->event) : OP_COMPARE(a->part, b->part);
}

static struct op_column *find_column(struct op_selection *selection, const struct bucket *bucket)
{
    struct op_column key = {.event = bucket->event, .part = bucket->part};
    if (!selection->columns.count)
        return NULL;
    return bsearch(&key, selection->columns.items, selection->columns.count, sizeof key,
                   compare_columns);
}

static int make_columns(struct selector *selector)
{
    struct op_selection *selection = selector->selection;
    for (size_t i = 0; i < selection->counts.count; i++) {
        const struct bucket *bucket =
            &selector->buckets.items[selection->counts.items[i].column - 1];
        if (find_column(selection, bucket))
            continue;
        if (selection->columns.count == OP_COLUMN_LIMIT)
            return op_fail(selector->error, -E2BIG,
                           "that makes more than %d columns; choose some with cpu:, tgid: or tid:",
                           OP_COLUMN_LIMIT);
        struct op_column *column = OP_ARRAY_PUSH(&selection->columns);
        if (!column)
            return op_fail_memory(selector->error);
        *column = (struct op_column){.event = bucket->event, .part = bucket->part};
        OP_ARRAY_SORT(&selection->columns, compare_columns);
    }
    return 0;
}

/* So far, `count_weight` is the shortest period that a run asked for. */
static void find_period(struct op_selected_event *event)
{
    bool is_fixed = !event->mixed_rates && event->weight == event->samples * event->info.period;
    bool is_clock = strcmp(event->info.unit, "nanoseconds") == 0;
    event->period = is_fixed ? event->info.period : 0;
    if (is_clock && !event->count_weight && event->samples)
        event->count_weight = event->weight / event->samples;
    if (!event->count_weight || !(is_fixed || is_clock))
        event->count_weight = 1;
}

static int add_totals(struct selector *selector)
{
    struct op_selection *selection = selector->selection;
    for (size_t i = 0; i < selector->buckets.count; i++) {
        struct bucket *bucket = &selector->buckets.items[i];
        bucket->app = op_naming_app(selector->reading.query, bucket->app);
        if (!bucket->app)
            return op_fail_memory(selector->error);
    }
    for (size_t i = 0; i < selection->counts.count; i++) {
        struct op_count *count = &selection->counts.items[i];
        const struct bucket *bucket = &selector->buckets.items[count->column - 1];
        struct op_column *column = find_column(selection, bucket);
        count->app = bucket->app;
        count->column = (uint32_t)(column - selection->columns.items);
        column->samples += count->samples;
        column->weight += count->weight;
        selection->events.items[bucket->event].samples += count->samples;
        selection->events.items[bucket->event].weight += count->weight;
        selection->samples += count->samples;
    }
    for (size_t i = 0; i < selection->events.count; i++)
        find_period(&selection->events.items[i]);
    return 0;
}

static int finish(struct selector *selector)
{
    struct op_selection *selection = selector->selection;
    const char *session_dir = selector->reading.folders.list.items[0].session_dir;
    memcpy(selection->counters, selector->reading.summary.counters, sizeof selection->counters);
    selection->session_dir = session_dir ? strdup(session_dir) : NULL;
    if ((session_dir && !selection->session_dir) || gather_counts(selector))
        return op_fail_memory(selector->error);
    if (!selection->counts.count)
        return op_reading_explain_nothing(&selector->reading, selector->error);
    int status = make_columns(selector);
    return status ? status : add_totals(selector);
}

int op_query_select(struct op_query *query, const struct op_spec *spec,
                    struct op_selection *selection, struct op_error *error)
{
    struct selector selector = {
        .reading = {.query = query,
                    .spec = spec,
                    .first_pass = true,
                    .bucket = find_bucket,
                    .sums = add_sums,
                    .context = &selector},
        .selection = selection,
        .error = error,
    };
    int status = op_reading_run(&selector.reading, error);
    if (!status)
        status = finish(&selector);
    if (status)
        selection->counts.count = 0;
    op_reading_free(&selector.reading);
    OP_ARRAY_FREE(&selector.buckets);
    OP_ARRAY_FREE(&selector.others);
    op_table_free(&selector.bucket_ids);
    op_table_free(&selector.group_buckets);
    op_table_free(&selector.other_ids);
    return status;
}

void op_selection_free(struct op_selection *selection)
{
    OP_ARRAY_FREE(&selection->events);
    OP_ARRAY_FREE(&selection->columns);
    OP_ARRAY_FREE(&selection->counts);
    free(selection->session_dir);
    *selection = (struct op_selection){0};
}

int op_selection_find_column(const struct op_selection *selection, const char *event, uint32_t part)
{
    for (size_t i = 0; i < selection->columns.count; i++) {
        const struct op_column *column = &selection->columns.items[i];
        if (column->part == part &&
            strcmp(selection->events.items[column->event].info.name, event) == 0)
            return (int)i;
    }
    return -1;
}
