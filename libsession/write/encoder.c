#include "libsession/write/encoder.h"

#include <errno.h>

#include "libsession/format/frame.h"
#include "libsession/format/summary.h"
#include "libsession/write/slice.h"
#include "libutil/intern.h"

struct section {
    struct op_buffer bytes;
    uint32_t written, defined; /* the last id that is in a frame, and the last one in use */
};

/* The payload of a ranges or repeats frame, and the values that its next deltas start from. */
struct operations {
    struct op_buffer bytes;
    uint64_t time, serial, start, birth;
};

struct event {
    uint64_t period;
    const char *unlisted_name; /* NULL once the event is in the summary */
};

struct op_encoder {
    int64_t wall_offset;
    struct op_intern texts; /* the boot id, the events' names and the cgroups */
    const char *boot_id;
    OP_ARRAY(struct event) events;
    struct op_buffer run; /* emptied by the first slice */

    struct section sections[OP_SECTION_COUNT];
    OP_ARRAY(uint64_t) mapping_starts;
    struct op_stack_table stacks;
    uint32_t last_location; /* in this frame's stacks */

    struct operations ranges, repeats;
    struct op_slice slice;
    bool keeps_slice;
    struct op_buffer names;
    struct op_buffer summary; /* the entries that are new in this slice */
    struct op_table listed;   /* (kind of entry, pid or text) -> its earliest time plus one */
};

void op_encode_event(struct op_buffer *out, const struct op_event_info *event)
{
    op_buffer_string(out, event->name);
    op_buffer_string(out, event->description);
    op_buffer_string(out, event->unit);
    op_buffer_uleb(out, event->period);
    op_buffer_uleb(out, event->frequency);
    op_buffer_uleb(out, event->unit_mask);
    op_frame_put_empty_extension(out);
}

void op_encode_run(struct op_buffer *out, const struct op_run_info *run)
{
    op_buffer_string(out, run->host);
    op_buffer_string(out, run->boot_id);
    op_buffer_string(out, run->kernel_release);
    op_buffer_string(out, run->architecture);
    op_buffer_string(out, run->cpu_model);
    op_buffer_uleb(out, run->cpu_mhz);
    op_buffer_uleb(out, run->has_stacks | (unsigned)run->lacks_idle_time << 1);
    op_buffer_uleb(out, run->event_count);
    for (size_t i = 0; i < run->event_count; i++)
        op_encode_event(out, &run->events[i]);
    op_buffer_uleb(out, run->label_count);
    for (size_t i = 0; i < run->label_count; i++) {
        op_buffer_string(out, run->labels[i].key);
        op_buffer_string(out, run->labels[i].value);
    }
}

struct op_encoder *op_encoder_create(const struct op_run_info *run, int64_t wall_offset)
{
    struct op_encoder *encoder = calloc(1, sizeof *encoder);
    if (!encoder)
        return NULL;
    encoder->wall_offset = wall_offset;
    encoder->boot_id = op_intern_string(&encoder->texts, run->boot_id ? run->boot_id : "");
    op_encode_run(&encoder->run, run);
    op_buffer_zigzag(&encoder->run, wall_offset);
    bool failed = !encoder->boot_id || encoder->run.failed ||
                  op_stack_table_init(&encoder->stacks) ||
                  OP_ARRAY_RESERVE(&encoder->events, run->event_count);
    for (size_t i = 0; !failed && i < run->event_count; i++) {
        const char *name =
            op_intern_string(&encoder->texts, run->events[i].name ? run->events[i].name : "");
        encoder->events.items[encoder->events.count++] =
            (struct event){run->events[i].period, name};
        failed = !name;
    }
    if (!failed)
        return encoder;
    op_encoder_destroy(encoder);
    return NULL;
}

void op_encoder_destroy(struct op_encoder *encoder)
{
    if (!encoder)
        return;
    for (size_t i = 0; i < OP_SECTION_COUNT; i++)
        op_buffer_free(&encoder->sections[i].bytes);
    op_intern_free(&encoder->texts);
    op_table_free(&encoder->listed);
    op_buffer_free(&encoder->names);
    op_buffer_free(&encoder->summary);
    OP_ARRAY_FREE(&encoder->events);
    OP_ARRAY_FREE(&encoder->mapping_starts);
    op_buffer_free(&encoder->run);
    op_buffer_free(&encoder->ranges.bytes);
    op_buffer_free(&encoder->repeats.bytes);
    op_stack_table_free(&encoder->stacks);
    op_slice_free(&encoder->slice);
    free(encoder);
}

void op_encoder_set_wall_offset(struct op_encoder *encoder, int64_t wall_offset)
{
    encoder->wall_offset = wall_offset;
}

/* Adds an entry to the summary, unless it is there already with this time or an earlier one. */
static void summarize(struct op_encoder *encoder, struct op_summary_entry entry)
{
    const char *text = entry.text ? op_intern_string(&encoder->texts, entry.text) : NULL;
    uint64_t key = text ? (uintptr_t)text : entry.pid;
    uint64_t listed = op_table_get(&encoder->listed, entry.kind, key);
    if (listed && listed - 1 <= entry.time)
        return;
    op_summary_put(&encoder->summary, entry);
    /* Without memory for the table, the entry is only repeated. */
    if ((text || !entry.text) && entry.time < UINT64_MAX)
        op_table_put(&encoder->listed, entry.kind, key, entry.time + 1);
}

/* Ends the entry that was just appended to a section, and gives it an id. */
static uint32_t define(struct op_encoder *encoder, enum op_section kind)
{
    struct section *section = &encoder->sections[kind];
    if (kind != OP_SECTION_LOCATIONS && kind != OP_SECTION_STACKS)
        op_frame_put_empty_extension(&section->bytes);
    section->bytes.failed |= section->defined + 1 >= OP_SEGMENT_ID_LIMIT;
    return section->bytes.failed ? 0 : ++section->defined;
}

uint32_t op_encoder_process(struct op_encoder *encoder, const struct op_process_def *process)
{
    struct op_buffer *out = &encoder->sections[OP_SECTION_PROCESSES].bytes;
    op_buffer_uleb(out, process->key.pid);
    op_buffer_uleb(out, process->key.birth);
    op_buffer_string(out, process->app);
    op_buffer_uleb(out, process->ancestor_count);
    for (uint32_t i = 0; i < process->ancestor_count; i++) {
        op_buffer_uleb(out, process->ancestors[i].pid);
        op_buffer_uleb(out, process->ancestors[i].birth);
        summarize(encoder,
                  (struct op_summary_entry){OP_SUMMARY_PROCESS, .pid = process->ancestors[i].pid});
    }
    summarize(encoder, (struct op_summary_entry){OP_SUMMARY_PROCESS, .pid = process->key.pid});
    return define(encoder, OP_SECTION_PROCESSES);
}

uint32_t op_encoder_thread(struct op_encoder *encoder, uint32_t process, uint32_t tid,
                           const char *command, const char *cgroup)
{
    struct op_buffer *out = &encoder->sections[OP_SECTION_THREADS].bytes;
    op_buffer_uleb(out, process);
    op_buffer_uleb(out, tid);
    op_buffer_string(out, command);
    op_buffer_string(out, cgroup);
    summarize(encoder, (struct op_summary_entry){OP_SUMMARY_CGROUP, .text = cgroup});
    return define(encoder, OP_SECTION_THREADS);
}

uint32_t op_encoder_image(struct op_encoder *encoder, enum op_image_type type, const char *path)
{
    struct op_buffer *out = &encoder->sections[OP_SECTION_IMAGES].bytes;
    op_buffer_uleb(out, type);
    op_buffer_string(out, path);
    return define(encoder, OP_SECTION_IMAGES);
}

uint32_t op_encoder_mapping(struct op_encoder *encoder, uint32_t image, uint64_t start,
                            uint64_t end, uint64_t offset)
{
    struct op_buffer *out = &encoder->sections[OP_SECTION_MAPPINGS].bytes;
    out->failed |= OP_ARRAY_APPEND(&encoder->mapping_starts, start) != 0;
    op_buffer_uleb(out, image);
    op_buffer_uleb(out, start);
    op_buffer_uleb(out, end - start);
    op_buffer_uleb(out, offset);
    return define(encoder, OP_SECTION_MAPPINGS);
}

static void define_pair(struct op_encoder *encoder, enum op_section kind, uint64_t a, uint64_t b)
{
    op_buffer_uleb(&encoder->sections[kind].bytes, a);
    op_buffer_uleb(&encoder->sections[kind].bytes, b);
    define(encoder, kind);
}

void op_encoder_process_end(struct op_encoder *encoder, uint32_t process, uint64_t time)
{
    define_pair(encoder, OP_SECTION_PROCESS_ENDS, process, time);
}

void op_encoder_process_mapping(struct op_encoder *encoder, uint32_t process, uint32_t mapping)
{
    define_pair(encoder, OP_SECTION_PROCESS_MAPPINGS, process, mapping);
}

static uint32_t define_stack(struct op_encoder *encoder, struct op_stack_key key, bool *is_new)
{
    uint32_t mapping = key.mapping % OP_SEGMENT_ID_LIMIT; /* without its marks */
    if (!mapping || mapping > encoder->mapping_starts.count)
        return 0;
    struct section *locations = &encoder->sections[OP_SECTION_LOCATIONS];
    struct section *stacks = &encoder->sections[OP_SECTION_STACKS];
    uint32_t location = op_stack_table_add(&encoder->stacks, key);
    if (location > locations->defined) {
        op_buffer_uleb(&locations->bytes, key.mapping);
        op_buffer_uleb(&locations->bytes, key.address - encoder->mapping_starts.items[mapping - 1]);
        location = define(encoder, OP_SECTION_LOCATIONS);
        *is_new = true;
    }
    if (!location)
        return 0;
    op_buffer_uleb(&stacks->bytes, key.caller ? stacks->defined + 1 - key.caller : 0);
    op_buffer_zigzag(&stacks->bytes, (int64_t)location - encoder->last_location);
    encoder->last_location = location;
    return define(encoder, OP_SECTION_STACKS);
}

uint32_t op_encoder_stack(struct op_encoder *encoder, uint32_t caller, uint32_t mapping,
                          uint64_t address, bool *is_new)
{
    struct op_stack_key key = {address, mapping, caller};
    uint32_t id = op_stack_table_find(&encoder->stacks, key);
    *is_new = false;
    return id ? id : define_stack(encoder, key, is_new);
}

const struct op_stack_table *op_encoder_stacks(const struct op_encoder *encoder)
{
    return &encoder->stacks;
}

/* Returns the period of an event that has a sample, or 0 if each sample's weight must be stored. */
static uint64_t use_event(struct op_encoder *encoder, uint32_t index)
{
    if (index >= encoder->events.count)
        return 0;
    struct event *event = &encoder->events.items[index];
    if (event->unlisted_name) {
        summarize(encoder,
                  (struct op_summary_entry){OP_SUMMARY_EVENT, .text = event->unlisted_name});
        event->unlisted_name = NULL;
    }
    return event->period;
}

int op_encoder_sample(struct op_encoder *encoder, const struct op_encoder_sample *sample)
{
    uint64_t period = use_event(encoder, sample->event);
    bool is_scaled = sample->weight > period * OP_MAX(sample->count, 1);
    return op_slice_add(&encoder->slice, sample, !period || is_scaled);
}

int op_encoder_samples(struct op_encoder *encoder, const struct op_encoder_sample *like,
                       const uint32_t *stacks, const uint64_t *weights, size_t count)
{
    uint64_t period = use_event(encoder, like->event);
    bool has_weights = !period;
    for (size_t i = 0; i < count; i++)
        has_weights |= weights[i] > period;
    return op_slice_add_many(&encoder->slice, like, stacks, has_weights ? weights : NULL, count);
}

void op_encoder_add_counter(struct op_encoder *encoder, enum op_counter counter, uint64_t amount)
{
    encoder->slice.counters[counter] += amount;
}

void op_encoder_add_event_counter(struct op_encoder *encoder, uint32_t event,
                                  enum op_counter counter, uint64_t amount)
{
    if (!amount)
        return;
    op_buffer_uleb(&encoder->slice.event_counters, event);
    op_buffer_uleb(&encoder->slice.event_counters, counter);
    op_buffer_uleb(&encoder->slice.event_counters, amount);
}

struct op_buffer *op_encoder_names(struct op_encoder *encoder)
{
    return &encoder->names;
}

static void put_delta(struct op_buffer *out, uint64_t *last, uint64_t value)
{
    op_buffer_zigzag(out, (int64_t)(value - *last));
    *last = value;
}

static void put_bytes(struct op_buffer *out, struct op_bytes bytes)
{
    op_buffer_uleb(out, bytes.size);
    op_buffer_put(out, bytes.data, bytes.size);
}

/* An add that is not exact also names earlier samples, back to the birth of its process. */
static void summarize_range(struct op_encoder *encoder, const struct op_range_op *op,
                            struct op_process_key process)
{
    bool names_earlier = op->verb == OP_RANGE_ADD && !(op->label.flags & OP_RANGE_EXACT);
    uint64_t reach = names_earlier ? OP_MIN(process.birth, op->time) : op->time;
    summarize(encoder, (struct op_summary_entry){OP_SUMMARY_RANGES, process.pid, reach, NULL});
}

void op_encoder_range(struct op_encoder *encoder, const struct op_range_op *op,
                      struct op_process_key process, uint64_t serial, uint64_t origin,
                      uint64_t size)
{
    struct operations *last = op->repeated ? &encoder->repeats : &encoder->ranges;
    struct op_buffer *out = &last->bytes;
    if (!out->size)
        op_buffer_string(out, encoder->boot_id);
    op_buffer_uleb(out, op->verb);
    op_buffer_uleb(out, op->scope);
    if (op->scope == OP_SCOPE_PROCESS) {
        op_buffer_uleb(out, process.pid);
        put_delta(out, &last->birth, process.birth);
    }
    put_delta(out, &last->time, op->time);
    put_delta(out, &last->serial, serial);
    put_delta(out, &last->start, op->start);
    op_buffer_uleb(out, op->end - op->start);
    if (op->verb == OP_RANGE_ADD) {
        op_buffer_uleb(out, op->start - origin);
        op_buffer_uleb(out, origin + size - op->end);
        op_buffer_uleb(out, op->label.flags);
        op_buffer_string(out, op->label.name);
        op_buffer_string(out, op->label.image);
        op_buffer_string(out, op->label.file);
        op_buffer_uleb(out, op->label.line);
        put_bytes(out, op->details.lines);
        put_bytes(out, op->details.code);
    }
    op_frame_put_empty_extension(out);
    if (!op->repeated)
        summarize_range(encoder, op,
                        op->scope == OP_SCOPE_PROCESS ? process : (struct op_process_key){0});
}

static void encode_definitions(struct op_encoder *encoder, struct op_buffer *payload)
{
    for (size_t kind = 0; kind < OP_SECTION_COUNT; kind++) {
        struct section *section = &encoder->sections[kind];
        payload->failed |= section->bytes.failed;
        if (section->written == section->defined)
            continue;
        op_buffer_uleb(payload, kind);
        op_buffer_uleb(payload, section->written + 1);
        op_frame_put_block(payload, &section->bytes);
        section->bytes.size = 0;
        section->written = section->defined;
    }
    encoder->last_location = 0;
}

static void stage_operations(struct operations *operations, enum op_frame_type type,
                             struct op_buffer *frames)
{
    if (operations->bytes.size || operations->bytes.failed)
        op_frame_stage(frames, type, 0, &operations->bytes);
    op_buffer_free(&operations->bytes);
    *operations = (struct operations){0};
}

void op_encoder_keep_slice(struct op_encoder *encoder)
{
    encoder->keeps_slice = true;
}

static void stage_slice(const struct op_encoder *encoder, struct op_slice *slice, uint64_t start,
                        uint64_t end, struct op_buffer *frames)
{
    struct op_buffer payload = {0};
    op_slice_encode(slice, start, end, &payload);
    op_frame_stage(frames, OP_FRAME_SAMPLES,
                   start + (end - start) / 2 + (uint64_t)encoder->wall_offset, &payload);
    op_buffer_free(&payload);
}

void op_encoder_idle_slice(const struct op_encoder *encoder, uint64_t start, uint64_t end,
                           struct op_buffer *frames)
{
    stage_slice(encoder, &(struct op_slice){0}, start, end, frames);
}

int op_encoder_end_slice(struct op_encoder *encoder, uint64_t start, uint64_t end,
                         struct op_buffer *frames)
{
    struct op_buffer payload = {0};
    if (encoder->run.size) {
        /* The run is stored twice, because no sample can be interpreted if it is damaged. */
        op_buffer_put(&payload, encoder->run.data, encoder->run.size);
        op_frame_stage(frames, OP_FRAME_RUN, 0, &payload);
        op_frame_stage(frames, OP_FRAME_RUN, 0, &encoder->run);
    }
    encode_definitions(encoder, &payload);
    if (payload.size || payload.failed)
        op_frame_stage(frames, OP_FRAME_DEFINITIONS, 0, &payload);
    stage_operations(&encoder->ranges, OP_FRAME_RANGES, frames);
    stage_operations(&encoder->repeats, OP_FRAME_REPEATS, frames);
    if (encoder->keeps_slice || !op_slice_is_empty(&encoder->slice))
        stage_slice(encoder, &encoder->slice, start, OP_MAX(start, end), frames);
    op_names_frame(&encoder->names, frames);
    if (encoder->summary.size || encoder->summary.failed)
        op_frame_stage(frames, OP_FRAME_SUMMARY, 0, &encoder->summary);
    op_slice_clear(&encoder->slice);
    encoder->keeps_slice = false;
    op_buffer_free(&payload);
    return frames->failed ? -ENOMEM : 0;
}

size_t op_encoder_table_bytes(const struct op_encoder *encoder)
{
    return op_stack_table_bytes(&encoder->stacks) +
           encoder->listed.capacity * sizeof(struct op_table_entry) +
           (encoder->mapping_starts.count + encoder->sections[OP_SECTION_THREADS].defined +
            encoder->sections[OP_SECTION_PROCESS_MAPPINGS].defined) *
               sizeof(uint64_t);
}

size_t op_encoder_pending_bytes(const struct op_encoder *encoder)
{
    size_t bytes = encoder->ranges.bytes.size + encoder->repeats.bytes.size + encoder->slice.bytes +
                   encoder->names.size;
    for (size_t i = 0; i < OP_SECTION_COUNT; i++)
        bytes += encoder->sections[i].bytes.size;
    return bytes;
}
