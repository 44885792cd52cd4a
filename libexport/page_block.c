/*
 * The block is deflated. All of its numbers are LEB128, and each text follows its size:
 *   a JSON header, which lists the images among other things;
 *   a text with a line for each frame: its name, and for a namesake a tab and what tells it apart;
 *   for each frame, its place among the images;
 *   the number of nodes of the call tree, then for each but the root the distance to its parent,
 *   and then for each its frame;
 *   to the end, the runs of libquery/timeline.h.
 * The frames are not in the JSON, because jansson takes longer over 50,000 names than the query.
 */
#include "libexport/page_block.h"

#include <inttypes.h>
#include <zlib.h>

#include "libquery/filter.h"
#include "libutil/clock.h"
#include "libutil/text.h"

/* A file is written once and kept, while a server's block is awaited and thrown away. */
enum {
    FILE_COMPRESSION = 4,
    SERVER_COMPRESSION = 1,
};

/* A frame is a function, or a root of the tree, such as a program. */
struct frame {
    const char *name, *image, *kind;
    const struct op_function *function; /* NULL for a root */
};

struct packer {
    const struct op_report *report;
    const struct op_timeline *timeline;
    struct op_notices notices;
    OP_ARRAY(struct frame) frames;
    uint32_t *frame_of_function;
    struct op_table frame_of_root; /* (name, path or key) */
    struct op_table namesakes;     /* (name, image) to how many frames have them */
    struct op_table image_places;  /* (image, kind) to its place in `images` plus one */
    json_t *images;
    struct op_buffer names, numbers;
    bool failed;
};

/* Returns NULL for lack of memory. */
static json_t *printable(const char *text)
{
    struct op_buffer safe = {0};
    op_text_printable(&safe, text, strlen(text));
    text = op_buffer_text(&safe);
    json_t *value = safe.failed ? NULL : json_string_nocheck(text);
    op_buffer_free(&safe);
    return value;
}

static void append(struct packer *packer, json_t *array, json_t *value)
{
    packer->failed |= json_array_append_new(array, value) != 0;
}

static uint32_t add_frame(struct packer *packer, struct frame frame)
{
    packer->failed |=
        OP_ARRAY_APPEND(&packer->frames, frame) ||
        op_table_add(&packer->namesakes, (uintptr_t)frame.name, (uintptr_t)frame.image, 1);
    return (uint32_t)packer->frames.count - 1;
}

static uint32_t frame_of_node(struct packer *packer, const struct op_tree_node *node)
{
    const struct op_tree *tree = &packer->timeline->tree;
    if (node->is_root) {
        const char *detail = tree->root_details.items[node->function];
        uintptr_t name = (uintptr_t)node->name;
        uint32_t frame = (uint32_t)op_table_get(&packer->frame_of_root, name, (uintptr_t)detail);
        if (frame)
            return frame;
        frame = add_frame(packer, (struct frame){node->name, detail, .kind = "program"});
        packer->failed |= op_table_put(&packer->frame_of_root, name, (uintptr_t)detail, frame) != 0;
        return frame;
    }
    const struct op_function *function = &tree->query->functions.items[node->function];
    uint32_t *frame = &packer->frame_of_function[node->function];
    if (!*frame)
        *frame = add_frame(packer, (struct frame){function->name, function->image,
                                                  op_code_kind_name(function->kind), function});
    return *frame;
}

/* Appends an overload's whole signature, or else where the function is, in parentheses. */
static void tell_apart(struct packer *packer, const struct op_function *function)
{
    const char *file = packer->report->query->profile->symbols.items[function->symbol].file;
    char *signature = op_demangle(function->raw_name, OP_DEMANGLE_SMART);
    if (signature && strcmp(signature, function->name) != 0) {
        op_buffer_u8(&packer->names, '\t');
        op_text_printable(&packer->names, signature, strlen(signature));
    } else if (file) {
        op_buffer_printf(&packer->names, "\t (");
        op_text_printable(&packer->names, file, strlen(file));
        op_buffer_u8(&packer->names, ')');
    } else {
        op_buffer_printf(&packer->names, "\t (at %#" PRIx64 ")", function->address);
    }
    free(signature);
}

static void pack_frame(struct packer *packer, const struct frame *frame)
{
    uintptr_t image = (uintptr_t)frame->image, kind = (uintptr_t)frame->kind;
    op_text_printable(&packer->names, frame->name, strlen(frame->name));
    if (frame->function && op_table_get(&packer->namesakes, (uintptr_t)frame->name, image) > 1)
        tell_apart(packer, frame->function);
    op_buffer_u8(&packer->names, '\n');
    uint64_t place = op_table_get(&packer->image_places, image, kind);
    if (!place) {
        place = json_array_size(packer->images) + 1;
        append(packer, packer->images, json_pack("[os]", printable(frame->image), frame->kind));
        packer->failed |= op_table_put(&packer->image_places, image, kind, place) != 0;
    }
    op_buffer_uleb(&packer->numbers, place - 1);
}

static void pack_tree(struct packer *packer)
{
    const struct op_tree *tree = &packer->timeline->tree;
    const struct op_tree_node *nodes = tree->nodes.items;
    struct op_buffer frames = {0};
    add_frame(packer, (struct frame){"all", "", .kind = "program"});
    for (size_t i = 1; i < tree->nodes.count && !packer->failed; i++)
        op_buffer_uleb(&frames, frame_of_node(packer, &nodes[i]));
    for (size_t i = 0; i < packer->frames.count && !packer->failed; i++)
        pack_frame(packer, &packer->frames.items[i]);
    op_buffer_uleb(&packer->numbers, tree->nodes.count);
    for (size_t i = 1; i < tree->nodes.count; i++)
        op_buffer_uleb(&packer->numbers, i - nodes[i].parent);
    op_buffer_put(&packer->numbers, frames.data, frames.size);
    packer->failed |= frames.failed;
    op_buffer_free(&frames);
}

static json_int_t milliseconds(uint64_t nanoseconds)
{
    return (json_int_t)((nanoseconds + OP_MILLISECOND / 2) / OP_MILLISECOND);
}

/* Returns the words that chose a side, but for its time and its event, which the page shows. */
static json_t *describe_filters(struct packer *packer, const struct op_spec *spec)
{
    json_t *words = json_array();
    for (enum op_spec_key key = 0; key <= OP_SPEC_SESSION; key++) {
        if (!op_spec_has(spec, key) || key == OP_SPEC_SINCE || key == OP_SPEC_UNTIL ||
            key == OP_SPEC_EVENT)
            continue;
        struct op_buffer word = {0};
        op_spec_describe(spec, key, &word);
        append(packer, words, printable(op_buffer_text(&word)));
        packer->failed |= word.failed;
        op_buffer_free(&word);
    }
    return words;
}

static json_t *describe_side(struct packer *packer, const struct op_selection *selection,
                             const struct op_spec *spec)
{
    const char *name = op_report_event(packer->report, 0)->info.name;
    int column = op_selection_find_column(selection, name, 0);
    if (column < 0)
        return json_null();
    const struct op_selected_event *event = op_column_event(selection, (size_t)column);
    return json_pack("{sIsIsIsIsIso}", "first", milliseconds(selection->first_time), "last",
                     milliseconds(selection->last_time), "duration",
                     milliseconds(selection->recorded.total), "period", (json_int_t)event->period,
                     "lost", (json_int_t)op_samples_lost(selection->counters), "filters",
                     describe_filters(packer, spec));
}

/* Returns the milliseconds that were recorded of each step. */
static json_t *describe_steps(struct packer *packer)
{
    const struct op_timeline *timeline = packer->timeline;
    const struct op_selection *selection = &packer->report->selection;
    json_t *steps = json_array();
    for (uint64_t i = 0; i < timeline->steps; i++) {
        uint64_t from = timeline->start + i * timeline->step;
        uint64_t to = i + 1 < timeline->steps ? from + timeline->step : selection->last_time;
        uint64_t time =
            op_recorded_between(&selection->recorded, OP_MAX(from, selection->first_time), to);
        append(packer, steps, json_integer(milliseconds(time)));
    }
    return steps;
}

/* Returns the JSON header, which the caller frees, or NULL for lack of memory. */
static char *describe(struct packer *packer)
{
    const struct op_report *report = packer->report;
    const struct op_profile *profile = report->query->profile;
    const struct op_timeline *timeline = packer->timeline;
    const struct op_event_info *event = &op_report_event(report, 0)->info;
    json_t *hosts = json_array(), *notices = json_array();
    for (size_t i = 0; i < profile->runs.count; i++)
        if (!i || strcmp(profile->runs.items[i].host, profile->runs.items[i - 1].host) != 0)
            append(packer, hosts, printable(profile->runs.items[i].host));
    for (size_t i = 0; i < packer->notices.lines.count; i++)
        append(packer, notices, printable(packer->notices.lines.items[i].text));
    json_t *header = json_pack("{sososososososIsIsIsosbsbsO}", "event", printable(event->name),
                               "unit", printable(event->unit), "hosts", hosts, "notices", notices,
                               "new", describe_side(packer, &report->selection, &report->spec),
                               "old", describe_side(packer, &report->old, &report->old_spec),
                               "start", milliseconds(timeline->start), "step",
                               milliseconds(timeline->step), "steps", (json_int_t)timeline->steps,
                               "recorded", describe_steps(packer), "absolute", report->absolute,
                               "stacks", report->selection.has_stacks, "images", packer->images);
    char *text = header ? json_dumps(header, JSON_COMPACT) : NULL;
    json_decref(header);
    return text;
}

static int deflate_into(struct op_buffer *block, const struct op_buffer *plain, int level)
{
    uLongf size = compressBound(plain->size);
    uint8_t *room = plain->failed ? NULL : op_buffer_room(block, size);
    if (!room || compress2(room, &size, plain->data, plain->size, level) != Z_OK)
        return -ENOMEM;
    block->size += size;
    return 0;
}

/* Fills the block, and frees the packer. */
static int pack(struct packer *packer, int level, struct op_buffer *block)
{
    packer->images = json_array();
    packer->frame_of_function =
        calloc(packer->report->query->functions.count, sizeof *packer->frame_of_function);
    packer->failed = !packer->frame_of_function || packer->notices.failed;
    pack_tree(packer);
    char *header = describe(packer);
    int status = -ENOMEM;
    if (header && !packer->failed && !packer->names.failed && !packer->numbers.failed) {
        struct op_buffer plain = {0};
        op_buffer_uleb(&plain, strlen(header));
        op_buffer_put(&plain, header, strlen(header));
        op_buffer_uleb(&plain, packer->names.size);
        op_buffer_put(&plain, packer->names.data, packer->names.size);
        op_buffer_put(&plain, packer->numbers.data, packer->numbers.size);
        op_buffer_put(&plain, packer->timeline->runs.data, packer->timeline->runs.size);
        status = deflate_into(block, &plain, level);
        op_buffer_free(&plain);
    }
    free(header);
    op_notices_free(&packer->notices);
    OP_ARRAY_FREE(&packer->frames);
    free(packer->frame_of_function);
    op_table_free(&packer->frame_of_root);
    op_table_free(&packer->namesakes);
    op_table_free(&packer->image_places);
    json_decref(packer->images);
    op_buffer_free(&packer->names);
    op_buffer_free(&packer->numbers);
    return status;
}

int op_page_block_of_timeline(const struct op_report *report, struct op_buffer *block)
{
    struct packer packer = {.report = report, .timeline = &report->timeline};
    op_report_notices(report, &packer.notices);
    return pack(&packer, FILE_COMPRESSION, block);
}

int op_page_block_of_totals(const struct op_report *report, struct op_buffer *block)
{
    struct op_timeline timeline = {.selection = &report->selection,
                                   .tree = {.query = report->query, .by = &report->by}};
    struct packer packer = {.report = report, .timeline = &timeline};
    int status = op_timeline_of_totals(&timeline, report->differential ? &report->old : NULL)
                     ?: pack(&packer, SERVER_COMPRESSION, block);
    op_timeline_free(&timeline);
    return status;
}
