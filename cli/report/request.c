#include "cli/report/request.h"

#include "libquery/live_heap.h"
#include "libutil/clock.h"
#include "libutil/text.h"

enum {
    FLAG_FORMAT = OP_FLAG_REQUEST,
    FLAG_XML,
    FLAG_DEMANGLE,
    FLAG_SORT,
    FLAG_MERGE,
    FLAG_SPLIT,
    FLAG_SLICE,
    FLAG_BY,
    FLAG_SWITCH = 0x1000, /* plus the offset of its bool in the report */
};

#define SWITCH(name, letter, field, help)                                                          \
    OP_FLAG(name, letter, FLAG_SWITCH + offsetof(struct op_report, field), NULL, help)

static const struct poptOption viewing_flags[] = {
    SWITCH("symbols", 'l', symbols, "list functions"),
    SWITCH("details", 'd', details, "list each function's addresses"),
    SWITCH("callgraph", 'c', callgraph, "list each function's callers and callees"),
    SWITCH("inclusive", 0, inclusive, "add the samples of callees, and sort by that"),
    OP_FLAG("by", 0, FLAG_BY, "KEYS",
            "a row for each value of label:KEY, or of these keys: app, image, symbol, comm, tgid, "
            "tid, cpu, cgroup, container, state, host"),
    SWITCH("timeline", 0, over_time, "a row for each slice of time"),
    SWITCH("absolute", 0, absolute, "add seconds and cores; compare rates, and not shares"),
    SWITCH("inline", 0, inline_frames, "show inlined functions as frames of their own"),
    SWITCH("debug-info", 'g', debug_info, "add source files and lines"),
    OP_FLAG("format", 0, FLAG_FORMAT, "FORMAT", OP_FORMATS),
    OP_FLAG("xml", 'X', FLAG_XML, NULL, "the same as --format=xml"),
    POPT_TABLEEND};

static const struct poptOption arranging_flags[] = {
    OP_FLAG("sort", 's', FLAG_SORT, "LIST", "sample, image, app-name, symbol, debug, vma"),
    SWITCH("reverse-sort", 'r', rows_options.reverse, "reverse the order"),
    OP_FLAG("split", 0, FLAG_SPLIT, "cpu|tgid|tid", "a column for each"),
    OP_FLAG("merge", 'm', FLAG_MERGE, "LIST", "cpu, lib, tid, tgid, unitmask, all"),
    OP_FLAG("slice", 0, FLAG_SLICE, "DURATION",
            "the time that a row of --timeline or jsonl sums up"),
    OP_FLAG("demangle", 'D', FLAG_DEMANGLE, "STYLE", "none, normal, smart or plain"),
    SWITCH("long-filenames", 'f', long_names, "show whole paths"),
    SWITCH("show-address", 'w', show_address, "show each function's address"),
    SWITCH("accumulated", 'a', accumulated, "add running totals"),
    SWITCH("global-percent", '%', global_percent, "take every share of the whole profile"),
    SWITCH("no-header", 'n', no_header, "leave out the headers"),
    POPT_TABLEEND};

const struct poptOption op_request_flags[] = {
    OP_FLAG_GROUP(viewing_flags, "Views:"), OP_FLAG_GROUP(op_selecting_flags, "Selection:"),
    OP_FLAG_GROUP(arranging_flags, "Layout:"), POPT_TABLEEND};

int op_request_set_view(struct op_request *request, const struct op_view *view,
                        struct op_error *error)
{
    const struct op_view *earlier = request->report.view;
    if (earlier && earlier != view)
        return op_fail(error, -EINVAL, "the %s and %s views cannot be combined; choose one",
                       earlier->name, view->name);
    request->report.view = view;
    return 0;
}

static int add_sort_keys(struct op_rows_options *options, char *list, struct op_error *error)
{
    for (char *rest, *word = strtok_r(list, ",", &rest); word; word = strtok_r(NULL, ",", &rest)) {
        int key = op_flag_choose("--sort", word, "sample|image|app-name|symbol|debug|vma", error);
        if (key < 0)
            return key;
        size_t at = 0;
        while (at < options->sort_count && (int)options->sort[at] != key)
            at++;
        options->sort[at] = key;
        options->sort_count += at == options->sort_count;
    }
    return 0;
}

/* Returns a negative errno for a bad value, and otherwise any other number. */
static int take_value(struct op_request *request, int flag, char *value, struct op_error *error)
{
    struct op_report *report = &request->report;
    int result;
    switch (flag) {
    case FLAG_FORMAT:
    case FLAG_XML:
        result = op_flag_choose("--format", flag == FLAG_XML ? "xml" : value, OP_FORMATS, error);
        return result < 0 ? result : op_request_set_view(request, &op_views[result], error);
    case OP_FLAG_THRESHOLD:
        return op_flag_threshold(value, &report->threshold, error);
    case OP_FLAG_FRAMES:
        result = op_flag_frames(value, error);
        report->query_options.frames = OP_MAX(result, 0);
        return result;
    case FLAG_DEMANGLE:
        result = op_flag_demangling(value, error);
        report->query_options.demangling = OP_MAX(result, 0);
        request->demangling_given = true;
        return result;
    case FLAG_SORT:
        return add_sort_keys(&report->rows_options, value, error);
    case FLAG_MERGE:
        result = op_flag_merges(value, error);
        request->merged |= (unsigned)OP_MAX(result, 0);
        return result;
    case FLAG_SPLIT:
        result = op_flag_choose("--split", value, "cpu|tgid|tid", error);
        report->query_options.split = OP_SPLIT_CPU + OP_MAX(result, 0);
        return result;
    case FLAG_BY:
        return op_keys_add(&report->by, value, error);
    case FLAG_SLICE:
        if (!op_parse_duration(value, &report->grouping.slice) ||
            report->grouping.slice < OP_SECOND)
            return op_fail(error, -EINVAL,
                           "--slice takes a duration of a second or more, such as 5m, not '%s'",
                           value);
        return 0;
    default:
        return op_spec_add(&report->spec, flag - OP_FLAG_SPEC, value, error);
    }
}

int op_request_set(struct op_request *request, int flag, const char *value, struct op_error *error)
{
    if (flag >= FLAG_SWITCH) {
        *(bool *)((char *)&request->report + (flag - FLAG_SWITCH)) = true;
        return 0;
    }
    char *copy = strdup(value ? value : "");
    int result = copy ? take_value(request, flag, copy, error) : op_fail_memory(error);
    free(copy);
    return OP_MIN(result, 0);
}

static const struct poptOption *find_flag(const char *name)
{
    for (const struct poptOption *group = op_request_flags; group->arg; group++)
        for (const struct poptOption *flag = group->arg; flag->longName; flag++)
            if (strcmp(flag->longName, name) == 0)
                return flag;
    return NULL;
}

int op_request_set_parameter(struct op_request *request, const char *name, const char *value,
                             struct op_error *error)
{
    const struct poptOption *flag = find_flag(name);
    if (!flag)
        return op_fail(error, -EINVAL,
                       "unknown parameter '%s'; use spec, or a long flag of opreport that selects "
                       "or shapes a report, without its dashes",
                       name);
    int key = flag->val - OP_FLAG_SPEC;
    if (key == OP_SPEC_SESSION_DIR || key == OP_SPEC_IMAGE_PATH || key == OP_SPEC_ROOT)
        return op_fail(error, -EINVAL,
                       "%s names a folder, and only the sessions that are served can be read",
                       name);
    if (flag->argInfo == POPT_ARG_STRING)
        return op_request_set(request, flag->val, value, error);
    int word = value && *value ? op_flag_choose(name, value, "true|false|1|0", error) : 0;
    if (word < 0)
        return word;
    return word % 2 ? 0 : op_request_set(request, flag->val, NULL, error);
}

static int refuse_flag(const struct op_report *report, enum op_view_trait trait, const char *what,
                       struct op_error *error)
{
    struct op_buffer takers = {0};
    for (const struct op_view *view = op_views; view->name; view++)
        if (view->traits & trait)
            op_buffer_printf(&takers, "%s%s", takers.size ? "|" : "", view->name);
    op_error_format(error, 0, "the %s view does not take %s; drop it, or use --format=%s",
                    report->view->name, what, op_buffer_text(&takers));
    op_buffer_free(&takers);
    return -EINVAL;
}

static int check_view(const struct op_report *report, struct op_error *error)
{
    const struct {
        bool given;
        enum op_view_trait trait;
        const char *what;
    } flags[] = {
        {report->details, OP_VIEW_DETAILS, "--details"},
        {report->callgraph, OP_VIEW_CALLGRAPH, "--callgraph"},
        {report->differential, OP_VIEW_DIFFERENCE, "{ OLD } { NEW }"},
        {report->query_options.split, OP_VIEW_SPLIT, "--split"},
        {report->inclusive, OP_VIEW_INCLUSIVE, "--inclusive"},
        {report->threshold > 0, OP_VIEW_THRESHOLD, "--threshold"},
        {report->by.count, OP_VIEW_BY, "--by"},
        {report->over_time, OP_VIEW_OVER_TIME, "--timeline"},
        {report->absolute, OP_VIEW_ABSOLUTE, "--absolute"},
        {report->grouping.slice && !(report->view->traits & OP_VIEW_OVER_TIME), OP_VIEW_SLICE,
         "--slice"},
    };
    for (size_t i = 0; i < OP_COUNT_OF(flags); i++)
        if (flags[i].given && !(report->view->traits & flags[i].trait))
            return refuse_flag(report, flags[i].trait, flags[i].what, error);
    return 0;
}

static int check_combination(const struct op_request *request, struct op_error *error)
{
    const struct op_report *report = &request->report;
    const struct op_spec *spec = &report->spec;
    const struct op_rows_options *rows = &report->rows_options;
    bool lacks_symbols = !report->symbols,
         lists_images = lacks_symbols && !report->by.count && !report->over_time;
    bool lists_steps = report->over_time && !(report->view->traits & OP_VIEW_STACKS);
    const struct {
        bool is_broken;
        const char *rule;
    } rules[] = {
        {(report->view->traits & OP_VIEW_ADDRESSES) &&
             (report->accumulated || report->global_percent),
         "XML holds no percentages; drop --accumulated and --global-percent"},
        {report->callgraph && report->details,
         "--callgraph and --details cannot be combined; choose one"},
        {report->differential && (report->callgraph || report->details),
         "a difference has no call graph or details; use --symbols, or --format=folded"},
        {report->differential && (report->absolute || report->by.count) && report->accumulated,
         "a difference of rates has no running totals; drop --accumulated"},
        {report->grouping.slice && !report->over_time && !(report->view->traits & OP_VIEW_SLICE),
         "--slice needs --timeline, or --format=jsonl"},
        {report->over_time && report->grouping.slice % OP_SECOND,
         "--slice takes whole seconds with --timeline"},
        {report->over_time && report->differential,
         "a difference has no timeline; drop the braces, or --timeline"},
        {lists_steps && (report->callgraph || report->inclusive),
         "a timeline has no callers; use stack:FUNCTION for a function with all that it calls"},
        {lists_steps && report->query_options.split,
         "a timeline has no columns to split; use --by cpu, tgid or tid"},
        {lists_steps && (report->details || report->debug_info || report->show_address),
         "a timeline has no addresses or lines; drop --details, --debug-info and --show-address"},
        {lists_steps && (rows->sort_count || rows->reverse || report->accumulated),
         "a timeline goes by time; drop --sort, --reverse-sort and --accumulated"},
        {(lists_steps || (lacks_symbols && report->by.count)) &&
             (request->merged & 1U << OP_MERGE_LIB),
         "--merge lib does not apply to --by and --timeline; use --by image"},
        {lists_images && report->differential, "a difference needs symbols; add -l, or use --by"},
        {lacks_symbols && report->debug_info, "--debug-info needs symbols; add -l"},
        {lacks_symbols && report->show_address, "--show-address needs symbols; add -l"},
        {lists_images && report->accumulated, "--accumulated needs symbols; add -l"},
        {lists_images && op_spec_has(spec, OP_SPEC_INCLUDE_SYMBOLS),
         "--include-symbols needs symbols; add -l"},
        {lists_images && op_spec_has(spec, OP_SPEC_EXCLUDE_SYMBOLS),
         "--exclude-symbols needs symbols; add -l"},
    };
    for (size_t i = 0; i < OP_COUNT_OF(rules); i++)
        if (rules[i].is_broken)
            return op_fail(error, -EINVAL, "%s", rules[i].rule);
    return 0;
}

/* A timeline of -l is one by image and symbol, and any other table of -l has those already. */
static int settle_keys(struct op_report *report, struct op_error *error)
{
    if (report->view->traits & OP_VIEW_STACKS)
        return 0;
    report->absolute |= report->over_time || report->by.count;
    if (report->symbols && report->over_time) {
        report->symbols = false;
        return op_keys_add(&report->by, "image,symbol", error);
    }
    if (report->symbols)
        op_keys_remove(&report->by, OP_BY_APP | OP_BY_IMAGE | OP_BY_SYMBOL);
    return 0;
}

static void derive_grouping(struct op_report *report)
{
    unsigned traits = report->view->traits, keys = report->by.kinds;
    if (report->callgraph || report->inclusive || (traits & OP_VIEW_STACKS))
        keys |= OP_BY_APP | OP_BY_STACK;
    else if (report->symbols || (!report->by.count && !report->over_time))
        keys |= OP_BY_APP | OP_BY_LEAF;
    else if (keys & (OP_BY_IMAGE | OP_BY_SYMBOL))
        keys |= OP_BY_LEAF;
    report->grouping.keys = keys | (traits & OP_VIEW_MAPPINGS ? OP_BY_THREAD : 0);
    memcpy(report->grouping.labels, report->by.labels, sizeof report->by.labels);
}

static bool names_functions(const struct op_spec *spec)
{
    return op_spec_filters_stacks(spec) || op_spec_has(spec, OP_SPEC_INCLUDE_SYMBOLS) ||
           op_spec_has(spec, OP_SPEC_EXCLUDE_SYMBOLS);
}

static bool uses_addresses(const struct op_report *report)
{
    const struct op_rows_options *rows = &report->rows_options;
    for (size_t i = 0; i < rows->sort_count; i++)
        if (rows->sort[i] == OP_SORT_VMA || rows->sort[i] == OP_SORT_DEBUG)
            return true;
    return report->details || report->show_address || report->debug_info ||
           (report->view->traits & (OP_VIEW_ADDRESSES | OP_VIEW_MAPPINGS));
}

static void derive_options(struct op_request *request)
{
    struct op_report *report = &request->report;
    struct op_query_options *query = &report->query_options;
    struct op_rows_options *rows = &report->rows_options;
    unsigned traits = report->view->traits;

    bool needs_names = report->symbols || (report->by.kinds & OP_BY_SYMBOL) ||
                       names_functions(&report->spec) || names_functions(&report->old_spec);
    query->detail = report->details ? OP_KEEP_ADDRESSES : OP_KEEP_SYMBOLS;
    if (traits & OP_VIEW_MAPPINGS) {
        query->detail = OP_KEEP_MAPPINGS;
        query->inlining = OP_INLINE_STORED; /* pprof finds the others by their addresses */
    }
    if (needs_names && (report->inline_frames || (traits & OP_VIEW_INLINE)))
        query->inlining = OP_INLINE_ALL;
    if (!request->demangling_given)
        query->demangling = traits & OP_VIEW_PLAIN_NAMES ? OP_DEMANGLE_PLAIN : OP_DEMANGLE_NORMAL;
    if (report->differential)
        query->identity = OP_SAME_NAME;
    else if (report->show_address || (traits & OP_VIEW_ADDRESSES))
        query->identity = OP_SAME_ADDRESS;
    query->stored_names = !needs_names;
    query->merge_compilations = !uses_addresses(report);
    query->merge_unit_masks = request->merged & 1U << OP_MERGE_UNIT_MASK;
    if (!query->split && (traits & OP_VIEW_COLUMNS) && !report->differential && !report->by.count &&
        !report->over_time) {
        query->split = op_implied_split(&report->spec, request->merged);
        report->implied_split = query->split != OP_SPLIT_NONE;
    }

    rows->inclusive = report->inclusive || report->callgraph;
    rows->by_inclusive = report->inclusive;
    rows->by_change = report->differential && report->absolute && (traits & OP_VIEW_COLUMNS);
    rows->details = report->details;
    rows->merge_apps = request->merged & 1U << OP_MERGE_LIB;
    rows->old = report->differential ? &report->old : NULL;
    rows->lines = report->debug_info;
    rows->long_names = report->long_names;
}

/* The heap's text always has bytes. Its plain report also has functions and lines. */
static void adapt_to_heap(struct op_report *report)
{
    if (report->view != op_views || !op_spec_selects_bytes(&report->spec))
        return;
    report->absolute |= !(report->differential && report->accumulated);
    if (report->symbols || report->by.count || report->over_time)
        return;
    report->symbols = report->debug_info = true;
    report->show_address = report->details = !report->differential;
}

int op_request_finish(struct op_request *request, const char *const *words, size_t count,
                      struct op_error *error)
{
    struct op_report *report = &request->report;
    int status = op_spec_parse(&report->spec, &report->old_spec, words, count, error);
    if (status < 0)
        return status;
    report->differential = status == 1;
    if (!report->view)
        report->view = op_views;
    report->show_address |= report->details;
    report->symbols |= report->details || report->callgraph || report->inclusive ||
                       (report->view->traits & (OP_VIEW_STACKS | OP_VIEW_ADDRESSES));
    adapt_to_heap(report);
    status = check_view(report, error) ?: check_combination(request, error) ?: settle_keys(report, error);
    if (status)
        return status;
    derive_grouping(report);
    derive_options(request);
    return 0;
}
