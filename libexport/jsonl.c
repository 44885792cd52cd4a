/*
 * --format=jsonl has a row for each slice of time, thread, event and stack, for loading into other
 * tools. There are millions, so jansson encodes each thread and function once and rows are pasted
 * together from those pieces. Only one slice is in memory at a time.
 *
 * This is the one view that reads the sessions a second time. A function's name depends on all that
 * was selected (see naming.c), so no row can be written until the first pass has ended.
 *
 * Two rows can read alike and both count, so a loader cannot find repeats by content. Each row
 * therefore has an identity (export, row), and says which stored slices it sums (first, last).
 */
#include <inttypes.h>

#include "libexport/views.h"
#include "libutil/clock.h"

#define MICROSECOND (OP_MILLISECOND / 1000)

enum piece {
    PIECE_THREAD,
    PIECE_EVENT,
    PIECE_LEAF, /* by frame */
    PIECE_NAME, /* by function */
    PIECE_IMAGE /* by function */
};

struct row {
    uint32_t thread, event, state, cpu, stack;
    uint64_t samples, weight;
    uint64_t first, last; /* middles of stored slices, in microseconds since 1970 */
};

struct writer {
    const struct op_report *report;
    FILE *output;
    uint64_t time, duration;
    uint64_t printed;
    OP_ARRAY(struct row) rows;
    struct op_table row_ids;
    struct op_table pieces; /* (piece, id) to its text */
    OP_ARRAY(uint32_t) path;
    struct op_buffer line; /* its `failed` stands for any lack of memory */
};

static json_t *describe_thread(const struct op_profile *profile, uint32_t id)
{
    const struct op_profile_thread *thread = &profile->threads.items[id];
    const struct op_run_info *run = &profile->runs.items[thread->run];
    json_t *labels = json_object();
    for (size_t i = 0; i < run->label_count; i++) {
        json_t *key = op_export_json_text(run->labels[i].key);
        int status = json_object_set_new(labels, json_string_value(key),
                                         op_export_json_text(run->labels[i].value));
        json_decref(key);
        if (status) {
            json_decref(labels);
            return NULL;
        }
    }
    return json_pack("{sosososIsIsososo}", "host",
                     op_export_json_text(*run->host ? run->host : NULL), "boot_id",
                     op_export_json_text(*run->boot_id ? run->boot_id : NULL), "labels", labels,
                     "pid", (json_int_t)thread->pid, "tid", (json_int_t)thread->tid, "comm",
                     op_export_json_text(thread->command), "cgroup",
                     op_export_json_text(*thread->cgroup ? thread->cgroup : NULL), "app",
                     op_export_json_text(thread->app));
}

static json_t *describe_leaf(const struct op_query *query, uint32_t frame)
{
    const struct op_profile *profile = query->profile;
    const struct op_profile_image *image =
        &profile->images.items[profile->symbols.items[profile->frames.items[frame].symbol].image];
    const struct op_function *function =
        &query->functions.items[query->frame_functions.items[frame]];
    return json_pack("{sososo ss}", "image", op_export_json_text(image->path), "build_id",
                     op_export_json_text(image->build_id), "symbol",
                     op_export_json_text(function->name), "kind", op_code_kind_name(image->kind));
}

static json_t *number_or_null(uint64_t number)
{
    return number ? json_integer((json_int_t)number) : json_null();
}

static json_t *describe_event(const struct op_event_info *event)
{
    return json_pack("{sosososo sI}", "event", op_export_json_text(event->name), "unit",
                     op_export_json_text(event->unit), "period", number_or_null(event->period),
                     "frequency", number_or_null(event->frequency), "unit_mask",
                     (json_int_t)event->unit_mask);
}

static json_t *describe(const struct op_query *query, enum piece piece, uint32_t id)
{
    if (piece == PIECE_THREAD)
        return describe_thread(query->profile, id);
    if (piece == PIECE_LEAF)
        return describe_leaf(query, id);
    if (piece == PIECE_EVENT)
        return describe_event(&query->profile->events.items[id]);
    const struct op_function *function = &query->functions.items[id];
    return op_export_json_text(piece == PIECE_NAME ? function->name : function->image);
}

/* Appends a value, or an object's members, and a comma. */
static void put_piece(struct writer *writer, enum piece piece, uint32_t id)
{
    char *text = op_table_get_pointer(&writer->pieces, piece, id);
    if (!text) {
        json_t *value = describe(writer->report->query, piece, id);
        text = value ? json_dumps(value, JSON_ENCODE_ANY | JSON_EMBED | JSON_COMPACT) : NULL;
        json_decref(value);
        if (!text || op_table_put(&writer->pieces, piece, id, (uintptr_t)text)) {
            free(text);
            writer->line.failed = true;
            return;
        }
    }
    op_buffer_put(&writer->line, text, strlen(text));
    op_buffer_u8(&writer->line, ',');
}

/* Appends a member that lists the path from its root, and a comma. */
static void put_path(struct writer *writer, const char *start, enum piece piece)
{
    op_buffer_put(&writer->line, start, strlen(start));
    for (size_t i = writer->path.count; i--;)
        put_piece(writer, piece, writer->path.items[i]);
    writer->line.size -= !writer->line.failed; /* the last comma */
    op_buffer_put(&writer->line, "],", 2);
}

/* Completes the line that print_slice() has begun, and writes it. */
static void print_row(struct writer *writer, const struct row *row)
{
    const struct op_query *query = writer->report->query;
    const struct op_profile_stack *stacks = query->profile->stacks.items;
    struct op_buffer *line = &writer->line;
    put_piece(writer, PIECE_THREAD, row->thread);
    if (query->options.split == OP_SPLIT_CPU && row->cpu == OP_CPU_UNKNOWN)
        op_buffer_printf(line, "\"cpu\":null,");
    else if (query->options.split == OP_SPLIT_CPU)
        op_buffer_printf(line, "\"cpu\":%" PRIu32 ",", row->cpu);
    put_piece(writer, PIECE_EVENT, row->event);
    if (row->state != OP_STATE_RUNNING && *op_state_name(row->state))
        op_buffer_printf(line, "\"state\":\"%s\",", op_state_name(row->state));
    put_piece(writer, PIECE_LEAF, stacks[row->stack].frame);
    op_buffer_printf(line, "\"samples\":%" PRIu64 ",\"weight\":%" PRIu64 ",", row->samples,
                     row->weight);
    writer->path.count = 0;
    for (uint32_t stack = row->stack; stack; stack = stacks[stack].caller)
        line->failed |= OP_ARRAY_APPEND(&writer->path, op_query_leaf(query, stack)) != 0;
    put_path(writer, "\"stack\":[", PIECE_NAME);
    put_path(writer, "\"stack_images\":[", PIECE_IMAGE);
    op_buffer_printf(line,
                     "\"first_us\":%" PRIu64 ",\"last_us\":%" PRIu64 ",\"export_us\":%" PRIu64
                     ",\"row\":%" PRIu64 "}\n",
                     row->first, row->last, writer->report->spec.now / MICROSECOND,
                     ++writer->printed);
    if (!line->failed)
        fwrite(line->data, 1, line->size, writer->output);
}

static void print_slice(struct writer *writer)
{
    time_t seconds = (time_t)(writer->time / OP_SECOND);
    struct tm date;
    char text[32];
    strftime(text, sizeof text, "%FT%T", gmtime_r(&seconds, &date));
    writer->line.size = 0;
    op_buffer_printf(&writer->line, "{\"time\":\"%s.%03" PRIu64 "Z\",\"duration_ns\":%" PRIu64 ",",
                     text, writer->time % OP_SECOND / OP_MILLISECOND, writer->duration);
    size_t shared = writer->line.size;
    for (size_t i = 0; i < writer->rows.count; i++) {
        writer->line.size = shared;
        print_row(writer, &writer->rows.items[i]);
    }
    writer->rows.count = 0;
    op_table_clear(&writer->row_ids);
}

static int add_group(void *context, const struct op_profile_group *group,
                     const struct op_group *keys, uint32_t event)
{
    (void)keys;
    (void)event; /* a row has the event as its own run sampled it */
    struct writer *writer = context;
    uint64_t slice = writer->report->grouping.slice;
    uint64_t middle = group->time + group->duration / 2;
    uint64_t time = op_slice_start(group, slice, 0);
    if (time != writer->time)
        print_slice(writer);
    writer->time = time;
    writer->duration = slice ? slice : group->duration;

    uint32_t cpu = writer->report->query_options.split == OP_SPLIT_CPU ? group->cpu : 0;
    uint64_t source =
        (uint64_t)group->thread << 32 | (group->event * OP_STATE_COUNT + group->state);
    for (size_t i = 0; i < group->count; i++) {
        const struct op_profile_count *count = &group->counts[i];
        uint64_t place = (uint64_t)cpu << 32 | count->stack;
        uint64_t id = op_table_get(&writer->row_ids, source, place);
        if (!id) {
            struct row row = {group->thread, group->event, group->state,
                              cpu,           count->stack, .first = UINT64_MAX};
            id = writer->rows.count + 1;
            if (OP_ARRAY_APPEND(&writer->rows, row) ||
                op_table_put(&writer->row_ids, source, place, id))
                return -ENOMEM;
        }
        struct row *row = &writer->rows.items[id - 1];
        row->samples += count->samples;
        row->weight += count->weight;
        row->first = OP_MIN(row->first, middle / MICROSECOND);
        row->last = OP_MAX(row->last, middle / MICROSECOND);
    }
    if (writer->line.failed)
        return -ENOMEM;
    return ferror(writer->output) ? -EIO : 0;
}

int op_stream_jsonl(const struct op_report *report, FILE *output, struct op_error *error)
{
    struct writer writer = {.report = report, .output = output};
    struct op_grouping grouping = {
        .keys = report->grouping.keys, .visit = add_group, .context = &writer};
    struct op_selection unused = {0};
    report->query->options.no_flush = true;
    int status = op_query_select(report->query, &report->spec, &grouping, &unused, error);
    op_selection_free(&unused);
    if (!status)
        print_slice(&writer);
    if (writer.line.failed)
        status = -ENOMEM;
    char *piece;
    for (size_t position = 0; (piece = op_table_next_pointer(&writer.pieces, &position));)
        free(piece);
    op_table_free(&writer.pieces);
    op_table_free(&writer.row_ids);
    OP_ARRAY_FREE(&writer.rows);
    OP_ARRAY_FREE(&writer.path);
    op_buffer_free(&writer.line);
    return status;
}
