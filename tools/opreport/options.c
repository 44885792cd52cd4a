#include "tools/opreport/options.h"

#include "cli/cli.h"

enum {
    FLAG_OUTPUT = 1,
    FLAG_VERBOSE,
    FLAG_LIVE,
};

/* The live view draws the screen itself, so only its traits are used. */
static const struct op_view live_view = {.name = "live",
                                         .traits = OP_VIEW_STACKS | OP_VIEW_CALLGRAPH |
                                                   OP_VIEW_INCLUSIVE | OP_VIEW_BY |
                                                   OP_VIEW_OVER_TIME | OP_VIEW_ABSOLUTE};

static int take_flag(struct options *options, int flag, const char *value, struct op_error *error)
{
    switch (flag) {
    case FLAG_OUTPUT:
        free(options->output_path);
        options->output_path = op_must(strdup(value));
        return 0;
    case FLAG_VERBOSE:
        options->verbose = true;
        return 0;
    case FLAG_LIVE:
        options->live = true;
        return op_request_set_view(&options->request, &live_view, error);
    default:
        return op_request_set(&options->request, flag, value, error);
    }
}

/* The format is never guessed from a file's name, so a name that promises one gets a notice. */
static void check_output_name(const char *path)
{
    static const struct {
        const char *ending, *format;
    } endings[] = {{".html", "html"}, {".htm", "html"}, {".json", "json"},     {".jsonl", "jsonl"},
                   {".csv", "csv"},   {".xml", "xml"},  {".folded", "folded"}, {".pprof", "pprof"},
                   {".pb", "pprof"},  {".gz", "pprof"}};
    const char *ending = path ? strrchr(path, '.') : NULL;
    for (size_t i = 0; ending && i < OP_COUNT_OF(endings); i++)
        if (strcasecmp(ending, endings[i].ending) == 0)
            op_notice("%s gets plain text, whatever its name; did you mean to add --format=%s?",
                      path, endings[i].format);
}

static const char summary[] =
    "Shows where the samples of a profile fell.\n\n" OP_SPECIFICATION_HELP "\n"
    "{ OLD } { NEW }, each a list of specifications, shows what changed.";

static const char example[] =
    "  opreport -l --since -5m                 the last five minutes, by function\n"
    "  opreport --timeline --by container      when, and who\n"
    "  opreport -c comm:nginx                  callers and callees\n"
    "  opreport -l { session:before } { }      what changed since opcontrol --save before\n";

static const struct poptOption output_flags[] = {
    OP_FLAG("live", 0, FLAG_LIVE, NULL, "watch the running profiler, as top would"),
    OP_FLAG("output-file", 'o', FLAG_OUTPUT, "FILE", "write here"),
    OP_FLAG("verbose", 'V', FLAG_VERBOSE, "LIST", "say what was read; any LIST will do"),
    POPT_TABLEEND};

void options_parse(struct options *parsed, int argc, const char **argv)
{
    const struct poptOption options[] = {OP_FLAG_GROUP(op_request_flags, NULL),
                                         OP_FLAG_GROUP(output_flags, "Output:"), POPT_TABLEEND};
    struct op_cli cli = {.arguments = "[FLAG...] [SPECIFICATION...]",
                         .summary = summary,
                         .example = example,
                         .options = options};
    op_cli_start(&cli, argc, argv);
    struct op_error error;
    char *value;
    for (int flag; (flag = op_cli_next(&cli, &value)); free(value))
        if (take_flag(parsed, flag, value, &error))
            op_die("%s", error.text);

    struct op_report *report = &parsed->request.report;
    bool has_format = report->view != NULL;
    size_t count;
    const char **words = op_cli_words(&cli, &count);
    if (op_request_finish(&parsed->request, words, count, &error))
        op_die("%s", error.text);
    op_cli_end(&cli);
    report->argv = argv;
    report->query_options.method.derived = OP_DERIVED_UPDATE;
    if (!has_format)
        check_output_name(parsed->output_path);
}
