/* /api/v1/report: what opreport prints. /api/v1/page: the same, as the explorer draws it. */
#include "libexport/html.h"
#include "tools/opserve/endpoints.h"
#include "tools/opserve/parameters.h"

static const char *type_of(const struct op_view *view)
{
    static const char *const types[][2] = {
        {"text", TEXT_TYPE},
        {"folded", TEXT_TYPE},
        {"json", JSON_TYPE},
        {"jsonl", "application/jsonl"},
        {"csv", "text/csv; charset=utf-8"},
        {"xml", "application/xml"},
        {"html", HTML_TYPE},
    };
    for (size_t i = 0; i < OP_COUNT_OF(types); i++)
        if (strcmp(view->name, types[i][0]) == 0)
            return types[i][1];
    return BINARY_TYPE;
}

/* `view` is NULL if the request chooses it. */
static int answer(const struct op_view *view, const struct request *request, struct reply *reply)
{
    struct op_request query = {.report.view = view};
    struct op_report *report = &query.report;
    int status = parameters_parse(&query, request, (const char *[]){NULL}, reply)
                     ?: op_report_select(report, &reply->error);
    if (!status) {
        reply->type = type_of(report->view);
        op_report_notices(report, &reply->notices);
        status = op_export(report, reply->body, &reply->error);
    }
    op_report_free(report);
    return status;
}

int answer_report(const struct request *request, struct reply *reply)
{
    return answer(NULL, request, reply);
}

int answer_page(const struct request *request, struct reply *reply)
{
    return answer(&op_page_view, request, reply);
}
