#include "libexport/report.h"

#include "libexport/measures.h"
#include "libquery/binaries.h"
#include "libquery/filter.h"
#include "libutil/clock.h"

/* In a call graph -i and -e pick blocks: dropping samples would falsify the arcs of the others. */
static bool symbols_pick_rows(const struct op_report *report)
{
    return report->rows_options.inclusive && !(report->view->traits & OP_VIEW_STACKS);
}

static int select_side(struct op_report *report, bool old, struct op_error *error)
{
    struct op_spec borrowed = old ? report->old_spec : report->spec;
    if (symbols_pick_rows(report)) {
        borrowed.values[OP_SPEC_INCLUDE_SYMBOLS].count = 0;
        borrowed.values[OP_SPEC_EXCLUDE_SYMBOLS].count = 0;
    }
    struct op_grouping grouping = report->grouping;
    if (!old && (report->view->traits & OP_VIEW_TIMELINE)) {
        report->timeline = (struct op_timeline){
            .selection = &report->selection, .tree = {.query = report->query, .by = &report->by}};
        grouping.visit = op_timeline_add;
        grouping.context = &report->timeline;
    }
    struct op_selection *selection = old ? &report->old : &report->selection;
    int status = report->over_time
                     ? op_series_select(&report->series, report->query, &borrowed, &grouping,
                                        selection, error)
                     : op_query_select(report->query, &borrowed, &grouping, selection, error);
    if (status == -ENOMEM)
        return op_fail_memory(error);
    if (status && report->differential && error)
        return op_fail(error, status, "%s side: %s", old ? "old" : "new", error->text);
    return status;
}

static bool has_two_axes(const struct op_report *report)
{
    const struct op_column *columns = report->selection.columns.items;
    return report->query_options.split && (report->view->traits & OP_VIEW_COLUMNS) &&
           columns[0].event != columns[report->selection.columns.count - 1].event;
}

/*
 * Reading with addresses is slower, and pays only where many samples lie in code without known
 * bounds: a debug file may name it, or the add_mapping line has to pick from a vast region.
 */
static bool would_gain_from_addresses(const struct op_report *report)
{
    const struct op_profile *profile = report->query->profile;
    double percent = 0;
    if (!(report->grouping.keys & (OP_BY_LEAF | OP_BY_STACK)) || report->over_time)
        return false;
    for (size_t i = 0; i < report->selection.counts.count; i++) {
        const struct op_count *count = &report->selection.counts.items[i];
        uint32_t frame =
            profile->stacks.items[op_query_skip_inlined(report->query, count->stack)].frame;
        const struct op_profile_symbol *symbol =
            &profile->symbols.items[profile->frames.items[frame].symbol];
        if (symbol->named || symbol->address)
            continue;
        const struct op_profile_image *image = &profile->images.items[symbol->image];
        const struct op_binary *binary =
            !report->query_options.stored_names && image->type == OP_IMAGE_FILE
                ? op_query_binary(report->query, symbol->image)
                : NULL;
        if (image->end - image->start > OP_RANGE_SIZE_LIMIT ||
            (binary && binary->source && op_source_debug_path(binary->source)))
            percent += op_count_percent(&report->selection, count);
    }
    return percent >= 0.5;
}

static void free_result(struct op_report *report)
{
    op_timeline_free(&report->timeline);
    op_series_free(&report->series);
    op_selection_free(&report->selection);
    op_selection_free(&report->old);
    op_query_destroy(report->query);
}

/* Discards any earlier result, and selects with the current options. */
static int select_new_side(struct op_report *report, struct op_error *error)
{
    free_result(report);
    report->query = op_query_create(&report->query_options);
    if (!report->query)
        return op_fail_memory(error);
    return select_side(report, false, error);
}

static int check_picked_rows(const struct op_report *report, struct op_error *error)
{
    for (size_t i = 0; i < report->selection.counts.count; i++)
        for (uint32_t stack = report->selection.counts.items[i].stack; stack;
             stack = report->query->profile->stacks.items[stack].caller) {
            const struct op_function *function =
                &report->query->functions.items[op_query_leaf(report->query, stack)];
            if (op_filter_symbol(&report->spec, function->name, function->raw_name) == OP_PASSES)
                return 0;
        }
    struct op_buffer filter = {0};
    op_spec_describe(&report->spec,
                     op_spec_has(&report->spec, OP_SPEC_INCLUDE_SYMBOLS) ? OP_SPEC_INCLUDE_SYMBOLS
                                                                         : OP_SPEC_EXCLUDE_SYMBOLS,
                     &filter);
    op_error_format(error, 0, "no function is left by %s; opreport --inclusive lists them all",
                    op_buffer_text(&filter));
    op_buffer_free(&filter);
    return -ENODATA;
}

static int select_old_side(struct op_report *report, struct op_error *error)
{
    int status = select_side(report, true, error);
    /* In a table of rates, time that was recorded without any sample is a rate of 0. */
    if (status == -ENODATA && report->absolute && report->old.recorded.total &&
        !(report->view->traits & OP_VIEW_STACKS))
        return 0;
    if (status)
        return status;
    bool in_common = false;
    for (size_t i = 0; i < report->selection.columns.count; i++)
        in_common |= op_report_old_total(report, i) != 0;
    if (!in_common)
        return op_fail(error, -ENODATA,
                       "the two sides have no %s in common, so they cannot be compared",
                       report->query_options.split ? "column" : "event");
    if ((report->view->traits & OP_VIEW_TIMELINE) && !op_report_old_total(report, 0))
        return op_fail(error, -ENODATA,
                       "the old side has no %s; choose an event of both with event:",
                       op_report_event(report, 0)->info.name);
    return 0;
}

int op_report_select(struct op_report *report, struct op_error *error)
{
    struct op_query_options *options = &report->query_options;
    /* Every pass counts relative times from one moment. */
    if (!report->spec.now)
        report->spec.now = op_clock_read(CLOCK_REALTIME);
    /* The new side goes first, so that its paths and addresses are the ones shown. */
    int status = select_new_side(report, error);
    if (status)
        return status;
    if (options->detail == OP_KEEP_SYMBOLS && would_gain_from_addresses(report)) {
        options->detail = OP_KEEP_ADDRESSES;
        status = select_new_side(report, error);
    }
    if (!status && has_two_axes(report)) {
        if (!report->implied_split)
            return op_fail(
                error, -EINVAL,
                "columns go by event or by --split, not both; choose an event with event:%s",
                op_report_event(report, 0)->info.name);
        options->split = OP_SPLIT_NONE;
        status = select_new_side(report, error);
    }
    if (!status && report->differential)
        status = select_old_side(report, error);
    else if (!status && symbols_pick_rows(report))
        status = check_picked_rows(report, error);
    if (!status && (report->view->traits & OP_VIEW_TIMELINE) &&
        op_timeline_finish(&report->timeline, report->rows_options.old))
        return op_fail_memory(error);
    return status;
}

void op_report_free(struct op_report *report)
{
    free_result(report);
    op_keys_free(&report->by);
    op_spec_free(&report->spec);
    op_spec_free(&report->old_spec);
}

static void add_timeline_notices(const struct op_report *report, struct op_notices *notices)
{
    char step[OP_NUMBER_TEXT];
    if (report->grouping.slice && report->series.step != report->grouping.slice)
        op_notices_add(notices,
                       "a step is %s, and not as --slice asks, because part of this time is stored "
                       "in longer slices: it was thinned or imported",
                       op_duration_text(report->series.step, step));
}

static bool may_lack_idle_time(const struct op_selection *selection)
{
    const struct op_recorded *recorded = &selection->recorded;
    for (size_t i = 1; recorded->lacks_idle_time && i < recorded->stretches.count; i++)
        if (recorded->stretches.items[i].start - recorded->stretches.items[i - 1].end >=
            OP_SECOND / 4)
            return true;
    return false;
}

static void add_partial_events(const struct op_selection *selection, const char *side,
                               struct op_notices *notices)
{
    for (size_t i = 0; i < selection->events.count; i++) {
        const struct op_selected_event *event = &selection->events.items[i];
        if (event->is_partial && event->samples && !op_event_is_level(event))
            op_notices_add(notices,
                           "%snot every recording has %s, which seems idle in the others; for its "
                           "own rates, select it with event:%s",
                           side, event->info.name, event->info.name);
    }
}

static void add_rate_notices(const struct op_report *report, struct op_notices *notices)
{
    add_partial_events(&report->selection, report->differential ? "new side: " : "", notices);
    add_partial_events(&report->old, "old side: ", notices);
    if (may_lack_idle_time(&report->selection) || may_lack_idle_time(&report->old))
        op_notices_add(notices, "this profile is from a release that did not store idle time, "
                                "which so counts as not recorded; rates may be too high");
    if (report->differential && !report->old.samples)
        op_notices_add(notices, "old side: its time was recorded, but no sample is selected");
}

/* Without a key for code, the stacks of the counts say nothing. */
static void add_code_notices(const struct op_report *report, struct op_notices *notices)
{
    const struct op_selection *selection = &report->selection;
    unsigned keys = report->grouping.keys;
    /* Rows for loading into other tools are useful without stacks too. */
    bool shows_stacks = (keys & OP_BY_STACK) && (selection->has_stacks || !report->view->stream);
    if (shows_stacks || (!selection->has_stacks && op_spec_filters_stacks(&report->spec)))
        op_notices_of_stacks(notices, report->query, selection);
    if (!(keys & (OP_BY_LEAF | OP_BY_STACK)))
        return;
    if (report->inline_frames && !report->query_options.stored_names)
        op_notices_of_inlining(notices, report->query, selection);
    if (keys & OP_BY_APP)
        op_notices_of_unnamed_code(notices, report->query, selection);
    if (!report->query_options.stored_names)
        op_notices_of_unnamed_files(notices, report->query, selection);
}

void op_report_notices(const struct op_report *report, struct op_notices *notices)
{
    const struct op_selection *selection = &report->selection;
    op_notices_of_recording(notices, report->query, selection,
                            report->differential ? "new side: " : "");
    if (report->differential)
        op_notices_of_recording(notices, report->query, &report->old, "old side: ");
    const struct op_selected_event *first = op_report_event(report, 0);
    const struct op_selected_event *last = op_report_event(report, selection->columns.count - 1);
    if ((report->view->traits & OP_VIEW_ONE_EVENT) && first != last)
        op_notices_add(notices, "this view shows one event, %s; choose another with event:%s",
                       first->info.name, last->info.name);
    for (size_t i = 0; i < selection->events.count; i++)
        if (selection->events.items[i].mixed_rates)
            op_notices_add(
                notices,
                "%s was sampled at different rates; shares go by weight and are right, but "
                "the numbers of samples do not compare",
                selection->events.items[i].info.name);
    if (report->absolute)
        add_rate_notices(report, notices);
    if (report->over_time)
        add_timeline_notices(report, notices);
    add_code_notices(report, notices);
}

int op_report_rows(const struct op_report *report, enum op_row_level level, struct op_rows *rows)
{
    struct op_rows_options options = report->rows_options;
    options.level = level;
    return op_rows_build(rows, report->query, &report->selection, &options);
}

uint64_t op_report_old_total(const struct op_report *report, size_t column)
{
    int old = op_selection_find_column(&report->old, op_report_event(report, column)->info.name,
                                       report->selection.columns.items[column].part);
    return old < 0 ? 0 : report->old.columns.items[old].weight;
}

bool op_report_shows(const struct op_report *report, const struct op_rows *rows,
                     const struct op_row *row)
{
    const struct op_function *function = op_row_function(rows, row);
    if (symbols_pick_rows(report) &&
        op_filter_symbol(&report->spec, function->name, function->raw_name) != OP_PASSES)
        return false;
    for (size_t i = 0; i < report->selection.columns.count; i++) {
        const struct op_cell *cell = &row->cells[i];
        uint64_t weight = report->inclusive ? cell->inclusive.weight : cell->self.weight;
        uint64_t old = report->inclusive ? cell->old_inclusive.weight : cell->old_self.weight;
        if (op_percent(weight, report->selection.columns.items[i].weight) >= report->threshold ||
            (old && op_percent(old, op_report_old_total(report, i)) >= report->threshold))
            return true;
    }
    return false;
}

bool op_report_shows_point(const struct op_report *report, const struct op_point *point)
{
    uint64_t whole = report->selection.columns.items[point->column].weight;
    return !point->group || op_percent(point->group_weight, whole) >= report->threshold;
}
