/* Draws --live. All text goes through put(), which escapes it and clips it by cells. */
#define NCURSES_WIDECHAR 1
#include <curses.h>
#include <inttypes.h>

#include "cli/cli.h"
#include "libexport/measures.h"
#include "libquery/filter.h"
#include "libutil/clock.h"
#include "libutil/text.h"
#include "tools/opreport/live.h"

enum {
    STATUS_ROW,
    PLACE_ROW,
    HEADING_ROW,
    FIRST_ROW,
    NUMBER_WIDTH = 8,
    LONGEST_BAR = 60,
};

static const char *const help[] = {
    "Up Down j k   move; also PgUp, PgDn, Home and End",
    "Enter Right   open a program, an image, a group, a time or a function",
    "Esc Left      clear the filter, or go back",
    "1 2 3 Tab     list functions, images or programs",
    "4             list containers, or the groups of --by",
    "5             show a timeline",
    "a             show seconds and cores, or hide them",
    "/             filter by name; Enter keeps it, Esc drops it",
    "s r           sort by the next column; reverse the order",
    "+ -           look at a longer or a shorter time",
    "e             show the next event",
    "Space p       pause or go on",
    "q             quit",
    "",
    "Self is time in the function itself; Total adds what it calls.",
    "Kernel code is yellow, generated code green, unknown code red.",
};

void live_start_colours(void)
{
    if (!op_output_has_colour(stdout) || !has_colors() || start_color() == ERR ||
        use_default_colors() == ERR)
        return;
    init_pair(OP_CODE_KERNEL, COLOR_YELLOW, -1);
    init_pair(OP_CODE_MODULE, COLOR_YELLOW, -1);
    init_pair(OP_CODE_JIT, COLOR_GREEN, -1);
    init_pair(OP_CODE_INTERPRETED, COLOR_MAGENTA, -1);
    init_pair(OP_CODE_UNKNOWN, COLOR_RED, -1);
}

size_t live_screenful(void)
{
    return (size_t)OP_MAX(LINES - FIRST_ROW - 1, 1);
}

/* Fills `width` cells from `x` on, or the rest of the row for 0. Returns where the next field goes.
 */
static int put(int y, int x, int width, const char *text)
{
    int end = width ? OP_MIN(x + width, COLS) : COLS;
    if (x >= end || move(y, x) == ERR)
        return end;
    struct op_buffer safe = {0};
    op_text_printable(&safe, text, strlen(text));
    mbstate_t state = {0};
    for (const char *next = op_buffer_text(&safe); *next;) {
        wchar_t character;
        size_t size = mbrtowc(&character, next, strlen(next), &state);
        bool decoded = size < (size_t)-2; /* not in a locale without UTF-8 */
        next += decoded ? size : 1;
        if (!decoded)
            state = (mbstate_t){0};
        if (!decoded || wcwidth(character) < 0)
            character = L'?';
        if (x + wcwidth(character) > end)
            break;
        addnwstr(&character, 1);
        x += wcwidth(character);
    }
    op_buffer_free(&safe);
    for (; x < end; x++)
        addch(' ');
    return end;
}

static void put_line(int y, struct op_buffer *text)
{
    put(y, 0, 0, op_buffer_text(text));
    op_buffer_free(text);
}

/* A weight's share of all that is selected of the event on show. */
static double percent_of(const struct live *live, uint64_t weight)
{
    const struct live_snapshot *snapshot = live->snapshot;
    return op_percent(
        weight, snapshot->status ? 0 : snapshot->selection.columns.items[live->column].weight);
}

/* Returns NULL if nothing is selected. */
static const struct op_selected_event *shown_event(const struct live *live)
{
    return live->snapshot->status ? NULL
                                  : op_column_event(&live->snapshot->selection, live->column);
}

static const char *clock_text(uint64_t nanoseconds, bool with_date, char text[OP_TIME_TEXT])
{
    time_t time = (time_t)(nanoseconds / OP_SECOND);
    struct tm date;
    strftime(text, OP_TIME_TEXT, with_date ? "%F %T" : "%T", localtime_r(&time, &date));
    return text;
}

static bool needs_dates(const struct op_selection *selection)
{
    return selection->last_time - selection->first_time > OP_SECOND * 12 * 3600;
}

static void draw_status(const struct live *live)
{
    const struct live_snapshot *snapshot = live->snapshot;
    const struct op_selection *selection = &snapshot->selection;
    struct op_buffer text = {0};
    op_buffer_printf(&text, "%s  %" PRIu64 " samples",
                     live->paused          ? "PAUSED"
                     : snapshot->recording ? "LIVE"
                                           : "NOT RECORDING",
                     snapshot->status ? 0 : selection->columns.items[live->column].samples);
    if (!snapshot->status) {
        uint32_t event = selection->columns.items[live->column].event;
        op_buffer_printf(&text, " of %s", selection->events.items[event].info.name);
    }
    uint64_t seconds = snapshot->window / OP_SECOND;
    if (seconds)
        op_buffer_printf(&text, " in the last %" PRIu64 " %s",
                         seconds < 60 ? seconds : seconds / 60, seconds < 60 ? "s" : "min");
    char clock[OP_TIME_TEXT];
    for (int last = 0; last < 2 && !snapshot->status; last++)
        op_buffer_printf(&text, "%s%s", last ? " to " : ", ",
                         clock_text(last ? selection->last_time : selection->first_time,
                                    needs_dates(selection), clock));
    if (op_samples_lost(selection->counters))
        op_buffer_printf(&text, ", %" PRIu64 " lost", op_samples_lost(selection->counters));
    attrset(A_BOLD);
    put_line(STATUS_ROW, &text);
}

static void describe_steps(const struct op_series *series, struct op_buffer *text)
{
    char duration[OP_NUMBER_TEXT];
    if (series->step)
        op_buffer_printf(text, " in steps of %s", op_duration_text(series->step, duration));
    if (series->grain < series->step)
        op_buffer_printf(text, ", with the busiest %s as the peak",
                         op_duration_text(series->grain, duration));
}

static void draw_place(const struct live *live)
{
    static const char *const levels[] = {"Functions", "Images", "Programs", "Groups", "Timeline"};
    const struct live_page *page = live->page;
    struct op_buffer text = {0};
    if (page->level == LIVE_ONE_FUNCTION) {
        op_buffer_printf(&text, "Self %.2f%%", percent_of(live, live->function.self.weight));
        if (live->snapshot->selection.has_stacks)
            op_buffer_printf(&text, ", total %.2f%%", percent_of(live, live->function.total));
        op_buffer_printf(&text, ": %s in %s", page->scope.name, op_short_name(page->scope.image));
    } else {
        op_buffer_printf(&text, "%s", levels[page->level]);
        if (page->scope.app || page->scope.image)
            op_buffer_printf(&text, " of %s",
                             page->scope.app ? page->scope.app : page->scope.image);
    }
    if (page->scope.group)
        op_buffer_printf(&text, " in %s", page->scope.group);
    if (page->level == LIVE_STEPS)
        describe_steps(&live->snapshot->series, &text);
    if (*page->filter)
        op_buffer_printf(&text, " matching \"%ls\"", page->filter);
    attrset(A_NORMAL);
    put_line(PLACE_ROW, &text);
}

/* One row of the table: the headings or an entry. */
struct cells {
    const char *samples, *section;
    const char *by_sort[LIVE_SORTS];
    const char *total, *rate; /* of the weight */
};

static int put_measure(const struct live *live, int y, int x, const char *text)
{
    char cell[2 * OP_NUMBER_TEXT];
    snprintf(cell, sizeof cell, "%*s  ", (int)op_measure_of(shown_event(live)).width - 2, text);
    return put(y, x, (int)strlen(cell), cell);
}

static void name_keys(const struct live *live, struct op_buffer *text)
{
    const struct op_keys *keys = live_group_keys(live->report);
    for (size_t i = 0; i < keys->count; i++)
        op_buffer_printf(text, "%s%s", i ? ", " : "", keys->items[i].name);
}

static void draw_cells(const struct live *live, int y, const struct cells *cells)
{
    enum live_level level = live->page->level;
    bool totals = level == LIVE_FUNCTIONS && live->snapshot->selection.has_stacks;
    char numbers[96];
    snprintf(numbers, sizeof numbers, "%*s%*s%*s  ", NUMBER_WIDTH, cells->by_sort[LIVE_BY_SELF],
             totals ? NUMBER_WIDTH : 0, totals ? cells->by_sort[LIVE_BY_TOTAL] : "",
             NUMBER_WIDTH + 2, cells->samples);
    int x = put(y, 0, (int)strlen(numbers), numbers);
    if (shown_event(live) && (live->absolute || level == LIVE_GROUPS)) {
        x = put_measure(live, y, x, cells->total);
        if (!op_event_is_level(shown_event(live)))
            x = put_measure(live, y, x, cells->rate);
    }
    int width = OP_MIN(OP_MAX(COLS / 6, 8), 28);
    if (level == LIVE_GROUPS) {
        put(y, x, 0, cells->by_sort[LIVE_BY_NAME]);
        return;
    }
    if (level == LIVE_PROGRAMS || level == LIVE_IMAGES) {
        put(y, x, 0, cells->by_sort[level == LIVE_IMAGES ? LIVE_BY_IMAGE : LIVE_BY_PROGRAM]);
        return;
    }
    if (level == LIVE_ONE_FUNCTION)
        x = put(y, x, 11, cells->section);
    else
        x = put(y, put(y, x, width, cells->by_sort[LIVE_BY_PROGRAM]), 1, "");
    x = put(y, put(y, x, width, cells->by_sort[LIVE_BY_IMAGE]), 1, "");
    put(y, x, 0, cells->by_sort[LIVE_BY_NAME]);
}

/* One row of the timeline: the headings or an entry. */
struct step_cells {
    const char *time, *total, *rate, *peak, *group;
};

/* Returns where the bar goes. */
static int draw_step_cells(const struct live *live, int y, const struct step_cells *cells)
{
    const struct live_snapshot *snapshot = live->snapshot;
    int x = put(y, 0, needs_dates(&snapshot->selection) ? 21 : 10, cells->time);
    if (!cells->rate)
        return put(y, x, 0, cells->total);
    x = put_measure(live, y, put_measure(live, y, x, cells->total), cells->rate);
    if (snapshot->series.grain < snapshot->series.step)
        x = put_measure(live, y, x, cells->peak);
    if (live->report->by.count)
        x = put(y, put(y, x, OP_MAX(COLS / 4, 8), cells->group), 1, "");
    return x;
}

static void draw_step(const struct live *live, int y, const struct live_entry *entry)
{
    const struct op_selected_event *event = shown_event(live);
    struct op_stretch when = entry->key.when;
    char time[OP_TIME_TEXT], total[OP_NUMBER_TEXT], rate[OP_NUMBER_TEXT], other[OP_NUMBER_TEXT];
    char length[OP_NUMBER_TEXT], text[4 * OP_NUMBER_TEXT] = "";
    struct step_cells cells = {
        clock_text(when.start, needs_dates(&live->snapshot->selection), time),
        op_total_text(event, entry->self.weight, total), op_rate_text(event, entry->rate, rate),
        op_rate_text(event, entry->other_rate, other), entry->key.group ?: "(idle)"};
    op_duration_text(when.end - when.start, length);
    if (entry->section == LIVE_GAPS) {
        snprintf(text, sizeof text, "not recorded for %s", length);
        draw_step_cells(live, y, &(struct step_cells){.time = cells.time, .total = text});
        return;
    }
    if (entry->section == LIVE_RISES) {
        snprintf(text, sizeof text, "for %s, usually %s", length, cells.peak);
        cells.total = "rise";
        cells.peak = "";
    }
    int x = draw_step_cells(live, y, &cells);
    if (entry->section == LIVE_MAIN && live->highest_rate > 0) {
        double scale = OP_MIN(COLS - x, LONGEST_BAR) / live->highest_rate;
        memset(text, '.', (size_t)(entry->other_rate * scale + 0.5));
        memset(text, '#', (size_t)(entry->rate * scale + 0.5));
    }
    put(y, x, 0, text);
}

static void draw_headings(const struct live *live)
{
    enum live_level level = live->page->level;
    struct op_measure measure =
        shown_event(live) ? op_measure_of(shown_event(live)) : (struct op_measure){0};
    struct cells cells = {"Samples",
                          "",
                          {"Self", "Total", "Program", "Image", "Function"},
                          measure.total,
                          measure.rate};
    struct op_buffer keys = {0}, sorted = {0};
    name_keys(live, &keys);
    if (level == LIVE_ONE_FUNCTION || level == LIVE_GROUPS)
        cells.by_sort[LIVE_BY_SELF] = "Share";
    if (level == LIVE_GROUPS)
        cells.by_sort[LIVE_BY_NAME] = op_buffer_text(&keys);
    bool descends = (live->sort <= LIVE_BY_TOTAL) != live->reverse;
    op_buffer_printf(&sorted, "%s %c", cells.by_sort[live->sort], descends ? 'v' : '^');
    cells.by_sort[live->sort] = op_buffer_text(&sorted);
    attrset(A_BOLD | A_UNDERLINE);
    if (level == LIVE_STEPS) {
        struct step_cells steps = {"Time", measure.total ?: "", measure.rate, "peak",
                                   op_buffer_text(&keys)};
        put(HEADING_ROW, draw_step_cells(live, HEADING_ROW, &steps), 0, "");
    } else {
        draw_cells(live, HEADING_ROW, &cells);
    }
    op_buffer_free(&keys);
    op_buffer_free(&sorted);
}

static const char *shown_path(const struct live *live, const char *path)
{
    bool whole = live->report->long_names || live->page->level == LIVE_IMAGES ||
                 live->page->level == LIVE_PROGRAMS;
    return !path ? "" : whole ? path : op_short_name(path);
}

static void draw_entry(const struct live *live, int y, size_t place)
{
    static const char *const sections[] = {[LIVE_MAIN] = "",
                                           [LIVE_CALLERS] = "called by",
                                           [LIVE_CALLEES] = "calls",
                                           [LIVE_LINES] = "spent at"};
    const struct live_entry *entry = &live->entries.items[place];
    attrset(place == live->page->cursor    ? A_REVERSE
            : entry->section == LIVE_RISES ? A_BOLD
            : COLORS                       ? COLOR_PAIR(entry->kind)
                                           : A_NORMAL);
    if (live->page->level == LIVE_STEPS) {
        draw_step(live, y, entry);
        return;
    }
    const struct op_selected_event *event = shown_event(live);
    uint64_t weight = entry->self.weight;
    char self[16], total[16], samples[24], amount[OP_NUMBER_TEXT], rate[OP_NUMBER_TEXT];
    snprintf(self, sizeof self, "%.2f%%", percent_of(live, weight));
    snprintf(total, sizeof total, "%.2f%%", percent_of(live, entry->total));
    snprintf(samples, sizeof samples, "%" PRIu64, entry->self.samples);
    struct cells cells = {samples,
                          sections[entry->section],
                          {self, total, shown_path(live, entry->key.app),
                           shown_path(live, entry->key.image),
                           entry->key.name ?: entry->key.group ?: ""},
                          op_total_text(event, weight, amount),
                          op_rate_text(event, op_selection_rate(&live->snapshot->selection, event, weight), rate)};
    draw_cells(live, y, &cells);
}

/* The reason for an empty selection is longer than a row. */
static void draw_wrapped(const char *text)
{
    for (int y = FIRST_ROW; *text && y < LINES - 1; y++) {
        size_t length = strlen(text);
        const char *gap = length > (size_t)COLS ? memrchr(text, ' ', (size_t)COLS) : NULL;
        length = gap ? (size_t)(gap - text) + 1 : OP_MIN(length, (size_t)COLS);
        char row[sizeof(struct op_error)];
        snprintf(row, sizeof row, "%.*s", (int)length, text);
        put(y, 0, 0, row);
        text += length;
    }
}

static void draw_list(struct live *live)
{
    struct live_page *page = live->page;
    size_t rows = live_screenful(), count = live->entries.count;
    page->top = OP_MIN(page->top, OP_MIN(page->cursor, count > rows ? count - rows : 0));
    if (page->cursor >= page->top + rows)
        page->top = page->cursor - rows + 1;
    for (size_t i = 0; i < rows && page->top + i < count; i++)
        draw_entry(live, FIRST_ROW + (int)i, page->top + i);
    attrset(A_NORMAL);
    if (!live_serves_page(live->snapshot, page))
        draw_wrapped("Reading...");
    else if (live->snapshot->status)
        draw_wrapped(live->snapshot->error.text);
    else if (!count)
        draw_wrapped(*page->filter ? "Nothing matches the filter; Esc clears it."
                                   : "No samples here at this time; Esc goes back.");
}

static void draw_footer(const struct live *live)
{
    struct op_buffer text = {0};
    if (live->typing)
        op_buffer_printf(&text, "Filter: %ls_", live->page->filter);
    else if (*live->snapshot->warning.text)
        op_buffer_printf(&text, "%s", live->snapshot->warning.text);
    else if (live->page->level == LIVE_ONE_FUNCTION && !live->snapshot->selection.has_stacks)
        op_buffer_printf(&text,
                         "Esc back  q quit  For callers and callees, record with --callgraph");
    else
        op_buffer_printf(&text, "Enter open  Esc back  / filter  s sort  Tab list  Space pause  "
                                "? help  q quit");
    attrset(live->typing ? A_BOLD : A_DIM);
    put_line(LINES - 1, &text);
}

void live_draw(struct live *live)
{
    erase();
    draw_status(live);
    draw_place(live);
    if (live->helping) {
        for (size_t i = 0; i < OP_COUNT_OF(help); i++)
            put(FIRST_ROW + (int)i, 2, 0, help[i]);
    } else {
        draw_headings(live);
        draw_list(live);
    }
    draw_footer(live);
    refresh();
}
