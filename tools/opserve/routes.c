#include "tools/opserve/routes.h"

#include "cli/cli.h"
#include "cli/json.h"
#include "libutil/clock.h"
#include "tools/opserve/endpoints.h"

#define QUERY_TIME (60 * OP_SECOND)
#define QUERY_MEMORY (UINT64_C(2) << 30)

enum {
    RUNNING_REPORTS = 8,
    RUNNING_OTHERS = 4,
    WAITING_LIMIT = 64,
    ANSWER_BYTES = 256 << 20,
};

/* Slow jobs leave a quarter of the places to others. */
#define LIMITS(places)                                                                             \
    {                                                                                              \
        .running = (places), .waiting = WAITING_LIMIT, .slow = (places) - (places) / 4,            \
        .slow_after = 2 * OP_SECOND, .time = QUERY_TIME, .memory = QUERY_MEMORY,                   \
        .output = ANSWER_BYTES                                                                     \
    }

const struct job_limits pool_limits[POOL_COUNT] = {
    [POOL_REPORTS] = LIMITS(RUNNING_REPORTS),
    [POOL_SCRAPES] = LIMITS(RUNNING_OTHERS),
    [POOL_STATUS] = LIMITS(RUNNING_OTHERS),
};

static const struct route routes[] = {
    {"/api/v1/report", POOL_REPORTS, .answer = answer_report},
    {"/api/v1/page", POOL_REPORTS, .answer = answer_page},
    {"/api/v1/lines", POOL_REPORTS, .answer = answer_lines},
    {"/api/v1/sessions", POOL_STATUS, .answer = answer_sessions},
    {"/metrics", POOL_STATUS, .answer = answer_metrics},
    {"/debug/pprof/profile", POOL_SCRAPES, answer_scrape, check_scrape, .for_pprof = true},
};

const struct route *route_find(const char *path)
{
    for (size_t i = 0; i < OP_COUNT_OF(routes); i++)
        if (strcmp(path, routes[i].path) == 0)
            return &routes[i];
    return NULL;
}

/* Writes a JSON array in ASCII. Its last entry counts those that there was no room for. */
static void pack_notices(const struct op_notices *notices, char *text, size_t room)
{
    json_t *list = op_must(json_array());
    size_t count = notices->lines.count;
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, op_json_text(notices->lines.items[i].text));
    for (size_t kept = count; kept;) {
        size_t size = json_dumpb(list, text, room - 1, JSON_ENSURE_ASCII | JSON_COMPACT);
        if (size < room) {
            text[size] = '\0';
            break;
        }
        kept--;
        json_array_remove(list, kept + 1);
        json_array_set_new(list, kept,
                           json_sprintf("opreport shows %zu more notices", count - kept));
        if (!kept)
            text[json_dumpb(list, text, room - 1, JSON_COMPACT)] = '\0';
    }
    json_decref(list);
}

void route_run(const struct route *route, bool checking, const struct request *request,
               FILE *output, struct job_result *result)
{
    struct reply reply = {.body = output, .type = JSON_TYPE};
    result->status = (checking ? route->check : route->answer)(request, &reply);
    if (!result->status && reply.notices.failed)
        result->status = op_fail_memory(&reply.error);
    result->error = reply.error;
    result->due = reply.due;
    snprintf(result->type, sizeof result->type, "%s", reply.type);
    pack_notices(&reply.notices, result->notices, sizeof result->notices);
    op_notices_free(&reply.notices);
}
