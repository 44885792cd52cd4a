/*
 * /debug/pprof/profile: the next seconds, as a Go service would answer. The recorder samples all
 * the time, so this only waits until those seconds are on disk, and then reports on them.
 */
#include <inttypes.h>

#include "libexport/pprof_scrape.h"
#include "libquery/filter.h"
#include "libquery/folders.h"
#include "libquery/wall.h"
#include "libsession/control/client.h"
#include "libsession/read/runs.h"
#include "libutil/clock.h"
#include "libutil/text.h"
#include "tools/opserve/endpoints.h"
#include "tools/opserve/parameters.h"

/* The recorder writes a slice as its second ends, and the names in it a moment later. */
#define SETTLING_TIME (750 * OP_MILLISECOND)
/* If the last second is missing then, the recorder is late or had no sample. This is its grace. */
#define GRACE_TIME OP_SECOND
#define RETRY_TIME (250 * OP_MILLISECOND)
/* A window is moved by at most this much, to follow the connection's previous one. */
#define JOINING_TIME (2 * OP_SECOND)

enum {
    USUAL_SECONDS = 30, /* as in Go */
    SECONDS_LIMIT = 600,
};

struct window {
    uint64_t since, until; /* nanoseconds since 1970 */
};

/*
 * Slices end on whole seconds, and so do windows. A server that asks again as soon as it has its
 * answer is always a little late, so its window begins where the last one ended.
 */
static int find_window(const struct request *request, struct window *window, struct op_error *error)
{
    const char *text = request_get(request, "seconds");
    uint64_t seconds = USUAL_SECONDS;
    if (text &&
        (!op_parse_decimal(text, strlen(text), &seconds) || !seconds || seconds > SECONDS_LIMIT))
        return op_fail(
            error, -EINVAL,
            "seconds takes a whole number from 1 to %d, not '%s'; for a longer time, use "
            "/api/v1/report?format=pprof",
            SECONDS_LIMIT, text);
    window->since = (request->time + OP_SECOND / 2) / OP_SECOND * OP_SECOND;
    uint64_t previous_end = request->previous_due - SETTLING_TIME;
    if (request->previous_due &&
        (uint64_t)llabs((int64_t)(window->since - previous_end)) <= JOINING_TIME)
        window->since = previous_end;
    window->until = window->since + seconds * OP_SECOND;
    return 0;
}

static int parse(struct op_request *query, const struct request *request, struct reply *reply)
{
    const struct op_spec *spec = &query->report.spec;
    int status = op_request_set_view(query, &op_scrape_view, &reply->error)
                     ?: parameters_parse(query, request, (const char *[]){"seconds", NULL}, reply);
    if (!status && (op_spec_has(spec, OP_SPEC_SINCE) || op_spec_has(spec, OP_SPEC_UNTIL) ||
                    op_spec_has(spec, OP_SPEC_SESSION)))
        return op_fail(&reply->error, -EINVAL,
                       "a scrape is of the next seconds; for since, until or session:, use "
                       "/api/v1/report?format=pprof");
    return status;
}

/*
 * Returns the event that `spec` names, or if that is NULL the one that stands for CPU time. Its
 * name is NULL if the run has no such event.
 */
static struct op_event_info choose_event(const struct op_run_info *run, const struct op_spec *spec)
{
    struct op_event_info first = {0};
    for (size_t i = 0; i < run->event_count; i++) {
        struct op_event_info event =
            spec ? op_reported_event(spec, run, &run->events[i]) : run->events[i];
        if (spec && op_filter_event(spec, &event) != OP_PASSES)
            continue;
        if (strstr(event.name, "-clock") || strcmp(event.unit, "cycles") == 0)
            return event;
        first = first.name ? first : event;
    }
    return first;
}

/*
 * Adds an event for each running recorder to `spec`, unless that has some. Sets the zeroed
 * `example` to one of them, whose texts last as long as `runs`.
 */
static int choose_events(struct op_spec *spec, struct op_profile *runs,
                         struct op_event_info *example, struct op_error *error)
{
    struct op_folders folders = {0};
    bool is_chosen = op_spec_has(spec, OP_SPEC_EVENT), is_recording = false;
    int status = op_folders_find(spec, &folders, error);
    for (size_t i = 0; i < folders.list.count && !status; i++) {
        const struct op_folder *folder = &folders.list.items[i];
        int64_t latest;
        if (!folder->session_dir || !op_daemon_is_running(folder->session_dir) ||
            (status = op_profile_read_runs(runs, folder->path, &latest, error)) || latest < 0)
            continue;
        is_recording = true;
        struct op_event_info event =
            choose_event(&runs->runs.items[latest], is_chosen ? spec : NULL);
        *example = example->name ? *example : event;
        if (event.name && !is_chosen)
            status = op_spec_add(spec, OP_SPEC_EVENT, event.name, error);
    }
    op_folders_free(&folders);
    if (!status && !is_recording)
        return op_fail(error, -ESRCH,
                       "nothing is being recorded; start oprofiled, or get what was recorded "
                       "before from /api/v1/report?format=pprof");
    if (!status && !example->name)
        return op_fail(error, -ESRCH,
                       "that event is not being recorded; leave out event:, or start oprofiled "
                       "with it in --events");
    return status;
}

static int select_window(struct op_report *report, struct window window, struct op_error *error)
{
    char since[32], until[32];
    snprintf(since, sizeof since, "@%" PRIu64, window.since / OP_SECOND);
    snprintf(until, sizeof until, "@%" PRIu64, window.until / OP_SECOND);
    int status = op_spec_add(&report->spec, OP_SPEC_SINCE, since, error)
                     ?: op_spec_add(&report->spec, OP_SPEC_UNTIL, until, error);
    if (status)
        return status;
    for (uint64_t waited = 0;; waited += RETRY_TIME) {
        status = op_report_select(report, error);
        if ((status && status != -ENODATA) ||
            report->selection.last_time + OP_SECOND / 2 > window.until || waited >= GRACE_TIME ||
            op_clock_read(CLOCK_REALTIME) > window.until + SETTLING_TIME + GRACE_TIME)
            return status;
        nanosleep(&(struct timespec){.tv_nsec = RETRY_TIME}, NULL);
    }
}

/* An idle service has an empty profile, with the same sample types as ever. */
static int select_nothing(struct op_selection *selection, const struct op_event_info *event)
{
    op_selection_free(selection);
    struct op_selected_event selected = {.info = *event, .count_weight = OP_MAX(event->period, 1)};
    return OP_ARRAY_APPEND(&selection->events, selected)
               ?: OP_ARRAY_APPEND(&selection->columns, (struct op_column){0});
}

struct scrape {
    struct op_request query;
    struct window window;
    struct op_profile *runs;
    struct op_event_info event; /* for an empty profile */
};

/* The scrape is to be freed whatever the result. */
static int prepare(struct scrape *scrape, const struct request *request, struct reply *reply)
{
    *scrape = (struct scrape){.runs = op_profile_create(OP_KEEP_SYMBOLS)};
    if (!scrape->runs)
        return op_fail_memory(&reply->error);
    return find_window(request, &scrape->window, &reply->error)
               ?: parse(&scrape->query, request, reply)
               ?: choose_events(&scrape->query.report.spec, scrape->runs, &scrape->event, &reply->error);
}

static void free_scrape(struct scrape *scrape)
{
    op_report_free(&scrape->query.report);
    op_profile_destroy(scrape->runs);
}

int check_scrape(const struct request *request, struct reply *reply)
{
    struct scrape scrape;
    int status = prepare(&scrape, request, reply);
    if (!status)
        reply->due = scrape.window.until + SETTLING_TIME;
    free_scrape(&scrape);
    return status;
}

int answer_scrape(const struct request *request, struct reply *reply)
{
    struct scrape scrape;
    struct op_report *report = &scrape.query.report;
    struct op_error *error = &reply->error;
    int status = prepare(&scrape, request, reply) ?: select_window(report, scrape.window, error);
    if (!status)
        op_report_notices(report, &reply->notices);
    else if (status == -ENODATA)
        status = select_nothing(&report->selection, &scrape.event) ? op_fail_memory(error) : 0;
    if (!status) {
        report->selection.first_time = scrape.window.since;
        report->selection.last_time = scrape.window.until;
        reply->type = BINARY_TYPE;
        status = op_export(report, reply->body, error);
    }
    free_scrape(&scrape);
    return status;
}
