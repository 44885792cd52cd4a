#include "libexport/export.h"

#include "libexport/views.h"

static int write_text(const struct op_report *report, FILE *output)
{
    if (report->callgraph)
        return op_write_callgraph(report, output);
    if (report->over_time)
        return op_write_steps(report, output);
    return op_report_level(report) == OP_ROWS_IMAGE ? op_write_images(report, output)
                                                    : op_write_symbols(report, output);
}

enum {
    TABLE = OP_VIEW_DIFFERENCE | OP_VIEW_SPLIT | OP_VIEW_INCLUSIVE | OP_VIEW_THRESHOLD |
            OP_VIEW_BY | OP_VIEW_OVER_TIME | OP_VIEW_ABSOLUTE,
    OPROFILE =
        OP_VIEW_DETAILS | OP_VIEW_CALLGRAPH | OP_VIEW_SPLIT | OP_VIEW_COLUMNS | OP_VIEW_THRESHOLD,
    STACKS = OP_VIEW_STACKS | OP_VIEW_CALLGRAPH,
    FLAME_GRAPH = STACKS | OP_VIEW_DIFFERENCE | OP_VIEW_PLAIN_NAMES | OP_VIEW_ONE_EVENT |
                  OP_VIEW_BY | OP_VIEW_ABSOLUTE,
};

const struct op_view op_views[] = {
    {"text", OPROFILE | TABLE, .write = write_text},
    {"json", TABLE | OP_VIEW_DETAILS | OP_VIEW_CALLGRAPH, .write = op_write_json},
    {"csv", TABLE, .write = op_write_csv},
    {"jsonl", STACKS | OP_VIEW_DETAILS | OP_VIEW_SPLIT | OP_VIEW_SLICE, .stream = op_stream_jsonl},
    {"folded", FLAME_GRAPH, .write = op_write_folded},
    {"xml", OPROFILE | OP_VIEW_ADDRESSES, .write = op_write_xml},
    {"pprof", STACKS | OP_VIEW_SPLIT | OP_VIEW_MAPPINGS | OP_VIEW_PLAIN_NAMES,
     .write = op_write_pprof,
     .not_for_terminals = "a pprof profile is binary; add -o profile.pb.gz, or pipe it"},
    {"html", FLAME_GRAPH | OP_VIEW_TIMELINE | OP_VIEW_INLINE, .write = op_write_html,
     .not_for_terminals = "HTML is for a browser; add -o profile.html, or pipe it"},
    {0},
};

int op_export(const struct op_report *report, FILE *output, struct op_error *error)
{
    const struct op_view *view = report->view;
    int status = view->stream ? view->stream(report, output, error) : view->write(report, output);
    if (fflush(output) || ferror(output))
        return op_fail(error, -errno, "cannot write the output: %m");
    return status == -ENOMEM ? op_fail_memory(error) : status;
}
