/*
 * --format=pprof: a gzipped protocol buffer. Messages that follow each other read as one, so each
 * text, function, location and sample leaves as a small Profile of its own when it is first needed,
 * and the whole is never in memory.
 */
#include <inttypes.h>
#include <unistd.h>
#define ZLIB_CONST
#include <zlib.h>

#include "cli/cli.h"
#include "libexport/pprof.pb-c.h"
#include "libquery/binaries.h"
#include "libutil/intern.h"
#include "libutil/text.h"
#include "tools/opreport/visual.h"

enum {
    CHUNK = 1 << 16,
    GZIP_WINDOW = 16 + MAX_WBITS,
};

struct row {
    uint32_t thread, event, cpu, stack;
    uint64_t samples, weight;
};

struct mapping {
    uint32_t image;
    Pprof__Mapping message;
};

struct writer {
    const struct report *report;
    struct op_query *query;
    z_stream gzip;
    struct op_buffer packed, scratch;
    OP_ARRAY(struct row) rows;
    struct op_intern texts;
    OP_ARRAY(struct mapping) mappings;
    struct op_table row_ids, mapping_ids, function_ids;
    bool *located; /* by frame; a location's id is its frame plus one */
    OP_ARRAY(uint64_t) path;
    OP_ARRAY(Pprof__Label) labels; /* of `labelled` */
    OP_ARRAY(Pprof__Label *) label_pointers;
    const struct row *labelled;
};

static void drain(struct writer *writer, int flush)
{
    uint8_t chunk[CHUNK];
    writer->gzip.next_in = writer->packed.data;
    writer->gzip.avail_in = (uInt)writer->packed.size;
    do {
        writer->gzip.next_out = chunk;
        writer->gzip.avail_out = sizeof chunk;
        deflate(&writer->gzip, flush);
        fwrite(chunk, 1, sizeof chunk - writer->gzip.avail_out, writer->report->output);
    } while (!writer->gzip.avail_out);
    op_buffer_clear(&writer->packed);
}

static void emit(struct writer *writer, const Pprof__Profile *part)
{
    uint8_t *room = op_must(op_buffer_room(&writer->packed, pprof__profile__get_packed_size(part)));
    writer->packed.size += pprof__profile__pack(part, room);
    if (writer->packed.size >= CHUNK)
        drain(writer, Z_NO_FLUSH);
}

/* Emits one item of a repeated field. */
#define EMIT(writer, field, item)                                                                  \
    do {                                                                                           \
        Pprof__Profile part = PPROF__PROFILE__INIT;                                                \
        __typeof__(*part.field) only = (item);                                                     \
        part.n_##field = 1;                                                                        \
        part.field = &only;                                                                        \
        emit(writer, &part);                                                                       \
    } while (0)

/* pprof prints names as they come, so control characters are escaped here. */
static int64_t text_id(struct writer *writer, const char *text)
{
    op_buffer_clear(&writer->scratch);
    if (text)
        op_text_printable(&writer->scratch, text, strlen(text));
    const char *safe = op_buffer_text(&writer->scratch);
    size_t known = writer->texts.copies.count;
    int64_t id = op_intern_id(&writer->texts, safe, strlen(safe));
    if (id < 0 || writer->scratch.failed)
        op_die("out of memory");
    if ((size_t)id == known)
        EMIT(writer, texts, (char *)safe);
    return id;
}

static int add_group(void *context, const struct op_profile_group *group)
{
    struct writer *writer = context;
    int event = report_find_event(writer->report, &writer->report->selection, group);
    if (event < 0)
        return 0;
    uint32_t cpu = writer->query->options.split == OP_SPLIT_CPU ? group->cpu : 0;
    uint64_t source = (uint64_t)group->thread << 32 | (uint32_t)event;
    for (size_t i = 0; i < group->count; i++) {
        const struct op_profile_count *count = &group->counts[i];
        uint64_t place = (uint64_t)cpu << 32 | count->stack;
        uint64_t id = op_table_get(&writer->row_ids, source, place);
        if (!id) {
            struct row *row = op_must(OP_ARRAY_PUSH(&writer->rows));
            *row = (struct row){group->thread, (uint32_t)event, cpu, count->stack, 0, 0};
            id = writer->rows.count;
            if (op_table_put(&writer->row_ids, source, place, id))
                op_die("out of memory");
        }
        writer->rows.items[id - 1].samples += count->samples;
        writer->rows.items[id - 1].weight += count->weight;
    }
    return 0;
}

static int compare_rows(const void *left, const void *right)
{
    const struct row *a = left, *b = right;
    if (a->thread != b->thread)
        return OP_COMPARE(a->thread, b->thread);
    if (a->cpu != b->cpu)
        return OP_COMPARE(a->cpu, b->cpu);
    return a->stack != b->stack ? OP_COMPARE(a->stack, b->stack) : OP_COMPARE(a->event, b->event);
}

/* An event's name, with its place added if an earlier one has the same. */
static int64_t measure_name(struct writer *writer, size_t event, const char *suffix)
{
    const struct op_selected_event *events = writer->report->selection.events.items;
    struct op_buffer name = {0};
    op_buffer_printf(&name, "%s", events[event].info.name);
    for (size_t i = 0; i < event; i++)
        if (strcmp(events[i].info.name, events[event].info.name) == 0) {
            op_buffer_printf(&name, "_%zu", event + 1);
            break;
        }
    op_buffer_printf(&name, "%s", suffix);
    int64_t id = text_id(writer, op_buffer_text(&name));
    op_buffer_free(&name);
    return id;
}

/* Two measures for each event. Tools know a CPU profile by "samples" and "cpu". */
static void emit_header(struct writer *writer)
{
    const struct op_selection *selection = &writer->report->selection;
    Pprof__Profile header = PPROF__PROFILE__INIT;
    Pprof__Measure first = PPROF__MEASURE__INIT;
    bool alone = selection->events.count == 1;
    for (size_t i = 0; i < selection->events.count; i++) {
        const struct op_selected_event *event = &selection->events.items[i];
        bool timed = strcmp(event->info.unit, "nanoseconds") == 0;
        Pprof__Measure samples = PPROF__MEASURE__INIT, weight = PPROF__MEASURE__INIT;
        samples.name = alone ? text_id(writer, "samples") : measure_name(writer, i, "_samples");
        samples.unit = text_id(writer, "count");
        weight.name = alone && timed ? text_id(writer, "cpu") : measure_name(writer, i, "");
        weight.unit = timed ? text_id(writer, "nanoseconds") : samples.unit;
        EMIT(writer, measures, &samples);
        EMIT(writer, measures, &weight);
        if (event == report_event(writer->report, 0))
            first = weight;
    }
    header.start_time = (int64_t)selection->first_time;
    header.duration = (int64_t)(selection->last_time - selection->first_time);
    header.period_measure = &first;
    header.period = (int64_t)report_event(writer->report, 0)->count_weight;
    header.default_measure = first.name;
    emit(writer, &header);

    if (op_samples_lost(selection->counters)) {
        char text[64];
        snprintf(text, sizeof text, "%" PRIu64 " samples were lost",
                 op_samples_lost(selection->counters));
        EMIT(writer, comments, text_id(writer, text));
    }
}

/* Generated code has no mapping, so each of its images gets one that spans what was sampled. */
static Pprof__Mapping *find_mapping(struct writer *writer, const struct op_profile_frame *frame)
{
    const struct op_profile *profile = writer->query->profile;
    uint32_t image = profile->symbols.items[frame->symbol].image;
    uint64_t id = op_table_get(&writer->mapping_ids, image, frame->mapping);
    if (!id) {
        struct mapping *added = op_must(OP_ARRAY_PUSH(&writer->mappings));
        const struct op_profile_mapping *real = &profile->mappings.items[frame->mapping];
        *added = (struct mapping){image, PPROF__MAPPING__INIT};
        added->message.id = id = writer->mappings.count;
        added->message.start = frame->mapping ? real->start : frame->runtime_address;
        added->message.end = frame->mapping ? real->end : 0;
        added->message.offset = frame->mapping ? real->offset : 0;
        added->message.path = text_id(writer, profile->images.items[image].path);
        added->message.build_id = text_id(writer, profile->images.items[image].build_id);
        added->message.has_functions = true; /* so that pprof names nothing from a newer file */
        if (op_table_put(&writer->mapping_ids, image, frame->mapping, id))
            op_die("out of memory");
    }
    Pprof__Mapping *mapping = &writer->mappings.items[id - 1].message;
    if (!frame->mapping) {
        mapping->start = OP_MIN(mapping->start, frame->runtime_address);
        mapping->end = OP_MAX(mapping->end, frame->runtime_address + 1);
    }
    return mapping;
}

static uint64_t function_id(struct writer *writer, uint32_t owner, const struct op_location *place)
{
    const struct op_function *own = &writer->query->functions.items[owner];
    Pprof__Function function = PPROF__FUNCTION__INIT;
    function.name = text_id(writer, place->function ? place->function : own->name);
    function.file = text_id(writer, place->file);
    /* pprof cuts <...> and (...) out of a name that equals its raw one. */
    if (!place->function && (own->name != own->raw_name || !strpbrk(own->name, "<(")))
        function.raw_name = text_id(writer, own->raw_name);
    uint64_t names = (uint64_t)function.name << 32 | (uint64_t)function.raw_name;
    function.id = op_table_get(&writer->function_ids, names, (uint64_t)function.file);
    if (function.id)
        return function.id;

    function.id = writer->function_ids.count + 1;
    if (op_table_put(&writer->function_ids, names, (uint64_t)function.file, function.id))
        op_die("out of memory");
    if (!place->function && place->file)
        function.first_line = op_query_locate_function(writer->query, owner).line;
    EMIT(writer, functions, &function);
    return function.id;
}

static void emit_location(struct writer *writer, uint32_t id)
{
    const struct op_profile_frame *frame = &writer->query->profile->frames.items[id];
    struct op_location chain[OP_INLINE_LIMIT + 1];
    size_t count = op_query_locate(writer->query, frame->symbol, frame->address, chain);
    Pprof__Mapping *mapping = find_mapping(writer, frame);
    if (count)
        mapping->has_files = mapping->has_lines = mapping->has_inlines = true;
    if (!count || chain[count - 1].function)
        chain[count++] = (struct op_location){0};

    Pprof__Line lines[OP_INLINE_LIMIT + 1], *pointers[OP_INLINE_LIMIT + 1];
    for (size_t i = 0; i < count; i++) {
        pprof__line__init(pointers[i] = &lines[i]);
        lines[i].function =
            function_id(writer, writer->query->frame_functions.items[id], &chain[i]);
        lines[i].number = chain[i].line;
    }
    Pprof__Location location = PPROF__LOCATION__INIT;
    location.id = id + 1;
    location.mapping = mapping->id;
    location.address = frame->runtime_address;
    location.n_lines = count;
    location.lines = pointers;
    EMIT(writer, locations, &location);
    writer->located[id] = true;
}

static Pprof__Label *add_label(struct writer *writer, const char *key)
{
    Pprof__Label *label = op_must(OP_ARRAY_PUSH(&writer->labels));
    pprof__label__init(label);
    label->key = text_id(writer, key);
    return label;
}

static void add_word(struct writer *writer, const char *key, const char *word)
{
    if (*word)
        add_label(writer, key)->word = text_id(writer, word);
}

static void add_number(struct writer *writer, const char *key, uint32_t number)
{
    Pprof__Label *label = add_label(writer, key);
    label->number = number;
    label->unit = label->key; /* pprof drops a 0 that has no unit */
}

static void add_user_label(struct writer *writer, const struct op_label *label)
{
    static const char *const ours[] = {"app", "comm", "cgroup", "host", "pid", "tid", "cpu"};
    for (size_t i = 0; i < OP_COUNT_OF(ours); i++)
        if (strcmp(label->key, ours[i]) == 0) {
            char key[32];
            snprintf(key, sizeof key, "label_%s", ours[i]);
            add_word(writer, key, label->value);
            return;
        }
    add_word(writer, label->key, label->value);
}

static void set_labels(struct writer *writer, const struct row *row)
{
    const struct op_profile *profile = writer->query->profile;
    const struct op_profile_thread *thread = &profile->threads.items[row->thread];
    const struct op_run_info *run = &profile->runs.items[thread->run];
    writer->labelled = row;
    writer->labels.count = writer->label_pointers.count = 0;
    add_word(writer, "app", thread->app);
    add_word(writer, "comm", thread->command);
    add_word(writer, "cgroup", thread->cgroup);
    add_word(writer, "host", run->host);
    add_number(writer, "pid", thread->pid);
    add_number(writer, "tid", thread->tid);
    if (writer->query->options.split == OP_SPLIT_CPU)
        add_number(writer, "cpu", row->cpu);
    for (size_t i = 0; i < run->label_count; i++)
        add_user_label(writer, &run->labels[i]);
    for (size_t i = 0; i < writer->labels.count; i++)
        *(Pprof__Label **)op_must(OP_ARRAY_PUSH(&writer->label_pointers)) =
            &writer->labels.items[i];
}

/* `values` holds a zero for each measure, and is left so. */
static void emit_sample(struct writer *writer, const struct row *row, int64_t *values)
{
    const struct op_profile_stack *stacks = writer->query->profile->stacks.items;
    writer->path.count = 0;
    for (uint32_t stack = row->stack; stack; stack = stacks[stack].caller) {
        if (!writer->located[stacks[stack].frame])
            emit_location(writer, stacks[stack].frame);
        *(uint64_t *)op_must(OP_ARRAY_PUSH(&writer->path)) = stacks[stack].frame + 1;
    }
    const struct row *last = writer->labelled;
    if (!last || last->thread != row->thread || last->cpu != row->cpu)
        set_labels(writer, row);

    int64_t *own = &values[2 * row->event];
    own[0] = (int64_t)row->samples;
    own[1] = (int64_t)row->weight;
    Pprof__Sample sample = PPROF__SAMPLE__INIT;
    sample.n_locations = writer->path.count;
    sample.locations = writer->path.items;
    sample.n_values = 2 * writer->report->selection.events.count;
    sample.values = values;
    sample.n_labels = writer->label_pointers.count;
    sample.labels = writer->label_pointers.items;
    EMIT(writer, samples, &sample);
    own[0] = own[1] = 0;
}

static const char *busiest_app(const struct op_selection *selection)
{
    struct op_table totals = {0};
    const char *busiest = "";
    uint64_t most = 0;
    for (size_t i = 0; i < selection->counts.count; i++) {
        const struct op_count *count = &selection->counts.items[i];
        if (selection->columns.items[count->column].event != selection->columns.items[0].event ||
            !count->weight)
            continue;
        if (op_table_add(&totals, (uintptr_t)count->app, 0, count->weight))
            op_die("out of memory");
        uint64_t total = op_table_get(&totals, (uintptr_t)count->app, 0);
        if (total > most) {
            most = total;
            busiest = count->app;
        }
    }
    op_table_free(&totals);
    return busiest;
}

/* pprof takes the first mapping for the program. */
static void emit_mappings(struct writer *writer)
{
    const char *app = busiest_app(&writer->report->selection);
    const struct op_profile_image *images = writer->query->profile->images.items;
    for (int round = 0; round < 2; round++)
        for (size_t i = 0; i < writer->mappings.count; i++) {
            struct mapping *mapping = &writer->mappings.items[i];
            if ((strcmp(images[mapping->image].path, app) != 0) == round)
                EMIT(writer, mappings, &mapping->message);
        }
}

void view_pprof(struct report *report)
{
    if (isatty(fileno(report->output)))
        op_die("a pprof profile is binary; add -o profile.pb.gz, or pipe it");
    struct writer writer = {.report = report, .query = report->query};
    struct op_error error;
    if (op_query_scan(report->query, &report->spec, add_group, &writer, &error))
        op_die("%s", error.text);
    op_table_free(&writer.row_ids);
    OP_ARRAY_SORT(&writer.rows, compare_rows);

    if (deflateInit2(&writer.gzip, 4, Z_DEFLATED, GZIP_WINDOW, 8, Z_DEFAULT_STRATEGY) != Z_OK)
        op_die("out of memory");
    writer.located = op_must(calloc(report->query->profile->frames.count, sizeof(bool)));
    int64_t *values = op_must(calloc(2 * report->selection.events.count, sizeof *values));
    text_id(&writer, "");
    emit_header(&writer);
    for (size_t i = 0; i < writer.rows.count; i++)
        emit_sample(&writer, &writer.rows.items[i], values);
    emit_mappings(&writer);
    drain(&writer, Z_FINISH);

    deflateEnd(&writer.gzip);
    free(values);
    free(writer.located);
    op_buffer_free(&writer.packed);
    op_buffer_free(&writer.scratch);
    op_intern_free(&writer.texts);
    op_table_free(&writer.mapping_ids);
    op_table_free(&writer.function_ids);
    OP_ARRAY_FREE(&writer.rows);
    OP_ARRAY_FREE(&writer.mappings);
    OP_ARRAY_FREE(&writer.path);
    OP_ARRAY_FREE(&writer.labels);
    OP_ARRAY_FREE(&writer.label_pointers);
}
