/* The default view has a line for each application, and indented under it one for each image. */
#include <inttypes.h>

#include "libexport/measures.h"
#include "libexport/text.h"
#include "libexport/views.h"
#include "libutil/text.h"

/* Returns how many columns --absolute adds for an event. */
static int measure_count(const struct op_report *report, size_t column)
{
    return !report->absolute ? 0 : op_event_is_level(op_report_event(report, column)) ? 1 : 2;
}

static void print_measure_titles(const struct op_report *report, FILE *output, size_t column,
                                 size_t line)
{
    struct op_measure measure = op_measure_of(op_report_event(report, column));
    int width = (int)measure.width;
    for (int i = 0; i < measure_count(report, column); i++)
        if (line == 2)
            fprintf(output, "%.*s", width + 1, "--------------------");
        else
            fprintf(output, "%*s|", width, !line ? "" : i ? measure.rate : measure.total);
}

static void print_measures(const struct op_report *report, FILE *output, size_t column,
                           uint64_t weight)
{
    const struct op_selected_event *event = op_report_event(report, column);
    char text[OP_NUMBER_TEXT];
    for (int i = 0; i < measure_count(report, column); i++)
        fprintf(output, "%*s ", (int)op_measure_of(event).width,
                i ? op_rate_text(event, op_selection_rate(&report->selection, event, weight), text)
                  : op_total_text(event, weight, text));
}

static void print_title(const struct op_report *report, FILE *output, size_t column)
{
    const struct op_selected_event *event = op_report_event(report, column);
    struct op_buffer title = {0};
    if (report->query_options.split) {
        op_buffer_printf(&title, "%s:%" PRId32, op_split_name(report->query_options.split),
                         (int32_t)report->selection.columns.items[column].part);
    } else {
        op_text_printable(&title, event->info.name, strlen(event->info.name));
        if (event->period)
            op_buffer_printf(&title, ":%" PRIu64, event->period);
    }
    fprintf(output, title.size > 17 ? "%.14s...|" : "%17s|", op_buffer_text(&title));
    op_buffer_free(&title);
}

static void print_header(const struct op_report *report, FILE *output, const char *indent)
{
    static const char *const lines[] = {NULL, "  samples|      %|", "------------------"};
    for (size_t line = 0; line < OP_COUNT_OF(lines) && !report->no_header; line++) {
        fputs(indent, output);
        for (size_t i = 0; i < report->selection.columns.count; i++) {
            if (lines[line])
                fputs(lines[line], output);
            else
                print_title(report, output, i);
            print_measure_titles(report, output, i, line);
        }
        fputc('\n', output);
    }
}

/* Shares are of `app` if there is one, and else of the whole profile. */
static void print_row(const struct op_report *report, FILE *output, const struct op_row *row,
                      const struct op_row *app, const char *name)
{
    char text[OP_NUMBER_TEXT];
    for (size_t i = 0; i < report->selection.columns.count; i++) {
        uint64_t whole =
            app ? app->cells[i].self.weight : report->selection.columns.items[i].weight;
        fprintf(output, "%9" PRIu64 " %s ", row->cells[i].self.samples,
                op_percent_text(op_percent(row->cells[i].self.weight, whole), text));
        print_measures(report, output, i, row->cells[i].self.weight);
    }
    op_print_text(output, op_text_path(report, name));
    fputc('\n', output);
}

/* The images of one application are chained through `next`, by their places plus one. */
static void print_images(const struct op_report *report, FILE *output, const struct op_rows *images,
                         const struct op_row *app, const size_t *next, size_t first)
{
    if (!next[first - 1] &&
        op_row_function(images, &images->rows.items[first - 1])->image == app->group->app)
        return;
    bool started = false;
    for (size_t at = first; at; at = next[at - 1]) {
        const struct op_row *row = &images->rows.items[at - 1];
        if (!op_report_shows(report, images, row))
            continue;
        if (!started)
            print_header(report, output, "\t");
        started = true;
        fputc('\t', output);
        print_row(report, output, row, report->global_percent ? NULL : app,
                  op_row_function(images, row)->image);
    }
}

static int print_apps(const struct op_report *report, FILE *output, const struct op_rows *apps,
                      const struct op_rows *images)
{
    size_t *first = calloc(apps->rows.count + images->rows.count, sizeof *first);
    if (!first)
        return -ENOMEM;
    size_t *next = first + apps->rows.count;
    for (size_t i = images->rows.count; i--;) {
        const struct op_row *image = &images->rows.items[i];
        size_t app = op_rows_find(apps, image->group, image->function) - apps->rows.items;
        next[i] = first[app];
        first[app] = i + 1;
    }

    if (!report->no_header)
        op_text_print_header(report, output);
    print_header(report, output, "");
    for (size_t i = 0; i < apps->rows.count; i++) {
        const struct op_row *app = &apps->rows.items[i];
        if (!op_report_shows(report, apps, app))
            continue;
        print_row(report, output, app, NULL, app->group->app);
        print_images(report, output, images, app, next, first[i]);
    }
    free(first);
    return 0;
}

int op_write_images(const struct op_report *report, FILE *output)
{
    struct op_rows apps = {0}, images = {0};
    int status = op_report_rows(report, OP_ROWS_GROUP, &apps)
                     ?: op_report_rows(report, OP_ROWS_IMAGE, &images);
    if (!status)
        status = print_apps(report, output, &apps, &images);
    op_rows_free(&images);
    op_rows_free(&apps);
    return status;
}
