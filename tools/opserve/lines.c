/* /api/v1/lines: the weight of each source line of one function, with the text around them. */
#include "cli/cli.h"
#include "cli/json.h"
#include "libquery/binaries.h"
#include "libutil/text.h"
#include "tools/opserve/endpoints.h"
#include "tools/opserve/parameters.h"
#include "tools/opserve/sources.h"

enum {
    CONTEXT_LINES = 3,
    TEXT_LIMIT = 1000, /* bytes of a line; minified code has longer ones */
};

struct hot_line {
    uint32_t file, number; /* the number is 0 if unknown */
    uint64_t self_weight, weight;
    size_t last_count; /* plus one; a recursive stack counts once */
};

struct hot_file {
    uint32_t id;
    struct op_source_reference reference; /* its spelling is "" if unknown */
    uint64_t weight;
};

struct listing {
    const struct op_report *report;
    const char *function, *image; /* the image may be NULL */
    OP_ARRAY(struct hot_file) files;
    OP_ARRAY(struct hot_line) lines;
    struct op_table line_ids; /* (file, number) to a place plus one */
};

/* Its traits make the report name its functions as the page does. */
static const struct op_view lines_view = {.name = "lines",
                                          .traits = OP_VIEW_STACKS | OP_VIEW_PLAIN_NAMES |
                                                    OP_VIEW_ONE_EVENT | OP_VIEW_INLINE};

static uint32_t find_file(struct listing *listing, const struct op_location *place,
                          const struct op_profile_image *image)
{
    const char *name = op_must((void *)op_query_string(listing->report->query, place->file ?: ""));
    uint32_t id = 0;
    while (id < listing->files.count && listing->files.items[id].reference.spelling != name)
        id++;
    struct hot_file added = {id, .reference = {.spelling = name, .made = UINT64_MAX}};
    if (id == listing->files.count && OP_ARRAY_APPEND(&listing->files, added))
        op_die("out of memory");
    struct op_source_reference *reference = &listing->files.items[id].reference;
    reference->made =
        OP_MIN(reference->made, image->modified ?: listing->report->selection.first_time);
    reference->last_line = OP_MAX(reference->last_line, place->line);
    reference->several_sums |=
        place->md5 && reference->md5 && memcmp(reference->md5, place->md5, OP_MD5_SIZE) != 0;
    reference->md5 = place->md5 ?: reference->md5;
    return id;
}

/* The page shows names with their control characters escaped, and sends them back that way. */
static bool is_spelt(const char *text, const char *wanted)
{
    struct op_buffer shown = {0};
    op_text_printable(&shown, text, strlen(text));
    bool same = strcmp(text, wanted) == 0 || strcmp(op_buffer_text(&shown), wanted) == 0;
    op_buffer_free(&shown);
    return same;
}

/* Returns the place of a frame's line plus one. */
static uint32_t find_line(struct listing *listing, uint32_t frame)
{
    struct op_query *query = listing->report->query;
    const struct op_profile *profile = query->profile;
    struct op_location chain[OP_INLINE_LIMIT];
    size_t depth = op_query_frame_chain(query, frame, chain);
    /* What is inlined at an address has frames of its own, so the outermost entry is this one's. */
    struct op_location place = depth ? chain[depth - 1] : (struct op_location){0};
    uint32_t image = profile->symbols.items[profile->frames.items[frame].symbol].image;
    uint32_t file = find_file(listing, &place, &profile->images.items[image]);
    uint64_t id = op_table_get(&listing->line_ids, file, place.line);
    if (!id && (OP_ARRAY_APPEND(&listing->lines, (struct hot_line){file, .number = place.line}) ||
                op_table_put(&listing->line_ids, file, place.line, id = listing->lines.count)))
        op_die("out of memory");
    return (uint32_t)id;
}

static void count_lines(struct listing *listing)
{
    const struct op_query *query = listing->report->query;
    const struct op_profile *profile = query->profile;
    const struct op_selection *selection = &listing->report->selection;
    bool *wanted = op_must(calloc(query->functions.count, sizeof *wanted));
    uint32_t *line_of_frame = op_must(calloc(profile->frames.count, sizeof *line_of_frame));
    for (size_t i = 0; i < query->functions.count; i++)
        wanted[i] = is_spelt(query->functions.items[i].name, listing->function) &&
                    (!listing->image || is_spelt(query->functions.items[i].image, listing->image));
    for (size_t i = 0; i < selection->counts.count; i++) {
        const struct op_count *count = &selection->counts.items[i];
        for (uint32_t stack = count->column ? 0 : count->stack; stack;
             stack = profile->stacks.items[stack].caller) {
            uint32_t frame = profile->stacks.items[stack].frame;
            if (!wanted[query->frame_functions.items[frame]])
                continue;
            if (!line_of_frame[frame])
                line_of_frame[frame] = find_line(listing, frame);
            struct hot_line *line = &listing->lines.items[line_of_frame[frame] - 1];
            line->weight += line->last_count == i + 1 ? 0 : count->weight;
            line->last_count = i + 1;
            line->self_weight += stack == count->stack ? count->weight : 0;
        }
    }
    for (size_t i = 0; i < listing->lines.count; i++)
        listing->files.items[listing->lines.items[i].file].weight += listing->lines.items[i].weight;
    free(wanted);
    free(line_of_frame);
}

static void add_line(json_t *list, const struct op_source_text *source, struct hot_line line)
{
    size_t length;
    const char *text = op_source_text_line(source, line.number, &length);
    char *copy = text ? op_must(strndup(text, OP_MIN(length, TEXT_LIMIT))) : NULL;
    if (json_array_append_new(list, json_pack("{sosIsIso}", "line",
                                              line.number ? json_integer(line.number) : json_null(),
                                              "self_weight", (json_int_t)line.self_weight, "weight",
                                              (json_int_t)line.weight, "text", op_json_text(copy))))
        op_die("out of memory");
    free(copy);
}

/* Adds the lines from `first` up to but not including `end`, as far as the text has them. */
static void add_context(json_t *list, const struct op_source_text *source, uint64_t first,
                        uint64_t end)
{
    for (uint64_t number = first; number < end && number <= op_source_text_lines(source); number++)
        add_line(list, source, (struct hot_line){.number = (uint32_t)number});
}

static json_t *describe_file(const struct listing *listing, const struct hot_file *file,
                             const word_list *folders)
{
    const char *name = *file->reference.spelling ? file->reference.spelling : NULL;
    struct op_source_text source = {0};
    if (name)
        sources_find(folders, &file->reference, &source);
    json_t *list = json_array();
    uint64_t previous = 0;
    for (size_t i = 0; i < listing->lines.count; i++) {
        const struct hot_line *line = &listing->lines.items[i];
        if (line->file != file->id)
            continue;
        uint64_t after = previous ? OP_MIN(previous + CONTEXT_LINES + 1, line->number) : 1;
        add_context(list, &source, previous + 1, after);
        add_context(list, &source, OP_MAX(after + CONTEXT_LINES, line->number) - CONTEXT_LINES,
                    line->number);
        add_line(list, &source, *line);
        previous = line->number;
    }
    if (previous)
        add_context(list, &source, previous + 1, previous + CONTEXT_LINES + 1);
    const char *warning = name ? sources_warning(folders, &file->reference, &source)
                               : "This code has no line information. Its binary needs debug "
                                 "information, and opserve must be able to read it.";
    bool has_text = op_source_text_lines(&source) > 0;
    json_t *object =
        json_pack("{sososososo}", "file", op_json_text(name), "found", op_json_text(source.path),
                  "missing", op_json_text(has_text ? NULL : warning), "warning",
                  op_json_text(has_text ? warning : NULL), "lines", list);
    op_source_text_free(&source);
    return object;
}

static int compare_lines(const void *left, const void *right)
{
    return OP_COMPARE(((const struct hot_line *)left)->number,
                      ((const struct hot_line *)right)->number);
}

static int compare_files(const void *left, const void *right)
{
    const struct hot_file *a = left, *b = right;
    return OP_COMPARE(b->weight, a->weight) ?: strcmp(a->reference.spelling, b->reference.spelling);
}

static int write_listing(struct listing *listing, const word_list *folders, struct reply *reply)
{
    count_lines(listing);
    if (!listing->lines.count)
        return op_fail(&reply->error, -ENODATA,
                       "no selected sample has the function '%s'; spell it as the explorer does",
                       listing->function);
    OP_ARRAY_SORT(&listing->lines, compare_lines);
    OP_ARRAY_SORT(&listing->files, compare_files);
    json_t *files = json_array();
    for (size_t i = 0; i < listing->files.count; i++)
        if (json_array_append_new(files, describe_file(listing, &listing->files.items[i], folders)))
            return op_fail_memory(&reply->error);
    const struct op_event_info *event = &op_report_event(listing->report, 0)->info;
    op_json_print(reply->body,
                  json_pack("{sososIso}", "event", op_json_text(event->name), "unit",
                            op_json_text(event->unit), "weight",
                            (json_int_t)listing->report->selection.columns.items[0].weight, "files",
                            files));
    return 0;
}

int answer_lines(const struct request *request, struct reply *reply)
{
    struct op_request query = {0};
    struct op_report *report = &query.report;
    struct listing listing = {report, request_get(request, "function"),
                              .image = request_get(request, "image")};
    if (!listing.function)
        return op_fail(&reply->error, -EINVAL, "name a function with function=NAME");
    int status = op_request_set_view(&query, &lines_view, &reply->error)
                     ?: parameters_parse(&query, request,
                                         (const char *[]){"function", "image", NULL}, reply);
    report->query_options.detail = OP_KEEP_ADDRESSES;
    if (!status)
        status = op_report_select(report, &reply->error)
                     ?: write_listing(&listing, &request->settings->source_dirs, reply);
    OP_ARRAY_FREE(&listing.files);
    OP_ARRAY_FREE(&listing.lines);
    op_table_free(&listing.line_ids);
    op_report_free(report);
    return status;
}
