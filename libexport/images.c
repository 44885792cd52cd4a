/* The default view: a line for each application, and indented under it one for each image. */
#include <inttypes.h>

#include "cli/cli.h"
#include "libexport/text.h"
#include "libutil/text.h"

static void print_title(const struct report *report, size_t column)
{
    const struct op_selected_event *event = report_event(report, column);
    struct op_buffer title = {0};
    if (report->query_options.split) {
        op_buffer_printf(&title, "%s:%" PRIu32, op_split_name(report->query_options.split),
                         report->selection.columns.items[column].part);
    } else {
        op_text_printable(&title, event->info.name, strlen(event->info.name));
        if (event->period)
            op_buffer_printf(&title, ":%" PRIu64, event->period);
    }
    fprintf(report->output, title.size > 17 ? "%.14s...|" : "%17s|", op_buffer_text(&title));
    op_buffer_free(&title);
}

static void print_header(const struct report *report, const char *indent)
{
    static const char *const lines[] = {NULL, "  samples|      %|", "------------------"};
    for (size_t line = 0; line < OP_COUNT_OF(lines) && !report->no_header; line++) {
        fputs(indent, report->output);
        for (size_t i = 0; i < report->selection.columns.count; i++)
            if (lines[line])
                fputs(lines[line], report->output);
            else
                print_title(report, i);
        fputc('\n', report->output);
    }
}

/* Shares are of `app` if there is one, and else of the whole profile. */
static void print_row(const struct report *report, const struct op_row *row,
                      const struct op_row *app, const char *name)
{
    char text[OP_NUMBER_TEXT];
    for (size_t i = 0; i < report->selection.columns.count; i++) {
        uint64_t whole =
            app ? app->cells[i].self.weight : report->selection.columns.items[i].weight;
        fprintf(report->output, "%9" PRIu64 " %s ", row->cells[i].self.samples,
                op_percent_text(op_percent(row->cells[i].self.weight, whole), text));
    }
    op_output_text(report->output, text_path(report, name));
    fputc('\n', report->output);
}

/* The images of one application are chained through `next`, by their places plus one. */
static void print_images(const struct report *report, const struct op_rows *images,
                         const struct op_row *app, const size_t *next, size_t first)
{
    if (!next[first - 1] &&
        op_row_function(images, &images->rows.items[first - 1])->image == app->app)
        return;
    bool started = false;
    for (size_t at = first; at; at = next[at - 1]) {
        const struct op_row *row = &images->rows.items[at - 1];
        if (!report_shows(report, images, row))
            continue;
        if (!started)
            print_header(report, "\t");
        started = true;
        fputc('\t', report->output);
        print_row(report, row, report->global_percent ? NULL : app,
                  op_row_function(images, row)->image);
    }
}

void view_images(struct report *report)
{
    struct op_rows apps, images;
    report_rows(report, OP_ROWS_APP, &apps);
    report_rows(report, OP_ROWS_IMAGE, &images);
    size_t *first = op_must(calloc(apps.rows.count, sizeof *first));
    size_t *next = op_must(calloc(images.rows.count, sizeof *next));
    for (size_t i = images.rows.count; i--;) {
        const struct op_row *image = &images.rows.items[i];
        size_t app = op_rows_find(&apps, image->app, image->function) - apps.rows.items;
        next[i] = first[app];
        first[app] = i + 1;
    }

    text_preamble(report);
    print_header(report, "");
    for (size_t i = 0; i < apps.rows.count; i++) {
        const struct op_row *app = &apps.rows.items[i];
        if (!report_shows(report, &apps, app))
            continue;
        print_row(report, app, NULL, app->app);
        print_images(report, &images, app, next, first[i]);
    }
    free(first);
    free(next);
    op_rows_free(&images);
    op_rows_free(&apps);
}
