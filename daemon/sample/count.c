#include "daemon/sample/count.h"

#include "client/opprobe/opprobe.h"
#include "daemon/model/pickup.h"
#include "daemon/state.h"
#include "libutil/clock.h"

enum {
    PAGE = 4096,
    /* A process's memory map is stored once it has had this many samples, which spares the many
     * short ones; and again after as many more, if it has changed. */
    MEMORY_MAP_SAMPLES = 32,
};
#define MISS_INTERVAL (10 * OP_MILLISECOND)

static void report_miss(struct op_collector *collector, struct op_process *process, bool in_kernel,
                        uint64_t address, uint64_t time)
{
    uint64_t *last = in_kernel ? &collector->last_kernel_miss : &process->last_miss;
    if (*last && time < *last + MISS_INTERVAL)
        return;
    *last = time;
    uint32_t pid = in_kernel ? 0 : process->key.pid;
    OP_PROBE(oprofiled, miss, pid, address);
    op_notify_miss(&collector->observers, pid, address, time);
}

/* Code runs where we know of no mapping: after an mremap, which has no record, or after a loss. */
static struct op_mapping *find_unheard_of(struct op_collector *collector,
                                          struct op_process *process, uint64_t address)
{
    struct op_range_entry entry;
    op_pickup_mappings(collector, process);
    if (op_range_map_find(&process->space.mappings, address, &entry))
        return op_shared_retain(entry.value);
    uint64_t page = address / PAGE * PAGE;
    struct op_mapping **stray = &collector->strays[page / PAGE % OP_COUNT_OF(collector->strays)];
    if (!*stray || (*stray)->start != page) {
        op_shared_release(*stray);
        *stray = op_images_map(&collector->images, process->key.pid, 0,
                               &(struct op_mmap){.start = page, .end = page + PAGE, .path = ""});
    }
    return op_shared_retain(*stray);
}

struct attribution {
    bool keeps_time; /* some frame's name depends on it */
    bool leaf_is_unknown;
    struct op_range_entry
        last; /* the mapping of the frame before, which is most often this one's */
};

static struct op_mapping *find_kernel_mapping(struct op_collector *collector, uint64_t address)
{
    struct op_mapping *text = collector->images.kernel_text;
    struct op_range_entry entry;
    /* With no bounds for the core text, only an announced range is known to lie outside it. */
    bool is_core = collector->options.kernel
                       ? address >= text->start && address < text->end
                       : !op_range_map_find(&collector->ranges.global.map, address, &entry);
    return is_core ? text : collector->images.kernel_rest;
}

/* Returns a reference, or NULL if memory runs out. */
static inline struct op_mapping *attribute(struct op_collector *collector,
                                           const struct op_walked_sample *sample, size_t index,
                                           struct attribution *result)
{
    struct op_process *process = sample->task->process;
    uint64_t address = sample->frames[index];
    bool in_kernel = index < sample->kernel_frame_count;
    struct op_mapping *mapping;
    if (in_kernel) {
        mapping = op_shared_retain(find_kernel_mapping(collector, address));
    } else if ((address >= result->last.start && address < result->last.end) ||
               op_range_map_find(&sample->space->mappings, address, &result->last)) {
        mapping = op_shared_retain(result->last.value);
    } else {
        result->last = (struct op_range_entry){0};
        mapping = find_unheard_of(collector, process, address);
    }
    if (!mapping)
        return NULL;

    const struct op_image *image = mapping->image;
    bool anonymous = op_image_is_anonymous(image);
    struct op_range_entry piece;
    bool covered =
        image->type != OP_IMAGE_KERNEL &&
        op_ranges_find(&collector->ranges, process, sample->space, address, !anonymous, &piece);
    if (anonymous || covered) {
        result->keeps_time = true;
        op_ranges_hit(collector, process, address, covered ? &piece : NULL);
    }
    if ((result->leaf_is_unknown = anonymous && !covered))
        report_miss(collector, process, in_kernel, address, sample->time);
    if (image->file && !atomic_load_explicit(&image->file->is_open, memory_order_relaxed) &&
        sample->time > image->last_attempt + OP_SECOND) {
        mapping->image->last_attempt = sample->time;
        op_file_open_soon(image->file, process->key.pid, mapping->start, mapping->end, 0);
    }
    return mapping;
}

static bool is_chosen(struct op_collector *collector, const struct op_walked_sample *sample)
{
    struct op_range_entry entry;
    if (!collector->options.image_count || sample->task->process->chosen)
        return true;
    if (sample->kernel_frame_count)
        return collector->images.kernel_text->image->chosen;
    return op_range_map_find(&sample->space->mappings, sample->frames[0], &entry) &&
           ((struct op_mapping *)entry.value)->image->chosen;
}

static bool count(struct op_collector *collector, const struct op_encoder_sample *counted,
                  bool is_unknown)
{
    struct op_output *output = &collector->output;
    if (!counted->stack || op_encoder_sample(output->encoder, counted)) {
        op_output_add_counter(output, OP_COUNTER_LOST_MEMORY, 1);
        return false;
    }
    output->slice_samples++;
    collector->counters.samples++;
    collector->counters.unknown += is_unknown;
    return true;
}

static uint64_t time_to_keep(const struct op_walked_sample *sample,
                             const struct attribution *result)
{
    return result->keeps_time ? OP_MAX(sample->time, UINT64_C(1)) : 0;
}

static void count_stack(struct op_collector *collector, const struct op_walked_sample *sample,
                        struct op_encoder_sample *counted)
{
    struct op_output *output = &collector->output;
    struct attribution result = {0};
    uint32_t stack =
        sample->truncated ? op_output_frame(output, 0, collector->images.truncated, 0) : 0;
    bool failed = sample->truncated && !stack;
    for (size_t i = sample->frame_count; !failed && i--; failed = !stack) {
        struct op_mapping *mapping = attribute(collector, sample, i, &result);
        stack = mapping ? op_output_frame(output, stack, mapping, sample->frames[i]) : 0;
        op_shared_release(mapping);
    }
    counted->stack = stack;
    counted->time = time_to_keep(sample, &result);
    if (count(collector, counted, result.leaf_is_unknown) && sample->truncated)
        op_output_add_counter(output, sample->cause, 1);
}

void op_count_held(struct op_collector *collector)
{
    struct op_held_samples *held = &collector->held;
    for (struct op_held_sample *item = held->items; item < held->items + held->count; item++) {
        item->counted.stack = op_output_frame(&collector->output, 0, item->mapping, item->address);
        count(collector, &item->counted, item->is_unknown);
        op_shared_release(item->mapping);
    }
    held->count = 0;
}

static void hold(struct op_collector *collector, const struct op_walked_sample *sample,
                 struct op_encoder_sample *counted)
{
    struct op_held_samples *held = &collector->held;
    struct attribution result = {0};
    struct op_mapping *mapping = attribute(collector, sample, 0, &result);
    if (!mapping) {
        op_output_add_counter(&collector->output, OP_COUNTER_LOST_MEMORY, 1);
        return;
    }
    counted->time = time_to_keep(sample, &result);
    op_output_expect(&collector->output, mapping, sample->frames[0]);
    held->items[held->count++] =
        (struct op_held_sample){mapping, sample->frames[0], *counted, result.leaf_is_unknown};
    if (held->count == OP_COUNT_OF(held->items))
        op_count_held(collector);
}

void op_count_sample(struct op_collector *collector, const struct op_walked_sample *sample)
{
    struct op_output *output = &collector->output;
    struct op_task *task = sample->task;
    struct op_process *process = task->process;
    if (!is_chosen(collector, sample)) {
        op_output_add_counter(output, OP_COUNTER_FILTERED, 1);
        return;
    }
    if (task->last_slice != output->slice) {
        task->last_slice = output->slice;
        op_pickup_cgroup(collector, process);
    }
    struct op_encoder_sample counted = {.thread = op_output_task(output, task),
                                        .cpu = sample->cpu,
                                        .event = sample->event,
                                        .weight = sample->weight};
    if (!counted.thread)
        op_output_add_counter(output, OP_COUNTER_LOST_MEMORY, 1);
    else if (collector->stacks)
        count_stack(collector, sample, &counted);
    else
        hold(collector, sample, &counted);
    if (++process->samples % MEMORY_MAP_SAMPLES == 0 && process->has_unlisted_mappings)
        op_output_memory_map(output, process);
}
