#include "libexport/text.h"

#include <inttypes.h>
#include <math.h>

#include "libexport/measures.h"
#include "libexport/views.h"
#include "libquery/binaries.h"
#include "libquery/filter.h"
#include "libutil/clock.h"
#include "libutil/prefetch.h"

/* Each width includes the blank that follows the cell. */
enum {
    ADDRESS_WIDTH = 9,
    SAMPLES_WIDTH = 9,
    SUM_WIDTH = 14,
    PERCENT_WIDTH = 9,
    SUM_PERCENT_WIDTH = 11,
    CHANGE_WIDTH = 10,
    INCLUSIVE_WIDTH = 15,
    LOCATION_WIDTH = 28,
    NAME_WIDTH = 25,
    PREFIX_WIDTH = 6, /* what "incl. " or "diff " adds to the column of a measure */
    LONGEST_KEY = 40, /* a longer value is written whole, and shifts the rest of its line */
};

/* Formats the relative change of a share. */
static const char *change(uint64_t now, uint64_t whole, uint64_t old, uint64_t old_whole,
                          char text[OP_NUMBER_TEXT])
{
    double after = (double)now * (double)old_whole, before = (double)old * (double)whole;
    if (!old != !now)
        return old ? "---" : "+++";
    if (after == before)
        return op_percent_text(0, text);
    double percent = 100 * (after - before) / before;
    snprintf(text, OP_NUMBER_TEXT, percent > 0.001 || percent < -0.001 ? "%+7.4f" : "%+7.1e",
             percent);
    return text;
}

const char *op_text_path(const struct op_report *report, const char *path)
{
    return report->long_names ? path : op_short_name(path);
}

uint64_t op_text_detail_address(const struct op_report *report, const struct op_detail *detail)
{
    const struct op_profile *profile = report->query->profile;
    uint32_t symbol = profile->frames.items[detail->frame].symbol;
    const struct op_profile_image *image =
        &profile->images.items[profile->symbols.items[symbol].image];
    bool anonymous = image->type == OP_IMAGE_ANON || image->type == OP_IMAGE_KERNEL_ANON;
    return detail->address - (anonymous && image->start <= detail->address ? image->start : 0);
}

/* A level has a moment, and no stretch of time. */
static void print_moment(FILE *output, const char *title, const struct op_selection *selection)
{
    char text[OP_TIME_TEXT];
    fprintf(output, "%s %s\n", title,
            op_time_format(selection->last_time + OP_SECOND - OP_MILLISECOND, text));
}

void op_text_print_header(const struct op_report *report, FILE *output)
{
    op_print_preamble(output, "", report->query, &report->selection);
    if (report->absolute && !report->over_time && report->selection.events.count == 1 &&
        op_event_is_level(report->selection.events.items)) {
        if (report->differential)
            print_moment(output, "Old: live at", &report->old);
        print_moment(output, report->differential ? "New: live at" : "Live at", &report->selection);
        return;
    }
    if (report->absolute && report->differential)
        op_print_recorded(output, "Old: recorded for", &report->old);
    if (report->absolute)
        op_print_recorded(output, report->differential ? "New: recorded for" : "Recorded for",
                          &report->selection);
}

void op_text_widen_keys(const struct op_report *report, const struct op_group *group,
                        size_t widths[OP_KEY_LIMIT])
{
    for (size_t i = 0; i < report->by.count; i++) {
        const struct op_key *key = &report->by.items[i];
        char number[OP_KEY_TEXT];
        size_t length = strnlen(op_key_shown(key, group, report->long_names, number), LONGEST_KEY);
        widths[i] = OP_MAX(widths[i], OP_MAX(length, strlen(key->name)) + 2);
    }
}

void op_text_put_keys(const struct op_report *report, struct op_line *line,
                      const struct op_group *group, const size_t widths[OP_KEY_LIMIT])
{
    for (size_t i = 0; i < report->by.count; i++) {
        const struct op_key *key = &report->by.items[i];
        char number[OP_KEY_TEXT];
        op_line_put(line, group ? op_key_shown(key, group, report->long_names, number) : key->name,
                    widths[i]);
    }
}

static void put(struct op_text_table *table, const char *text, size_t width)
{
    op_line_put(&table->line, text, width);
}

static void put_number(struct op_text_table *table, uint64_t number, size_t width)
{
    char text[OP_NUMBER_TEXT] = "", *first = &text[OP_NUMBER_TEXT - 1];
    do
        *--first = (char)('0' + number % 10);
    while (number /= 10);
    put(table, first, width);
}

static void put_address(struct op_text_table *table, uint64_t address)
{
    char text[OP_NUMBER_TEXT];
    snprintf(text, sizeof text, "%0*" PRIx64, table->address_digits, address);
    put(table, text, ADDRESS_WIDTH);
}

static void put_location(struct op_text_table *table, struct op_location location)
{
    char line[OP_NUMBER_TEXT];
    snprintf(line, sizeof line, ":%" PRIu32, location.line);
    const char *slash = location.file ? strrchr(location.file, '/') : NULL;
    if (location.file)
        op_line_put_joined(&table->line,
                           slash && !table->report->long_names ? slash + 1 : location.file, line,
                           LOCATION_WIDTH);
    else
        put(table, "(no location information)", LOCATION_WIDTH);
}

static void put_measures(struct op_text_table *table, size_t column, uint64_t weight, size_t extra)
{
    const struct op_selected_event *event = op_report_event(table->report, column);
    size_t width = op_measure_of(event).width + extra;
    char text[OP_NUMBER_TEXT];
    put(table, op_total_text(event, weight, text), width);
    if (!op_event_is_level(event))
        put(table,
            op_rate_text(event, op_selection_rate(&table->report->selection, event, weight), text),
            width);
}

static void put_measure_titles(struct op_text_table *table, size_t column, const char *prefix)
{
    const struct op_selected_event *event = op_report_event(table->report, column);
    struct op_measure measure = op_measure_of(event);
    size_t width = measure.width + (*prefix ? PREFIX_WIDTH : 0);
    op_line_put_joined(&table->line, prefix, measure.total, width);
    if (!op_event_is_level(event))
        op_line_put_joined(&table->line, prefix, measure.rate, width);
}

static void put_rates(struct op_text_table *table, size_t column, uint64_t old, uint64_t weight)
{
    const struct op_report *report = table->report;
    const struct op_selected_event *event = op_report_event(report, column);
    double before = op_selection_rate(&report->old, event, old);
    double after = op_selection_rate(&report->selection, event, weight);
    size_t width = op_measure_of(event).width + PREFIX_WIDTH / 2;
    char text[OP_NUMBER_TEXT];
    put(table, op_rate_text(event, before, text), width);
    put(table, op_rate_text(event, after, text), width);
    op_line_put_joined(&table->line,
                       after > before   ? "+"
                       : after < before ? "-"
                                        : "",
                       op_rate_text(event, fabs(after - before), text), width);
    snprintf(text, sizeof text, "%+.1f", before > 0 ? 100 * (after - before) / before : 0);
    put(table, !old == !weight ? text : old ? "---" : "+++", CHANGE_WIDTH);
}

static void put_rate_titles(struct op_text_table *table, size_t column)
{
    static const char *const sides[] = {"old ", "new ", "diff "};
    struct op_measure measure = op_measure_of(op_report_event(table->report, column));
    for (size_t i = 0; i < OP_COUNT_OF(sides); i++)
        op_line_put_joined(&table->line, sides[i], measure.rate, measure.width + PREFIX_WIDTH / 2);
    put(table, "diff %", CHANGE_WIDTH);
}

/* `cell` is NULL for an indented line. */
static void put_counts(struct op_text_table *table, size_t column, struct op_amount amount,
                       const struct op_cell *cell)
{
    const struct op_report *report = table->report;
    struct op_text_group *group = cell ? &table->main : &table->inner;
    uint64_t whole = group->whole[column];
    char text[OP_NUMBER_TEXT];
    if (cell && report->rows_options.by_change) {
        put_rates(table, column, (report->inclusive ? cell->old_inclusive : cell->old_self).weight,
                  (report->inclusive ? cell->inclusive : amount).weight);
        return;
    }
    op_amount_add(&group->so_far[column], amount.samples, amount.weight);
    put_number(table, amount.samples, SAMPLES_WIDTH);
    if (report->accumulated)
        put_number(table, group->so_far[column].samples, SUM_WIDTH);
    put(table, op_percent_text(op_percent(amount.weight, whole), text), PERCENT_WIDTH);
    if (report->accumulated)
        put(table, op_percent_text(op_percent(group->so_far[column].weight, whole), text),
            SUM_PERCENT_WIDTH);
    if (report->absolute)
        put_measures(table, column, amount.weight, 0);
    if (report->inclusive && cell) {
        put_number(table, cell->inclusive.samples, INCLUSIVE_WIDTH);
        put(table, op_percent_text(op_percent(cell->inclusive.weight, whole), text), PERCENT_WIDTH);
        if (report->absolute)
            put_measures(table, column, cell->inclusive.weight, PREFIX_WIDTH);
    } else if (report->inclusive) {
        const struct op_selected_event *event = op_report_event(report, column);
        size_t measures = !report->absolute ? 0 : op_event_is_level(event) ? 1 : 2;
        table->line.padding += INCLUSIVE_WIDTH + PERCENT_WIDTH +
                               measures * (op_measure_of(event).width + PREFIX_WIDTH);
    }
    if (report->differential && cell)
        put(table,
            change(report->inclusive ? cell->inclusive.weight : amount.weight, whole,
                   report->inclusive ? cell->old_inclusive.weight : cell->old_self.weight,
                   op_report_old_total(report, column), text),
            CHANGE_WIDTH);
}

static void put_names(struct op_text_table *table, const struct op_row *row, const char *suffix)
{
    const struct op_report *report = table->report;
    const struct op_function *function = op_row_function(table->rows, row);
    if (report->debug_info)
        put_location(table, op_query_locate_function(report->query, row->function));
    op_text_put_keys(report, &table->line, row->group, table->key_widths);
    if (!report->symbols) {
        op_line_end(&table->line);
        return;
    }
    if (table->rows->foreign_images)
        put(table, op_text_path(report, function->image), NAME_WIDTH);
    if (table->rows->several_apps)
        put(table, op_text_path(report, row->group->app), NAME_WIDTH);
    op_line_put_joined(&table->line, function->name, suffix, 0);
    op_line_end(&table->line);
}

static void put_count_titles(struct op_text_table *table, size_t column)
{
    const struct op_report *report = table->report;
    put(table, "samples", SAMPLES_WIDTH);
    if (report->accumulated)
        put(table, "cum. samples", SUM_WIDTH);
    put(table, "%", PERCENT_WIDTH);
    if (report->accumulated)
        put(table, "cum. %", SUM_PERCENT_WIDTH);
    if (report->absolute)
        put_measure_titles(table, column, "");
    if (report->inclusive) {
        put(table, "incl. samples", INCLUSIVE_WIDTH);
        put(table, "incl. %", PERCENT_WIDTH);
    }
    if (report->inclusive && report->absolute)
        put_measure_titles(table, column, "incl. ");
    if (report->differential)
        put(table, "diff %", CHANGE_WIDTH);
}

static void put_titles(struct op_text_table *table)
{
    const struct op_report *report = table->report;
    if (report->show_address)
        put(table, "vma", ADDRESS_WIDTH);
    for (size_t i = 0; i < report->selection.columns.count; i++)
        (report->rows_options.by_change ? put_rate_titles : put_count_titles)(table, i);
    if (report->debug_info)
        put(table, "linenr info", LOCATION_WIDTH);
    op_text_put_keys(report, &table->line, NULL, table->key_widths);
    if (report->symbols && table->rows->foreign_images)
        put(table, "image name", NAME_WIDTH);
    if (report->symbols && table->rows->several_apps)
        put(table, "app name", NAME_WIDTH);
    if (report->symbols)
        put(table, "symbol name", 0);
    op_line_end(&table->line);
}

static void print_totals(struct op_text_table *table)
{
    const struct op_report *report = table->report;
    if (report->show_address)
        table->line.padding = OP_MAX(ADDRESS_WIDTH, (size_t)table->address_digits + 1);
    for (size_t i = 0; i < report->selection.columns.count; i++)
        put_rates(table, i, op_report_old_total(report, i), table->main.whole[i]);
    put(table, "(total)", 0);
    op_line_end(&table->line);
}

void op_text_table_start(struct op_text_table *table, const struct op_report *report,
                         const struct op_rows *rows, FILE *output)
{
    *table = (struct op_text_table){
        .report = report, .line.output = output, .rows = rows, .address_digits = 8};
    for (size_t i = 0; i < report->selection.columns.count; i++)
        table->main.whole[i] = report->selection.columns.items[i].weight;
    for (size_t i = 0; report->show_address && i < rows->rows.count; i++)
        if (op_row_function(rows, &rows->rows.items[i])->address > UINT32_MAX &&
            op_report_shows(report, rows, &rows->rows.items[i]))
            table->address_digits = 16;
    for (size_t i = 0; report->by.count && i < rows->rows.count; i++)
        if (op_report_shows(report, rows, &rows->rows.items[i]))
            op_text_widen_keys(report, rows->rows.items[i].group, table->key_widths);
    if (report->no_header)
        return;
    op_text_print_header(report, output);
    put_titles(table);
    if (report->rows_options.by_change)
        print_totals(table);
}

int op_text_table_end(struct op_text_table *table)
{
    return op_line_free(&table->line);
}

void op_text_table_row(struct op_text_table *table, const struct op_row *row)
{
    if (table->report->show_address)
        put_address(table, op_row_function(table->rows, row)->address);
    for (size_t i = 0; i < table->report->selection.columns.count; i++)
        put_counts(table, i, row->cells[i].self, &row->cells[i]);
    put_names(table, row, "");
}

void op_text_table_group(struct op_text_table *table, const uint64_t *whole)
{
    for (size_t i = 0; i < table->report->selection.columns.count; i++) {
        table->inner.whole[i] = table->report->global_percent ? table->main.whole[i] : whole[i];
        table->inner.so_far[i] = (struct op_amount){0};
    }
}

static void print_detail(struct op_text_table *table, const struct op_detail *detail)
{
    const struct op_report *report = table->report;
    table->line.padding = 2;
    put_address(table, op_text_detail_address(report, detail));
    for (size_t i = 0; i < report->selection.columns.count; i++)
        put_counts(table, i, op_detail_amounts(table->rows, detail)[i], NULL);
    if (report->debug_info || (detail->line && !detail->address))
        put_location(table, op_query_locate_frame(report->query, detail->frame));
    op_line_end(&table->line);
}

void op_text_table_neighbour(struct op_text_table *table, const struct op_row *row,
                             const struct op_amount *amounts, const char *suffix)
{
    table->line.padding = 2;
    if (table->report->show_address)
        put_address(table, op_row_function(table->rows, row)->address);
    for (size_t i = 0; i < table->report->selection.columns.count; i++)
        put_counts(table, i, amounts[i], NULL);
    put_names(table, row, suffix);
}

static void print_details(struct op_text_table *table, const struct op_row *row)
{
    uint64_t whole[OP_COLUMN_LIMIT];
    for (size_t i = 0; i < table->report->selection.columns.count; i++)
        whole[i] = row->cells[i].self.weight;
    op_text_table_group(table, whole);
    for (size_t i = 0; i < row->detail_count; i++)
        print_detail(table, &row->details[i]);
}

/* Sorted rows point all over memory, so what the coming ones need is fetched ahead. GCC would drop
 * a call of a function that only prefetches. */
__attribute__((always_inline)) static inline void prefetch_rows(const struct op_rows *rows,
                                                                size_t current)
{
    const size_t step = 4;
    if (current + 2 * step >= rows->rows.count)
        return;
    const struct op_row *near = &rows->rows.items[current + step];
    const struct op_row *far = near + step;
    op_prefetch(far->cells);
    op_prefetch(&op_row_function(rows, far)->name);
    op_prefetch(op_row_function(rows, near)->name);
}

/* Writes a line for each function of -l or each group of --by, and for -d one for each address. */
int op_write_symbols(const struct op_report *report, FILE *output)
{
    struct op_rows rows = {0};
    int status = op_report_rows(report, op_report_level(report), &rows);
    if (!status) {
        struct op_text_table table;
        op_text_table_start(&table, report, &rows, output);
        for (size_t i = 0; i < rows.rows.count; i++) {
            const struct op_row *row = &rows.rows.items[i];
            prefetch_rows(&rows, i);
            if (!op_report_shows(report, &rows, row))
                continue;
            op_text_table_row(&table, row);
            if (row->detail_count)
                print_details(&table, row);
        }
        status = op_text_table_end(&table);
    }
    op_rows_free(&rows);
    return status;
}
