/*
 * --format=pprof is a gzipped protocol buffer. Messages that follow each other read as one, so each
 * text, function, location and sample leaves as a small Profile of its own when it is first needed,
 * and the whole is never in memory.
 */
#include "libexport/pprof.h"

#include <ctype.h>
#include <inttypes.h>
#define ZLIB_CONST
#include <zlib.h>

#include "libexport/pprof.pb-c.h"
#include "libexport/views.h"
#include "libquery/binaries.h"
#include "libutil/clock.h"
#include "libutil/intern.h"
#include "libutil/text.h"

enum {
    CHUNK = 1 << 16,
    GZIP_WINDOW = 16 + MAX_WBITS,
};

struct mapping {
    uint32_t image;
    Pprof__Mapping message;
};

struct writer {
    const struct op_report *report;
    const struct op_pprof_plan *plan; /* or NULL, for the report's counts as they are */
    struct op_query *query;
    FILE *output; /* NULL to learn only the size */
    size_t size;  /* before compression */
    bool failed;  /* for lack of memory */
    z_stream gzip;
    struct op_buffer packed, scratch;
    struct op_intern texts;
    OP_ARRAY(struct mapping) mappings;
    struct op_table mapping_ids, function_ids;
    uint32_t *location_ids; /* by frame; 0 until it has been written */
    uint32_t location_count;
    uint32_t omission_id; /* the location of OP_PPROF_OMITTED; likewise */
    OP_ARRAY(uint32_t) frames;
    OP_ARRAY(uint64_t) path;
    OP_ARRAY(Pprof__Label) labels;
    OP_ARRAY(Pprof__Label *) label_pointers;
    uint64_t labelled; /* the thread and the column of those labels, plus one */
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
        fwrite(chunk, 1, sizeof chunk - writer->gzip.avail_out, writer->output);
    } while (!writer->gzip.avail_out);
    op_buffer_clear(&writer->packed);
}

static void emit(struct writer *writer, const Pprof__Profile *part)
{
    size_t size = pprof__profile__get_packed_size(part);
    writer->size += size;
    if (!writer->output)
        return;
    uint8_t *room = op_buffer_room(&writer->packed, size);
    writer->failed |= !room;
    if (writer->failed)
        return;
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
    writer->failed |= id < 0 || writer->scratch.failed;
    if ((size_t)id == known)
        EMIT(writer, texts, (char *)safe);
    return id;
}

/* Samples of one thread and column follow each other, so that they can share their labels. */
static int compare_counts(const void *left, const void *right)
{
    const struct op_count *a = *(const struct op_count *const *)left,
                          *b = *(const struct op_count *const *)right;
    if (a->group->thread != b->group->thread)
        return OP_COMPARE(a->group->thread, b->group->thread);
    return OP_COMPARE(a->column, b->column) ?: OP_COMPARE(a->stack, b->stack);
}

/* Returns the id of an event's name, with its place added if an earlier event has that name. */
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
    writer->failed |= name.failed;
    op_buffer_free(&name);
    return id;
}

/* Each event has two measures. Tools know a CPU profile by the names "samples" and "cpu". */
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
        bool is_cpu = timed && strstr(event->info.name, "-clock");
        weight.name = alone && is_cpu ? text_id(writer, "cpu") : measure_name(writer, i, "");
        weight.unit = timed ? text_id(writer, "nanoseconds") : samples.unit;
        if (op_event_counts_bytes(&event->info)) { /* These are the names in Go's profiles. */
            weight.name = text_id(writer, op_event_is_level(event) ? "inuse_space" : "alloc_space");
            weight.unit = text_id(writer, "bytes");
        }
        EMIT(writer, measures, &samples);
        EMIT(writer, measures, &weight);
        if (event == op_report_event(writer->report, 0))
            first = weight;
    }
    header.start_time = (int64_t)selection->first_time;
    header.duration = (int64_t)(selection->last_time - selection->first_time);
    header.period_measure = &first;
    header.period = (int64_t)op_report_event(writer->report, 0)->count_weight;
    header.default_measure = first.name;
    emit(writer, &header);

    if (op_samples_lost(selection->counters)) {
        char text[64];
        snprintf(text, sizeof text, "%" PRIu64 " samples were lost",
                 op_samples_lost(selection->counters));
        EMIT(writer, comments, text_id(writer, text));
    }
    /* A scrape's time is the one that was asked for, even if the recorder was late or paused. */
    if (writer->plan && selection->samples &&
        selection->recorded.total + OP_SECOND / 10 < (uint64_t)header.duration) {
        char text[80];
        snprintf(text, sizeof text, "Only %.1f s of this time had been recorded and written",
                 (double)selection->recorded.total / OP_SECOND);
        EMIT(writer, comments, text_id(writer, text));
    }
    if (writer->plan && *writer->plan->comment)
        EMIT(writer, comments, text_id(writer, writer->plan->comment));
}

/* Generated code has no mapping, so each of its images gets one that spans what was sampled.
 * Returns NULL for lack of memory. */
static Pprof__Mapping *find_mapping(struct writer *writer, const struct op_profile_frame *frame)
{
    const struct op_profile *profile = writer->query->profile;
    uint32_t image = profile->symbols.items[frame->symbol].image;
    uint64_t id = op_table_get(&writer->mapping_ids, image, frame->mapping);
    if (!id) {
        struct mapping *added = OP_ARRAY_PUSH(&writer->mappings);
        if (!added)
            return NULL;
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
            return NULL;
    }
    Pprof__Mapping *mapping = &writer->mappings.items[id - 1].message;
    if (!frame->mapping) {
        mapping->start = OP_MIN(mapping->start, frame->runtime_address);
        mapping->end = OP_MAX(mapping->end, frame->runtime_address + 1);
    }
    return mapping;
}

/* Where a location stands for a whole function, addresses and lines would mislead. */
static bool is_coarse(const struct writer *writer)
{
    return writer->plan && writer->plan->coarse;
}

static uint64_t function_id(struct writer *writer, uint32_t owner, const struct op_location *place)
{
    const struct op_function *own = &writer->query->functions.items[owner];
    Pprof__Function function = PPROF__FUNCTION__INIT;
    function.name = text_id(writer, op_query_readable(writer->query, place->function) ?: own->name);
    function.file = text_id(writer, place->file);
    /* pprof cuts <...> and (...) out of a name that equals its raw one. */
    if (!place->function && (own->name != own->raw_name || !strpbrk(own->name, "<(")))
        function.raw_name = text_id(writer, own->raw_name);
    uint64_t names = (uint64_t)function.name << 32 | (uint64_t)function.raw_name;
    function.id = op_table_get(&writer->function_ids, names, (uint64_t)function.file);
    if (function.id)
        return function.id;

    function.id = writer->function_ids.count + 1;
    writer->failed |=
        op_table_put(&writer->function_ids, names, (uint64_t)function.file, function.id) != 0;
    if (!place->function && place->file)
        function.first_line = op_query_locate_function(writer->query, owner).line;
    EMIT(writer, functions, &function);
    return function.id;
}

static void emit_location(struct writer *writer, uint32_t id)
{
    const struct op_profile_frame *frame = &writer->query->profile->frames.items[id];
    struct op_location chain[OP_INLINE_LIMIT + 1];
    size_t count = op_query_frame_chain(writer->query, id, chain);
    Pprof__Mapping *mapping = find_mapping(writer, frame);
    writer->failed |= !mapping;
    if (!mapping)
        return;
    if (count)
        mapping->has_files = mapping->has_lines = mapping->has_inlines = true;
    if (!count || chain[count - 1].function)
        chain[count++] = (struct op_location){0};

    Pprof__Line lines[OP_INLINE_LIMIT + 1], *pointers[OP_INLINE_LIMIT + 1];
    for (size_t i = 0; i < count; i++) {
        pprof__line__init(pointers[i] = &lines[i]);
        lines[i].function =
            function_id(writer, writer->query->frame_functions.items[id], &chain[i]);
        lines[i].number = is_coarse(writer) ? 0 : chain[i].line;
    }
    Pprof__Location location = PPROF__LOCATION__INIT;
    location.id = writer->location_ids[id] = ++writer->location_count;
    location.mapping = mapping->id;
    location.address = is_coarse(writer) ? 0 : frame->runtime_address;
    location.n_lines = count;
    location.lines = pointers;
    EMIT(writer, locations, &location);
}

static void emit_omission(struct writer *writer)
{
    Pprof__Function function = PPROF__FUNCTION__INIT;
    function.name = text_id(writer, "[omitted]");
    function.id = writer->function_ids.count + 1;
    writer->failed |= op_table_put(&writer->function_ids, UINT64_MAX, 0, function.id) != 0;
    EMIT(writer, functions, &function);
    Pprof__Line line = PPROF__LINE__INIT, *pointer = &line;
    line.function = function.id;
    Pprof__Location location = PPROF__LOCATION__INIT;
    location.id = writer->omission_id = ++writer->location_count;
    location.n_lines = 1;
    location.lines = &pointer;
    EMIT(writer, locations, &location);
}

static uint32_t location_id(struct writer *writer, uint32_t frame)
{
    if (frame == OP_PPROF_OMITTED) {
        if (!writer->omission_id)
            emit_omission(writer);
        return writer->omission_id;
    }
    if (!writer->location_ids[frame])
        emit_location(writer, frame);
    return writer->location_ids[frame];
}

static void add_word(struct writer *writer, const char *key, const char *word)
{
    if (!*word)
        return;
    Pprof__Label label = PPROF__LABEL__INIT;
    label.key = text_id(writer, key);
    label.word = text_id(writer, word);
    writer->failed |= OP_ARRAY_APPEND(&writer->labels, label) != 0;
}

static void add_number(struct writer *writer, const char *key, uint32_t number)
{
    Pprof__Label label = PPROF__LABEL__INIT;
    label.key = label.unit = text_id(writer, key); /* pprof drops a 0 that has no unit */
    label.number = number;
    writer->failed |= OP_ARRAY_APPEND(&writer->labels, label) != 0;
}

/* A central server refuses the whole profile for a label whose name is no identifier. */
static void spell_for_servers(struct op_buffer *name, const char *key)
{
    if (!isascii(*key) || !isalpha((unsigned char)*key))
        op_buffer_printf(name, "label_");
    for (; *key; key++)
        op_buffer_u8(name, isascii(*key) && isalnum((unsigned char)*key) ? (uint8_t)*key : '_');
}

static void add_user_label(struct writer *writer, const struct op_label *label)
{
    static const char *const ours[] = {"app",  "comm", "cgroup", "container",
                                       "host", "pid",  "tid",    "cpu"};
    struct op_buffer name = {0};
    for (size_t i = 0; i < OP_COUNT_OF(ours); i++)
        if (strcmp(label->key, ours[i]) == 0)
            op_buffer_printf(&name, "label_");
    if (writer->plan)
        spell_for_servers(&name, label->key);
    else
        op_buffer_printf(&name, "%s", label->key);
    add_word(writer, op_buffer_text(&name), label->value);
    writer->failed |= name.failed;
    op_buffer_free(&name);
}

static void add_labels(struct writer *writer, const struct op_pprof_sample *sample)
{
    const struct op_profile *profile = writer->query->profile;
    const struct op_profile_thread *thread = &profile->threads.items[sample->thread];
    const struct op_run_info *run = &profile->runs.items[thread->run];
    add_word(writer, "app", thread->app);
    add_word(writer, "comm", thread->command);
    add_word(writer, "cgroup", thread->cgroup);
    add_word(writer, "container", thread->container);
    add_word(writer, "host", run->host);
    if (!is_coarse(writer)) {
        add_number(writer, "pid", thread->pid);
        add_number(writer, "tid", thread->tid);
    }
    uint32_t part = writer->report->selection.columns.items[sample->column].part;
    if (writer->query->options.split == OP_SPLIT_CPU && part != OP_CPU_UNKNOWN)
        add_number(writer, "cpu", part);
    for (size_t i = 0; i < run->label_count && (!writer->plan || i < OP_PPROF_USER_LABELS); i++)
        add_user_label(writer, &run->labels[i]);
}

static void set_labels(struct writer *writer, const struct op_pprof_sample *sample)
{
    uint64_t key = ((uint64_t)sample->thread << 32 | sample->column) + 1;
    if (key == writer->labelled)
        return;
    writer->labelled = key;
    writer->labels.count = writer->label_pointers.count = 0;
    if (sample->thread != OP_PPROF_OMITTED)
        add_labels(writer, sample);
    for (size_t i = 0; i < writer->labels.count; i++)
        writer->failed |= OP_ARRAY_APPEND(&writer->label_pointers, &writer->labels.items[i]) != 0;
}

/* `values` holds a zero for each measure, and is left so. */
static void emit_sample(struct writer *writer, const struct op_pprof_sample *planned,
                        int64_t *values)
{
    writer->path.count = 0;
    for (size_t i = 0; i < planned->depth; i++)
        writer->failed |=
            OP_ARRAY_APPEND(&writer->path, location_id(writer, planned->frames[i])) != 0;
    set_labels(writer, planned);

    int64_t *own = &values[2 * writer->report->selection.columns.items[planned->column].event];
    own[0] = (int64_t)planned->amount.samples;
    own[1] = (int64_t)planned->amount.weight;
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

static void emit_counts(struct writer *writer, int64_t *values)
{
    const struct op_profile *profile = writer->query->profile;
    size_t total = writer->report->selection.counts.count;
    const struct op_count **sorted = calloc(total, sizeof(struct op_count *));
    writer->failed |= !sorted;
    if (!sorted)
        return;
    for (size_t i = 0; i < total; i++)
        sorted[i] = &writer->report->selection.counts.items[i];
    qsort(sorted, total, sizeof(struct op_count *), compare_counts);
    for (size_t i = 0; i < total && !writer->failed && !ferror(writer->output); i++) {
        const struct op_count *count = sorted[i];
        writer->frames.count = 0;
        for (uint32_t stack = count->stack; stack; stack = profile->stacks.items[stack].caller) {
            uint32_t frame = profile->stacks.items[stack].frame;
            if (op_pprof_has_location(profile, frame))
                writer->failed |= OP_ARRAY_APPEND(&writer->frames, frame) != 0;
        }
        struct op_pprof_sample sample = {count->group->thread,
                                         count->column,
                                         writer->frames.items,
                                         writer->frames.count,
                                         {count->samples, count->weight}};
        emit_sample(writer, &sample, values);
    }
    free(sorted);
}

static const char *busiest_app(struct writer *writer)
{
    const struct op_selection *selection = &writer->report->selection;
    struct op_table totals = {0};
    const char *busiest = "";
    uint64_t most = 0;
    for (size_t i = 0; i < selection->counts.count; i++) {
        const struct op_count *count = &selection->counts.items[i];
        if (selection->columns.items[count->column].event != selection->columns.items[0].event ||
            !count->weight)
            continue;
        writer->failed |=
            op_table_add(&totals, (uintptr_t)count->group->app, 0, count->weight) != 0;
        uint64_t total = op_table_get(&totals, (uintptr_t)count->group->app, 0);
        if (total > most) {
            most = total;
            busiest = count->group->app;
        }
    }
    op_table_free(&totals);
    return busiest;
}

/* pprof takes the first mapping for the program, and Parca wants ids in the order of the file. */
static void add_program_mapping(struct writer *writer)
{
    const char *app = busiest_app(writer);
    const struct op_profile *profile = writer->query->profile;
    const struct op_selection *selection = &writer->report->selection;
    for (size_t i = 0; i < selection->counts.count; i++) {
        const struct op_count *count = &selection->counts.items[i];
        for (uint32_t stack = count->group->app == app ? count->stack : 0; stack;
             stack = profile->stacks.items[stack].caller) {
            uint32_t id = profile->stacks.items[stack].frame;
            const struct op_profile_frame *frame = &profile->frames.items[id];
            uint32_t image = profile->symbols.items[frame->symbol].image;
            if (op_pprof_has_location(profile, id) &&
                strcmp(profile->images.items[image].path, app) == 0) {
                writer->failed |= !find_mapping(writer, frame);
                return;
            }
        }
    }
}

static void emit_profile(struct writer *writer, int64_t *values)
{
    text_id(writer, "");
    emit_header(writer);
    add_program_mapping(writer);
    if (!writer->plan)
        emit_counts(writer, values);
    for (size_t i = 0; writer->plan && i < writer->plan->samples.count && !writer->failed; i++)
        emit_sample(writer, &writer->plan->samples.items[i], values);
    for (size_t i = 0; i < writer->mappings.count; i++)
        EMIT(writer, mappings, &writer->mappings.items[i].message);
}

int op_pprof_write(const struct op_report *report, const struct op_pprof_plan *plan, FILE *output,
                   size_t *size)
{
    struct writer writer = {
        .report = report, .plan = plan, .query = report->query, .output = output};
    int64_t *values = calloc(2 * report->selection.events.count, sizeof *values);
    writer.location_ids = calloc(report->query->profile->frames.count + 1, sizeof(uint32_t));
    if (!values || !writer.location_ids ||
        deflateInit2(&writer.gzip, 4, Z_DEFLATED, GZIP_WINDOW, 8, Z_DEFAULT_STRATEGY) != Z_OK) {
        writer.failed = true;
    } else {
        emit_profile(&writer, values);
        if (!writer.failed && output)
            drain(&writer, Z_FINISH);
        deflateEnd(&writer.gzip);
    }
    *size = writer.size;
    free(values);
    free(writer.location_ids);
    op_buffer_free(&writer.packed);
    op_buffer_free(&writer.scratch);
    op_intern_free(&writer.texts);
    op_table_free(&writer.mapping_ids);
    op_table_free(&writer.function_ids);
    OP_ARRAY_FREE(&writer.mappings);
    OP_ARRAY_FREE(&writer.frames);
    OP_ARRAY_FREE(&writer.path);
    OP_ARRAY_FREE(&writer.labels);
    OP_ARRAY_FREE(&writer.label_pointers);
    return writer.failed ? -ENOMEM : 0;
}

int op_write_pprof(const struct op_report *report, FILE *output)
{
    size_t size;
    return op_pprof_write(report, NULL, output, &size);
}
