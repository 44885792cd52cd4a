/* Reads on a thread of its own, so that keys answer at once however large the window is. */
#include <inttypes.h>

#include "cli/cli.h"
#include "libquery/folders.h"
#include "libsession/control/client.h"
#include "libutil/clock.h"
#include "tools/opreport/live.h"

static void keep_warning(void *context, const char *text)
{
    op_error_format(&((struct live_snapshot *)context)->warning, 0, "%s", text);
}

const struct op_keys *live_group_keys(const struct op_report *report)
{
    static const struct op_keys containers = {
        .items = {{.kind = OP_BY_CONTAINER, .name = (char *)"container"}},
        .count = 1,
        .kinds = OP_BY_CONTAINER};
    return report->by.count ? &report->by : &containers;
}

struct bound {
    struct op_spec_value value;
    char text[32];
};

static void set_bound(struct op_spec *spec, enum op_spec_key key, struct bound *bound,
                      uint64_t time)
{
    snprintf(bound->text, sizeof bound->text, "@%" PRIu64, time / OP_SECOND);
    bound->value = (struct op_spec_value){.text = bound->text};
    spec->values[key].items = &bound->value;
    spec->values[key].count = 1;
}

static int select_window(struct live_snapshot *snapshot)
{
    const struct op_report *report = snapshot->report;
    struct op_spec borrowed = report->spec;
    struct op_stretch when = snapshot->request.when;
    struct bound since, until;
    if (!snapshot->recording || when.end || op_spec_has(&borrowed, OP_SPEC_SINCE) ||
        op_spec_has(&borrowed, OP_SPEC_UNTIL))
        snapshot->window = 0;
    if (snapshot->window)
        when.start = op_clock_read(CLOCK_REALTIME) + OP_SECOND / 2 - snapshot->window;
    if (when.start)
        set_bound(&borrowed, OP_SPEC_SINCE, &since, when.start);
    if (when.end)
        set_bound(&borrowed, OP_SPEC_UNTIL, &until, when.end);

    struct op_grouping grouping = report->grouping;
    if (snapshot->request.over_time) {
        grouping.keys =
            report->by.kinds | (report->by.kinds & (OP_BY_IMAGE | OP_BY_SYMBOL) ? OP_BY_LEAF : 0);
        return op_series_select(&snapshot->series, snapshot->query, &borrowed, &grouping,
                                &snapshot->selection, &snapshot->error);
    }
    grouping.keys = live_group_keys(report)->kinds | OP_BY_APP | OP_BY_STACK;
    return op_query_select(snapshot->query, &borrowed, &grouping, &snapshot->selection,
                           &snapshot->error);
}

static int read_rows(struct live_snapshot *snapshot)
{
    struct op_query_options options = snapshot->report->query_options;
    options.detail = snapshot->request.over_time ? OP_KEEP_SYMBOLS : OP_KEEP_ADDRESSES;
    /* The recorder writes every second anyway, and each flush would cost it a sync. */
    options.no_flush = !snapshot->first;
    options.context = snapshot;
    options.warning = keep_warning;
    snapshot->query = op_query_create(&options);
    if (!snapshot->query)
        return op_fail_memory(&snapshot->error);
    int status = select_window(snapshot);
    if (status || snapshot->request.over_time)
        return status;
    struct op_rows_options rows = {.level = OP_ROWS_FUNCTION, .inclusive = true, .details = true};
    if (op_rows_build(&snapshot->rows, snapshot->query, &snapshot->selection, &rows) ||
        op_graph_build(&snapshot->graph, &snapshot->rows))
        return op_fail_memory(&snapshot->error);
    return 0;
}

static void *read_snapshot(void *context)
{
    struct live_snapshot *snapshot = context;
    uint64_t start = op_clock_read(CLOCK_PROCESS_CPUTIME_ID);
    snapshot->recording = op_folders_have_recorder(&snapshot->report->spec, op_daemon_is_running);
    snapshot->unchanged = !snapshot->first && !snapshot->recording;
    if (!snapshot->unchanged)
        snapshot->status = read_rows(snapshot);
    snapshot->cost = op_clock_read(CLOCK_PROCESS_CPUTIME_ID) - start;
    return NULL;
}

struct live_snapshot *live_snapshot_start(const struct op_report *report,
                                          struct live_request request, uint64_t window, bool first)
{
    struct live_snapshot *snapshot = op_must(calloc(1, sizeof *snapshot));
    snapshot->report = report;
    snapshot->request = request;
    snapshot->window = window;
    snapshot->first = first;
    int status = pthread_create(&snapshot->reader, NULL, read_snapshot, snapshot);
    if (status)
        op_die("cannot start a thread: %s", strerror(status));
    return snapshot;
}

bool live_snapshot_is_done(struct live_snapshot *snapshot, bool wait)
{
    return (wait ? pthread_join : pthread_tryjoin_np)(snapshot->reader, NULL) == 0;
}

void live_snapshot_free(struct live_snapshot *snapshot)
{
    if (!snapshot)
        return;
    op_series_free(&snapshot->series);
    op_graph_free(&snapshot->graph);
    op_rows_free(&snapshot->rows);
    op_selection_free(&snapshot->selection);
    op_query_destroy(snapshot->query);
    free(snapshot);
}
