/* opreport: selects samples, and hands them to a view. */
#include <signal.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/report/messages.h"
#include "libexport/report.h"
#include "libquery/binaries.h"
#include "libquery/filter.h"
#include "libutil/clock.h"
#include "libutil/io.h"

/* In a call graph -i and -e pick blocks: dropping samples would falsify the arcs of the others. */
static bool symbols_pick_rows(const struct report *report)
{
    return report->rows_options.inclusive && !(report->view->traits & VIEW_STACKS);
}

static void select_side(struct report *report, const struct op_spec *spec,
                        struct op_selection *selection, const char *side)
{
    struct op_spec borrowed = *spec;
    if (symbols_pick_rows(report)) {
        borrowed.values[OP_SPEC_INCLUDE_SYMBOLS].count = 0;
        borrowed.values[OP_SPEC_EXCLUDE_SYMBOLS].count = 0;
    }
    struct op_error error;
    int status = op_query_select(report->query, &borrowed, selection, &error);
    op_messages_clear_progress(report->query_options.context);
    if (status)
        op_die("%s%s", side, error.text);
}

static bool has_two_axes(const struct report *report)
{
    const struct op_column *columns = report->selection.columns.items;
    return report->query_options.split && (report->view->traits & VIEW_COLUMNS) &&
           columns[0].event != columns[report->selection.columns.count - 1].event;
}

/*
 * Reading with addresses is slower, and pays only where many samples lie in code without known
 * bounds: a debug file may name it, or the add_mapping line has to pick from a vast region.
 */
static bool would_gain_from_addresses(const struct report *report)
{
    const struct op_profile *profile = report->query->profile;
    uint64_t samples = 0;
    for (size_t i = 0; i < report->selection.counts.count; i++) {
        const struct op_count *count = &report->selection.counts.items[i];
        uint32_t frame = profile->stacks.items[count->stack].frame;
        const struct op_profile_symbol *symbol =
            &profile->symbols.items[profile->frames.items[frame].symbol];
        if (symbol->named || symbol->address)
            continue;
        const struct op_profile_image *image = &profile->images.items[symbol->image];
        const struct op_binary *binary = report->symbols && image->type == OP_IMAGE_FILE
                                             ? op_query_binary(report->query, symbol->image)
                                             : NULL;
        if (image->end - image->start > OP_RANGE_SIZE_LIMIT ||
            (binary && binary->source && op_source_debug_path(binary->source)))
            samples += count->samples;
    }
    return op_percent(samples, report->selection.samples) >= 0.5;
}

static void select_new_side(struct report *report)
{
    op_selection_free(&report->selection);
    op_query_destroy(report->query);
    report->query = op_must(op_query_create(&report->query_options));
    select_side(report, &report->spec, &report->selection,
                report->differential ? "new side: " : "");
}

static void check_picked_rows(const struct report *report)
{
    for (size_t i = 0; i < report->selection.counts.count; i++)
        for (uint32_t stack = report->selection.counts.items[i].stack; stack;
             stack = report->query->profile->stacks.items[stack].caller) {
            const struct op_function *function =
                &report->query->functions.items[op_query_leaf(report->query, stack)];
            if (op_filter_symbol(&report->spec, function->name, function->raw_name) == OP_PASSES)
                return;
        }
    struct op_buffer filter = {0};
    op_spec_describe(&report->spec,
                     op_spec_has(&report->spec, OP_SPEC_INCLUDE_SYMBOLS) ? OP_SPEC_INCLUDE_SYMBOLS
                                                                         : OP_SPEC_EXCLUDE_SYMBOLS,
                     &filter);
    op_die("no function is left by %s; opreport --inclusive lists them all",
           op_buffer_text(&filter));
}

static void select_samples(struct report *report)
{
    /* The new side goes first, so that its paths and addresses are the ones shown. */
    select_new_side(report);
    if (report->query_options.detail == OP_KEEP_SYMBOLS && would_gain_from_addresses(report)) {
        report->query_options.detail = OP_KEEP_ADDRESSES;
        select_new_side(report);
    }
    if (has_two_axes(report)) {
        if (!report->implied_split)
            op_die("columns go by event or by --split, not both; choose an event with event:%s",
                   report_event(report, 0)->info.name);
        report->query_options.split = OP_SPLIT_NONE;
        select_new_side(report);
    }
    if (symbols_pick_rows(report) && !report->differential)
        check_picked_rows(report);
    if (!report->differential)
        return;
    select_side(report, &report->old_spec, &report->old, "old side: ");
    for (size_t i = 0; i < report->selection.columns.count; i++)
        if (report_old_total(report, i))
            return;
    op_die("the two sides have no %s in common, so they cannot be compared",
           report->query_options.split ? "column" : "event");
}

void report_rows(const struct report *report, enum op_row_level level, struct op_rows *rows)
{
    struct op_rows_options options = report->rows_options;
    options.level = level;
    *rows = (struct op_rows){0};
    if (op_rows_build(rows, report->query, &report->selection, &options))
        op_die("out of memory");
}

uint64_t report_old_total(const struct report *report, size_t column)
{
    int old = op_selection_find_column(&report->old, report_event(report, column)->info.name,
                                       report->selection.columns.items[column].part);
    return old < 0 ? 0 : report->old.columns.items[old].weight;
}

bool report_shows(const struct report *report, const struct op_rows *rows, const struct op_row *row)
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
            (old && op_percent(old, report_old_total(report, i)) >= report->threshold))
            return true;
    }
    return false;
}

static void write_report(struct report *report)
{
    report->query->options.progress = NULL;
    report->output = op_output_open(report->output_path);
    /* On a terminal they would scroll away, and behind `head` they would never be written. */
    bool notices_last = isatty(fileno(report->output));
    if (!notices_last)
        report_notices(report);
    op_end_with_reader();
    report->view->write(report);
    op_output_close(report->output);
    if (notices_last)
        report_notices(report);
}

int main(int argc, const char **argv)
{
    struct op_messages messages = {0};
    struct report report = {0};
    report_parse(&report, argc, argv);
    op_raise_descriptor_limit(); /* each binary in use stays open */
    signal(SIGPIPE, SIG_IGN);
    if (report.view->traits & VIEW_READS_ITSELF) {
        report.view->write(&report);
    } else {
        report.spec.now = report.old_spec.now = op_clock_read(CLOCK_REALTIME);
        op_messages_start(&messages, &report.query_options);
        select_samples(&report);
        write_report(&report);
    }
    op_selection_free(&report.selection);
    op_selection_free(&report.old);
    op_query_destroy(report.query);
    op_spec_free(&report.spec);
    op_spec_free(&report.old_spec);
    op_messages_end(&messages);
    free(report.output_path);
    return EXIT_SUCCESS;
}
