#include "libexport/text.h"

#include <inttypes.h>

#include "libexport/views.h"
#include "libquery/binaries.h"
#include "libquery/filter.h"
#include "libutil/text.h"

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

/* Appends a cell whole. Its padding waits for the next cell, so that no line ends in blanks. */
static void put_joined(struct op_text_table *table, const char *text, const char *suffix,
                       size_t width)
{
    struct op_buffer *line = &table->line;
    size_t length = 0;
    while (text[length] >= ' ' && text[length] <= '~')
        length++;
    uint8_t *room = op_buffer_room(line, table->padding + length + 1);
    if (!room)
        return;
    memset(room, ' ', table->padding);
    memcpy(room + table->padding, text, length);
    line->size += table->padding + length;

    size_t rest = line->size;
    if (text[length])
        op_text_printable(line, text + length, strlen(text + length));
    if (*suffix)
        op_buffer_put(line, suffix, strlen(suffix));
    for (; rest < line->size; rest++)
        length += (line->data[rest] & 0xc0) != 0x80;
    table->padding = length < width ? width - length : 1;
}

static void put(struct op_text_table *table, const char *text, size_t width)
{
    put_joined(table, text, "", width);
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
        put_joined(table, slash && !table->report->long_names ? slash + 1 : location.file, line,
                   LOCATION_WIDTH);
    else
        put(table, "(no location information)", LOCATION_WIDTH);
}

static void end_line(struct op_text_table *table)
{
    op_buffer_u8(&table->line, '\n');
    if (!table->line.failed)
        fwrite(table->line.data, 1, table->line.size, table->output);
    table->line.size = 0;
    table->padding = 0;
}

/* `cell` is NULL for an indented line. */
static void put_counts(struct op_text_table *table, size_t column, struct op_amount amount,
                       const struct op_cell *cell)
{
    const struct op_report *report = table->report;
    struct op_text_group *group = cell ? &table->main : &table->inner;
    uint64_t whole = group->whole[column];
    char text[OP_NUMBER_TEXT];
    op_amount_add(&group->so_far[column], amount.samples, amount.weight);
    put_number(table, amount.samples, SAMPLES_WIDTH);
    if (report->accumulated)
        put_number(table, group->so_far[column].samples, SUM_WIDTH);
    put(table, op_percent_text(op_percent(amount.weight, whole), text), PERCENT_WIDTH);
    if (report->accumulated)
        put(table, op_percent_text(op_percent(group->so_far[column].weight, whole), text),
            SUM_PERCENT_WIDTH);
    if (report->inclusive && cell) {
        put_number(table, cell->inclusive.samples, INCLUSIVE_WIDTH);
        put(table, op_percent_text(op_percent(cell->inclusive.weight, whole), text), PERCENT_WIDTH);
    } else if (report->inclusive) {
        table->padding += INCLUSIVE_WIDTH + PERCENT_WIDTH;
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
    if (table->rows->foreign_images)
        put(table, op_text_path(report, function->image), NAME_WIDTH);
    if (table->rows->several_apps)
        put(table, op_text_path(report, row->group->app), NAME_WIDTH);
    put_joined(table, function->name, suffix, 0);
    end_line(table);
}

static void put_titles(struct op_text_table *table)
{
    const struct op_report *report = table->report;
    if (report->show_address)
        put(table, "vma", ADDRESS_WIDTH);
    for (size_t i = 0; i < report->selection.columns.count; i++) {
        put(table, "samples", SAMPLES_WIDTH);
        if (report->accumulated)
            put(table, "cum. samples", SUM_WIDTH);
        put(table, "%", PERCENT_WIDTH);
        if (report->accumulated)
            put(table, "cum. %", SUM_PERCENT_WIDTH);
        if (report->inclusive) {
            put(table, "incl. samples", INCLUSIVE_WIDTH);
            put(table, "incl. %", PERCENT_WIDTH);
        }
        if (report->differential)
            put(table, "diff %", CHANGE_WIDTH);
    }
    if (report->debug_info)
        put(table, "linenr info", LOCATION_WIDTH);
    if (table->rows->foreign_images)
        put(table, "image name", NAME_WIDTH);
    if (table->rows->several_apps)
        put(table, "app name", NAME_WIDTH);
    put(table, "symbol name", 0);
    end_line(table);
}

void op_text_table_start(struct op_text_table *table, const struct op_report *report,
                         const struct op_rows *rows, FILE *output)
{
    *table = (struct op_text_table){
        .report = report, .output = output, .rows = rows, .address_digits = 8};
    for (size_t i = 0; i < report->selection.columns.count; i++)
        table->main.whole[i] = report->selection.columns.items[i].weight;
    for (size_t i = 0; report->show_address && i < rows->rows.count; i++)
        if (op_row_function(rows, &rows->rows.items[i])->address > UINT32_MAX &&
            op_report_shows(report, rows, &rows->rows.items[i]))
            table->address_digits = 16;
    if (report->no_header)
        return;
    op_print_preamble(output, "", report->query, &report->selection);
    put_titles(table);
}

int op_text_table_end(struct op_text_table *table)
{
    int status = table->line.failed ? -ENOMEM : 0;
    op_buffer_free(&table->line);
    return status;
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
    table->padding = 2;
    put_address(table, op_text_detail_address(report, detail));
    for (size_t i = 0; i < report->selection.columns.count; i++)
        put_counts(table, i, op_detail_amounts(table->rows, detail)[i], NULL);
    if (report->debug_info || (detail->line && !detail->address))
        put_location(table, op_query_locate_frame(report->query, detail->frame));
    end_line(table);
}

void op_text_table_neighbour(struct op_text_table *table, const struct op_row *row,
                             const struct op_amount *amounts, const char *suffix)
{
    table->padding = 2;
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

/* Writes the table of -l, with a line for each function, and for -d one for each address. */
int op_write_symbols(const struct op_report *report, FILE *output)
{
    struct op_rows rows = {0};
    int status = op_report_rows(report, OP_ROWS_FUNCTION, &rows);
    if (!status) {
        struct op_text_table table;
        op_text_table_start(&table, report, &rows, output);
        for (size_t i = 0; i < rows.rows.count; i++) {
            const struct op_row *row = &rows.rows.items[i];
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
