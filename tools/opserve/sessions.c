/* /api/v1/sessions: what there is to ask for. It reads no samples. */
#include "cli/cli.h"
#include "cli/json.h"
#include "libquery/filter.h"
#include "libquery/folders.h"
#include "libsession/control/client.h"
#include "libsession/control/layout.h"
#include "libsession/read/runs.h"
#include "tools/opserve/endpoints.h"
#include "tools/opserve/parameters.h"

struct survey {
    json_t *hosts, *labels, *events; /* arrays */
    uint64_t first, last;
    bool recording, stacks;
};

static int skip_samples(void *context, const struct op_profile_group *group)
{
    (void)context, (void)group;
    return 0;
}

/* Takes over the value. */
static void add_once(json_t *list, json_t *value)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_equal(json_array_get(list, i), value)) {
            json_decref(value);
            return;
        }
    if (json_array_append_new(list, value))
        op_die("out of memory");
}

static json_t *list_saved(const struct settings *settings)
{
    json_t *names = json_array();
    for (size_t d = 0; d < settings->session_dirs.count; d++) {
        struct op_spec all = {0};
        struct op_folders folders = {0};
        if (!op_spec_add(&all, OP_SPEC_SESSION_DIR, settings->session_dirs.items[d], NULL) &&
            !op_spec_add(&all, OP_SPEC_SESSION, "*", NULL) &&
            !op_spec_add(&all, OP_SPEC_SESSION_EXCLUDE, OP_CURRENT_PROFILE, NULL))
            (void)op_folders_find(&all, &folders, NULL); /* It fails if none is saved. */
        for (size_t i = 0; i < folders.list.count; i++)
            add_once(names, op_json_text(op_short_name(folders.list.items[i].path)));
        op_folders_free(&folders);
        op_spec_free(&all);
    }
    return names;
}

static json_t *time_or_null(uint64_t time)
{
    return time ? json_integer((json_int_t)time) : json_null();
}

/* Returns whether host: allows the run. Its host is listed anyway, as a choice. */
static bool survey_run(struct survey *survey, const struct op_spec *spec,
                       const struct op_run_info *run)
{
    add_once(survey->hosts, op_json_text(run->host));
    if (op_spec_has(spec, OP_SPEC_HOST) && !op_filter_lists(spec, OP_SPEC_HOST, run->host))
        return false;
    survey->stacks |= run->has_stacks;
    for (size_t i = 0; i < run->label_count; i++)
        add_once(survey->labels, op_json_text(run->labels[i].key));
    for (size_t i = 0; i < run->event_count; i++)
        add_once(survey->events, json_pack("{soso}", "name", op_json_text(run->events[i].name),
                                           "unit", op_json_text(run->events[i].unit)));
    return true;
}

static int survey_folder(struct survey *survey, const struct op_spec *spec,
                         const struct op_folder *folder, struct op_error *error)
{
    struct op_profile *profile = op_must(op_profile_create(OP_KEEP_SYMBOLS));
    /* No slice lies within these bounds, and the summary covers the folder whatever they are. */
    const struct op_profile_visitor visitor = {.since = INT64_MAX, .group = skip_samples};
    struct op_profile_summary summary;
    int64_t latest;
    int status = op_profile_read(profile, folder->path, &visitor, &summary, error)
                     ?: op_profile_read_runs(profile, folder->path, &latest, error);
    bool wanted = false;
    for (size_t i = 0; i < profile->runs.count && !status; i++)
        wanted |= survey_run(survey, spec, &profile->runs.items[i]);
    op_profile_destroy(profile);
    if (!wanted)
        return status;
    if (summary.first_time && (!survey->first || summary.first_time < survey->first))
        survey->first = summary.first_time;
    survey->last = OP_MAX(survey->last, summary.last_time);
    survey->recording |= folder->session_dir &&
                         strcmp(op_short_name(folder->path), OP_CURRENT_PROFILE) == 0 &&
                         op_daemon_is_running(folder->session_dir);
    return 0;
}

static json_t *describe(const struct survey *survey, const struct request *request)
{
    return json_pack("{sosososbsOsOsOsbsbso}", "now", time_or_null(request->time), "first",
                     time_or_null(survey->first), "last", time_or_null(survey->last), "recording",
                     survey->recording, "hosts", survey->hosts, "labels", survey->labels, "events",
                     survey->events, "stacks", survey->stacks, "source",
                     request->settings->source_dirs.count > 0, "saved",
                     list_saved(request->settings));
}

int answer_sessions(const struct request *request, struct reply *reply)
{
    struct survey survey = {.hosts = json_array(), .labels = json_array(), .events = json_array()};
    struct op_request query = {0};
    const struct op_spec *spec = &query.report.spec;
    struct op_folders folders = {0};
    int status = parameters_parse(&query, request, (const char *[]){NULL}, reply)
                     ?: op_folders_find(spec, &folders, &reply->error);
    for (size_t i = 0; i < folders.list.count && !status; i++)
        status = survey_folder(&survey, spec, &folders.list.items[i], &reply->error);
    if (!status)
        op_json_print(reply->body, describe(&survey, request));
    op_folders_free(&folders);
    op_report_free(&query.report);
    json_decref(survey.hosts);
    json_decref(survey.labels);
    json_decref(survey.events);
    return status;
}
