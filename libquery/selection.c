/*
 * A day of recording yields tens of millions of sums, so the inner loop hashes nothing. A bucket is
 * a group within a column. Nearly every stack is only ever seen in one bucket, so the sum for a
 * stack's first bucket lies in an array indexed by stack, and only other buckets use a hash table.
 * The image and symbol filters run at the end, when there are far fewer counts to test.
 */
#include "libquery/selection.h"

#include "libquery/filter.h"
#include "libquery/naming.h"
#include "libquery/reading.h"
#include "libquery/wall.h"
#include "libutil/clock.h"
#include "libutil/prefetch.h"
#include "libutil/sort.h"

/* The inner loop prefetches this many sums ahead. */
enum {
    LOOKAHEAD = 24
};

struct bucket {
    const struct op_group *group;
    const char *app; /* the image filters need it, whether or not it is a key */
    uint32_t event, part;
};

/* Until the end of the pass, a count's `column` holds its bucket's id plus one. */
struct selector {
    struct op_reading reading; /* first, because the callbacks get it as their context */
    struct op_grouping grouping;
    struct op_selection *selection; /* its counts begin as the array indexed by stack */
    struct op_error *error;
    struct op_intern buckets;
    uint64_t time;                  /* of the slice that is being read, with OP_BY_TIME */
    struct op_table recent_buckets; /* (thread and CPU; event, state and part) in that slice */
    OP_ARRAY(struct op_count) others;
    struct op_table other_ids;              /* (bucket, stack) */
    OP_ARRAY(struct op_profile_count) kept; /* what the grouping's visitor is shown */
    struct op_table event_counters;         /* (the profile's event, counter) */
    struct op_table counted_runs;           /* those whose time is in `recorded` */
    bool lacks_memory, has_too_many_groups;
};

static const struct bucket *bucket_at(const struct selector *selector, uint32_t id_plus_one)
{
    return selector->buckets.copies.items[id_plus_one - 1];
}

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

/* One run may sample an event at two rates. Those stay apart, and the nth of one run is merged with
 * the nth of another. */
static size_t rank_among_same_events(const struct selector *selector, const struct op_run_info *run,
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
    size_t rank = rank_among_same_events(selector, run, event);
    for (size_t i = 0; i < selection->events.count; i++) {
        struct op_selected_event *known = &selection->events.items[i];
        if (is_same_event(selector, &known->info, event) &&
            (has_same_rate(&known->info, event) || !rank--)) {
            known->mixed_rates |= !has_same_rate(&known->info, event);
            known->count_weight = OP_MIN(known->count_weight, event->period);
            return (int)i;
        }
    }
    struct op_selected_event added = {.info = *event, .count_weight = event->period};
    return OP_ARRAY_APPEND(&selection->events, added) ?: (int)selection->events.count - 1;
}

static const char *label_value(const struct op_run_info *run, const char *key)
{
    for (size_t i = 0; i < run->label_count; i++)
        if (strcmp(run->labels[i].key, key) == 0)
            return run->labels[i].value;
    return "";
}

/* Returns NULL for lack of memory. The profile has one copy of each string, so bytes compare. */
static const struct op_group *find_group(struct selector *selector,
                                         const struct op_profile_group *samples)
{
    static const char none[] = "";
    struct op_query *query = selector->reading.query;
    const struct op_profile_thread *thread = &query->profile->threads.items[samples->thread];
    const struct op_run_info *run = &query->profile->runs.items[thread->run];
    unsigned keys = selector->grouping.keys;
    struct op_group group = {
        .app = keys & OP_BY_APP ? op_naming_app(query, thread->app) : none,
        .comm = keys & OP_BY_COMM ? thread->command : none,
        .cgroup = keys & OP_BY_CGROUP ? thread->cgroup : none,
        .container = keys & OP_BY_CONTAINER ? thread->container : none,
        .host = keys & OP_BY_HOST ? run->host : none,
        .state = keys & OP_BY_STATE ? op_state_name(samples->state) : none,
        .image = none,
        .symbol = none,
        .time = selector->time,
        .tgid = keys & OP_BY_TGID ? thread->pid : 0,
        .tid = keys & OP_BY_TID ? thread->tid : 0,
        .cpu = keys & OP_BY_CPU ? samples->cpu : 0,
        .thread = keys & OP_BY_THREAD ? samples->thread : 0,
    };
    const char *const *labels = selector->grouping.labels;
    for (size_t i = 0; i < OP_LABEL_KEY_LIMIT && labels[i]; i++)
        if (!(group.labels[i] = op_query_string(query, label_value(run, labels[i]))))
            return NULL;
    return group.app ? op_intern_bytes(&query->groups, &group, sizeof group) : NULL;
}

/* A grouping over time that grows too large fails as if for lack of memory, until the pass ends. */
static bool exceeds_limit(struct selector *selector, size_t groups)
{
    selector->has_too_many_groups |=
        (selector->grouping.keys & OP_BY_TIME) && groups >= OP_TIMED_GROUP_LIMIT;
    return selector->has_too_many_groups;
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
    /* All of the run's events are added at once, so that they keep the recorder's order. */
    const struct op_spec *spec = selector->reading.spec;
    struct op_event_info info;
    for (size_t i = 0; i < run->event_count; i++) {
        info = op_reported_event(spec, run, &run->events[i]);
        if (op_filter_event(spec, &info) == OP_PASSES && find_event(selector, run, &info) < 0)
            return 0;
    }
    info = op_reported_event(spec, run, &profile->events.items[group->event]);
    int event = find_event(selector, run, &info);
    struct bucket bucket = {find_group(selector, group), thread->app, (uint32_t)event, part};
    if (event < 0 || !bucket.group)
        return 0;
    int64_t id = op_intern_id(&selector->buckets, &bucket, sizeof bucket);
    return id < 0 || exceeds_limit(selector, (size_t)id) ? 0 : (uint32_t)id + 1;
}

static uint32_t find_bucket(void *context, const struct op_profile_group *group)
{
    struct selector *selector = context;
    struct op_selection *selection = selector->selection;
    if (!selection->first_time || group->time < selection->first_time)
        selection->first_time = group->time;
    selection->last_time = OP_MAX(selection->last_time, group->time + group->duration);
    selection->longest_slice = OP_MAX(selection->longest_slice, group->longest_slice);

    const struct op_query *query = selector->reading.query;
    const struct op_profile_thread *thread = &query->profile->threads.items[group->thread];
    uint32_t parts[] = {
        [OP_SPLIT_CPU] = group->cpu, [OP_SPLIT_TGID] = thread->pid, [OP_SPLIT_TID] = thread->tid};
    uint32_t part = parts[query->options.split];
    const struct op_grouping *grouping = &selector->grouping;
    uint64_t time = grouping->keys & OP_BY_TIME
                        ? op_slice_start(group, grouping->slice, grouping->slice_offset)
                        : 0;
    if (time != selector->time)
        op_table_clear(&selector->recent_buckets);
    selector->time = time;
    uint64_t source = (uint64_t)group->thread << 32 | (grouping->keys & OP_BY_CPU ? group->cpu : 0);
    uint64_t column = ((uint64_t)group->event * OP_STATE_COUNT + group->state) << 32 | part;
    uint32_t id = (uint32_t)op_table_get(&selector->recent_buckets, source, column);
    if (id)
        return id;
    id = add_bucket(selector, group, part);
    return !id || op_table_put(&selector->recent_buckets, source, column, id) ? 0 : id;
}

/* Adds a sum to the hashed count of its bucket and `key`. Returns 0 or -ENOMEM. */
static int add_other(struct selector *selector, const struct op_profile_sum *sum, uint32_t key)
{
    uint64_t id = op_table_get(&selector->other_ids, sum->bucket, key);
    if (!id) {
        id = selector->others.count + 1;
        if (exceeds_limit(selector, id) ||
            OP_ARRAY_APPEND(&selector->others,
                            (struct op_count){.column = sum->bucket, .stack = sum->stack}) ||
            op_table_put(&selector->other_ids, sum->bucket, key, id))
            return -ENOMEM;
    }
    selector->others.items[id - 1].samples += sum->samples;
    selector->others.items[id - 1].weight += sum->weight;
    return 0;
}

/* Without a key for code, a bucket's stacks merge into one count, so the filters run first. So they
 * do over time, where all that a bucket has of one leaf is one count. */
static int add_to_buckets(struct selector *selector, const struct op_profile_sum *sums,
                          size_t count)
{
    struct op_query *query = selector->reading.query;
    bool by_leaf = selector->grouping.keys & OP_BY_LEAF;
    int status = op_naming_catch_up(query);
    for (size_t i = 0; i < count && !status; i++)
        if (op_reading_keeps(&selector->reading, bucket_at(selector, sums[i].bucket)->app,
                             sums[i].stack))
            status = add_other(selector, &sums[i],
                               by_leaf ? query->profile->stacks.items[sums[i].stack].frame : 0);
    return status ? op_fail_memory(selector->error) : 0;
}

static int add_sums(void *context, const struct op_profile_sum *sums, size_t sum_count)
{
    struct selector *selector = context;
    struct op_selection *selection = selector->selection;
    unsigned keys = selector->grouping.keys;
    if (!(keys & OP_BY_STACK) && (!(keys & OP_BY_LEAF) || (keys & OP_BY_TIME)))
        return add_to_buckets(selector, sums, sum_count);
    while (selection->counts.count < selector->reading.query->profile->stacks.count)
        if (!OP_ARRAY_PUSH(&selection->counts))
            return op_fail_memory(selector->error);
    for (size_t i = 0; i < sum_count; i++) {
        if (i + LOOKAHEAD < sum_count)
            op_prefetch(&selection->counts.items[sums[i + LOOKAHEAD].stack]);
        const struct op_profile_sum *sum = &sums[i];
        struct op_count *count = &selection->counts.items[sum->stack];
        if (!count->column || count->column == sum->bucket) {
            count->column = sum->bucket;
            count->stack = sum->stack;
            count->samples += sum->samples;
            count->weight += sum->weight;
        } else if (add_other(selector, sum, sum->stack)) {
            return op_fail_memory(selector->error);
        }
    }
    return 0;
}

/* A grouping with a visitor needs the slices apart, and so takes this slower way. */
static int visit_slice(void *context, const struct op_profile_group *group)
{
    struct selector *selector = context;
    uint32_t id = find_bucket(selector, group);
    if (!id || op_naming_catch_up(selector->reading.query) ||
        OP_ARRAY_RESERVE(&selector->kept, group->count))
        return op_fail_memory(selector->error);
    const struct bucket *bucket = bucket_at(selector, id);
    struct op_profile_group kept = *group;
    kept.counts = selector->kept.items;
    kept.count = 0;
    for (size_t i = 0; i < group->count; i++) {
        const struct op_profile_count *count = &group->counts[i];
        struct op_profile_sum sum = {.bucket = id,
                                     .stack = count->stack,
                                     .samples = count->samples,
                                     .weight = count->weight};
        if (!op_reading_keeps(&selector->reading, bucket->app, count->stack))
            continue;
        if (add_sums(selector, &sum, 1))
            return -ENOMEM;
        selector->kept.items[kept.count++] = *count;
    }
    const struct op_grouping *grouping = &selector->grouping;
    return kept.count ? grouping->visit(grouping->context, &kept, bucket->group, bucket->event) : 0;
}

static bool could_select(const struct op_spec *spec, const struct op_run_info *run)
{
    for (size_t i = 0; i < run->event_count; i++) {
        struct op_event_info event = op_reported_event(spec, run, &run->events[i]);
        if (op_filter_event(spec, &event) == OP_PASSES)
            return op_filter_run(spec, run) == OP_PASSES;
    }
    return false;
}

static void add_recorded(void *context, uint32_t run, uint64_t time, uint64_t duration)
{
    struct selector *selector = context;
    const struct op_reading *reading = &selector->reading;
    const struct op_run_info *info = &reading->query->profile->runs.items[run];
    if (!op_table_get(&selector->counted_runs, run, 0)) {
        if (!could_select(reading->spec, info))
            return;
        selector->selection->recorded.lacks_idle_time |= info->lacks_idle_time;
        selector->lacks_memory |= op_table_put(&selector->counted_runs, run, 0, 1) != 0;
    }
    selector->lacks_memory |= op_recorded_add(&selector->selection->recorded, time, duration) != 0;
}

static bool is_in_all_runs(const struct selector *selector, const struct op_event_info *event)
{
    const struct op_profile *profile = selector->reading.query->profile;
    for (size_t id = 0; id < profile->runs.count; id++) {
        const struct op_run_info *run = &profile->runs.items[id];
        bool is_missing = op_table_get(&selector->counted_runs, id, 0);
        for (size_t i = 0; i < run->event_count && is_missing; i++) {
            struct op_event_info own =
                op_reported_event(selector->reading.spec, run, &run->events[i]);
            is_missing = !is_same_event(selector, &own, event);
        }
        if (is_missing)
            return false;
    }
    return true;
}

/* Without memory an amount is left out, and only the notice on multiplexing is less exact. */
static void add_event_counter(void *context, uint32_t event, enum op_counter counter,
                              uint64_t amount)
{
    if (amount)
        (void)op_table_add(&((struct selector *)context)->event_counters, event, counter, amount);
}

static void add_event_times(const struct selector *selector, struct op_selected_event *event)
{
    const struct op_profile *profile = selector->reading.query->profile;
    for (size_t i = 0; i < profile->events.count; i++)
        if (is_same_event(selector, &profile->events.items[i], &event->info)) {
            event->time_enabled +=
                op_table_get(&selector->event_counters, i, OP_COUNTER_TIME_ENABLED);
            event->time_running +=
                op_table_get(&selector->event_counters, i, OP_COUNTER_TIME_RUNNING);
        }
}

static bool is_selected(struct selector *selector, const struct op_count *count)
{
    return count->samples &&
           op_reading_keeps(&selector->reading, bucket_at(selector, count->column)->app,
                            count->stack);
}

/* Joins the two stores of counts, without those that are empty or that a filter refuses. */
static int gather_counts(struct selector *selector)
{
    struct op_selection *selection = selector->selection;
    op_table_free(&selector->other_ids);
    size_t kept = 0;
    for (size_t i = 0; i < selection->counts.count; i++)
        if (is_selected(selector, &selection->counts.items[i]))
            selection->counts.items[kept++] = selection->counts.items[i];
    selection->counts.count = kept;
    for (size_t i = 0; i < selector->others.count; i++)
        if (is_selected(selector, &selector->others.items[i]) &&
            OP_ARRAY_APPEND(&selection->counts, selector->others.items[i]))
            return -ENOMEM;
    OP_ARRAY_TRIM(&selection->counts);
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
        const struct bucket *bucket = bucket_at(selector, selection->counts.items[i].column);
        if (find_column(selection, bucket))
            continue;
        if (selection->columns.count == OP_COLUMN_LIMIT)
            return op_fail(selector->error, -E2BIG,
                           "that makes more than %d columns; choose some with cpu:, tgid: or tid:",
                           OP_COLUMN_LIMIT);
        if (OP_ARRAY_APPEND(&selection->columns,
                            (struct op_column){.event = bucket->event, .part = bucket->part}))
            return op_fail_memory(selector->error);
        OP_ARRAY_SORT(&selection->columns, compare_columns);
    }
    return 0;
}

/* On entry, `count_weight` is the shortest period that a run asked for. */
static void find_period(struct op_selected_event *event)
{
    bool is_fixed = !event->mixed_rates && event->weight == event->samples * event->info.period;
    bool is_clock = op_event_is_clock(event);
    event->period = is_fixed ? event->info.period : 0;
    if (is_clock && !event->count_weight && event->samples)
        event->count_weight = event->weight / event->samples;
    if (!event->count_weight || !(is_fixed || is_clock))
        event->count_weight = 1;
    if (op_event_has_waits(event))
        event->count_weight = OP_MILLISECOND / 1000;
}

static int add_totals(struct selector *selector)
{
    struct op_selection *selection = selector->selection;
    for (size_t i = 0; i < selection->counts.count; i++) {
        struct op_count *count = &selection->counts.items[i];
        const struct bucket *bucket = bucket_at(selector, count->column);
        struct op_column *column = find_column(selection, bucket);
        count->group = op_group_with_leaf(selector->reading.query, bucket->group,
                                          selector->grouping.keys, count->stack);
        if (!count->group)
            return op_fail_memory(selector->error);
        count->column = (uint32_t)(column - selection->columns.items);
        column->samples += count->samples;
        column->weight += count->weight;
        selection->events.items[bucket->event].samples += count->samples;
        selection->events.items[bucket->event].weight += count->weight;
        selection->samples += count->samples;
    }
    for (size_t i = 0; i < selection->events.count; i++) {
        struct op_selected_event *event = &selection->events.items[i];
        find_period(event);
        add_event_times(selector, event);
        event->is_partial = !is_in_all_runs(selector, &event->info);
    }
    return 0;
}

static int finish(struct selector *selector)
{
    struct op_selection *selection = selector->selection;
    const char *session_dir = selector->reading.folders.list.items[0].session_dir;
    memcpy(selection->counters, selector->reading.summary.counters, sizeof selection->counters);
    op_recorded_finish(&selection->recorded);
    selection->session_dir = session_dir ? strdup(session_dir) : NULL;
    if ((session_dir && !selection->session_dir) || selector->lacks_memory ||
        gather_counts(selector))
        return op_fail_memory(selector->error);
    if (!selection->counts.count)
        return op_reading_explain_nothing(&selector->reading, selection->recorded.total,
                                          selector->error);
    return make_columns(selector) ?: add_totals(selector);
}

/* Returns what the selection does not tell apart, as far as its keys and columns go. */
static unsigned find_omissions(const struct op_query_options *options, unsigned keys)
{
    bool by_cpu = (keys & OP_BY_CPU) || options->split == OP_SPLIT_CPU;
    bool by_tid = (keys & (OP_BY_THREAD | OP_BY_TID)) || options->split == OP_SPLIT_TID;
    bool by_process =
        (keys & (OP_BY_THREAD | OP_BY_TGID | OP_BY_COMM)) || options->split == OP_SPLIT_TGID;
    return (by_cpu ? 0 : OP_WITHOUT_CPU) | (by_tid ? 0 : OP_WITHOUT_TID) |
           (by_process ? 0 : OP_WITHOUT_PROCESS) |
           (options->merge_compilations ? OP_WITHOUT_COMPILATION : 0) |
           (keys & (OP_BY_LEAF | OP_BY_STACK) ? 0 : OP_WITHOUT_CODE);
}

int op_query_select(struct op_query *query, const struct op_spec *spec,
                    const struct op_grouping *grouping, struct op_selection *selection,
                    struct op_error *error)
{
    struct selector selector = {
        .reading = {.query = query, .spec = spec},
        .grouping = grouping ? *grouping : (struct op_grouping){.keys = OP_BY_APP | OP_BY_LEAF},
        .selection = selection,
        .error = error,
    };
    struct op_profile_visitor visitor = {.leaves_only = !(selector.grouping.keys & OP_BY_STACK),
                                         .group = visit_slice,
                                         .bucket = find_bucket,
                                         .recorded = add_recorded,
                                         .event_counter = add_event_counter,
                                         .sums = selector.grouping.visit ? NULL : add_sums};
    if (visitor.sums) {
        visitor.omits = find_omissions(&query->options, selector.grouping.keys);
        visitor.step = selector.grouping.keys & OP_BY_TIME ? selector.grouping.slice : OP_ONE_STEP;
        visitor.step_offset = selector.grouping.slice_offset;
    }
    int status = op_reading_run(&selector.reading, visitor, error);
    if (selector.has_too_many_groups)
        status = op_fail(error, -E2BIG,
                         "that makes more than %d rows; use a longer --slice, fewer keys for --by, "
                         "or a narrower selection",
                         OP_TIMED_GROUP_LIMIT);
    if (!status)
        status = finish(&selector);
    if (status)
        selection->counts.count = 0;
    op_reading_free(&selector.reading);
    op_intern_free(&selector.buckets);
    OP_ARRAY_FREE(&selector.kept);
    OP_ARRAY_FREE(&selector.others);
    op_table_free(&selector.recent_buckets);
    op_table_free(&selector.other_ids);
    op_table_free(&selector.event_counters);
    op_table_free(&selector.counted_runs);
    return status;
}

void op_selection_free(struct op_selection *selection)
{
    OP_ARRAY_FREE(&selection->events);
    OP_ARRAY_FREE(&selection->columns);
    OP_ARRAY_FREE(&selection->counts);
    op_recorded_free(&selection->recorded);
    free(selection->session_dir);
    *selection = (struct op_selection){0};
}

int op_selection_find_column(const struct op_selection *selection, const char *event, uint32_t part)
{
    for (size_t i = 0; i < selection->columns.count; i++)
        if (selection->columns.items[i].part == part &&
            strcmp(op_column_event(selection, i)->info.name, event) == 0)
            return (int)i;
    return -1;
}
