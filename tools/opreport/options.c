#include "tools/opreport/options.h"

#include "cli/cli.h"
#include "cli/report/flags.h"
#include "libexport/export.h"
#include "libutil/clock.h"
#include "libutil/text.h"

enum {
    FLAG_FORMAT = 1,
    FLAG_XML,
    FLAG_OUTPUT,
    FLAG_DEMANGLE,
    FLAG_SORT,
    FLAG_REVERSE,
    FLAG_MERGE,
    FLAG_SPLIT,
    FLAG_SLICE,
    FLAG_VERBOSE,
    FLAG_LIVE,
};

/* The live view draws the screen itself, so only its traits are used. */
static const struct op_view live_view = {.name = "live",
                                         .traits = OP_VIEW_CALLGRAPH | OP_VIEW_INCLUSIVE};

struct parser {
    struct options *options;
    struct op_report *report;
    unsigned merged;
    bool demangling_given;
    struct op_buffer formats; /* "text|json|..." */
};

static void set_view(struct op_report *report, const struct op_view *view)
{
    if (report->view && report->view != view)
        op_die("the %s and %s views cannot be combined; choose one", report->view->name,
               view->name);
    report->view = view;
}

static void set_format(struct parser *parser, const char *word)
{
    int place = op_flag_choose("--format", word, op_buffer_text(&parser->formats));
    set_view(parser->report, &op_views[place]);
}

static void add_sort_keys(struct op_rows_options *options, char *list)
{
    for (char *rest, *word = strtok_r(list, ",", &rest); word; word = strtok_r(NULL, ",", &rest)) {
        enum op_sort_key key =
            op_flag_choose("--sort", word, "sample|image|app-name|symbol|debug|vma");
        size_t at = 0;
        while (at < options->sort_count && options->sort[at] != key)
            at++;
        options->sort[at] = key;
        options->sort_count += at == options->sort_count;
    }
}

static void take_flag(struct parser *parser, int flag, char *value)
{
    struct op_report *report = parser->report;
    struct op_error error;
    switch (flag) {
    case FLAG_FORMAT:
    case FLAG_XML:
        set_format(parser, flag == FLAG_XML ? "xml" : value);
        break;
    case FLAG_OUTPUT:
        free(parser->options->output_path);
        parser->options->output_path = op_must(strdup(value));
        break;
    case OP_FLAG_THRESHOLD:
        report->threshold = op_flag_threshold(value);
        break;
    case OP_FLAG_FRAMES:
        report->query_options.frames = op_flag_frames(value);
        break;
    case FLAG_DEMANGLE:
        report->query_options.demangling = op_flag_demangling(value);
        parser->demangling_given = true;
        break;
    case FLAG_SORT:
        add_sort_keys(&report->rows_options, value);
        break;
    case FLAG_REVERSE:
        report->rows_options.reverse = true;
        break;
    case FLAG_MERGE:
        parser->merged |= op_flag_merges(value);
        break;
    case FLAG_SPLIT:
        report->query_options.split =
            OP_SPLIT_CPU + op_flag_choose("--split", value, "cpu|tgid|tid");
        break;
    case FLAG_SLICE:
        if (!op_parse_duration(value, &report->grouping.slice) ||
            report->grouping.slice < OP_SECOND)
            op_die("--slice takes a duration of a second or more, such as 5m, not '%s'", value);
        break;
    case FLAG_VERBOSE:
        parser->options->verbose = true;
        break;
    case FLAG_LIVE:
        set_view(report, &live_view);
        parser->options->live = true;
        break;
    default:
        if (op_spec_add(&report->spec, flag - OP_FLAG_SPEC, value ? value : "", &error))
            op_die("%s", error.text);
    }
}

static void refuse_unless(const struct op_report *report, bool given, enum op_view_trait trait,
                          const char *what)
{
    if (!given || (report->view->traits & trait))
        return;
    struct op_buffer takers = {0};
    for (const struct op_view *view = op_views; view->name; view++)
        if (view->traits & trait)
            op_buffer_printf(&takers, "%s%s", takers.size ? "|" : "", view->name);
    op_die("the %s view does not take %s; drop it, or use --format=%s", report->view->name, what,
           op_buffer_text(&takers));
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

static void check_combination(const struct op_report *report)
{
    const struct op_spec *spec = &report->spec;
    refuse_unless(report, report->details, OP_VIEW_DETAILS, "--details");
    refuse_unless(report, report->callgraph, OP_VIEW_CALLGRAPH, "--callgraph");
    refuse_unless(report, report->differential, OP_VIEW_DIFFERENCE, "{ OLD } { NEW }");
    refuse_unless(report, report->query_options.split, OP_VIEW_SPLIT, "--split");
    refuse_unless(report, report->inclusive, OP_VIEW_INCLUSIVE, "--inclusive");
    refuse_unless(report, report->threshold > 0, OP_VIEW_THRESHOLD, "--threshold");
    refuse_unless(report, report->grouping.slice, OP_VIEW_SLICE, "--slice");
    if ((report->view->traits & OP_VIEW_ADDRESSES) &&
        (report->accumulated || report->global_percent))
        op_die("XML holds no percentages; drop --accumulated and --global-percent");
    if (report->callgraph && report->details)
        op_die("--callgraph and --details cannot be combined; choose one");
    if (report->differential && (report->callgraph || report->details))
        op_die("a difference has no call graph or details; use --symbols, or --format=folded");
    if (report->symbols)
        return;
    const struct {
        bool given;
        const char *what;
    } symbol_flags[] = {
        {report->differential, "a difference"},
        {report->debug_info, "--debug-info"},
        {report->show_address, "--show-address"},
        {report->accumulated, "--accumulated"},
        {op_spec_has(spec, OP_SPEC_INCLUDE_SYMBOLS), "--include-symbols"},
        {op_spec_has(spec, OP_SPEC_EXCLUDE_SYMBOLS), "--exclude-symbols"},
    };
    for (size_t i = 0; i < OP_COUNT_OF(symbol_flags); i++)
        if (symbol_flags[i].given)
            op_die("%s needs symbols; add -l", symbol_flags[i].what);
}

static void derive_options(const struct parser *parser)
{
    struct op_report *report = parser->report;
    struct op_query_options *query = &report->query_options;
    struct op_rows_options *rows = &report->rows_options;
    unsigned traits = report->view->traits;

    bool stacks = report->callgraph || report->inclusive || (traits & OP_VIEW_STACKS);
    report->grouping.keys = OP_BY_APP | (stacks ? OP_BY_STACK : OP_BY_LEAF) |
                            (traits & OP_VIEW_MAPPINGS ? OP_BY_THREAD : 0);
    query->detail = report->details ? OP_KEEP_ADDRESSES : OP_KEEP_SYMBOLS;
    if (traits & OP_VIEW_MAPPINGS) {
        query->detail = OP_KEEP_MAPPINGS;
        query->inlining = OP_INLINE_STORED; /* pprof finds the others by their addresses */
    }
    if (report->symbols && (report->inline_frames || (traits & OP_VIEW_INLINE)))
        query->inlining = OP_INLINE_ALL;
    if (!parser->demangling_given)
        query->demangling = traits & OP_VIEW_PLAIN_NAMES ? OP_DEMANGLE_PLAIN : OP_DEMANGLE_NORMAL;
    if (report->differential)
        query->identity = OP_SAME_NAME;
    else if (report->show_address || (traits & OP_VIEW_ADDRESSES))
        query->identity = OP_SAME_ADDRESS;
    query->stored_names = !report->symbols;
    query->merge_unit_masks = parser->merged & 1U << OP_MERGE_UNIT_MASK;
    if (!query->split && (traits & OP_VIEW_COLUMNS) && !report->differential) {
        query->split = op_implied_split(&report->spec, parser->merged);
        report->implied_split = query->split != OP_SPLIT_NONE;
    }

    rows->inclusive = report->inclusive || report->callgraph;
    rows->by_inclusive = report->inclusive;
    rows->details = report->details;
    rows->merge_apps = parser->merged & 1U << OP_MERGE_LIB;
    rows->old = report->differential ? &report->old : NULL;
    rows->lines = report->debug_info;
    rows->long_names = report->long_names;
}

#define SWITCH(name, letter, field, help)                                                          \
    {                                                                                              \
        name, letter, POPT_ARG_NONE, &report->field, 0, help, NULL                                 \
    }

static const char summary[] =
    "Shows where the samples of a profile fell.\n\n" OP_SPECIFICATION_HELP "\n"
    "{ OLD } { NEW }, each a list of specifications, shows what changed.";

static const char example[] =
    "  opreport -l --since -5m                 the last five minutes, by function\n"
    "  opreport -c comm:nginx                  callers and callees\n"
    "  opreport -l { session:before } { }      what changed since opcontrol --save before\n";

void options_parse(struct options *parsed, int argc, const char **argv)
{
    struct op_report *report = &parsed->report;
    struct parser parser = {.options = parsed, .report = report};
    for (size_t i = 0; op_views[i].name; i++)
        op_buffer_printf(&parser.formats, "%s%s", i ? "|" : "", op_views[i].name);
    const struct poptOption viewing[] = {
        SWITCH("symbols", 'l', symbols, "list functions"),
        SWITCH("details", 'd', details, "list each function's addresses"),
        SWITCH("callgraph", 'c', callgraph, "list each function's callers and callees"),
        SWITCH("inclusive", 0, inclusive, "add the samples of callees, and sort by that"),
        SWITCH("inline", 0, inline_frames, "show inlined functions as frames of their own"),
        SWITCH("debug-info", 'g', debug_info, "add source files and lines"),
        OP_FLAG("format", 0, FLAG_FORMAT, "FORMAT", op_buffer_text(&parser.formats)),
        OP_FLAG("xml", 'X', FLAG_XML, NULL, "the same as --format=xml"),
        OP_FLAG("live", 0, FLAG_LIVE, NULL, "watch the running profiler, as top would"),
        OP_FLAG("output-file", 'o', FLAG_OUTPUT, "FILE", "write here"),
        POPT_TABLEEND};
    const struct poptOption arranging[] = {
        OP_FLAG("sort", 's', FLAG_SORT, "LIST", "sample, image, app-name, symbol, debug, vma"),
        OP_FLAG("reverse-sort", 'r', FLAG_REVERSE, NULL, "reverse the order"),
        OP_FLAG("split", 0, FLAG_SPLIT, "cpu|tgid|tid", "a column for each"),
        OP_FLAG("merge", 'm', FLAG_MERGE, "LIST", "cpu, lib, tid, tgid, unitmask, all"),
        OP_FLAG("slice", 0, FLAG_SLICE, "DURATION", "the time that a jsonl row sums up"),
        OP_FLAG("demangle", 'D', FLAG_DEMANGLE, "STYLE", "none, normal, smart or plain"),
        SWITCH("long-filenames", 'f', long_names, "show whole paths"),
        SWITCH("show-address", 'w', show_address, "show each function's address"),
        SWITCH("accumulated", 'a', accumulated, "add running totals"),
        SWITCH("global-percent", '%', global_percent, "take every share of the whole profile"),
        SWITCH("no-header", 'n', no_header, "leave out the headers"),
        OP_FLAG("verbose", 'V', FLAG_VERBOSE, "LIST", "say what was read; any LIST will do"),
        POPT_TABLEEND};
    const struct poptOption options[] = {OP_FLAG_GROUP(viewing, "Views:"),
                                         OP_FLAG_GROUP(op_selecting_flags, "Selection:"),
                                         OP_FLAG_GROUP(arranging, "Layout:"), POPT_TABLEEND};
    struct op_cli cli = {.arguments = "[FLAG...] [SPECIFICATION...]",
                         .summary = summary,
                         .example = example,
                         .options = options};
    op_cli_start(&cli, argc, argv);
    char *value;
    for (int flag; (flag = op_cli_next(&cli, &value)); free(value))
        take_flag(&parser, flag, value);

    size_t count;
    struct op_error error;
    const char **words = op_cli_words(&cli, &count);
    int status = op_spec_parse(&report->spec, &report->old_spec, words, count, &error);
    if (status < 0)
        op_die("%s", error.text);
    op_cli_end(&cli);
    op_buffer_free(&parser.formats);

    report->argv = argv;
    report->differential = status == 1;
    if (!report->view) {
        report->view = op_views;
        check_output_name(parsed->output_path);
    }
    report->show_address |= report->details;
    report->symbols |= report->details || report->callgraph || report->inclusive || parsed->live ||
                       (report->view->traits & (OP_VIEW_STACKS | OP_VIEW_ADDRESSES));
    check_combination(report);
    derive_options(&parser);
}
