#include "libquery/reading.h"

#include <inttypes.h>

#include "libquery/binaries.h"
#include "libquery/filter.h"
#include "libquery/inlined.h"
#include "libquery/live_heap.h"
#include "libquery/naming.h"
#include "libquery/times.h"
#include "libquery/wall.h"
#include "libsession/control/client.h"
#include "libsession/format/thinned.h"
#include "libutil/clock.h"

/* A refusal is remembered, so that an empty selection can name the filter that caused it. */
static bool passes(struct op_reading *reading, enum op_spec_key key)
{
    if (key != OP_PASSES)
        reading->last_refusal = OP_MAX(reading->last_refusal, (int)key);
    return key == OP_PASSES;
}

static enum op_spec_key filter_thread(struct op_reading *reading, uint32_t id)
{
    if (id < reading->thread_results.count && reading->thread_results.items[id])
        return reading->thread_results.items[id] - 1;
    const struct op_profile *profile = reading->query->profile;
    const struct op_profile_thread *thread = &profile->threads.items[id];
    enum op_spec_key key =
        op_filter_thread(reading->spec, &profile->runs.items[thread->run], thread);
    /* Without memory, the filters merely run again the next time. */
    while (reading->thread_results.count <= id)
        if (!OP_ARRAY_PUSH(&reading->thread_results))
            return key;
    reading->thread_results.items[id] = (uint8_t)(key + 1);
    return key;
}

/* Applies the filters that follow those on the thread. */
static enum op_spec_key filter_samples(const struct op_spec *spec, const struct op_profile *profile,
                                       const struct op_profile_group *group)
{
    const struct op_run_info *run = &profile->runs.items[profile->threads.items[group->thread].run];
    struct op_event_info event = op_reported_event(spec, run, &profile->events.items[group->event]);
    enum op_spec_key key = op_filter_event(spec, &event);
    if (key == OP_PASSES && !op_filter_allows(spec, OP_SPEC_CPU, group->cpu))
        return OP_SPEC_CPU;
    return key == OP_PASSES ? op_filter_state(spec, group->state) : key;
}

static bool wants(void *context, const struct op_profile_group *group)
{
    struct op_reading *reading = context;
    return passes(reading, filter_thread(reading, group->thread)) &&
           passes(reading, filter_samples(reading->spec, reading->query->profile, group));
}

/* This must agree with wants(). Other threads call it, so it only reads the specification. */
static bool admits(void *context, const struct op_profile *profile,
                   const struct op_profile_group *group)
{
    const struct op_spec *spec = ((const struct op_reading *)context)->spec;
    const struct op_profile_thread *thread = &profile->threads.items[group->thread];
    return op_filter_thread(spec, &profile->runs.items[thread->run], thread) == OP_PASSES &&
           filter_samples(spec, profile, group) == OP_PASSES;
}

/* Returns the omissions that would take away what a filter tests. */
static unsigned needed_by_filters(const struct op_reading *reading)
{
    const struct op_spec *spec = reading->spec;
    bool tests_process = op_spec_has(spec, OP_SPEC_TGID) || op_spec_has(spec, OP_SPEC_COMM);
    return (op_spec_has(spec, OP_SPEC_CPU) ? OP_WITHOUT_CPU : 0) |
           (op_spec_has(spec, OP_SPEC_TID) ? OP_WITHOUT_TID : 0) |
           (tests_process ? OP_WITHOUT_PROCESS : 0) |
           (reading->filters_leaves || op_spec_filters_stacks(spec) ? OP_WITHOUT_CODE : 0);
}

static void warn(void *context, const char *text)
{
    op_query_warn(((struct op_reading *)context)->query, text);
}

/* Passes on what the recorder had to say, unless it is about a process that tgid: leaves out. */
static void pass_on_notice(void *context, uint32_t pid, const char *text)
{
    struct op_reading *reading = context;
    if (!reading->tells_threads_apart && !strcmp(text, OP_BUSY_MINUTE_NOTICE))
        return;
    if ((pid && !op_filter_allows(reading->spec, OP_SPEC_TGID, pid)) ||
        !op_notice_is_selected(reading->spec, text) ||
        op_table_get(&reading->notices, (uintptr_t)text, 0))
        return;
    (void)op_table_put(&reading->notices, (uintptr_t)text, 0, 1);
    op_query_warn(reading->query, text);
}

static void show_progress(void *context, size_t segments_done, size_t segments)
{
    const struct op_query_options *options = &((struct op_reading *)context)->query->options;
    if (options->progress)
        options->progress(options->context, segments_done, segments);
}

static uint32_t add_inlined(void *context, uint32_t stack, uint64_t address)
{
    return op_inlined_extend(((struct op_reading *)context)->query, stack, address);
}

static void add_summary(struct op_profile_summary *all, const struct op_profile_summary *one)
{
    all->segments += one->segments;
    if (one->first_time && (!all->first_time || one->first_time < all->first_time))
        all->first_time = one->first_time;
    all->last_time = OP_MAX(all->last_time, one->last_time);
    for (int i = 0; i < OP_COUNTER_COUNT; i++)
        all->counters[i] += one->counters[i];
}

int op_reading_run(struct op_reading *reading, struct op_profile_visitor visitor,
                   struct op_error *error)
{
    struct op_query *query = reading->query;
    visitor.context = reading;
    visitor.wants = wants;
    visitor.admits = admits;
    visitor.method = query->options.method;
    visitor.warning = warn;
    visitor.notice = pass_on_notice;
    visitor.progress = show_progress;
    visitor.frames = query->options.frames;
    visitor.inlined_frames = query->options.inlining != OP_INLINE_NONE;
    visitor.add_inlined = query->options.inlining == OP_INLINE_ALL ? add_inlined : NULL;
    visitor.leaves_only &= !op_spec_filters_stacks(reading->spec);
    reading->last_refusal = -1;
    for (int key = OP_SPEC_IMAGE; key < OP_SPEC_STACK; key++)
        reading->filters_leaves |= op_spec_has(reading->spec, key);
    visitor.omits &= ~needed_by_filters(reading);
    reading->tells_threads_apart = ~visitor.omits & (OP_WITHOUT_TID | OP_WITHOUT_CPU);

    int status = op_spec_bounds(reading->spec, &visitor.since, &visitor.until, error);
    if (!status)
        status = op_wall_check(reading->spec, error);
    if (!status)
        status = op_folders_find(reading->spec, &reading->folders, error);
    if (!status && op_binaries_search(query, reading->spec))
        status = op_fail_memory(error);
    bool long_past =
        visitor.until && visitor.until + 60 * OP_SECOND < op_clock_read(CLOCK_REALTIME);
    bool flush = !query->options.no_flush && !long_past;
    for (size_t i = 0; i < reading->folders.list.count && !status; i++) {
        const struct op_folder *folder = &reading->folders.list.items[i];
        struct op_profile_summary summary = {0};
        struct op_error problem;
        if (flush && op_folder_flush(folder, &problem))
            warn(reading, problem.text);
        status =
            op_read_with_live_heap(query, reading->spec, folder->path, &visitor, &summary, error);
        add_summary(&reading->summary, &summary);
    }
    if (!status && op_naming_catch_up(query))
        return op_fail_memory(error);
    return status;
}

int op_reading_extent(struct op_query *query, const struct op_spec *spec, struct op_stretch *extent,
                      struct op_error *error)
{
    struct op_folders folders = {0};
    struct op_profile_summary all = {0};
    int status = op_folders_find(spec, &folders, error);
    for (size_t i = 0; i < folders.list.count && !status; i++) {
        struct op_profile_summary summary = {0};
        status = op_profile_read(
            query->profile, folders.list.items[i].path,
            &(struct op_profile_visitor){.since = UINT64_MAX, .method = query->options.method},
            &summary, error);
        add_summary(&all, &summary);
    }
    op_folders_free(&folders);
    *extent = (struct op_stretch){all.first_time, all.last_time};
    return status;
}

void op_reading_free(struct op_reading *reading)
{
    op_folders_free(&reading->folders);
    OP_ARRAY_FREE(&reading->thread_results);
    op_table_free(&reading->leaf_results);
    op_stack_filter_free(&reading->stack_filter);
    op_table_free(&reading->notices);
}

static bool keeps_leaf(struct op_reading *reading, const char *app, uint32_t stack)
{
    const struct op_profile *profile = reading->query->profile;
    if (reading->query->options.inlining == OP_INLINE_STORED)
        stack = op_query_skip_inlined(reading->query, stack);
    uint32_t id = op_query_leaf(reading->query, stack);
    uint32_t symbol = profile->frames.items[profile->stacks.items[stack].frame].symbol;
    uint64_t leaf = (uint64_t)id << 32 | symbol;
    uint64_t known = op_table_get(&reading->leaf_results, (uintptr_t)app, leaf);
    if (known)
        return known - 1 == OP_PASSES;

    const struct op_function *function = &reading->query->functions.items[id];
    const char *image = profile->images.items[profile->symbols.items[symbol].image].path;
    enum op_spec_key key = op_filter_image(reading->spec, app, image);
    if (key == OP_PASSES)
        key = op_filter_symbol(reading->spec, function->name, function->raw_name);
    (void)op_table_put(&reading->leaf_results, (uintptr_t)app, leaf, key + 1);
    return passes(reading, key);
}

bool op_reading_keeps(struct op_reading *reading, const char *app, uint32_t stack)
{
    return stack && (!reading->filters_leaves || keeps_leaf(reading, app, stack)) &&
           (!op_spec_filters_stacks(reading->spec) ||
            passes(reading,
                   op_filter_stack(&reading->stack_filter, reading->query, reading->spec, stack)));
}

/* Returns why a filter may have matched less than the user expects, in brackets, or "". */
static const char *hint_for_refusal(const struct op_reading *reading)
{
    const struct op_profile *profile = reading->query->profile;
    bool has_stacks = false, has_waits = false;
    for (size_t i = 0; i < profile->runs.count; i++) {
        const struct op_run_info *run = &profile->runs.items[i];
        has_stacks |= run->has_stacks;
        for (size_t j = 0; j < run->event_count; j++)
            has_waits |= strcmp(run->events[j].name, "off-cpu") == 0;
    }
    if (reading->last_refusal == OP_SPEC_EVENT &&
        op_filter_lists(reading->spec, OP_SPEC_EVENT, "wall"))
        return " (it is recorded with --events wall)";
    if (reading->last_refusal == OP_SPEC_CONTAINER)
        return " (opreport --by container lists them)";
    if (reading->last_refusal == OP_SPEC_STATE && !has_waits)
        return " (waits are recorded only with --events wall or off-cpu)";
    if (reading->last_refusal != OP_SPEC_STACK)
        return "";
    if (!has_stacks)
        return " (callers are recorded only with operf -g or oprofiled --callgraph)";
    return reading->query->options.inlining == OP_INLINE_ALL
               ? ""
               : " (an inlined function matches only with --inline)";
}

static const char *hint_for_time(const struct op_reading *reading, struct op_stretch bounds,
                                 uint64_t recorded)
{
    const struct op_profile_summary *summary = &reading->summary;
    if (recorded)
        return " (that time was recorded, and idle)";
    if (!bounds.end || bounds.end > summary->last_time)
        return op_folders_have_recorder(reading->spec, op_daemon_is_sampling)
                   ? " (the recorder has stored none yet)"
                   : "";
    return bounds.start >= summary->first_time ? " (nothing was recorded then)" : "";
}

int op_reading_explain_nothing(const struct op_reading *reading, uint64_t recorded,
                               struct op_error *error)
{
    const struct op_profile_summary *summary = &reading->summary;
    char first[OP_TIME_TEXT], last[OP_TIME_TEXT];
    uint64_t since = 0, until = 0;
    (void)op_spec_bounds(reading->spec, &since, &until, NULL);

    if ((reading->last_refusal < 0 || reading->last_refusal == OP_SPEC_EVENT) &&
        op_explain_empty_heap(reading->query, reading->spec, error))
        return -ENODATA;

    struct op_buffer text = {0};
    op_buffer_printf(&text, "no samples");
    if (reading->last_refusal >= 0) {
        op_buffer_printf(&text, " are left by ");
        op_spec_describe(reading->spec, reading->last_refusal, &text);
        op_buffer_printf(&text, "%s", hint_for_refusal(reading));
    }
    if (summary->first_time && since)
        op_buffer_printf(&text, " with --since %s", op_time_format(since, first));
    if (summary->first_time && until)
        op_buffer_printf(&text, " %s --until %s", since ? "and" : "with",
                         op_time_format(until, last));
    if (reading->last_refusal < 0)
        op_buffer_printf(&text, "%s",
                         hint_for_time(reading, (struct op_stretch){since, until}, recorded));
    uint64_t lost = op_samples_lost(summary->counters);
    if (reading->last_refusal < 0 && lost)
        op_error_format(error, 0,
                        "no samples in %s; %" PRIu64 " were lost, see the log in samples/",
                        reading->folders.list.items[0].path, lost);
    else if (reading->last_refusal < 0 && !(summary->first_time && (since || until)))
        op_error_format(error, 0, "no samples in %s; was anything busy while it recorded?",
                        reading->folders.list.items[0].path);
    else
        op_error_format(error, 0, "%.400s; the session covers %s to %s", op_buffer_text(&text),
                        op_time_format(summary->first_time, first),
                        op_time_format(summary->last_time + OP_SECOND - 1, last));
    op_buffer_free(&text);
    return -ENODATA;
}
