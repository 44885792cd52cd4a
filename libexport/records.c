/* --format=json and --format=csv write a record for each row and column that has samples. */
#include <inttypes.h>

#include "libexport/views.h"
#include "libquery/binaries.h"

struct record {
    const struct op_row *row;
    size_t column;
};

struct records {
    const struct op_report *report;
    json_t *(*text)(const char *text); /* makes the value of a string, and of NULL */
    struct op_rows rows;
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

static int list_records(struct records *records)
{
    const struct op_report *report = records->report;
    if (op_report_rows(report, report->symbols ? OP_ROWS_FUNCTION : OP_ROWS_IMAGE, &records->rows))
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
            if (OP_ARRAY_APPEND(&records->shown, (struct record){row, column}))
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

/* Returns a new object. Every record of a report has the same keys in the same order. */
static json_t *describe(struct records *records, struct record record)
{
    const struct op_report *report = records->report;
    const struct op_column *column = &report->selection.columns.items[record.column];
    const struct op_cell *cell = &record.row->cells[record.column];
    const struct op_function *function = op_row_function(&records->rows, record.row);
    json_t *object = json_object();
    set(records, object, "event", records->text(op_report_event(report, record.column)->info.name));
    if (report->query_options.split)
        set(records, object, op_split_name(report->query_options.split),
            json_integer(column->part));
    set(records, object, "samples", json_integer((json_int_t)cell->self.samples));
    set(records, object, "weight", json_integer((json_int_t)cell->self.weight));
    set(records, object, "percent", json_real(op_percent(cell->self.weight, column->weight)));
    if (report->inclusive)
        set_share(records, object, "inclusive_samples", "inclusive_percent", cell->inclusive,
                  column->weight);
    uint64_t old_total = op_report_old_total(report, record.column);
    if (report->differential)
        set_share(records, object, "old_samples", "old_percent", cell->old_self, old_total);
    if (report->differential && report->inclusive)
        set_share(records, object, "old_inclusive_samples", "old_inclusive_percent",
                  cell->old_inclusive, old_total);
    set(records, object, "app", records->text(record.row->group->app));
    set(records, object, "image", records->text(function->image));
    if (report->symbols)
        set(records, object, "symbol", records->text(function->name));
    set(records, object, "kind", json_string(op_code_kind_name(function->kind)));
    if (report->show_address)
        set(records, object, "address",
            function->address ? json_sprintf("0x%" PRIx64, function->address) : json_null());
    if (report->debug_info) {
        struct op_location start = op_query_locate_function(report->query, record.row->function);
        set(records, object, "file", records->text(start.file));
        set(records, object, "line", start.line ? json_integer(start.line) : json_null());
    }
    return object;
}

static int free_records(struct records *records, int status)
{
    op_rows_free(&records->rows);
    OP_ARRAY_FREE(&records->shown);
    return records->failed ? -ENOMEM : status;
}

int op_write_json(const struct op_report *report, FILE *output)
{
    struct records records = {.report = report, .text = op_export_json_text};
    int status = list_records(&records) ?: op_print_json_start(output, &report->selection);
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

int op_write_csv(const struct op_report *report, FILE *output)
{
    struct records records = {.report = report, .text = raw_text};
    int status = list_records(&records);
    /* The keys come from the first row, which exists even when the threshold hides them all. */
    if (!status && !report->no_header)
        print_csv_line(&records, output, (struct record){records.rows.rows.items, 0}, true);
    for (size_t i = 0; i < records.shown.count && !status; i++)
        print_csv_line(&records, output, records.shown.items[i], false);
    return free_records(&records, status);
}
