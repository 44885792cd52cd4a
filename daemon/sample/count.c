#include "daemon/sample/count.h"

#include "client/opprobe/opprobe.h"
#include "daemon/store/ids.h"
#include "libutil/clock.h"

/* A process's memory map is stored after this many samples, which spares the many short processes,
 * and again after as many more if it has changed. */
#define MEMORY_MAP_SAMPLES 32
/* The observers hear of at most one miss in this time, for each process and for the kernel. */
#define MISS_INTERVAL (10 * OP_MILLISECOND)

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
    bool in_range = op_ranges_find(&counting->model->ranges, process, sample->space, frame->address,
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

static uint32_t store_function(struct op_counting *counting, uint32_t caller,
                               const struct op_sample_frame *frame)
{
    struct op_function_frame stored = {.function = frame->function,
                                       .image = frame->kind == OP_KIND_COMPILED ? OP_COMPILED_IMAGE
                                                                                : frame->language,
                                       .line = (uint32_t)frame->address,
                                       .marks = frame->marks};
    return op_store_function_frame(&counting->functions, counting->store, caller, &stored);
}

/* Sets the stack in `counted`. Returns whether its leaf is unknown. */
static bool define_stack(struct op_counting *counting, const struct op_walked_sample *sample,
                         struct op_encoder_sample *counted)
{
    bool is_unknown = false; /* the loop ends with the leaf */
    uint32_t stack = 0;
    for (size_t i = sample->frame_count; i--;) {
        const struct op_sample_frame *frame = &sample->frames[i];
        if (op_frame_is_function(frame)) {
            stack = store_function(counting, stack, frame);
            is_unknown = false;
        } else {
            struct op_mapping *mapping = attribute(counting, sample, frame, counted, &is_unknown);
            stack = mapping ? op_store_frame(counting->store, stack, mapping, frame->address,
                                             frame->marks)
                            : 0;
        }
        if (!stack)
            break;
    }
    counted->stack = stack;
    return is_unknown;
}

static void count_stack(struct op_counting *counting, const struct op_walked_sample *sample,
                        struct op_encoder_sample *counted)
{
    bool is_unknown = define_stack(counting, sample, counted);
    if (!op_store_add_sample(counting->store, counted)) {
        counted->stack = 0;
        return;
    }
    counting->unknown += is_unknown ? sample->count : 0;
    if (sample->truncated)
        op_store_add_counter(counting->store, sample->cause, sample->count);
}

void op_count_held(struct op_counting *counting)
{
    for (size_t i = 0; i < counting->held_count; i++) {
        struct op_held_sample *held = &counting->held[i];
        held->counted.stack = op_store_frame(counting->store, 0, held->mapping, held->address, 0);
        if (op_store_add_sample(counting->store, &held->counted))
            counting->unknown += held->is_unknown ? held->counted.count : 0;
        op_shared_release(held->mapping);
    }
    counting->held_count = 0;
}

static void hold(struct op_counting *counting, const struct op_walked_sample *sample,
                 struct op_encoder_sample *counted)
{
    bool is_unknown;
    uint64_t address = sample->frames[0].address;
    struct op_mapping *mapping = attribute(counting, sample, sample->frames, counted, &is_unknown);
    if (!mapping) {
        op_store_add_sample(counting->store, counted); /* without a stack, it counts as lost */
        return;
    }
    op_store_expect_frame(counting->store, mapping, address);
    counting->held[counting->held_count++] =
        (struct op_held_sample){op_shared_retain(mapping), address, *counted, is_unknown};
    if (counting->held_count == OP_COUNT_OF(counting->held))
        op_count_held(counting);
}

/* Returns the sample without its stack. Its thread is 0 if memory has run out. */
static inline struct op_encoder_sample define_thread(struct op_store *store,
                                                     const struct op_walked_sample *sample)
{
    const char *command = sample->command ?: sample->task->command;
    return (struct op_encoder_sample){
        .thread = op_store_thread(store, sample->task, command, sample->cgroup),
        .cpu = sample->cpu,
        .event = sample->event,
        .weight = sample->weight,
        .count = sample->count,
        .state = sample->state};
}

static inline struct op_encoder_sample count(struct op_counting *counting,
                                             const struct op_walked_sample *sample, bool may_hold)
{
    struct op_store *store = counting->store;
    struct op_process *process = sample->task->process;
    if (!is_chosen(&counting->model->images, sample)) {
        op_store_add_counter(store, OP_COUNTER_FILTERED, sample->count);
        return (struct op_encoder_sample){0};
    }
    struct op_encoder_sample counted = define_thread(store, sample);
    if (!counted.thread)
        op_store_add_sample(store, &counted); /* without a stack, it counts as lost */
    else if (!may_hold || sample->frame_count > 1 || op_frame_is_function(sample->frames))
        count_stack(counting, sample, &counted);
    else
        hold(counting, sample, &counted);
    if (++process->samples % MEMORY_MAP_SAMPLES == 0)
        op_store_memory_map(store, process);
    return counted;
}

void op_count_sample(struct op_counting *counting, const struct op_walked_sample *sample)
{
    count(counting, sample, true);
}

struct op_encoder_sample op_count_now(struct op_counting *counting,
                                      const struct op_walked_sample *sample)
{
    return count(counting, sample, false);
}

struct op_encoder_sample op_count_define(struct op_counting *counting,
                                         const struct op_walked_sample *sample)
{
    struct op_encoder_sample defined = define_thread(counting->store, sample);
    if (defined.thread)
        define_stack(counting, sample, &defined);
    return defined;
}
