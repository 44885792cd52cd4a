#include "daemon/sample/count.h"

#include "client/opprobe/opprobe.h"
#include "daemon/store/ids.h"
#include "libutil/clock.h"

/* A process's memory map is stored after this many samples, which spares the many short processes,
 * and again after as many more if it has changed. */
#define MEMORY_MAP_SAMPLES 32
/* The observers hear of at most one miss in this time, for each process and for the kernel. */
#define MISS_INTERVAL (10 * OP_MILLISECOND)
/* Samples are held back until they have this many frames, which still fit the CPU's first cache. */
#define HELD_FRAMES 256

static void report_miss(struct op_counting *counting, const struct op_walked_sample *sample,
                        const struct op_sample_frame *frame)
{
    struct op_process *process = sample->task->process;
    uint64_t *last = frame->in_kernel ? &counting->last_kernel_miss : &process->last_miss;
    if (*last && sample->time < *last + MISS_INTERVAL)
        return;
    *last = sample->time;
    uint32_t pid = frame->in_kernel ? 0 : process->key.pid;
    OP_PROBE(oprofiled, miss, pid, frame->address);
    op_notify_miss(counting->model->processes.observers, pid, frame->address, sample->time);
}

struct op_mapping *op_count_find_mapping(struct op_counting *counting,
                                         const struct op_walked_sample *sample,
                                         const struct op_sample_frame *frame)
{
    struct op_model *model = counting->model;
    struct op_range_entry entry;
    if (frame->in_kernel)
        return op_model_kernel_mapping(model, frame->address);
    if (op_range_map_find(&sample->space->mappings, frame->address, &entry))
        return entry.value;
    return op_model_missing_mapping(model, sample->task->process, frame->address);
}

/*
 * Returns the frame's mapping, which is borrowed, or NULL if memory runs out. If the frame's name
 * depends on the time, `counted` keeps the sample's exact time.
 */
static inline struct op_mapping *attribute(struct op_counting *counting,
                                           const struct op_walked_sample *sample,
                                           const struct op_sample_frame *frame,
                                           struct op_encoder_sample *counted, bool *is_unknown)
{
    struct op_process *process = sample->task->process;
    struct op_mapping *mapping = frame->mapping;
    enum op_frame_kind kind = frame->kind;
    *is_unknown = false;
    if (!mapping) {
        if (!(mapping = op_count_find_mapping(counting, sample, frame)))
            return NULL;
        kind = op_kind_of_code(mapping);
    }
    struct op_image *image = mapping->image;
    if (kind == OP_KIND_MARKER || image->type == OP_IMAGE_KERNEL)
        return mapping;

    struct op_range_entry piece;
    bool in_range = op_sample_find_range(sample, &counting->model->ranges, frame->address,
                                         kind == OP_KIND_NATIVE, &piece);
    if (in_range || kind == OP_KIND_GENERATED) {
        counted->time = OP_MAX(sample->time, UINT64_C(1));
        op_range_store_hit(counting->ranges, process, frame->address, in_range ? &piece : NULL);
        if ((*is_unknown = !in_range && !(frame->marks & OP_MARK_INTERPRETER)))
            report_miss(counting, sample, frame);
    }
    op_mapping_sampled(mapping, process->key.pid, sample->time);
    return mapping;
}

/* Returns whether --image lets the sample through. */
static bool is_chosen(const struct op_images *images, const struct op_walked_sample *sample)
{
    struct op_range_entry entry;
    if (!images->options.chosen_count || sample->task->process->chosen)
        return true;
    if (sample->frames[0].in_kernel)
        return images->kernel_text->image->chosen;
    /* Interpreted frames come before the machine code that ran them. */
    const struct op_sample_frame *leaf = sample->frames;
    while (leaf->kind == OP_KIND_INTERPRETED && leaf + 1 < sample->frames + sample->frame_count)
        leaf++;
    return !op_frame_is_function(leaf) &&
           op_range_map_find(&sample->space->mappings, leaf->address, &entry) &&
           ((struct op_mapping *)entry.value)->image->chosen;
}

static struct op_path_frame store_function(struct op_counting *counting,
                                           const struct op_sample_frame *frame)
{
    struct op_function_frame stored = {.function = frame->function,
                                       .image = frame->kind == OP_KIND_COMPILED ? OP_COMPILED_IMAGE
                                                                                : frame->language,
                                       .line = (uint32_t)frame->address,
                                       .marks = frame->marks};
    return op_store_function(&counting->functions, counting->store, &stored);
}

/* Appends the sample's frames to the held ones. Returns false if memory runs out. */
static bool hold_frames(struct op_counting *counting, const struct op_walked_sample *sample,
                        struct op_held_sample *held)
{
    size_t first = counting->frames.count, end = first + sample->frame_count;
    if (OP_ARRAY_RESERVE(&counting->frames, end) || OP_ARRAY_RESERVE(&counting->mappings, end))
        return false;
    struct op_path_frame *path = counting->frames.items + first;
    struct op_mapping **mappings = counting->mappings.items + first, *last = NULL;
    uint32_t id = 0;
    bool has_ids = true;
    for (size_t i = 0; i < sample->frame_count; i++) {
        const struct op_sample_frame *frame = &sample->frames[sample->frame_count - 1 - i];
        if (op_frame_is_function(frame)) {
            path[i] = store_function(counting, frame);
            held->is_unknown = false;
            mappings[i] = last = NULL;
        } else {
            mappings[i] = attribute(counting, sample, frame, &held->counted, &held->is_unknown);
            if (mappings[i] != last && (last = op_shared_retain(mappings[i])))
                id = op_store_mapping(counting->store, last);
            path[i] = (struct op_path_frame){.address = frame->address,
                                             .mapping = last && id ? id | frame->marks : 0};
        }
        has_ids &= path[i].mapping != 0;
    }
    counting->frames.count = end;
    held->frame_count = (uint32_t)sample->frame_count;
    op_stack_table_expect(op_encoder_stacks(counting->store->encoder), path, sample->frame_count);
    return has_ids;
}

/* Gives a held sample its stack, unless it has no thread, and lets go of its frames' mappings. */
static void define_stack(struct op_counting *counting, struct op_held_sample *held, size_t first)
{
    if (!held->frame_count)
        return;
    struct op_store *store = counting->store;
    const struct op_path_frame *path = counting->frames.items + first;
    struct op_mapping *const *mappings = counting->mappings.items + first;
    uint32_t *stack = &held->counted.stack;
    size_t length = held->counted.thread ? held->frame_count : 0;
    size_t known =
        length ? op_stack_table_find_path(op_encoder_stacks(store->encoder), path, length, stack)
               : 0;
    while (known < length &&
           (*stack = op_store_frame(store, *stack, &path[known], mappings[known])))
        known++;
    for (size_t i = 0; i < held->frame_count; i++) {
        if (i + 1 == held->frame_count || mappings[i] != mappings[i + 1])
            op_shared_release(mappings[i]);
    }
}

void op_count_held(struct op_counting *counting)
{
    size_t first = 0;
    for (size_t i = 0; i < counting->held_count; i++) {
        struct op_held_sample *held = &counting->held[i];
        define_stack(counting, held, first);
        first += held->frame_count;
        if (!op_store_add_sample(counting->store, &held->counted)) {
            held->counted.stack = 0;
            continue;
        }
        counting->unknown += held->is_unknown ? held->counted.count : 0;
        if (held->truncated)
            op_store_add_counter(counting->store, held->cause, held->counted.count);
    }
    counting->held_count = counting->frames.count = 0;
}

/* Fills in all of `counted` but its stack and its time. Its thread is 0 if memory has run out. */
static inline void define_thread(struct op_store *store, const struct op_walked_sample *sample,
                                 struct op_encoder_sample *counted)
{
    const char *command = sample->command ?: sample->task->command;
    uint32_t thread = op_store_thread(store, sample->task, command, sample->cgroup);
    *counted = (struct op_encoder_sample){.thread = thread,
                                          .cpu = sample->cpu,
                                          .event = sample->event,
                                          .weight = sample->weight,
                                          .count = sample->count,
                                          .state = sample->state};
}

/* If memory runs out, the held sample has no thread, so it gets no stack and counts as lost. */
static inline struct op_held_sample *hold(struct op_counting *counting,
                                          const struct op_walked_sample *sample)
{
    struct op_held_sample *held = &counting->held[counting->held_count++];
    define_thread(counting->store, sample, &held->counted);
    held->frame_count = 0;
    held->is_unknown = false;
    held->truncated = sample->truncated;
    held->cause = sample->cause;
    if (held->counted.thread && !hold_frames(counting, sample, held))
        held->counted.thread = 0;
    return held;
}

static void add_to_process(struct op_counting *counting, struct op_process *process, size_t samples)
{
    bool is_due = process->samples % MEMORY_MAP_SAMPLES + samples >= MEMORY_MAP_SAMPLES;
    process->samples += samples;
    if (is_due)
        op_store_memory_map(counting->store, process);
}

/* Returns NULL if --image leaves the sample out. */
static inline struct op_held_sample *hold_if_chosen(struct op_counting *counting,
                                                    const struct op_walked_sample *sample)
{
    if (!is_chosen(&counting->model->images, sample)) {
        op_store_add_counter(counting->store, OP_COUNTER_FILTERED, sample->count);
        return NULL;
    }
    struct op_held_sample *held = hold(counting, sample);
    add_to_process(counting, sample->task->process, 1);
    return held;
}

void op_count_sample(struct op_counting *counting, const struct op_walked_sample *sample)
{
    hold_if_chosen(counting, sample);
    if (counting->held_count == OP_COUNT_OF(counting->held) ||
        counting->frames.count >= HELD_FRAMES)
        op_count_held(counting);
}

struct op_encoder_sample op_count_now(struct op_counting *counting,
                                      const struct op_walked_sample *sample)
{
    const struct op_held_sample *held = hold_if_chosen(counting, sample);
    op_count_held(counting);
    return held ? held->counted : (struct op_encoder_sample){0};
}

struct op_encoder_sample op_count_define(struct op_counting *counting,
                                         const struct op_walked_sample *sample)
{
    size_t first = counting->frames.count;
    struct op_held_sample *held = hold(counting, sample);
    define_stack(counting, held, first);
    counting->held_count--;
    counting->frames.count = first;
    return held->counted;
}

/* A part of an address space in which no range can apply, with the id of its mapping. */
struct plain_code {
    uint64_t start, size;
    struct op_mapping *mapping;
    uint32_t id;
    bool in_kernel;
};

static bool find_plain_code(struct op_counting *counting, const struct op_walked_sample *sample,
                            const struct op_grouped_sample *member, struct plain_code *code)
{
    const struct op_model *model = counting->model;
    struct op_mapping *text = model->images.kernel_text;
    struct op_range_entry place = {text->start, text->end, text}, range;
    if (member->in_kernel
            ? !model->images.options.kernel || member->ip - place.start >= place.end - place.start
            : !op_range_map_find(&sample->space->mappings, member->ip, &place))
        return false;
    struct op_mapping *mapping = place.value;
    if (!member->in_kernel &&
        (op_kind_of_code(mapping) != OP_KIND_NATIVE ||
         op_range_map_last_in(&sample->space->ranges.map, place.start, place.end, &range) ||
         op_range_map_last_in(&model->ranges.global.map, place.start, place.end, &range)))
        return false;
    uint32_t id = op_store_mapping(counting->store, mapping);
    op_mapping_sampled(mapping, sample->task->process->key.pid, member->time);
    if (id)
        *code = (struct plain_code){place.start, place.end - place.start, mapping, id,
                                    member->in_kernel};
    return id;
}

size_t op_count_flat_group(struct op_counting *counting, const struct op_walked_sample *sample,
                           const struct op_sample_group *group, uint8_t left[OP_GROUP_LIMIT])
{
    struct op_store *store = counting->store;
    struct op_encoder_sample like;
    define_thread(store, sample, &like);
    bool takes_any = like.thread && !counting->model->images.options.chosen_count;
    struct plain_code known[8] = {0};
    struct op_path_frame frames[OP_GROUP_LIMIT];
    const struct op_mapping *mappings[OP_GROUP_LIMIT];
    uint64_t weights[OP_GROUP_LIMIT];
    uint32_t stacks[OP_GROUP_LIMIT];
    size_t count = 0, left_count = 0;
    for (size_t i = 0; i < group->count; i++) {
        const struct op_grouped_sample *member = &group->samples[i];
        /* `known` is a cache, indexed by a hash of the address's 2 MiB block. A search of it would
         * be slower, because the CPU cannot predict which file the next sample lies in. */
        struct plain_code *code = &known[(member->ip >> 21) * UINT64_C(0x9e3779b97f4a7c15) >> 61];
        if ((member->ip - code->start >= code->size || member->in_kernel != code->in_kernel) &&
            !(takes_any && find_plain_code(counting, sample, member, code))) {
            left[left_count++] = (uint8_t)i;
            continue;
        }
        frames[count].address = member->ip;
        frames[count].mapping = code->id;
        mappings[count] = code->mapping;
        weights[count++] = member->weight;
    }
    if (!count)
        return left_count;

    op_stack_table_find_roots(op_encoder_stacks(store->encoder), frames, count, stacks);
    for (size_t i = 0; i < count; i++) {
        if (!stacks[i] && !(stacks[i] = op_store_frame(store, 0, &frames[i], mappings[i]))) {
            op_store_add_counter(store, OP_COUNTER_LOST_MEMORY, count);
            return left_count;
        }
    }
    op_store_add_samples(store, &like, stacks, weights, count);
    add_to_process(counting, sample->task->process, count);
    return left_count;
}

void op_counting_free(struct op_counting *counting)
{
    op_function_store_free(&counting->functions);
    OP_ARRAY_FREE(&counting->frames);
    OP_ARRAY_FREE(&counting->mappings);
}
