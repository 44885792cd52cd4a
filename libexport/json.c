/* --format=json: one object, written a row at a time, and with a line for each. */
#include "cli/json.h"
#include "libexport/records.h"

void view_json(struct report *report)
{
    struct records records;
    records_build(&records, report);
    op_print_json_start(report->output, &report->selection);
    fputs("\n], \"rows\": [", report->output);
    for (size_t i = 0; i < records.shown.count; i++)
        op_print_json_item(report->output, i,
                           records_get(&records, records.shown.items[i], op_json_text));
    fputs("\n]}\n", report->output);
    records_free(&records);
}
