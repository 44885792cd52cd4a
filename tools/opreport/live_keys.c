/* --live: the last seconds of a session, as top would show them. This file takes the keys. */
#define NCURSES_WIDECHAR 1
#include <curses.h>
#include <locale.h>
#include <poll.h>
#include <unistd.h>
#include <wctype.h>

#include "cli/cli.h"
#include "libutil/clock.h"
#include "tools/opreport/live.h"

enum {
    ESCAPE = 27,
    DELETE = 127,
    DEFAULT_WINDOW = 1, /* a place in window_seconds */
    TIMELINE_WINDOW = 3,
    REST_PER_READING = 9, /* times as long as a read took, so reads use a tenth of a CPU */
    READING_POLL_MS = 20,
};

static const unsigned window_seconds[] = {5, 10, 30, 60, 300, 900, 3600};

struct loop {
    struct live live;
    size_t window;
    struct live_snapshot *pending; /* being read, or NULL */
    uint64_t due;
    bool done;
};

static const char *keep(struct live *live, const char *text)
{
    return text ? op_must((void *)op_intern_string(&live->kept, text)) : NULL;
}

static struct live_key keep_key(struct live *live, const struct live_key *key)
{
    return (struct live_key){keep(live, key->app), keep(live, key->image), keep(live, key->name),
                             keep(live, key->group), key->when};
}

static void move_cursor(struct live *live, ssize_t steps)
{
    struct live_page *page = live->page;
    if (!live->entries.count)
        return;
    ssize_t place = OP_MAX((ssize_t)page->cursor + steps, 0);
    page->cursor = OP_MIN((size_t)place, live->entries.count - 1);
    page->held = keep_key(live, &live->entries.items[page->cursor].key);
    page->held_section = live->entries.items[page->cursor].section;
}

static void return_to_top(struct live *live)
{
    live->page->cursor = 0;
    live->page->held = (struct live_key){0};
}

static void open_entry(struct live *live)
{
    if (!live->entries.count)
        return;
    move_cursor(live, 0);
    if (live->page->held_section == LIVE_LINES || live->page->held_section == LIVE_GAPS)
        return;
    struct live_key key = live->page->held;
    if (key.name) {
        key.group = live->page->scope.group;
        key.when = live->page->scope.when;
    }
    if (live->page == &live->pages[LIVE_DEPTH_LIMIT - 1])
        memmove(&live->pages[1], &live->pages[2], (LIVE_DEPTH_LIMIT - 2) * sizeof *live->pages);
    else
        live->page++;
    *live->page =
        (struct live_page){.level = key.name ? LIVE_ONE_FUNCTION : LIVE_FUNCTIONS, .scope = key};
}

static void go_back(struct live *live)
{
    if (*live->page->filter)
        wmemset(live->page->filter, 0, LIVE_FILTER_LIMIT);
    else if (live->page > live->pages)
        live->page--;
}

static void show_level(struct live *live, enum live_level level)
{
    live->page = live->pages;
    *live->page = (struct live_page){.level = level};
}

static bool has_column(const struct live *live, enum live_sort sort)
{
    enum live_level level = live->page->level;
    switch (sort) {
    case LIVE_BY_TOTAL:
        return level == LIVE_FUNCTIONS && (!live->snapshot || live->snapshot->selection.has_stacks);
    case LIVE_BY_PROGRAM:
        return level == LIVE_FUNCTIONS || level == LIVE_PROGRAMS;
    case LIVE_BY_IMAGE:
        return level == LIVE_FUNCTIONS || level == LIVE_IMAGES || level == LIVE_ONE_FUNCTION;
    case LIVE_BY_NAME:
        return level == LIVE_FUNCTIONS || level == LIVE_GROUPS || level == LIVE_ONE_FUNCTION;
    default:
        return true;
    }
}

static void next_event(struct live *live)
{
    const struct op_selection *selection = &live->snapshot->selection;
    if (live->snapshot->status)
        return;
    uint32_t event = selection->columns.items[(live->column + 1) % selection->columns.count].event;
    live->event = keep(live, selection->events.items[event].info.name);
}

static void type_filter(struct live *live, wint_t key)
{
    wchar_t *filter = live->page->filter;
    size_t length = wcslen(filter);
    if (key == ESCAPE)
        wmemset(filter, 0, LIVE_FILTER_LIMIT);
    else if ((key == DELETE || key == '\b') && length)
        filter[length - 1] = 0;
    else if (iswprint(key) && length < LIVE_FILTER_LIMIT)
        filter[length] = (wchar_t)key;
    live->typing = key != ESCAPE && key != '\n';
    if (live->typing)
        return_to_top(live);
}

static void change_window(struct loop *loop, bool longer)
{
    if (longer && loop->window + 1 < OP_COUNT_OF(window_seconds))
        loop->window++;
    else if (!longer && loop->window)
        loop->window--;
    loop->live.paused = false;
    loop->due = 0;
}

static void take_character(struct loop *loop, wint_t key)
{
    struct live *live = &loop->live;
    switch (key) {
    case 'q':
        loop->done = true;
        break;
    case 'j':
    case 'k':
        move_cursor(live, key == 'j' ? 1 : -1);
        break;
    case '\n':
        open_entry(live);
        break;
    case ESCAPE:
    case DELETE:
        go_back(live);
        break;
    case '1':
    case '2':
    case '3':
    case '4':
    case '5':
        show_level(live, key - '1');
        break;
    case '\t':
        show_level(live, (live->pages->level + 1) % LIVE_ONE_FUNCTION);
        break;
    case '/':
        live->typing = true;
        break;
    case 's':
        do
            live->sort = (live->sort + 1) % LIVE_SORTS;
        while (!has_column(live, live->sort));
        return_to_top(live);
        break;
    case 'r':
        live->reverse = !live->reverse;
        return_to_top(live);
        break;
    case '+':
    case '=':
    case '-':
        change_window(loop, key != '-');
        break;
    case 'a':
        live->absolute = !live->absolute;
        break;
    case 'e':
        next_event(live);
        break;
    case ' ':
    case 'p':
        live->paused = !live->paused;
        break;
    case '?':
    case 'h':
        live->helping = true;
        break;
    default:
        break;
    }
}

/* Acts on a named key, or returns the character that means the same. */
static wint_t take_named_key(struct live *live, wint_t key)
{
    ssize_t page = (ssize_t)live_screenful();
    if (key == KEY_UP || key == KEY_DOWN)
        move_cursor(live, key == KEY_UP ? -1 : 1);
    else if (key == KEY_PPAGE || key == KEY_NPAGE)
        move_cursor(live, key == KEY_PPAGE ? -page : page);
    else if (key == KEY_HOME)
        return_to_top(live);
    else if (key == KEY_END)
        move_cursor(live, (ssize_t)live->entries.count);
    else if (key == KEY_ENTER || key == KEY_RIGHT)
        return '\n';
    else if (key == KEY_BACKSPACE || (key == KEY_LEFT && !live->typing))
        return DELETE;
    return 0;
}

static void take_key(struct loop *loop, bool named, wint_t key)
{
    struct live *live = &loop->live;
    if (live->helping && !(named && key == KEY_RESIZE)) {
        live->helping = false;
        return;
    }
    key = named ? take_named_key(live, key) : key;
    if (!key)
        return;
    if (live->typing)
        type_filter(live, key);
    else
        take_character(loop, key);
    if (!has_column(live, live->sort))
        live->sort = LIVE_BY_SELF;
    live_list(live);
}

static bool lacks_snapshot(const struct live *live)
{
    return !live->snapshot || !live_serves_page(live->snapshot, live->page);
}

static struct live_snapshot *start_reading(const struct loop *loop)
{
    const struct live *live = &loop->live;
    return live_snapshot_start(live->report, live_request_of(live->page),
                               window_seconds[loop->window] * OP_SECOND, lacks_snapshot(live));
}

static void show_snapshot(struct loop *loop, struct live_snapshot *snapshot)
{
    struct live *live = &loop->live;
    bool outdated =
        snapshot->window && snapshot->window != window_seconds[loop->window] * OP_SECOND;
    loop->due = outdated ? 0 : op_now() + OP_MAX(OP_SECOND, REST_PER_READING * snapshot->cost);
    if (live->snapshot && (snapshot->unchanged || !live_serves_page(snapshot, live->page) ||
                           (live->paused && !lacks_snapshot(live)))) {
        live->snapshot->recording = snapshot->recording;
        live_snapshot_free(snapshot);
        return;
    }
    live_snapshot_free(live->snapshot);
    live->snapshot = snapshot;
    live_list(live);
}

static bool has_hung_up(void)
{
    struct pollfd input = {.fd = STDIN_FILENO};
    return poll(&input, 1, 0) > 0;
}

static void run(struct loop *loop)
{
    for (bool changed = true; !loop->done && !has_hung_up();) {
        if (changed)
            live_draw(&loop->live);
        if (!loop->pending &&
            (lacks_snapshot(&loop->live) || (!loop->live.paused && op_now() >= loop->due)))
            loop->pending = start_reading(loop);
        timeout(loop->pending       ? READING_POLL_MS
                : loop->live.paused ? -1
                                    : op_milliseconds_until(loop->due));
        wint_t key;
        int kind = get_wch(&key);
        changed = kind != ERR;
        if (changed)
            take_key(loop, kind == KEY_CODE_YES, key);
        if (loop->pending && live_snapshot_is_done(loop->pending, false)) {
            show_snapshot(loop, loop->pending);
            loop->pending = NULL;
            changed = true;
        }
    }
}

static SCREEN *open_screen(void)
{
    setlocale(LC_CTYPE, "");
    SCREEN *screen = newterm(NULL, stdout, stdin);
    if (!screen || !tigetstr("cup")) {
        endwin();
        op_die("--live cannot draw on this kind of terminal; set TERM, for example to xterm");
    }
    cbreak();
    noecho();
    keypad(stdscr, true);
    set_escdelay(50);
    curs_set(0);
    live_start_colours();
    return screen;
}

void live_run(const struct op_report *report)
{
    struct loop loop = {.live.report = report,
                        .window = report->over_time ? TIMELINE_WINDOW : DEFAULT_WINDOW};
    struct live *live = &loop.live;
    live->sort = report->inclusive ? LIVE_BY_TOTAL : LIVE_BY_SELF;
    live->absolute = report->absolute;
    show_level(live, report->over_time  ? LIVE_STEPS
                     : report->by.count ? LIVE_GROUPS
                                        : LIVE_FUNCTIONS);
    if (!has_column(live, live->sort))
        live->sort = LIVE_BY_SELF;

    /* An empty selection may yet fill, but only while something records. */
    struct live_snapshot *first = start_reading(&loop);
    live_snapshot_is_done(first, true);
    if (first->status && !(first->status == -ENODATA && first->recording))
        op_die("%s", first->error.text);
    SCREEN *screen = open_screen();
    show_snapshot(&loop, first);
    run(&loop);
    endwin();
    /* A reading may take seconds, and it uses what main is about to free. */
    if (loop.pending)
        _exit(EXIT_SUCCESS);
    delscreen(screen);
    live_snapshot_free(live->snapshot);
    OP_ARRAY_FREE(&live->entries);
    op_intern_free(&live->kept);
    op_intern_free(&live->names);
}
