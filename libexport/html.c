/*
 * --format=html: the files of page/, followed by the profile as one deflated block in base64. No
 * name ever meets the HTML parser that way, and 100,000 stacks take about a megabyte.
 *
 * The block, which page/profile.js reads, is all LEB128 but for the JSON:
 *   the size of a JSON header, and the header;
 *   the number of nodes of the call tree, then for each but the root the distance to its parent,
 *   and then for each its frame;
 *   to the end, runs of samples: a bucket of time, a length, and so many (step to a node, count).
 * The older side of a difference is the bucket after the last.
 */
#include <unistd.h>
#include <zlib.h>

#include "cli/cli.h"
#include "cli/json.h"
#include "libquery/filter.h"
#include "libutil/clock.h"
#include "libutil/intern.h"
#include "libutil/text.h"
#include "tools/opreport/visual.h"

static const unsigned char page[] = {
#include "libexport/page.inc"
};

enum {
    MOST_BUCKETS = 360,
    LEAST_BUCKETS = 24,
    COUNT_BUDGET = 6000000, /* of (bucket, node) pairs; beyond it the timeline gets coarser */
};

struct node {
    uint32_t parent, frame;
    uint64_t pending; /* samples of the run that is being gathered */
};

struct memo {
    uint32_t app, node;
};

struct builder {
    const struct report *report;
    uint64_t start, step, buckets;
    bool by_weight; /* the counts are weights, because the period varies on some side */

    json_t *frames;
    struct op_table frame_ids; /* (function, 0) or (program's name, 1) */
    struct op_intern programs;
    OP_ARRAY(struct node) nodes;
    struct op_table children;    /* (parent, frame) */
    OP_ARRAY(struct memo) memos; /* by stack: its node under the program that last had it */
    OP_ARRAY(uint32_t) path, touched;
    uint64_t bucket;
    struct op_buffer runs;
};

static json_t *printable(const char *text)
{
    struct op_buffer safe = {0};
    op_text_printable(&safe, text, strlen(text));
    json_t *value = op_json_text(op_buffer_text(&safe));
    op_buffer_free(&safe);
    return value;
}

static uint32_t find_frame(struct builder *builder, uint64_t key, bool program, const char *name,
                           const char *image, const char *kind)
{
    uint64_t id = op_table_get(&builder->frame_ids, key, program);
    if (id)
        return (uint32_t)id - 1;
    id = json_array_size(builder->frames);
    if (json_array_append_new(builder->frames,
                              json_pack("[oos]", printable(name), printable(image), kind)) ||
        op_table_put(&builder->frame_ids, key, program, id + 1))
        op_die("out of memory");
    return (uint32_t)id;
}

static uint32_t find_child(struct builder *builder, uint32_t parent, uint32_t frame)
{
    /* Most nodes have one child, which was added right after them and needs no table. */
    uint32_t id = parent + 1;
    if (id < builder->nodes.count && builder->nodes.items[id].parent == parent &&
        builder->nodes.items[id].frame == frame)
        return id;
    id = (uint32_t)op_table_get(&builder->children, parent, frame);
    if (id)
        return id;
    id = (uint32_t)builder->nodes.count;
    *(struct node *)op_must(OP_ARRAY_PUSH(&builder->nodes)) = (struct node){parent, frame, 0};
    if (id != parent + 1 && op_table_put(&builder->children, parent, frame, id))
        op_die("out of memory");
    return id;
}

static uint32_t find_program(struct builder *builder, const char *path)
{
    const char *name = op_must((void *)op_intern_string(&builder->programs, op_short_name(path)));
    return find_child(builder, 0,
                      find_frame(builder, (uintptr_t)name, true, name, path, "program"));
}

static uint32_t find_stack(struct builder *builder, uint32_t app, uint32_t stack)
{
    const struct op_query *query = builder->report->query;
    while (builder->memos.count <= stack)
        op_must(OP_ARRAY_PUSH(&builder->memos));
    struct memo *memos = builder->memos.items;
    for (; stack && memos[stack].app != app; stack = query->profile->stacks.items[stack].caller)
        *(uint32_t *)op_must(OP_ARRAY_PUSH(&builder->path)) = stack;
    uint32_t node = stack ? memos[stack].node : app;
    while (builder->path.count) {
        stack = builder->path.items[--builder->path.count];
        uint32_t id = op_query_leaf(query, stack);
        const struct op_function *function = &query->functions.items[id];
        node = find_child(builder, node,
                          find_frame(builder, id, false, function->name, function->image,
                                     op_code_kind_name(function->kind)));
        memos[stack] = (struct memo){app, node};
    }
    return node;
}

static void add_samples(struct builder *builder, uint32_t app, uint32_t stack, uint64_t samples)
{
    uint32_t node = find_stack(builder, app, stack);
    if (samples && !builder->nodes.items[node].pending)
        *(uint32_t *)op_must(OP_ARRAY_PUSH(&builder->touched)) = node;
    builder->nodes.items[node].pending += samples;
}

static int compare_ids(const void *left, const void *right)
{
    return OP_COMPARE(*(const uint32_t *)left, *(const uint32_t *)right);
}

static void end_run(struct builder *builder)
{
    if (!builder->touched.count)
        return;
    OP_ARRAY_SORT(&builder->touched, compare_ids);
    op_buffer_uleb(&builder->runs, builder->bucket);
    op_buffer_uleb(&builder->runs, builder->touched.count);
    for (size_t i = 0, last = 0; i < builder->touched.count; last = builder->touched.items[i++]) {
        struct node *node = &builder->nodes.items[builder->touched.items[i]];
        op_buffer_uleb(&builder->runs, builder->touched.items[i] - last);
        op_buffer_uleb(&builder->runs, node->pending);
        node->pending = 0;
    }
    builder->touched.count = 0;
}

static int add_group(void *context, const struct op_profile_group *group)
{
    struct builder *builder = context;
    const struct report *report = builder->report;
    uint64_t middle = group->time + group->duration / 2;
    /* A running recorder has added slices since the selection was made. */
    if (middle < builder->start || group->time >= report->selection.last_time ||
        report_find_event(report, &report->selection, group) !=
            (int)report->selection.columns.items[0].event)
        return 0;
    uint64_t bucket = OP_MIN((middle - builder->start) / builder->step, builder->buckets - 1);
    if (bucket != builder->bucket)
        end_run(builder);
    builder->bucket = bucket;
    uint32_t app = find_program(builder, report->query->profile->threads.items[group->thread].app);
    for (size_t i = 0; i < group->count; i++)
        add_samples(builder, app, group->counts[i].stack,
                    builder->by_weight ? group->counts[i].weight : group->counts[i].samples);
    return 0;
}

static void add_old_side(struct builder *builder)
{
    const struct op_selection *old = &builder->report->old;
    const char *event = report_event(builder->report, 0)->info.name;
    int column = op_selection_find_column(old, event, 0);
    if (column < 0)
        op_die("the old side has no %s; choose an event of both with event:", event);
    builder->bucket = builder->buckets;
    for (size_t i = 0; i < old->counts.count; i++) {
        const struct op_count *count = &old->counts.items[i];
        if (count->column == (uint32_t)column)
            add_samples(builder, find_program(builder, count->app), count->stack,
                        builder->by_weight ? count->weight : count->samples);
    }
    end_run(builder);
}

/* Buckets are round amounts of time, and begin at round times. */
static void choose_buckets(struct builder *builder)
{
    static const unsigned seconds[] = {1,   2,   5,    10,   15,   30,    60,    120,  300,
                                       600, 900, 1800, 3600, 7200, 21600, 43200, 86400};
    const struct op_selection *selection = &builder->report->selection;
    uint64_t most = MOST_BUCKETS;
    if (selection->columns.items[0].samples > COUNT_BUDGET)
        most = OP_MIN(most, OP_MAX(LEAST_BUCKETS, COUNT_BUDGET / selection->counts.count));
    uint64_t span = selection->last_time - selection->first_time;
    for (size_t i = 0; !builder->step || span / builder->step > most; i++)
        builder->step = i < OP_COUNT_OF(seconds) ? seconds[i] * OP_SECOND : 2 * builder->step;
    /* Slices of a second follow the recorder's clock, so one-second buckets follow them. */
    builder->start = selection->first_time;
    if (builder->step > OP_SECOND)
        builder->start -= builder->start % builder->step;
    builder->buckets =
        OP_MAX((selection->last_time - builder->start + builder->step - 1) / builder->step, 1);
}

static json_t *describe_hosts(const struct op_profile *profile)
{
    json_t *hosts = op_must(json_array());
    for (size_t i = 0; i < profile->runs.count; i++)
        if (json_array_append_new(hosts, printable(profile->runs.items[i].host)))
            op_die("out of memory");
    return hosts;
}

static void pack(struct builder *builder, struct op_buffer *block)
{
    const struct report *report = builder->report;
    const struct op_selection *selection = &report->selection;
    json_t *header = op_must(json_pack(
        "{sosososIsIsIsIsIsIsbsbsO}", "event", printable(report_event(report, 0)->info.name),
        "unit", printable(builder->by_weight ? report_event(report, 0)->info.unit : "samples"),
        "hosts", describe_hosts(report->query->profile), "first",
        (json_int_t)(selection->first_time / OP_MILLISECOND), "last",
        (json_int_t)(selection->last_time / OP_MILLISECOND), "start",
        (json_int_t)(builder->start / OP_MILLISECOND), "step",
        (json_int_t)(builder->step / OP_MILLISECOND), "buckets", (json_int_t)builder->buckets,
        "lost", (json_int_t)op_samples_lost(selection->counters), "stacks", selection->has_stacks,
        "differential", report->differential, "frames", builder->frames));
    char *text = op_must(json_dumps(header, JSON_COMPACT));
    op_buffer_uleb(block, strlen(text));
    op_buffer_put(block, text, strlen(text));
    free(text);
    json_decref(header);

    op_buffer_uleb(block, builder->nodes.count);
    for (size_t i = 1; i < builder->nodes.count; i++)
        op_buffer_uleb(block, i - builder->nodes.items[i].parent);
    for (size_t i = 1; i < builder->nodes.count; i++)
        op_buffer_uleb(block, builder->nodes.items[i].frame);
    op_buffer_put(block, builder->runs.data, builder->runs.size);
    if (block->failed || builder->runs.failed)
        op_die("out of memory");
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

static void write_page(FILE *output, const struct op_buffer *block)
{
    uLongf size = compressBound(block->size);
    uint8_t *deflated = op_must(malloc(size));
    if (compress2(deflated, &size, block->data, block->size, 4) != Z_OK)
        op_die("out of memory");
    fwrite(page, 1, sizeof page, output);
    fputs("<script id=\"profile\" type=\"application/octet-stream\">", output);
    write_base64(output, deflated, size);
    fputs("</script>\n", output);
    free(deflated);
}

void view_html(struct report *report)
{
    if (isatty(fileno(report->output)))
        op_die("HTML is for a browser; add -o profile.html, or pipe it");
    struct builder builder = {.report = report, .frames = op_must(json_array())};
    op_must(OP_ARRAY_PUSH(&builder.nodes));
    find_frame(&builder, 0, true, "all", "", "program");
    choose_buckets(&builder);
    int old = op_selection_find_column(&report->old, report_event(report, 0)->info.name, 0);
    builder.by_weight =
        !report_event(report, 0)->period ||
        (old >= 0 && !report->old.events.items[report->old.columns.items[old].event].period);
    struct op_error error;
    if (op_query_scan(report->query, &report->spec, add_group, &builder, &error))
        op_die("%s", error.text);
    end_run(&builder);
    if (report->differential)
        add_old_side(&builder);
    op_table_free(&builder.frame_ids);
    op_table_free(&builder.children);
    op_intern_free(&builder.programs);
    OP_ARRAY_FREE(&builder.memos);
    OP_ARRAY_FREE(&builder.path);
    OP_ARRAY_FREE(&builder.touched);

    struct op_buffer block = {0};
    pack(&builder, &block);
    json_decref(builder.frames);
    OP_ARRAY_FREE(&builder.nodes);
    op_buffer_free(&builder.runs);
    write_page(report->output, &block);
    op_buffer_free(&block);
}
