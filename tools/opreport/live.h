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

/* What a page needs to have read. */
struct live_request {
    bool over_time;         /* a timeline, in place of the functions */
    struct op_stretch when; /* in place of the window and the user's own bounds, unless it is 0 */
};

/* One reading, with a query of its own, so that memory follows the window and not the uptime. */
struct live_snapshot {
    struct live_request request;
    bool recording;
    bool unchanged;  /* nothing was read, as the recorder has ended */
    uint64_t window; /* nanoseconds; 0 for the user's own bounds, or for everything */
    uint64_t cost;   /* nanoseconds of CPU time that the reading took */
    int status;
    struct op_error error, warning;
    struct op_query *query;
    struct op_selection selection;
    struct op_rows rows; /* of each group's functions */
    struct op_graph graph;
    struct op_series series; /* in place of those two */

    /* Private. */
    const struct op_report *report;
    bool first;
    pthread_t reader;
};

/*
 * Begins to read on another thread; touch the snapshot only once live_snapshot_is_done(). If
 * nothing records, the first snapshot of a request holds the whole session and later ones are
 * `unchanged`.
 */
struct live_snapshot *live_snapshot_start(const struct op_report *report,
                                          struct live_request request, uint64_t window, bool first);
bool live_snapshot_is_done(struct live_snapshot *snapshot, bool wait);
void live_snapshot_free(struct live_snapshot *snapshot);
/* Returns the keys of --by. Without any, the groups are containers. */
const struct op_keys *live_group_keys(const struct op_report *report);

enum live_level {
    LIVE_FUNCTIONS,
    LIVE_IMAGES,
    LIVE_PROGRAMS,
    LIVE_GROUPS,
    LIVE_STEPS,
    LIVE_ONE_FUNCTION
};

enum live_section {
    LIVE_RISES,
    LIVE_MAIN,
    LIVE_GAPS, /* these are listed among the steps */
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

/* What a row stands for in every snapshot. NULL and 0 mean any. */
struct live_key {
    const char *app, *image, *name;
    const char *group; /* the values of its keys, as they are shown */
    struct op_stretch when;
};

/* Its strings last as long as its snapshot and its list. */
struct live_entry {
    enum live_section section;
    struct live_key key;
    enum op_code_kind kind;
    struct op_amount self;
    uint64_t total;          /* a weight */
    double rate, other_rate; /* of a step with its peak, or of a rise with what is usual */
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
    bool reverse, absolute, paused, typing, helping;

    /* The current page's list. */
    size_t column;
    OP_ARRAY(struct live_entry) entries;
    struct live_entry function; /* the sums of LIVE_ONE_FUNCTION */
    struct op_intern names;     /* of groups, and of the entries for source lines */
    double highest_rate;        /* of LIVE_STEPS */
};

static inline struct live_request live_request_of(const struct live_page *page)
{
    return (struct live_request){page->level == LIVE_STEPS, page->scope.when};
}

static inline bool live_serves_page(const struct live_snapshot *snapshot,
                                    const struct live_page *page)
{
    struct live_request had = snapshot->request, wanted = live_request_of(page);
    return had.over_time == wanted.over_time && had.when.start == wanted.when.start &&
           had.when.end == wanted.when.end;
}

/* Shows the report's selection on the terminal until the user quits. */
void live_run(const struct op_report *report);
/* Lists the current page of the snapshot, and finds the cursor's row again. */
void live_list(struct live *live);
void live_draw(struct live *live);
void live_start_colours(void);
/* How many entries the screen shows at once; at least 1. */
size_t live_screenful(void);

#endif
