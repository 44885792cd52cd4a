/* --timeline in text is a table for each event, with a line for each step and group. */
#include "libexport/measures.h"
#include "libexport/text.h"
#include "libexport/views.h"
#include "libutil/clock.h"

enum {
    LINES_OF_A_STEP = 6, /* on a terminal; the last sums up the groups that are left */
    SHORTEST_BAR = 10,
    LONGEST_BAR = 50,
};

enum time_format {
    NO_TIME,
    MINUTE_OF_DAY,
    DATE_AND_MINUTE,
    DATE_AND_SECOND,
};

struct table {
    const struct op_report *report;
    const struct op_series *series;
    uint32_t column;
    const struct op_selected_event *event;
    struct op_line line;
    enum time_format time_format, peak_format; /* the second is NO_TIME without peaks */
    size_t time_width, peak_width, number_width, key_widths[OP_KEY_LIMIT];
    size_t bar_width; /* 0 for no bars */
    double highest_rate;
};

/* Returns a part of the local time in ISO 8601, which --since and --until take as it is. */
static const char *format_time(enum time_format format, uint64_t time, char text[OP_TIME_TEXT])
{
    char *clock = strchr(op_time_format(time, text), 'T');
    if (!clock)
        return text;
    clock[format == DATE_AND_SECOND ? strlen("T03:12:45") : strlen("T03:12")] = '\0';
    return format == MINUTE_OF_DAY ? clock + 1 : text;
}

static bool is_shown(const struct table *table, const struct op_point *point)
{
    return point->column == table->column && op_report_shows_point(table->report, point);
}

static double peak_rate(const struct table *table, const struct op_point *point)
{
    return op_point_peak_rate(table->series, &table->report->selection, point);
}

static void lay_out(struct table *table)
{
    const struct op_series *series = table->series;
    char text[OP_TIME_TEXT];
    table->time_format = series->grain % (60 * OP_SECOND) ? DATE_AND_SECOND : DATE_AND_MINUTE;
    table->time_width = strlen(format_time(table->time_format, 0, text)) + 2;
    table->number_width = op_measure_of(table->event).width;
    size_t used = table->time_width + 2 * table->number_width;
    if (series->grain < series->step) {
        table->peak_format = series->step > 86400 * OP_SECOND ? table->time_format : MINUTE_OF_DAY;
        table->peak_width = strlen(format_time(table->peak_format, 0, text)) + 2;
        used += table->number_width + table->peak_width;
    }
    for (size_t i = 0; i < series->points.count; i++) {
        const struct op_point *point = &series->points.items[i];
        if (!is_shown(table, point) || !point->group)
            continue;
        op_text_widen_keys(table->report, point->group, table->key_widths);
        table->highest_rate = OP_MAX(table->highest_rate, peak_rate(table, point));
    }
    for (size_t i = 0; i < table->report->by.count; i++)
        used += table->key_widths[i];
    size_t room = table->report->terminal_width;
    if (room && table->highest_rate > 0)
        table->bar_width =
            room > used + SHORTEST_BAR ? OP_MIN(room - used - 1, LONGEST_BAR) : SHORTEST_BAR;
}

static void print_titles(struct table *table)
{
    struct op_measure measure = op_measure_of(table->event);
    struct op_line *line = &table->line;
    if (table->report->selection.columns.count > 1) {
        op_line_end(line);
        op_line_put_joined(line, table->event->info.name, ":", 0);
        op_line_end(line);
    }
    op_line_put(line, "time", table->time_width);
    if (!op_event_is_level(table->event))
        op_line_put(line, measure.total, table->number_width);
    op_line_put(line, measure.rate, table->number_width);
    if (table->peak_format) {
        op_line_put(line, "peak", table->number_width);
        op_line_put(line, "at", table->peak_width);
    }
    op_text_put_keys(table->report, line, NULL, table->key_widths);
    op_line_end(line);
}

static void put_time(struct table *table, uint64_t time)
{
    char text[OP_TIME_TEXT];
    op_line_put(&table->line, format_time(table->time_format, time, text), table->time_width);
}

static void put_amount(struct table *table, const struct op_point *point)
{
    char text[OP_NUMBER_TEXT];
    put_time(table, point->time);
    if (!op_event_is_level(table->event))
        op_line_put(&table->line, op_total_text(table->event, point->amount.weight, text),
                    table->number_width);
    op_line_put(&table->line,
                op_rate_text(table->event, op_point_rate(&table->report->selection, point), text),
                table->number_width);
}

/* The bar is solid up to the step's mean, and dotted from there up to its peak. */
static void put_bar(struct table *table, const struct op_point *point)
{
    double scale = (double)table->bar_width / table->highest_rate;
    size_t mean = (size_t)(op_point_rate(&table->report->selection, point) * scale + 0.5);
    size_t peak = (size_t)(peak_rate(table, point) * scale + 0.5);
    char bar[LONGEST_BAR + 1] = "";
    memset(bar, '.', OP_MIN(peak, table->bar_width));
    memset(bar, '#', OP_MIN(mean, table->bar_width));
    if (*bar)
        op_line_put(&table->line, bar, 0);
}

static void print_point(struct table *table, const struct op_point *point)
{
    struct op_line *line = &table->line;
    char text[OP_TIME_TEXT];
    put_amount(table, point);
    if (!point->group) {
        op_line_put(line, op_event_is_level(table->event) ? "(empty)" : "(idle)", 0);
        op_line_end(line);
        return;
    }
    if (table->peak_format) {
        op_line_put(line, op_rate_text(table->event, peak_rate(table, point), text),
                    table->number_width);
        op_line_put(line, format_time(table->peak_format, point->peak_time, text),
                    table->peak_width);
    }
    op_text_put_keys(table->report, line, point->group, table->key_widths);
    if (table->bar_width)
        put_bar(table, point);
    op_line_end(line);
}

static void print_step(struct table *table, const struct op_point *points, size_t count)
{
    const struct op_report *report = table->report;
    size_t shown = count;
    if (report->terminal_width && report->threshold <= 0 && count > LINES_OF_A_STEP)
        shown = LINES_OF_A_STEP - 1;
    struct op_point rest = {
        .column = table->column, .time = points->time, .recorded = points->recorded};
    for (size_t i = 0; i < count; i++)
        if (i >= shown)
            rest.amount.weight += points[i].amount.weight;
        else if (is_shown(table, &points[i]))
            print_point(table, &points[i]);
    char text[2 * OP_NUMBER_TEXT];
    if (shown < count) {
        put_amount(table, &rest);
        table->line.padding += table->peak_format ? table->number_width + table->peak_width : 0;
        snprintf(text, sizeof text, "(%zu more)", count - shown);
        op_line_put(&table->line, text, 0);
        op_line_end(&table->line);
    }
}

static void print_gap(struct table *table, struct op_stretch gap)
{
    char duration[OP_NUMBER_TEXT], end[OP_TIME_TEXT];
    put_time(table, gap.start);
    op_line_put_joined(&table->line, "not recorded for ",
                       op_duration_text(gap.end - gap.start, duration), 0);
    op_line_put_joined(
        &table->line, "until ",
        format_time(gap.end % (60 * OP_SECOND) ? DATE_AND_SECOND : table->time_format, gap.end,
                    end),
        0);
    op_line_end(&table->line);
}

static void print_steps(struct table *table)
{
    const struct op_series *series = table->series;
    const struct op_point *points = series->points.items;
    size_t gap = 0;
    for (size_t first = 0, end = 0; first < series->points.count; first = end) {
        while (end < series->points.count && points[end].time == points[first].time &&
               points[end].column == points[first].column)
            end++;
        if (points[first].column != table->column)
            continue;
        while (gap < series->gaps.count && series->gaps.items[gap].start <= points[first].time)
            print_gap(table, series->gaps.items[gap++]);
        print_step(table, &points[first], end - first);
    }
    while (gap < series->gaps.count)
        print_gap(table, series->gaps.items[gap++]);
}

static void print_rises(struct table *table)
{
    struct op_line *line = &table->line;
    char text[OP_TIME_TEXT];
    op_line_end(line);
    op_line_put(line, "Largest rises:", 0);
    op_line_end(line);
    op_line_put(line, "since", table->time_width);
    op_line_put(line, "until", table->time_width);
    op_line_put(line, op_measure_of(table->event).rate, table->number_width);
    op_line_put(line, "usually", table->number_width);
    op_text_put_keys(table->report, line, NULL, table->key_widths);
    op_line_end(line);
    for (size_t i = 0; i < table->series->rise_count; i++) {
        const struct op_rise *rise = &table->series->rises[i];
        put_time(table, rise->when.start);
        put_time(table, rise->when.end);
        op_line_put(line, op_rate_text(table->event, rise->rate, text), table->number_width);
        op_line_put(line, op_rate_text(table->event, rise->usual_rate, text), table->number_width);
        op_text_put_keys(table->report, line, rise->group, table->key_widths);
        op_line_end(line);
    }
}

static void print_header(const struct op_report *report, FILE *output)
{
    const struct op_series *series = &report->series;
    char text[OP_NUMBER_TEXT];
    op_text_print_header(report, output);
    fprintf(output, "Steps of %s", op_duration_text(series->step, text));
    if (series->grain < series->step)
        fprintf(output, "; a peak is the busiest %s of its step",
                op_duration_text(series->grain, text));
    fputc('\n', output);
}

int op_write_steps(const struct op_report *report, FILE *output)
{
    const struct op_series *series = &report->series;
    int status = 0;
    if (!report->no_header)
        print_header(report, output);
    for (uint32_t column = 0; column < report->selection.columns.count && !status; column++) {
        struct table table = {report, series, column, op_report_event(report, column),
                              .line.output = output};
        lay_out(&table);
        if (!report->no_header)
            print_titles(&table);
        print_steps(&table);
        if (!report->no_header && series->rise_count && column == series->points.items->column)
            print_rises(&table);
        status = op_line_free(&table.line);
    }
    return status;
}
