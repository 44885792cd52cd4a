/* --format=csv: the rows of the JSON view, under their keys, quoted as RFC 4180 has it. */
#include "cli/cli.h"
#include "libexport/records.h"
#include "libutil/text.h"

static void print_text(FILE *output, const char *text)
{
    struct op_buffer safe = {0};
    op_text_printable(&safe, text, strlen(text));
    text = op_buffer_text(&safe);
    if (safe.failed)
        op_die("out of memory");
    /* Some spreadsheets split at semicolons, and all would run a cell that starts like a formula.
     */
    const char *quote = strpbrk(text, ",;\"") ? "\"" : "";
    char first = text[strspn(text, " ")];
    fprintf(output, "%s%s", quote, first && strchr("=+-@", first) ? "'" : "");
    for (; *text; text++) {
        if (*text == '"')
            fputc('"', output);
        fputc(*text, output);
    }
    fputs(quote, output);
    op_buffer_free(&safe);
}

static void print_record(FILE *output, json_t *record, bool keys)
{
    const char *key, *separator = "";
    json_t *value;
    json_object_foreach(record, key, value)
    {
        fputs(separator, output);
        separator = ",";
        if (keys || json_is_string(value))
            print_text(output, keys ? key : json_string_value(value));
        else if (!json_is_null(value))
            json_dumpf(value, output, JSON_ENCODE_ANY | JSON_REAL_PRECISION(10));
    }
    fputc('\n', output);
    json_decref(record);
}

/* Broken UTF-8 is kept, so that print_text() can show its bytes. */
static json_t *raw_text(const char *text)
{
    return text ? json_string_nocheck(text) : json_null();
}

void view_csv(struct report *report)
{
    struct records records;
    records_build(&records, report);
    /* From a row that exists even when the threshold hides them all. */
    struct record_place any = {records.rows.rows.items, 0};
    if (!report->no_header)
        print_record(report->output, records_get(&records, any, raw_text), true);
    for (size_t i = 0; i < records.shown.count; i++)
        print_record(report->output, records_get(&records, records.shown.items[i], raw_text),
                     false);
    records_free(&records);
}
