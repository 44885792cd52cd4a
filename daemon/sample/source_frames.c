#include "daemon/sample/source_frames.h"

static struct op_sample_frame source_frame(struct op_source_function *function, uint32_t line,
                                           enum op_language language, enum op_step_kind kind)
{
    return (struct op_sample_frame){.function = function,
                                    .address = line,
                                    .kind = kind == OP_STEP_COMPILED ? OP_KIND_COMPILED
                                                                     : OP_KIND_INTERPRETED,
                                    .language = (uint8_t)language};
}

static const struct op_description *ask(struct op_step *step, const struct op_question *question)
{
    struct op_source_search *search = (struct op_source_search *)step;
    return op_runtimes_describe(search->runtimes, search->followed, question, NULL, 0,
                                &search->lookup);
}

static void name(struct op_step *step, const struct op_description *description, uint32_t position,
                 enum op_step_kind kind)
{
    struct op_source_search *search = (struct op_source_search *)step;
    const struct op_source_row *rows;
    size_t count = description ? op_description_rows_at(description, position, &rows) : 0;
    for (size_t i = count - OP_MIN(count, (size_t)OP_INLINE_LIMIT); i < count; i++) {
        if (search->name_count == OP_INLINE_LIMIT)
            memmove(search->names, search->names + 1, --search->name_count * sizeof *search->names);
        if (search->name_count)
            search->names[search->name_count - 1].marks = OP_MARK_INLINED;
        search->names[search->name_count++] =
            source_frame(&description->functions[rows[i].function], rows[i].line,
                         search->followed->language, kind);
    }
}

void op_source_search_begin(struct op_source_search *search, struct op_runtimes *runtimes,
                            struct op_followed *followed, struct op_lookup lookup)
{
    search->step =
        (struct op_step){.layout = &followed->attachment.layout, .ask = ask, .name = name};
    search->runtimes = runtimes;
    search->followed = followed;
    search->lookup = lookup;
    search->name_count = 0;
}

bool op_source_step(struct op_source_search *search, struct op_unwind_walk *walk, bool name_only,
                    bool in_file, enum op_unwind_outcome *outcome)
{
    search->step.walk = walk;
    search->step.name_only = name_only;
    search->step.in_file = in_file;
    search->name_count = 0;
    return op_inspector_of(search->followed)->step(&search->step, outcome) && !name_only;
}

/* Returns the next entry of a walker's record, or NULL. The record is 8-aligned. */
static const struct op_walk_entry *next_entry(struct op_cursor *entries)
{
    const struct op_walk_entry *entry = op_cursor_bytes(entries, sizeof *entry);
    if (entry && entry->type == OP_WALK_MEMORY)
        op_cursor_bytes(entries, op_walk_padded(entry->position));
    return entries->failed ? NULL : entry;
}

/* Steps over the copies of memory that follow a frame. */
static struct op_bytes take_copies(struct op_cursor *entries)
{
    const uint8_t *start = entries->next;
    const struct op_walk_entry *entry;
    for (struct op_cursor ahead = *entries;
         (entry = next_entry(&ahead)) && entry->type == OP_WALK_MEMORY;)
        *entries = ahead;
    return (struct op_bytes){start, (size_t)(entries->next - start)};
}

struct merge {
    struct op_source_search *search;
    const struct op_native_stack *native;
    struct op_merged_stack *out;
    size_t next; /* the first native frame that has not been put out */
};

static void put(struct merge *merge, struct op_sample_frame frame)
{
    struct op_merged_stack *out = merge->out;
    if (out->count < out->limit)
        out->frames[out->count++] = frame;
    else
        out->is_cut = true;
}

/* Puts out the native frames before `end`. */
static void put_native(struct merge *merge, size_t end, uint32_t marks)
{
    for (; merge->next < end; merge->next++) {
        struct op_sample_frame frame = merge->native->frames[merge->next];
        frame.marks |= marks;
        put(merge, frame);
    }
}

/* Puts out the frames up to the end of one call of the interpreter's loop. */
static void put_interpreted(struct merge *merge, struct op_cursor *entries)
{
    struct op_source_search *search = merge->search;
    for (const struct op_walk_entry *entry;
         (entry = next_entry(entries)) && entry->type != OP_WALK_LOOP;) {
        struct op_question question = {.address = entry->address, .cookie = entry->cookie};
        struct op_bytes copies = take_copies(entries);
        struct op_description *description =
            op_runtimes_describe(search->runtimes, search->followed, &question, copies.data,
                                 copies.size, &search->lookup);
        const struct op_source_row *row;
        struct op_source_function *function = merge->out->unknown;
        uint32_t line = 0;
        if (description && op_description_rows_at(description, entry->position, &row)) {
            function = &description->functions[row->function];
            line = entry->type == OP_WALK_FRAME_AT_LINE ? entry->position : row->line;
        }
        put(merge, source_frame(function, line, search->followed->language, OP_STEP_INTERPRETED));
    }
}

static bool is_in_code(const struct op_sample_frame *frame, const struct op_code_span *spans,
                       size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (frame->address >= spans[i].start && frame->address < spans[i].end)
            return !frame->in_kernel;
    }
    return false;
}

static bool is_in_loop(const struct merge *merge, size_t index)
{
    return is_in_code(&merge->native->frames[index], merge->search->followed->attachment.loops,
                      OP_LOOP_LIMIT);
}

static bool is_loop_callee(const struct merge *merge, size_t index)
{
    const struct op_attachment *attachment = &merge->search->followed->attachment;
    const struct op_sample_frame *frame = &merge->native->frames[index];
    if (attachment->jit && frame->kind == OP_KIND_GENERATED && !frame->in_kernel)
        return true;
    return is_in_code(frame, attachment->loop_callees, OP_COUNT_OF(attachment->loop_callees));
}

/* Returns the index of the next native frame in the loop's code, or the number of frames. */
static size_t find_loop(const struct merge *merge, size_t index)
{
    while (index < merge->native->count && !is_in_loop(merge, index))
        index++;
    return index;
}

/*
 * Returns the index of the native frame that holds a stack address: the last one whose stack
 * pointer is not above it. Where stack pointers are unknown, it is the next frame in the loop's
 * code. If the native stack does not reach that far, it is the number of frames.
 */
static size_t find_frame(const struct merge *merge, uint64_t address)
{
    const struct op_native_stack *native = merge->native;
    size_t index = merge->next;
    while (index < native->count && native->frames[index].in_kernel)
        index++;
    if (!address || index == native->count || !native->stack_pointers[index])
        return find_loop(merge, index);
    /* A loop on another stack, such as a coroutine's, has no frame here. */
    if (address < native->stack_pointers[index])
        return native->count;
    for (; index + 1 < native->count && native->stack_pointers[index + 1]; index++) {
        if (address < native->stack_pointers[index + 1])
            return index;
    }
    /* Where the last known frame ends is unknown, so only its code can tell. */
    return find_loop(merge, index);
}

/* Looks ahead for the stack address of the frames that come next. */
static uint64_t find_stack_address(struct op_cursor entries)
{
    const struct op_walk_entry *entry;
    while ((entry = next_entry(&entries)) && entry->type != OP_WALK_LOOP)
        continue;
    return entry ? entry->address : 0;
}

/*
 * A loop that is just being entered or left has a native frame, but no interpreted one. That does
 * no harm to stack addresses. Without them, a complete stack is paired from its outer end, and this
 * returns how many of the innermost loops are then left over. The number is negative for PHP and
 * Ruby just before a call of the loop, when they have made its first frame already.
 */
static ptrdiff_t count_idle_loops(const struct merge *merge, struct op_cursor entries)
{
    const struct op_native_stack *native = merge->native;
    ptrdiff_t interpreted = 0, loops = 0;
    for (const struct op_walk_entry *entry; (entry = next_entry(&entries));) {
        if (entry->type == OP_WALK_LOOP && entry->address &&
            native->stack_pointers[native->count - 1])
            return 0;
        interpreted += entry->type == OP_WALK_LOOP;
    }
    for (size_t i = 0; i < native->count; i++)
        loops += is_in_loop(merge, i);
    return loops - interpreted;
}

/* With `has_early_frames`, the frames of a loop that has not been called yet come first. */
static void merge_one_loop(struct merge *merge, struct op_cursor *entries, bool has_early_frames)
{
    const struct op_native_stack *native = merge->native;
    size_t loop = find_frame(merge, find_stack_address(*entries)), inner = loop;
    /* The frame with the address may have called more of the loop's code. */
    while (loop < native->count && !is_in_loop(merge, loop) && inner > merge->next &&
           is_in_loop(merge, inner - 1))
        inner--;
    while (loop < native->count && inner > merge->next && is_loop_callee(merge, inner - 1))
        inner--;
    put_native(merge, inner, 0);
    if (has_early_frames)
        put_interpreted(merge, entries);
    put_interpreted(merge, entries);
    if (loop == native->count)
        return;
    put_native(merge, loop + 1, OP_MARK_INTERPRETER);
    /* CPython's -X perf calls the loop through a trampoline that has the function's name again. */
    if (merge->search->followed->language == OP_LANGUAGE_PYTHON && merge->next < native->count &&
        native->frames[merge->next].kind == OP_KIND_GENERATED)
        put_native(merge, merge->next + 1, OP_MARK_INTERPRETER);
}

bool op_source_merge(struct op_source_search *search, const struct op_sample *sample,
                     const struct op_native_stack *native, struct op_merged_stack *merged)
{
    struct op_cursor record = op_cursor_over(sample->interpreted, sample->interpreted_size);
    const struct op_walk_header *header = op_cursor_bytes(&record, sizeof *header);
    if (!header || header->generation != search->followed->generation)
        return false;
    struct op_cursor entries = op_cursor_take(&record, header->size);
    struct merge merge = {search, native, merged, 0};

    bool is_whole = native->is_complete && !header->truncated;
    ptrdiff_t idle = is_whole ? count_idle_loops(&merge, entries) : 0;
    for (; idle > 0; idle--)
        put_native(&merge, find_loop(&merge, merge.next) + 1, 0);
    for (bool is_first = true; op_cursor_left(&entries); is_first = false)
        merge_one_loop(&merge, &entries, is_first && idle == -1);
    /* Beyond the end of a truncated record, the native frames would pass for the true callers. */
    if (!header->truncated || !header->size)
        put_native(&merge, native->count, 0);
    merged->is_cut |= header->truncated;
    return true;
}
