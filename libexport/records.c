#include "libexport/records.h"

#include "cli/cli.h"
#include "cli/json.h"
#include "libquery/binaries.h"

static double as_samples(const struct report *report, size_t column, struct op_amount amount)
{
    const struct op_selected_event *event = report_event(report, column);
    if (event->period || !event->weight)
        return (double)amount.samples;
    return (double)amount.weight / (double)event->weight * (double)event->samples;
}

/* The rows are in the order of their first event, and records of all events are interleaved. */
static int compare_samples(const void *left, const void *right, void *context)
{
    const struct report *report = context;
    const struct record_place *a = left, *b = right;
    const struct op_cell *x = &a->row->cells[a->column], *y = &b->row->cells[b->column];
    /* Weights of different events cannot be compared, so each is scaled to its event's samples. */
    double first = as_samples(report, a->column, report->inclusive ? x->inclusive : x->self);
    double second = as_samples(report, b->column, report->inclusive ? y->inclusive : y->self);
    int order = OP_COMPARE(second, first);
    if (order)
        return report->rows_options.reverse ? -order : order;
    return a->row != b->row ? OP_COMPARE(a->row, b->row) : OP_COMPARE(a->column, b->column);
}

void records_build(struct records *records, const struct report *report)
{
    *records = (struct records){.report = report};
    report_rows(report, report->symbols ? OP_ROWS_FUNCTION : OP_ROWS_IMAGE, &records->rows);
    for (size_t i = 0; i < records->rows.rows.count; i++) {
        const struct op_row *row = &records->rows.rows.items[i];
        if (!report_shows(report, &records->rows, row))
            continue;
        for (size_t column = 0; column < report->selection.columns.count; column++) {
            const struct op_cell *cell = &row->cells[column];
            if (!cell->self.samples && !cell->inclusive.samples && !cell->old_self.samples &&
                !cell->old_inclusive.samples)
                continue;
            struct record_place *place = op_must(OP_ARRAY_PUSH(&records->shown));
            *place = (struct record_place){row, column};
        }
    }
    if (records->shown.count && report->rows_options.sort[0] == OP_SORT_SAMPLE)
        qsort_r(records->shown.items, records->shown.count, sizeof *records->shown.items,
                compare_samples, (void *)report);
}

void records_free(struct records *records)
{
    op_rows_free(&records->rows);
    OP_ARRAY_FREE(&records->shown);
}

static void set(json_t *record, const char *key, json_t *value)
{
    if (json_object_set_new_nocheck(record, key, value))
        op_die("out of memory");
}

static void set_share(json_t *record, const char *samples_key, const char *percent_key,
                      struct op_amount amount, uint64_t whole)
{
    set(record, samples_key, json_integer((json_int_t)amount.samples));
    set(record, percent_key, json_real(op_percent(amount.weight, whole)));
}

json_t *records_get(const struct records *records, struct record_place place,
                    json_t *(*text)(const char *))
{
    const struct report *report = records->report;
    const struct op_column *column = &report->selection.columns.items[place.column];
    const struct op_cell *cell = &place.row->cells[place.column];
    const struct op_function *function = op_row_function(&records->rows, place.row);
    json_t *record = op_must(json_object());
    set(record, "event", text(report_event(report, place.column)->info.name));
    if (report->query_options.split)
        set(record, op_split_name(report->query_options.split), json_integer(column->part));
    set(record, "samples", json_integer((json_int_t)cell->self.samples));
    set(record, "weight", json_integer((json_int_t)cell->self.weight));
    set(record, "percent", json_real(op_percent(cell->self.weight, column->weight)));
    if (report->inclusive)
        set_share(record, "inclusive_samples", "inclusive_percent", cell->inclusive,
                  column->weight);
    uint64_t old_total = report_old_total(report, place.column);
    if (report->differential)
        set_share(record, "old_samples", "old_percent", cell->old_self, old_total);
    if (report->differential && report->inclusive)
        set_share(record, "old_inclusive_samples", "old_inclusive_percent", cell->old_inclusive,
                  old_total);
    set(record, "app", text(place.row->app));
    set(record, "image", text(function->image));
    if (report->symbols)
        set(record, "symbol", text(function->name));
    set(record, "kind", json_string(op_code_kind_name(function->kind)));
    if (report->show_address)
        set(record, "address",
            function->address ? op_json_address(function->address) : json_null());
    if (report->debug_info) {
        struct op_location start = op_query_locate_function(report->query, place.row->function);
        set(record, "file", text(start.file));
        set(record, "line", start.line ? json_integer(start.line) : json_null());
    }
    return record;
}
