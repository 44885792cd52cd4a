/* opreport -l and -d: a line for each function, and under it one for each address. */
#include "libexport/text.h"

static void print_details(struct text_table *table, const struct op_row *row)
{
    uint64_t whole[OP_COLUMN_LIMIT];
    for (size_t i = 0; i < table->report->selection.columns.count; i++)
        whole[i] = row->cells[i].self.weight;
    text_table_group(table, whole);
    for (size_t i = 0; i < row->detail_count; i++)
        text_table_detail(table, &row->details[i]);
}

void view_symbols(struct report *report)
{
    struct op_rows rows;
    struct text_table table;
    report_rows(report, OP_ROWS_FUNCTION, &rows);
    text_table_start(&table, report, &rows);
    for (size_t i = 0; i < rows.rows.count; i++) {
        const struct op_row *row = &rows.rows.items[i];
        if (!report_shows(report, &rows, row))
            continue;
        text_table_row(&table, row);
        if (row->detail_count)
            print_details(&table, row);
    }
    text_table_end(&table);
    op_rows_free(&rows);
}
