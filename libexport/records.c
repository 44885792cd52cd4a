/* --format=json and --format=csv write a record for each row and column that has samples, or for
 * each point of a timeline. */
#include <inttypes.h>

#include "libexport/views.h"
#include "libquery/binaries.h"
#include "libquery/graph.h"
#include "libutil/clock.h"

struct record {
    const struct op_row *row;
    size_t column;
    const struct op_point *point; /* in place of the row */
};

struct records {
    const struct op_report *report;
    json_t *(*text)(const char *text); /* makes the value of a string, and of NULL */
    struct op_rows rows;
    struct op_graph graph;
    OP_ARRAY(struct record) shown;
    bool failed; /* for lack of memory */
};

static double rank_of(const struct op_report *report, const struct record *record)
{
    const struct op_cell *cell = &record->row->cells[record->column];
    return op_as_samples(op_report_event(report, record->column),
                         report->inclusive ? cell->inclusive : cell->self);
}

/* The rows are in the order of their first event, but the records of all events are interleaved. */
static int compare_records(const void *left, const void *right, void *context)
{
    const struct op_report *report = context;
    const struct record *a = left, *b = right;
    double first = rank_of(report, a), second = rank_of(report, b);
    if (first != second)
        return report->rows_options.reverse ? OP_COMPARE(first, second) : OP_COMPARE(second, first);
    return a->row != b->row ? OP_COMPARE(a->row, b->row) : OP_COMPARE(a->column, b->column);
}

static int list_points(struct records *records)
{
    const struct op_series *series = &records->report->series;
    for (size_t i = 0; i < series->points.count; i++) {
        const struct op_point *point = &series->points.items[i];
        if (op_report_shows_point(records->report, point) &&
            OP_ARRAY_APPEND(&records->shown,
                            (struct record){.column = point->column, .point = point}))
            return -ENOMEM;
    }
    return 0;
}

static int list_records(struct records *records)
{
    const struct op_report *report = records->report;
    if (report->over_time)
        return list_points(records);
    if (op_report_rows(report, op_report_level(report), &records->rows) ||
        (report->callgraph && op_graph_build(&records->graph, &records->rows)))
        return -ENOMEM;
    for (size_t i = 0; i < records->rows.rows.count; i++) {
        const struct op_row *row = &records->rows.rows.items[i];
        if (!op_report_shows(report, &records->rows, row))
            continue;
        for (size_t column = 0; column < report->selection.columns.count; column++) {
            const struct op_cell *cell = &row->cells[column];
            if (!cell->self.samples && !cell->inclusive.samples && !cell->old_self.samples &&
                !cell->old_inclusive.samples)
                continue;
            if (OP_ARRAY_APPEND(&records->shown, (struct record){.row = row, .column = column}))
                return -ENOMEM;
        }
    }
    if (records->shown.count && report->rows_options.sort[0] == OP_SORT_SAMPLE)
        qsort_r(records->shown.items, records->shown.count, sizeof *records->shown.items,
                compare_records, (void *)report);
    return 0;
}

static void set(struct records *records, json_t *object, const char *key, json_t *value)
{
    records->failed |= json_object_set_new_nocheck(object, key, value) != 0;
}

static void set_share(struct records *records, json_t *object, const char *samples_key,
                      const char *percent_key, struct op_amount amount, uint64_t whole)
{
    set(records, object, samples_key, json_integer((json_int_t)amount.samples));
    set(records, object, percent_key, json_real(op_percent(amount.weight, whole)));
}

static void set_number(struct records *records, json_t *object, const char *key, uint64_t number)
{
    set(records, object, key, json_integer((json_int_t)number));
}

static void set_amount(struct records *records, json_t *object, struct op_amount amount,
                       uint64_t whole)
{
    set_number(records, object, "samples", amount.samples);
    set_number(records, object, "weight", amount.weight);
    set(records, object, "percent", json_real(op_percent(amount.weight, whole)));
}

/* Sets "seconds", "cores" and "per_second", each behind a prefix. */
static void set_measures(struct records *records, json_t *object, const char *prefix, size_t column,
                         uint64_t weight, uint64_t recorded)
{
    const struct op_selected_event *event = op_report_event(records->report, column);
    double rate = op_per_second(weight, recorded);
    const struct {
        const char *key;
        bool applies;
        double value;
    } measures[] = {{"seconds", op_event_is_clock(event), (double)weight / OP_SECOND},
                    {"cores", op_event_is_clock(event), rate / OP_SECOND},
                    {"per_second", !op_event_is_level(event), rate}};
    for (size_t i = 0; i < OP_COUNT_OF(measures); i++) {
        char key[2 * OP_NUMBER_TEXT];
        snprintf(key, sizeof key, "%s%s", prefix, measures[i].key);
        set(records, object, key, measures[i].applies ? json_real(measures[i].value) : json_null());
    }
}

/* Without a group, each key is null. */
static void set_keys(struct records *records, json_t *object, const struct op_group *group)
{
    const struct op_keys *keys = &records->report->by;
    for (size_t i = 0; i < keys->count; i++) {
        char number[OP_KEY_TEXT];
        const char *value = group ? op_key_value(&keys->items[i], group, number) : NULL;
        json_t *name = records->text(keys->items[i].name);
        set(records, object, json_string_value(name),
            value && op_key_is_number(&keys->items[i]) ? json_integer(strtoll(value, NULL, 10))
                                                       : records->text(value));
        json_decref(name);
    }
}

static json_t *describe_address(uint64_t address)
{
    return address ? json_sprintf("0x%" PRIx64, address) : json_null();
}

static void set_location(struct records *records, json_t *object, struct op_location location)
{
    set(records, object, "file", records->text(location.file));
    set(records, object, "line", location.line ? json_integer(location.line) : json_null());
}

static void set_code(struct records *records, json_t *object, const struct op_row *row)
{
    const struct op_report *report = records->report;
    const struct op_function *function = op_row_function(&records->rows, row);
    set(records, object, "app", records->text(row->group->app));
    set(records, object, "image", records->text(function->image));
    if (report->symbols)
        set(records, object, "symbol", records->text(function->name));
    set(records, object, "kind", json_string(op_code_kind_name(function->kind)));
    if (report->show_address)
        set(records, object, "address", describe_address(function->address));
    if (report->debug_info)
        set_location(records, object, op_query_locate_function(report->query, row->function));
}

/* Returns a new object at the end of an array, which owns it, or NULL for lack of memory. */
static json_t *add_item(struct records *records, json_t *array)
{
    json_t *item = json_object();
    bool failed = json_array_append_new(array, item) != 0;
    records->failed |= failed;
    return failed ? NULL : item;
}

/* The share of a detail or a call is of its row's weight, but for --global-percent. */
static uint64_t whole_within(const struct records *records, struct record record, uint64_t own)
{
    const struct op_report *report = records->report;
    return report->global_percent ? report->selection.columns.items[record.column].weight : own;
}

static json_t *describe_details(struct records *records, struct record record)
{
    json_t *details = json_array();
    uint64_t whole = whole_within(records, record, record.row->cells[record.column].self.weight);
    for (size_t i = 0; i < record.row->detail_count; i++) {
        const struct op_detail *detail = &record.row->details[i];
        struct op_amount amount = op_detail_amounts(&records->rows, detail)[record.column];
        if (!amount.samples)
            continue;
        json_t *item = add_item(records, details);
        set_amount(records, item, amount, whole);
        set(records, item, "address", describe_address(detail->address));
        set_location(records, item, op_query_locate_frame(records->report->query, detail->frame));
    }
    return details;
}

static json_t *describe_calls(struct records *records, struct record record, bool callers)
{
    const struct op_graph *graph = &records->graph;
    const struct op_row *rows = records->rows.rows.items;
    size_t count;
    const struct op_arc *arcs =
        (callers ? op_graph_callers : op_graph_callees)(graph, (size_t)(record.row - rows), &count);
    uint64_t whole =
        whole_within(records, record, record.row->cells[record.column].inclusive.weight);
    json_t *calls = json_array();
    for (size_t i = 0; i < count; i++) {
        struct op_amount amount = op_arc_amounts(graph, &arcs[i])[record.column];
        if (!amount.samples || op_percent(amount.weight, whole) < records->report->threshold)
            continue;
        json_t *item = add_item(records, calls);
        set_amount(records, item, amount, whole);
        set_code(records, item, &rows[callers ? arcs[i].caller : arcs[i].callee]);
    }
    return calls;
}

/* These columns came later than the others, and CSV keeps its old ones in their places. */
static void set_weights(struct records *records, json_t *object, struct record record)
{
    const struct op_report *report = records->report;
    const struct op_cell *cell = &record.row->cells[record.column];
    bool inclusive = report->rows_options.inclusive;
    const struct {
        bool is_shown;
        const char *prefix, *key;
        uint64_t weight;
        const struct op_selection *side;
    } weights[] = {
        {true, "", "weight", cell->self.weight, &report->selection},
        {inclusive, "inclusive_", "inclusive_weight", cell->inclusive.weight, &report->selection},
        {report->differential, "old_", "old_weight", cell->old_self.weight, &report->old},
        {report->differential && inclusive, "old_inclusive_", "old_inclusive_weight",
         cell->old_inclusive.weight, &report->old},
    };
    for (size_t i = 0; i < OP_COUNT_OF(weights); i++) {
        if (weights[i].is_shown)
            set_number(records, object, weights[i].key, weights[i].weight);
        if (weights[i].is_shown && report->absolute)
            set_measures(records, object, weights[i].prefix, record.column, weights[i].weight,
                         weights[i].side->recorded.total);
    }
}

static void describe_row(struct records *records, json_t *object, struct record record)
{
    const struct op_report *report = records->report;
    const struct op_column *column = &report->selection.columns.items[record.column];
    const struct op_cell *cell = &record.row->cells[record.column];
    if (report->query_options.split == OP_SPLIT_CPU && column->part == OP_CPU_UNKNOWN)
        set(records, object, "cpu", json_null());
    else if (report->query_options.split)
        set_number(records, object, op_split_name(report->query_options.split), column->part);
    set_amount(records, object, cell->self, column->weight);
    if (report->rows_options.inclusive)
        set_share(records, object, "inclusive_samples", "inclusive_percent", cell->inclusive,
                  column->weight);
    uint64_t old_total = op_report_old_total(report, record.column);
    if (report->differential)
        set_share(records, object, "old_samples", "old_percent", cell->old_self, old_total);
    if (report->differential && report->inclusive)
        set_share(records, object, "old_inclusive_samples", "old_inclusive_percent",
                  cell->old_inclusive, old_total);
    set_keys(records, object, record.row->group);
    if (op_report_level(report) != OP_ROWS_GROUP)
        set_code(records, object, record.row);
    set_weights(records, object, record);
    if (report->details)
        set(records, object, "details", describe_details(records, record));
    if (report->callgraph) {
        set(records, object, "callers", describe_calls(records, record, true));
        set(records, object, "callees", describe_calls(records, record, false));
    }
}

static json_t *describe_time(uint64_t time)
{
    time_t seconds = (time_t)(time / OP_SECOND);
    struct tm date;
    char text[OP_TIME_TEXT];
    strftime(text, sizeof text, "%FT%TZ", gmtime_r(&seconds, &date));
    return json_string(text);
}

static void describe_point(struct records *records, json_t *object, const struct op_point *point)
{
    const struct op_report *report = records->report;
    set(records, object, "time", describe_time(point->time));
    set_number(records, object, "duration_ns", point->recorded);
    set_amount(records, object, point->amount,
               report->selection.columns.items[point->column].weight);
    set_keys(records, object, point->group);
    set_measures(records, object, "", point->column, point->amount.weight, point->recorded);
    if (report->series.grain == report->series.step)
        return;
    uint64_t time = point->peak_time;
    uint64_t recorded =
        op_recorded_between(&report->selection.recorded, time, time + report->series.grain);
    set(records, object, "peak_time", point->group ? describe_time(time) : json_null());
    set(records, object, "peak_duration_ns",
        point->group ? json_integer((json_int_t)recorded) : json_null());
    set_number(records, object, "peak_weight", point->peak_weight);
}

/* What was not recorded is unknown, and not 0. */
static void clear_numbers(struct records *records, json_t *object)
{
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        if (json_is_number(json_object_iter_value(at)) &&
            strcmp(json_object_iter_key(at), "duration_ns") != 0)
            records->failed |= json_object_iter_set_new(object, at, json_null()) != 0;
}

/* Returns a new object. Every record of a report has the same keys in the same order. */
static json_t *describe(struct records *records, struct record record)
{
    json_t *object = json_object();
    set(records, object, "event",
        records->text(op_report_event(records->report, record.column)->info.name));
    if (record.point)
        describe_point(records, object, record.point);
    else if (record.row)
        describe_row(records, object, record);
    if (record.point && !record.point->recorded)
        clear_numbers(records, object);
    return object;
}

static json_t *describe_stretch(struct records *records, struct op_stretch stretch)
{
    json_t *object = json_object();
    set(records, object, "time", describe_time(stretch.start));
    set_number(records, object, "duration_ns", stretch.end - stretch.start);
    return object;
}

/* Closes the open array, and leaves the last of its own open. */
static int print_gaps_and_rises(struct records *records, FILE *output)
{
    const struct op_series *series = &records->report->series;
    int status = 0;
    fprintf(output, "\n], \"step_ns\": %" PRIu64 ", \"gaps\": [", series->step);
    for (size_t i = 0; i < series->gaps.count && !status; i++)
        status = op_print_json_item(output, i, describe_stretch(records, series->gaps.items[i]));
    fputs("\n], \"rises\": [", output);
    for (size_t i = 0; i < series->rise_count && !status; i++) {
        const struct op_rise *rise = &series->rises[i];
        json_t *object = describe_stretch(records, rise->when);
        set(records, object, "event",
            records->text(
                op_report_event(records->report, series->points.items->column)->info.name));
        set_keys(records, object, rise->group);
        set(records, object, "per_second", json_real(rise->rate));
        set(records, object, "usual_per_second", json_real(rise->usual_rate));
        status = op_print_json_item(output, i, object);
    }
    return status;
}

static int free_records(struct records *records, int status)
{
    op_graph_free(&records->graph);
    op_rows_free(&records->rows);
    OP_ARRAY_FREE(&records->shown);
    return records->failed ? -ENOMEM : status;
}

int op_write_json(const struct op_report *report, FILE *output)
{
    struct records records = {.report = report, .text = op_export_json_text};
    int status = list_records(&records)
                     ?: op_print_json_start(output, &report->selection, report->rows_options.old);
    if (!status && report->over_time)
        status = print_gaps_and_rises(&records, output);
    if (!status)
        fputs("\n], \"rows\": [", output);
    for (size_t i = 0; i < records.shown.count && !status; i++)
        status = op_print_json_item(output, i, describe(&records, records.shown.items[i]));
    if (!status)
        fputs("\n]}\n", output);
    return free_records(&records, status);
}

/* Broken UTF-8 is kept, so that CSV can show its bytes. */
static json_t *raw_text(const char *text)
{
    return text ? json_string_nocheck(text) : json_null();
}

static int double_quotes(const char *text, FILE *output)
{
    for (; *text; text++) {
        if (*text == '"')
            fputc('"', output);
        fputc(*text, output);
    }
    return 0;
}

/* Quotes as RFC 4180 does, and also at a semicolon, where some spreadsheets split. A leading
 * apostrophe keeps a spreadsheet from running the cell as a formula. */
static void print_csv_text(FILE *output, const char *text)
{
    const char *quote = strpbrk(text, ",;\"") ? "\"" : "";
    char first = text[strspn(text, " ")];
    fprintf(output, "%s%s", quote, first && strchr("=+-@", first) ? "'" : "");
    op_print_text_with(output, text, double_quotes);
    fputs(quote, output);
}

static void print_csv_line(struct records *records, FILE *output, struct record record, bool keys)
{
    const char *key, *separator = "";
    json_t *value, *object = describe(records, record);
    json_object_foreach(object, key, value)
    {
        fputs(separator, output);
        separator = ",";
        if (keys || json_is_string(value))
            print_csv_text(output, keys ? key : json_string_value(value));
        else if (!json_is_null(value))
            records->failed |=
                json_dumpf(value, output, JSON_ENCODE_ANY | JSON_REAL_PRECISION(10)) != 0;
    }
    fputc('\n', output);
    json_decref(object);
}

/* A chart breaks its line at a row without values. So the first whole step of a gap gets one. */
static void print_csv_gap(struct records *records, FILE *output, struct op_stretch gap)
{
    const struct op_report *report = records->report;
    uint64_t step = report->series.step;
    struct op_point point = {
        .time = op_step_start(gap.start + step - 1, step, report->series.zone_offset)};
    if (point.time + step > gap.end || op_recorded_between(&report->selection.recorded, point.time,
                                                           point.time + step) >= OP_MILLISECOND)
        return;
    for (; point.column < report->selection.columns.count; point.column++)
        print_csv_line(records, output, (struct record){NULL, point.column, &point}, false);
}

int op_write_csv(const struct op_report *report, FILE *output)
{
    struct records records = {.report = report, .text = raw_text};
    int status = list_records(&records);
    /* The keys come from the first row, which exists even when the threshold hides them all. */
    struct record first = {records.rows.rows.items, 0, report->series.points.items};
    if (!status && !report->no_header)
        print_csv_line(&records, output, first, true);
    const struct op_stretch *gaps = report->series.gaps.items;
    size_t gap = 0, gap_count = report->series.gaps.count;
    for (size_t i = 0; i < records.shown.count && !status; i++) {
        while (gap < gap_count && gaps[gap].start < records.shown.items[i].point->time)
            print_csv_gap(&records, output, gaps[gap++]);
        print_csv_line(&records, output, records.shown.items[i], false);
    }
    while (gap < gap_count && !status)
        print_csv_gap(&records, output, gaps[gap++]);
    return free_records(&records, status);
}
