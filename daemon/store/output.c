#include "daemon/store/output.h"

#include "client/opprobe/opprobe.h"
#include "libutil/clock.h"

enum {
    SEGMENT_BYTES = 16 << 20,
    TABLE_BYTES = 16 << 20,
    USUAL_LOCATIONS = 80000, /* a little below where the encoder's tables next grow */
    PENDING_BYTES = 2 << 20,
    SEGMENTS_IN_RETENTION = 8, /* so that deleting one loses only a small part */
};
#define SEGMENT_TIME (900 * OP_SECOND)
#define SHORTEST_USUAL_SEGMENT (30 * OP_SECOND)
#define CLOCK_STEP (OP_SECOND / 2)

struct stored_image {
    struct op_shared shared;
    struct op_segment_id stored;
    unsigned version;
    size_t order_slot;
};

struct stored_mapping {
    struct op_shared shared;
    struct op_segment_id stored;
    uint32_t image, listed_for;
};

static void destroy_attached(struct op_shared *shared)
{
    free(shared);
}

static void *attach(struct op_shared **slot, size_t size)
{
    if (!*slot && (*slot = calloc(1, size)))
        **slot = (struct op_shared){1, destroy_attached};
    return *slot;
}

struct names_write {
    struct op_writer *writer;
    struct op_write write;
};

static void write_names(void *context, struct op_buffer frames)
{
    struct names_write *names = context;
    names->write.frames = frames;
    op_writer_send(names->writer, &names->write, true);
    free(names);
}

static int64_t wall_offset(const struct op_output *output)
{
    if (!output->options->source->live)
        return output->options->wall_offset;
    return (int64_t)(op_clock_read(CLOCK_REALTIME) - op_now());
}

/* Slices end on the wall clock's seconds, so that those of several hosts line up. */
static void begin_slice(struct op_output *output, uint64_t now)
{
    output->slice++;
    output->slice_start = now;
    output->slice_end = now + OP_SECOND - (now + (uint64_t)output->wall_offset) % OP_SECOND;
}

/* Unwritten samples turn from counted to lost. Unwritten counters are only stored again. */
static void take_back_unwritten(struct op_output *output, struct op_buffer *ranges)
{
    struct op_account unwritten = op_writer_take_unwritten(output->writer, ranges);
    output->counters->samples -= unwritten.samples;
    op_output_add_counter(output, OP_COUNTER_LOST_WRITE, unwritten.samples);
    for (size_t i = 0; i < OP_COUNTER_COUNT; i++)
        output->amounts[i] += unwritten.counters[i];
}

static void send_counts(struct op_output *output, uint64_t end, bool wait)
{
    struct op_buffer ranges;
    take_back_unwritten(output, &ranges);
    struct op_write write = {.segment = output->segment, .account.samples = output->slice_samples};
    memcpy(write.account.counters, output->amounts, sizeof output->amounts);
    for (size_t i = 0; output->encoder && i < OP_COUNTER_COUNT; i++)
        op_encoder_add_counter(output->encoder, (enum op_counter)i, output->amounts[i]);
    if (!output->encoder ||
        op_encoder_end_slice(output->encoder, output->slice_start, end, &write.frames))
        write.frames.failed = true;
    if (ranges.size)
        op_buffer_put(&write.frames, ranges.data, ranges.size);
    op_buffer_free(&ranges);
    memset(output->amounts, 0, sizeof output->amounts);
    output->slice_samples = 0;
    if (write.frames.size || write.frames.failed)
        op_writer_send(output->writer, &write, wait);
}

static void begin_segment(struct op_output *output, uint64_t now)
{
    op_encoder_destroy(output->encoder);
    output->segment++;
    output->segment_start = now;
    output->wall_offset = wall_offset(output);
    output->encoder = op_encoder_create(&output->options->run, output->wall_offset);
    output->spoiled = !output->encoder;
    output->locations = 0;
    output->ends_early = false;
    begin_slice(output, now);
    send_counts(output, now, !output->options->source->live);
}

int op_output_start(struct op_output *output, uint64_t now)
{
    begin_segment(output, now);
    return output->encoder ? 0 : -ENOMEM;
}

static void release_ordered(struct op_output *output)
{
    for (size_t i = 0; i < output->ordered.count; i++) {
        ((struct stored_image *)output->ordered.items[i]->store_data)->order_slot = 0;
        op_shared_release(output->ordered.items[i]);
    }
    output->ordered.count = 0;
}

void op_output_free(struct op_output *output)
{
    release_ordered(output);
    OP_ARRAY_FREE(&output->ordered);
    op_names_order_free(&output->order);
    op_encoder_destroy(output->encoder);
    output->encoder = NULL;
}

/* A segment has one offset to the wall clock, so a step takes a new one. */
static bool clock_was_stepped(const struct op_output *output)
{
    int64_t step = wall_offset(output) - output->wall_offset;
    if ((uint64_t)llabs(step) <= CLOCK_STEP)
        return false;
    op_log(output->options->log, "the clock was stepped by %+.1f s, or the machine has slept",
           (double)step / OP_SECOND);
    return true;
}

static bool segment_is_over(struct op_output *output, uint64_t now)
{
    const struct op_collector_options *options = output->options;
    uint64_t size_limit = SEGMENT_BYTES, time_limit = SEGMENT_TIME;
    if (options->max_size)
        size_limit = OP_MIN(size_limit, options->max_size / SEGMENTS_IN_RETENTION);
    if (options->max_age)
        time_limit = OP_MIN(time_limit, options->max_age / SEGMENTS_IN_RETENTION);
    uint64_t size = op_writer_segment_size(output->writer, output->segment);
    return clock_was_stepped(output) || output->spoiled || output->ends_early ||
           op_writer_has_broken(output->writer, output->segment) || size > size_limit ||
           now - output->segment_start > time_limit ||
           op_encoder_table_bytes(output->encoder) > TABLE_BYTES;
}

void op_output_end_slice(struct op_output *output, uint64_t now, enum op_slice_ending ending,
                         struct op_completion written)
{
    bool wait = ending == OP_END_RECORDING || !output->options->source->live;
    now = OP_MAX(now, output->slice_start);
    OP_PROBE(oprofiled, flush, output->slice_samples, output->segment);
    send_counts(output, OP_MIN(now, output->slice_end), wait);

    bool closing = ending != OP_END_SLICE || segment_is_over(output, now);
    if (output->order.wanted.count || closing || written.done) {
        struct op_write then = {.segment = output->segment, .close = closing, .synced = written};
        struct names_write *names = malloc(sizeof *names);
        if (names)
            *names = (struct names_write){output->writer, then};
        output->order.segment = output->segment;
        output->order.receive = write_names;
        output->order.context = names;
        int status = names ? op_loader_order_names(output->loader, &output->order, wait) : -ENOMEM;
        if (status)
            free(names);
        /* Names that the loader has no room for wait for the next slice, if the segment has one. */
        if (status && closing) {
            op_log(output->options->log, "the loader does not keep up; some functions go unnamed");
            op_writer_send(output->writer, &then, wait);
            op_names_order_free(&output->order);
        } else if (status) {
            op_complete(written, status);
        }
        if (!output->order.wanted.count)
            release_ordered(output);
    }
    if (ending == OP_END_RECORDING)
        op_output_free(output);
    else if (closing)
        begin_segment(output, now);
    else
        begin_slice(output, now);
}

bool op_output_is_full(const struct op_output *output)
{
    return output->encoder &&
           (output->ends_early || op_encoder_pending_bytes(output->encoder) > PENDING_BYTES ||
            op_encoder_table_bytes(output->encoder) > TABLE_BYTES);
}

void op_output_add_counter(struct op_output *output, enum op_counter counter, uint64_t amount)
{
    output->amounts[counter] += amount;
    output->counters->totals[counter] += amount;
}

static bool is_stored(const struct op_output *output, struct op_segment_id stored)
{
    return stored.segment == output->segment && stored.id;
}

static uint32_t remember(struct op_output *output, struct op_segment_id *stored, uint32_t id)
{
    *stored = (struct op_segment_id){output->segment, id};
    output->spoiled |= !id;
    return id;
}

uint32_t op_output_process(struct op_output *output, struct op_process *process)
{
    if (is_stored(output, process->stored))
        return process->stored.id;
    if (!output->encoder)
        return 0;
    struct op_process_def def = {.key = process->key,
                                 .app = process->app ? process->app->text : "",
                                 .ancestor_count =
                                     OP_MIN(process->fork_depth, (uint32_t)OP_ANCESTOR_LIMIT)};
    memcpy(def.ancestors, process->ancestors, sizeof def.ancestors);
    process->has_unlisted_mappings = true;
    remember(output, &process->stored, op_encoder_process(output->encoder, &def));
    if (process->end)
        op_output_process_end(output, process);
    return process->stored.id;
}

void op_output_process_end(struct op_output *output, const struct op_process *process)
{
    if (output->encoder && is_stored(output, process->stored))
        op_encoder_process_end(output->encoder, process->stored.id, process->end);
}

uint32_t op_output_task(struct op_output *output, struct op_task *task)
{
    uint32_t process = op_output_process(output, task->process);
    struct op_shared_text *cgroup = task->process->cgroup;
    if (!process)
        return 0;
    if (is_stored(output, task->stored) && task->stored_process == process &&
        task->stored_cgroup == cgroup)
        return task->stored.id;
    op_shared_release(task->stored_cgroup);
    task->stored_cgroup = op_shared_retain(cgroup);
    task->stored_process = process;
    return remember(output, &task->stored,
                    op_encoder_thread(output->encoder, process, task->tid, task->command,
                                      cgroup ? cgroup->text : ""));
}

static bool has_names(const struct op_output *output, const struct op_image *image)
{
    return image->type == OP_IMAGE_FILE ||
           (image->type == OP_IMAGE_KERNEL && output->options->kernel) ||
           (image->type == OP_IMAGE_VDSO && output->options->source->live);
}

/* The image's entry in the names order, or NULL. */
static struct op_names_wanted *order_for(struct op_output *output, struct op_image *image)
{
    struct stored_image *known = (struct stored_image *)image->store_data;
    if (!known->order_slot) {
        size_t slot = output->ordered.count;
        if (!has_names(output, image) || OP_ARRAY_RESERVE(&output->ordered, slot + 1) ||
            OP_ARRAY_RESERVE(&output->order.wanted, slot + 1))
            return NULL;
        output->order.wanted.items[slot] =
            (struct op_names_wanted){.image = known->stored.id,
                                     .type = image->type,
                                     .file = op_file_retain(image->file),
                                     .version = known->version};
        output->ordered.items[slot] = op_shared_retain(image);
        known->order_slot = output->order.wanted.count = output->ordered.count = slot + 1;
    }
    return &output->order.wanted.items[known->order_slot - 1];
}

static uint32_t mapping_id(struct op_output *output, struct op_mapping *mapping)
{
    struct op_image *image = mapping->image;
    struct stored_image *known = attach(&image->store_data, sizeof *known);
    struct stored_mapping *own = attach(&mapping->store_data, sizeof *own);
    if (!known || !own)
        return 0;
    unsigned version =
        image->file ? atomic_load_explicit(&image->file->version, memory_order_relaxed) : 0;
    if (!is_stored(output, known->stored) || known->version != version) {
        known->version = version;
        known->order_slot = 0;
        remember(output, &known->stored,
                 op_encoder_image(output->encoder, image->type, image->path));
    }
    if (is_stored(output, own->stored) && own->image == known->stored.id)
        return own->stored.id;
    own->image = known->stored.id;
    own->listed_for = 0;
    return remember(output, &own->stored,
                    op_encoder_mapping(output->encoder, known->stored.id, mapping->start,
                                       mapping->end, mapping->offset));
}

/*
 * Each short process brings addresses that are never seen again, so the tables fill with the dead,
 * and a new segment is cheaper than larger ones. Where they fill quickly, or hold stacks, it is
 * not.
 */
static void count_location(struct op_output *output)
{
    if (++output->locations == USUAL_LOCATIONS && !output->options->run.has_stacks)
        output->ends_early = output->slice_start - output->segment_start > SHORTEST_USUAL_SEGMENT;
}

uint32_t op_output_frame(struct op_output *output, uint32_t caller, struct op_mapping *mapping,
                         uint64_t address)
{
    bool is_new = false;
    uint32_t id = mapping_id(output, mapping);
    uint32_t stack = id ? op_encoder_stack(output->encoder, caller, id, address, &is_new) : 0;
    if (is_new)
        count_location(output);
    struct op_names_wanted *wanted = is_new ? order_for(output, mapping->image) : NULL;
    uint64_t *offset = wanted ? OP_ARRAY_PUSH(&wanted->offsets) : NULL;
    if (offset)
        *offset = address - mapping->start + mapping->offset;
    output->spoiled |= !stack;
    return stack;
}

void op_output_expect(struct op_output *output, const struct op_mapping *mapping, uint64_t address)
{
    const struct stored_mapping *own = (const struct stored_mapping *)mapping->store_data;
    if (own)
        op_encoder_expect(output->encoder, own->stored.id, address);
}

void op_output_memory_map(struct op_output *output, struct op_process *process)
{
    uint32_t id = op_output_process(output, process);
    struct op_range_entry entry = {.start = UINT64_MAX};
    while (id && op_range_map_last_in(&process->space.mappings, 0, entry.start, &entry)) {
        struct op_mapping *mapping = entry.value;
        uint32_t stored = mapping->image->type == OP_IMAGE_FILE ? mapping_id(output, mapping) : 0;
        struct stored_mapping *own = (struct stored_mapping *)mapping->store_data;
        if (!stored || own->listed_for == id)
            continue;
        own->listed_for = id;
        op_encoder_process_mapping(output->encoder, id, stored);
        order_for(output, mapping->image); /* for its build id */
    }
    process->has_unlisted_mappings = false;
}
