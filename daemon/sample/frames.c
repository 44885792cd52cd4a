#include "daemon/sample/frames.h"

#include <linux/perf_event.h>

#include "daemon/sample/interpreter_jit.h"
#include "libimage/unwind/table.h"
#include "libimage/unwind/walk.h"
#include "libruntime/python/python.h"

struct search {
    const struct op_frame_finder *finder;
    struct op_found_frames *found;
    /* The mapping of the last address, which is most often that of the next one too. */
    struct op_range_entry place;
    const struct op_image *ready; /* the last one whose table was there */
    /* At most one of these is set, in a process whose runtime is followed. */
    struct op_source_search *stepper, *walker;
};

/* A part of the kernel's chain, without its marker. */
struct chain {
    const uint64_t *addresses;
    size_t length;
};

static struct chain chain_part(const struct op_sample *sample, uint64_t marker)
{
    size_t start = 0;
    while (start < sample->chain_length && sample->chain[start++] != marker)
        continue;
    size_t end = start;
    while (end < sample->chain_length && sample->chain[end] < (uint64_t)PERF_CONTEXT_MAX)
        end++;
    return (struct chain){end > start ? sample->chain + start : NULL, end - start};
}

/* Marks the stack as truncated. It returns false, so that the caller can stop with it. */
static bool cut(struct search *search, enum op_counter cause)
{
    search->found->sample.truncated = true;
    search->found->sample.cause = cause;
    return false;
}

/* Returns the place for one more frame, or NULL if the stack is too deep. A frame is written there
 * field by field, since copying one that was just built stalls the CPU. */
static inline struct op_sample_frame *next_frame(struct search *search)
{
    size_t *count = &search->found->sample.frame_count;
    if (*count == search->finder->depth_limit) {
        cut(search, OP_COUNTER_CUT_DEPTH);
        return NULL;
    }
    if (search->walker)
        search->finder->stack_pointers[*count] = 0;
    return &search->finder->frames[(*count)++];
}

static void push_frame(struct search *search, struct op_sample_frame frame)
{
    struct op_sample_frame *next = next_frame(search);
    if (next)
        *next = frame;
}

/* Adds a frame for the address that is_code() has just accepted. */
static inline bool push(struct search *search, uint64_t address)
{
    struct op_mapping *mapping = search->place.value;
    struct op_sample_frame *next = next_frame(search);
    if (!next)
        return false;
    *next = (struct op_sample_frame){0};
    next->address = address;
    next->mapping = mapping;
    next->kind = op_kind_of_code(mapping);
    return true;
}

static bool is_code(struct search *search, uint64_t address)
{
    struct op_range_entry *place = &search->place;
    if (address >= place->start && address < place->end)
        return true;
    struct op_range_entry last = *place;
    if (op_range_map_find(&search->found->sample.space->mappings, address, place))
        return true;
    *place = last;
    return false;
}

/*
 * Adds the first user frame, unless it is the leaf and so already there. The address is no code if
 * the sample was taken during an execve, which has replaced the mappings.
 */
static bool enter_user_code(struct search *search, const struct op_sample *sample, uint64_t pc)
{
    if (!is_code(search, pc))
        return cut(search, OP_COUNTER_CUT_BAD_FRAME);
    /* The merge with an interpreter's frames must know whether the leaf is generated code. */
    struct op_sample_frame *leaf = search->finder->frames;
    if (search->walker && !sample->in_kernel && leaf->address == pc) {
        leaf->mapping = search->place.value;
        leaf->kind = op_kind_of_code(leaf->mapping);
    }
    return !sample->in_kernel || push(search, pc);
}

static const struct op_live_range *find_range(const struct search *search, uint64_t address)
{
    struct op_range_entry piece;
    bool is_found = op_sample_find_range(&search->found->sample, search->finder->ranges, address,
                                         false, &piece);
    return is_found ? piece.value : NULL;
}

/*
 * Shows the newest frame to its process's runtime, and puts the functions that this names in its
 * place. Returns true if the runtime has also stepped out of the frame.
 */
static bool step_by_runtime(struct search *search, struct op_unwind_walk *walk, bool name_only,
                            enum op_unwind_outcome *outcome)
{
    struct op_source_search *source = search->stepper;
    struct op_walked_sample *sample = &search->found->sample;
    struct op_sample_frame native = sample->frames[sample->frame_count - 1];
    bool in_file = op_kind_of_code(search->place.value) == OP_KIND_NATIVE;
    bool has_stepped = op_source_step(source, walk, name_only, in_file, outcome);
    bool is_interpreted =
        source->name_count && source->names[source->name_count - 1].kind == OP_KIND_INTERPRETED;
    /* A range has the last word on compiled code: it may bring machine code, or be the user's. */
    if (!source->name_count || (!is_interpreted && !in_file && find_range(search, native.address)))
        return has_stepped;
    sample->frame_count--;
    for (size_t i = 0; i < source->name_count; i++)
        push_frame(search, source->names[i]);
    native.marks = OP_MARK_INTERPRETER;
    if (is_interpreted)
        push_frame(search, native);
    return has_stepped;
}

static void name_by_runtime(struct search *search, uint64_t pc, bool interrupted)
{
    if (!search->stepper)
        return;
    struct op_unwind_walk walk = {.machine = op_unwind_machine_of_sample(PERF_SAMPLE_REGS_ABI_64),
                                  .pc = pc,
                                  .interrupted = interrupted};
    step_by_runtime(search, &walk, true, &(enum op_unwind_outcome){0});
}

static void follow_chain(struct search *search, const struct op_sample *sample, struct chain user)
{
    if (!enter_user_code(search, sample, user.addresses[0]))
        return;
    name_by_runtime(search, user.addresses[0], true);
    size_t next = 1;
    for (; next < user.length && user.addresses[next]; next++) {
        uint64_t call = user.addresses[next] - 1;
        if (!(is_code(search, call) ? push(search, call) : cut(search, OP_COUNTER_CUT_BAD_FRAME)))
            return;
        name_by_runtime(search, user.addresses[next], false);
    }
    /* The kernel does not say why it stopped, but no thread does its work in its first frame. */
    if (next == 1)
        cut(search, OP_COUNTER_CUT_NO_RULE);
    else if (search->found->sample.frame_count >= search->finder->chain_limit)
        cut(search, OP_COUNTER_CUT_DEPTH);
}

static bool is_python_trampoline(const struct op_live_range *range)
{
    return op_python_is_trampoline(op_live_range_label(range).name);
}

/* A trampoline's name may come late, but CPython keeps nothing else in the same mapping. */
static bool lies_among_python_trampolines(const struct search *search)
{
    const struct op_walked_sample *sample = &search->found->sample;
    uint64_t start = search->place.start, end = search->place.end;
    struct op_range_entry piece;
    return (op_range_map_last_in(&sample->task->process->space.ranges.map, start, end, &piece) ||
            op_range_map_last_in(&sample->space->ranges.map, start, end, &piece)) &&
           is_python_trampoline(piece.value);
}

static enum op_unwind_outcome step_in_generated_code(struct search *search,
                                                     struct op_unwind_walk *walk)
{
    uint64_t address = op_unwind_address(walk);
    const struct op_live_range *range = find_range(search, address);
    const struct op_kept_details *kept = range ? op_live_range_details(range) : NULL;
    struct op_range_extent extent =
        range ? op_live_range_extent(range, address) : (struct op_range_extent){0};
    struct op_unwind_rule rule = {0};
    if (kept)
        op_unwind_table_find(kept->details.unwind.data, kept->details.unwind.size, walk->machine,
                             address - extent.origin, &rule);
    if (rule.kind) {
        /* The code may have been replaced by some whose record is still in its runtime's buffer. */
        struct op_unwind_walk trial = *walk;
        enum op_unwind_outcome outcome = op_unwind_step(&trial, &rule);
        if (outcome == OP_UNWIND_COMPLETE ||
            (outcome == OP_UNWIND_STEPPED && is_code(search, op_unwind_address(&trial)))) {
            *walk = trial;
            return outcome;
        }
        rule = (struct op_unwind_rule){0};
    } else if (range ? is_python_trampoline(range) : lies_among_python_trampolines(search)) {
        rule = op_python_trampoline_rule(walk, extent.origin, extent.size);
    } else if (search->walker && op_step_out_of_interpreter_jit(
                                     &search->walker->followed->attachment,
                                     search->found->sample.space, search->place.value, walk)) {
        return OP_UNWIND_STEPPED;
    } else if (walk->machine == &op_unwind_i386 &&
               !strcmp(((const struct op_mapping *)search->place.value)->image->path, "[vdso]")) {
        /* A recording has no table for it, and its frame pointer would pass over callers. */
        rule.kind = OP_UNWIND_OPAQUE;
    }
    search->found->met_unnamed_code |= !range;
    return op_unwind_step(walk, &rule);
}

/* Returns NULL if the file's table is not there. The walk then ends, because the file most likely
 * keeps no frame pointers. */
static const struct op_unwind_rule *find_rule(struct search *search,
                                              const struct op_unwind_walk *walk)
{
    static const struct op_unwind_rule none;
    const struct op_frame_finder *finder = search->finder;
    const struct op_mapping *mapping = search->place.value;
    struct op_image *image = mapping->image;
    if (image != search->ready) {
        /* A recording's vdso is another kernel's, but does keep frame pointers. */
        if (image->type == OP_IMAGE_VDSO && !finder->live)
            return &none;
        enum op_table_status status = op_unwind_tables_use(finder->tables, image, finder->now);
        if (status != OP_TABLE_READY) {
            search->found->awaited = status == OP_TABLE_COMING ? image : NULL;
            return NULL;
        }
        search->ready = image;
    }
    return op_unwind_tables_rule(finder->tables, image, walk->machine,
                                 op_unwind_address(walk) - mapping->start + mapping->offset,
                                 !walk->interrupted);
}

/* Call it after a step has run out of stack, which leaves the frame's address in the walk. */
static bool is_first_frame_of_runtime(const struct search *search,
                                      const struct op_unwind_walk *walk)
{
    if (!search->walker || !(walk->known >> OP_UNWIND_CFA & 1))
        return false;
    const struct op_attachment *runtime = &search->walker->followed->attachment;
    return runtime->first_frame_size && runtime->loops[0].start >= search->place.start &&
           runtime->loops[0].start < search->place.end &&
           walk->registers[OP_UNWIND_CFA] - walk->floor >= runtime->first_frame_size;
}

/* Steps out of the frame at `search->place`. Returns false at the end of the stack. */
static bool step(struct search *search, struct op_unwind_walk *walk)
{
    const struct op_mapping *mapping = search->place.value;
    enum op_unwind_outcome outcome;
    if (search->walker && !walk->beyond_copy && walk->known >> walk->machine->stack_pointer & 1)
        search->finder->stack_pointers[search->found->sample.frame_count - 1] =
            walk->registers[walk->machine->stack_pointer];
    if (search->stepper && step_by_runtime(search, walk, walk->beyond_copy, &outcome)) {
        /* The outcome is the runtime's. */
    } else if (op_image_is_anonymous(mapping->image)) {
        outcome = step_in_generated_code(search, walk);
    } else {
        const struct op_unwind_rule *rule = find_rule(search, walk);
        if (!rule)
            return cut(search, OP_COUNTER_CUT_NO_TABLE);
        outcome = op_unwind_step(walk, rule);
        /* No call precedes such a frame's return address, so the byte before is another function.
         */
        if (walk->was_planted)
            search->finder->frames[search->found->sample.frame_count - 1].address++;
    }

    switch (outcome) {
    case OP_UNWIND_STEPPED:
        /* Ruby starts a fiber, and a thread that shares a native one, with this return address. */
        if (search->walker && !walk->pc)
            return false;
        return is_code(search, op_unwind_address(walk)) ||
               cut(search, walk->chained ? OP_COUNTER_CUT_NO_RULE : OP_COUNTER_CUT_BAD_FRAME);
    case OP_UNWIND_COMPLETE:
        return false;
    case OP_UNWIND_OUT_OF_STACK:
        if (is_first_frame_of_runtime(search, walk))
            return false;
        return cut(search, OP_COUNTER_CUT_STACK_COPY);
    case OP_UNWIND_OTHER_STACK:
        return cut(search, OP_COUNTER_CUT_SIGNAL_STACK);
    case OP_UNWIND_STUCK:
        return cut(search, OP_COUNTER_CUT_NO_RULE);
    default:
        return cut(search, OP_COUNTER_CUT_BAD_FRAME);
    }
}

static void find_user_frames(struct search *search, const struct op_sample *sample)
{
    const struct op_unwind_machine *machine = op_unwind_machine_of_sample(sample->register_abi);
    struct chain user = chain_part(sample, PERF_CONTEXT_USER);
    struct op_unwind_walk walk;
    if (machine && op_unwind_begin(&walk, machine, sample->register_mask, sample->registers,
                                   sample->stack, sample->stack_size)) {
        if (user.length && user.addresses[0] == walk.pc) {
            walk.chain = user.addresses + 1;
            walk.chain_length = user.length - 1;
        }
        if (enter_user_code(search, sample, walk.pc))
            while (step(search, &walk) && push(search, op_unwind_address(&walk)))
                continue;
    } else if (user.length) {
        follow_chain(search, sample, user);
    } else if (!sample->in_kernel) {
        cut(search, OP_COUNTER_CUT_NO_RULE);
    } else if (search->found->sample.frame_count >= search->finder->chain_limit) {
        cut(search, OP_COUNTER_CUT_DEPTH);
    }
}

static void merge_interpreted_frames(struct search *search, const struct op_sample *sample)
{
    const struct op_frame_finder *finder = search->finder;
    struct op_walked_sample *walked = &search->found->sample;
    struct op_native_stack native = {finder->frames, finder->stack_pointers, walked->frame_count,
                                     !walked->truncated};
    struct op_merged_stack merged = {
        .frames = finder->merged, .limit = finder->depth_limit, .unknown = finder->unknown};
    if (!op_source_merge(search->walker, sample, &native, &merged))
        return;
    walked->frames = merged.frames;
    walked->frame_count = merged.count;
    if (merged.is_cut && !walked->truncated)
        cut(search, merged.count == merged.limit ? OP_COUNTER_CUT_DEPTH : OP_COUNTER_CUT_BAD_FRAME);
}

static void find_callers(struct search *search, const struct op_sample *sample)
{
    struct op_walked_sample *walked = &search->found->sample;
    struct chain kernel =
        sample->in_kernel ? chain_part(sample, PERF_CONTEXT_KERNEL) : (struct chain){0};
    struct op_sample_frame *next;
    for (size_t i = 1; i < kernel.length && (next = next_frame(search)); i++) {
        *next = (struct op_sample_frame){.in_kernel = true};
        next->address = kernel.addresses[i] - 1;
    }
    if (!walked->truncated)
        find_user_frames(search, sample);
    if (search->walker)
        merge_interpreted_frames(search, sample);
}

void op_find_frames(const struct op_frame_finder *finder, const struct op_walked_sample *leaf,
                    const struct op_sample *sample, bool may_await_answers,
                    struct op_found_frames *found)
{
    struct search search = {.finder = finder, .found = found};
    struct op_walked_sample *walked = &found->sample;
    *walked = *leaf;
    found->awaited = NULL;
    found->met_unnamed_code = false;
    struct op_followed *followed = op_followed_in(leaf->task->process);
    struct op_source_search source;
    if (followed) {
        op_source_search_begin(&source, finder->runtimes, followed,
                               (struct op_lookup){leaf->time, may_await_answers, false});
        search.stepper = op_inspector_of(followed)->step ? &source : NULL;
        search.walker = sample->interpreted_size && !search.stepper ? &source : NULL;
    }
    walked->frames = finder->frames;
    /* The leaf is kept, because a precise event's address is better than the chain's first. */
    finder->frames[0] = leaf->frames[0];
    finder->stack_pointers[0] = 0;

    if (!finder->leaf_only)
        find_callers(&search, sample);
    else if (!sample->in_kernel && is_code(&search, sample->ip))
        name_by_runtime(&search, sample->ip, true);
    if (walked->truncated) {
        struct op_sample_frame *frames =
            walked->frames == finder->merged ? finder->merged : finder->frames;
        frames[walked->frame_count++] =
            (struct op_sample_frame){.mapping = finder->truncated, .kind = OP_KIND_MARKER};
    }
    found->awaits_answers = followed && source.lookup.must_wait;
}
