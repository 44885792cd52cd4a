/*
 * --format=html is the files of page/, followed by the profile as one deflated block in base64. No
 * name ever meets the HTML parser that way, and 100,000 stacks take about a megabyte.
 *
 * The block, which page/profile.js reads, is all LEB128 but for the JSON:
 *   the size of a JSON header, and the header;
 *   the number of nodes of the call tree, then for each but the root the distance to its parent,
 *   and then for each its frame;
 *   to the end, the runs of libquery/timeline.h.
 */
#include <zlib.h>

#include "libexport/views.h"
#include "libutil/clock.h"
#include "libutil/text.h"

static const unsigned char page[] = {
#include "libexport/page.inc"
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

static int add_frame(json_t *frames, const char *name, const char *image, const char *kind)
{
    return json_array_append_new(frames,
                                 json_pack("[oos]", printable(name), printable(image), kind))
               ? -ENOMEM
               : 0;
}

/* A frame is a program or a function. Lists each once in `frames`, and packs each node's. */
static int pack_nodes(const struct op_tree *tree, json_t *frames, struct op_buffer *block)
{
    const struct op_tree_node *nodes = tree->nodes.items;
    op_buffer_uleb(block, tree->nodes.count);
    for (size_t i = 1; i < tree->nodes.count; i++)
        op_buffer_uleb(block, i - nodes[i].parent);
    uint32_t *frame_of_function = calloc(tree->query->functions.count, sizeof *frame_of_function);
    int status = frame_of_function ? add_frame(frames, "all", "", "program") : -ENOMEM;
    for (size_t i = 1; i < tree->nodes.count && !status; i++) {
        uint32_t id = nodes[i].function, frame = (uint32_t)json_array_size(frames);
        if (nodes[i].is_root) {
            status = add_frame(frames, nodes[i].name, tree->root_details.items[id], "program");
        } else if (frame_of_function[id]) {
            frame = frame_of_function[id];
        } else {
            const struct op_function *function = &tree->query->functions.items[id];
            status = add_frame(frames, function->name, function->image,
                               op_code_kind_name(function->kind));
            frame_of_function[id] = frame;
        }
        op_buffer_uleb(block, frame);
    }
    free(frame_of_function);
    return status;
}

/* Returns the JSON header, which the caller frees, or NULL for lack of memory. */
static char *describe(const struct op_report *report, json_t *frames)
{
    const struct op_selection *selection = &report->selection;
    const struct op_profile *profile = report->query->profile;
    const struct op_timeline *timeline = &report->timeline;
    const struct op_selected_event *event = op_report_event(report, 0);
    int old = op_selection_find_column(&report->old, event->info.name, 0);
    uint64_t period = event->period,
             old_period = old < 0 ? period : op_column_event(&report->old, (size_t)old)->period;
    /* The page divides weights by the period to show samples. If it varies, it shows weights. */
    bool in_samples = period && old_period;
    json_t *hosts = json_array();
    bool failed = false;
    for (size_t i = 0; i < profile->runs.count; i++)
        failed |= json_array_append_new(hosts, printable(profile->runs.items[i].host)) != 0;
    json_t *header = json_pack(
        "{sosos[II]sosIsIsIsIsIsIsbsbsO}", "event", printable(event->info.name), "unit",
        printable(in_samples ? "samples" : event->info.unit), "periods",
        (json_int_t)(in_samples ? period : 1), (json_int_t)(in_samples ? old_period : 1), "hosts",
        hosts, "first", (json_int_t)(selection->first_time / OP_MILLISECOND), "last",
        (json_int_t)(selection->last_time / OP_MILLISECOND), "start",
        (json_int_t)(timeline->start / OP_MILLISECOND), "step",
        (json_int_t)(timeline->step / OP_MILLISECOND), "buckets", (json_int_t)timeline->steps,
        "lost", (json_int_t)op_samples_lost(selection->counters), "stacks", selection->has_stacks,
        "differential", report->differential, "frames", frames);
    char *text = header && !failed ? json_dumps(header, JSON_COMPACT) : NULL;
    json_decref(header);
    return text;
}

static void write_base64(FILE *output, const uint8_t *bytes, size_t size)
{
    static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    for (size_t at = 0; at < size; at += 3) {
        size_t left = size - at;
        uint32_t bits = (uint32_t)bytes[at] << 16 | (left > 1 ? bytes[at + 1] << 8 : 0) |
                        (left > 2 ? bytes[at + 2] : 0);
        for (size_t i = 0; i < 4; i++)
            putc_unlocked(i <= left ? digits[bits >> (18 - 6 * i) & 63] : '=', output);
    }
}

static int write_page(FILE *output, const struct op_buffer *block)
{
    uLongf size = compressBound(block->size);
    uint8_t *deflated = malloc(size);
    bool failed = block->failed || !deflated ||
                  compress2(deflated, &size, block->data, block->size, 4) != Z_OK;
    if (!failed) {
        fwrite(page, 1, sizeof page, output);
        fputs("<script id=\"profile\" type=\"application/octet-stream\">", output);
        write_base64(output, deflated, size);
        fputs("</script>\n", output);
    }
    free(deflated);
    return failed ? -ENOMEM : 0;
}

int op_write_html(const struct op_report *report, FILE *output)
{
    struct op_buffer nodes = {0}, block = {0};
    json_t *frames = json_array();
    char *header = pack_nodes(&report->timeline.tree, frames, &nodes) || nodes.failed
                       ? NULL
                       : describe(report, frames);
    json_decref(frames);
    int status = -ENOMEM;
    if (header) {
        op_buffer_uleb(&block, strlen(header));
        op_buffer_put(&block, header, strlen(header));
        op_buffer_put(&block, nodes.data, nodes.size);
        op_buffer_put(&block, report->timeline.runs.data, report->timeline.runs.size);
        status = write_page(output, &block);
    }
    free(header);
    op_buffer_free(&nodes);
    op_buffer_free(&block);
    return status;
}
