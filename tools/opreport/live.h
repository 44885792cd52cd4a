/*
 * The parts of --live: snapshots of a session (live_snapshot.c), the pages that list one
 * (live_page.c), their drawing (live_screen.c), and the loop that takes keys (live_keys.c).
 */
#ifndef TOOLS_OPREPORT_LIVE_H
#define TOOLS_OPREPORT_LIVE_H

#include <pthread.h>
#include <wchar.h>

#include "libexport/report.h"
#include "libquery/graph.h"
#include "libutil/intern.h"

/* One reading, with a query of its own, so that memory follows the window and not the uptime. */
struct live_snapshot {
    bool recording;
    bool unchanged;  /* nothing was read, as the recorder has ended */
    uint64_t window; /* nanoseconds; 0 for the user's own bounds, or for everything */
    uint64_t cost;   /* nanoseconds that the reading took */
    int status;
    struct op_error error, warning;
    struct op_query *query;
    struct op_selection selection;
    struct op_rows rows; /* of functions */
    struct op_graph graph;

    /* Private. */
    const struct op_report *report;
    bool first;
    pthread_t reader;
};

/*
 * Begins to read on another thread; touch the snapshot only once live_snapshot_is_done(). If
 * nothing records, the first snapshot holds the whole session and later ones are `unchanged`.
 */
struct live_snapshot *live_snapshot_start(const struct op_report *report, uint64_t window,
                                          bool first);
bool live_snapshot_is_done(struct live_snapshot *snapshot, bool wait);
void live_snapshot_free(struct live_snapshot *snapshot);

enum live_level {
    LIVE_FUNCTIONS,
    LIVE_IMAGES,
    LIVE_PROGRAMS,
    LIVE_ONE_FUNCTION
};

enum live_section {
    LIVE_MAIN,
    LIVE_CALLERS,
    LIVE_CALLEES,
    LIVE_LINES
};

enum live_sort {
    LIVE_BY_SELF,
    LIVE_BY_TOTAL,
    LIVE_BY_PROGRAM,
    LIVE_BY_IMAGE,
    LIVE_BY_NAME,
    LIVE_SORTS
};

/* What a row stands for in every snapshot. NULL means any. */
struct live_key {
    const char *app, *image, *name;
};

/* Its strings last as long as its snapshot and its list. */
struct live_entry {
    enum live_section section;
    struct live_key key;
    enum op_code_kind kind;
    struct op_amount self;
    uint64_t total; /* a weight */
};

enum {
    LIVE_FILTER_LIMIT = 128, /* characters; more are ignored */
    LIVE_DEPTH_LIMIT = 64,   /* pages to go back to; the oldest but the first is forgotten */
};

struct live_page {
    enum live_level level;
    struct live_key scope;
    wchar_t filter[LIVE_FILTER_LIMIT + 1];
    size_t cursor, top;
    /* Once the user has moved it, the cursor stays with its row while the order changes. */
    struct live_key held;
    enum live_section held_section;
};

struct live {
    const struct op_report *report;
    struct live_snapshot *snapshot;
    struct live_page pages[LIVE_DEPTH_LIMIT], *page;
    struct op_intern kept; /* the strings of the pages, and the event */
    const char *event;     /* NULL for the first */
    enum live_sort sort;
    bool reverse, paused, typing, helping;

    /* The current page's list. */
    size_t column;
    OP_ARRAY(struct live_entry) entries;
    struct live_entry function;  /* the sums of LIVE_ONE_FUNCTION */
    struct op_intern line_names; /* the names of the entries for source lines */
};

/* Shows the report's selection on the terminal until the user quits. */
void live_run(const struct op_report *report);
/* Lists the current page of the snapshot, and finds the cursor's row again. */
void live_list(struct live *live);
void live_draw(struct live *live);
void live_start_colours(void);
/* How many entries the screen shows at once; at least 1. */
size_t live_screenful(void);

#endif
