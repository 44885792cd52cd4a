#include "tests/unit/saved_process.h"

#include "libutil/array.h"

enum {
    STACK_POINTER = 7,
    STACK_LIMIT = 65536,
    FRAME_LIMIT = 256,
    /* A question that reads more is left out of a saved file, which would otherwise hold all of
     * V8's builtins, or the parts of a library that were searched in vain. */
    RECORDED_LIMIT = 256 << 10,
    RECORDED_LIMIT_IF_NAMELESS = 16 << 10,
};

struct replay {
    struct op_step step;
    const struct op_inspector *inspector;
    struct op_inspected process;
    struct op_memory *memory;
    OP_ARRAY(struct op_description *) descriptions;
    struct op_buffer *text;
};

static const struct op_description *describe(struct replay *replay, struct op_memory *memory,
                                             const struct op_question *question)
{
    struct op_buffer encoded = {0};
    struct op_description **slot = OP_ARRAY_PUSH(&replay->descriptions);
    size_t recorded = memory->record ? memory->record->size : 0;
    if (slot &&
        op_inspect_describe(replay->inspector, &replay->process, memory, question, &encoded))
        *slot = op_description_decode(encoded.data, encoded.size);
    bool has_names = slot && *slot && (*slot)->function_count;
    if (memory->record && memory->bytes > (has_names ? RECORDED_LIMIT : RECORDED_LIMIT_IF_NAMELESS))
        memory->record->size = recorded;
    op_buffer_free(&encoded);
    return slot ? *slot : NULL;
}

/* `line` is 0 to take the rows' own. */
static void print_frame(struct replay *replay, const struct op_description *description,
                        uint32_t position, uint32_t line)
{
    const struct op_source_row *rows;
    size_t count = description ? op_description_rows_at(description, position, &rows) : 0;
    for (size_t i = 0; i < OP_MIN(count, (size_t)FRAME_LIMIT); i++) {
        const struct op_source_function *function = &description->functions[rows[i].function];
        op_buffer_printf(replay->text, "%s %s:%u\n", function->name, function->file,
                         line ?: rows[i].line);
    }
    if (!count)
        op_buffer_printf(replay->text, "?\n");
}

static void replay_walker(struct replay *replay, const struct saved_process *saved,
                          bool from_copies)
{
    static struct op_walk walk;
    op_walk_begin(&walk, replay->memory);
    walk.thread_pointer = saved->thread_pointer;
    walk.pc = saved->pc;
    walk.sp = saved->registers[STACK_POINTER];
    memcpy(walk.registers, saved->registers, sizeof walk.registers);
    op_inspect_walk(replay->inspector, &replay->process.attachment.layout, &walk);

    struct op_buffer copies = {0};
    for (int pass = 0; pass < 2; pass++) {
        struct op_cursor entries = op_cursor_over(walk.entries, walk.header.size);
        for (const struct op_walk_entry *entry;
             (entry = op_cursor_bytes(&entries, sizeof *entry));) {
            struct op_memory copied = op_memory_saved(copies.data, copies.size);
            struct op_question question = {.address = entry->address, .cookie = entry->cookie};
            if (entry->type == OP_WALK_MEMORY) {
                const void *bytes = op_cursor_bytes(&entries, op_walk_padded(entry->position));
                if (!pass)
                    op_memory_save(&copies, entry->address, bytes, entry->position);
            } else if (pass && entry->type == OP_WALK_LOOP) {
                op_buffer_printf(replay->text, "-\n");
            } else if (pass) {
                print_frame(
                    replay, describe(replay, from_copies ? &copied : replay->memory, &question),
                    entry->position, entry->type == OP_WALK_FRAME_AT_LINE ? entry->position : 0);
            }
        }
    }
    if (walk.header.truncated)
        op_buffer_printf(replay->text, "truncated\n");
    op_buffer_free(&copies);
}

static const struct op_description *ask(struct op_step *step, const struct op_question *question)
{
    struct replay *replay = (struct replay *)step;
    return describe(replay, replay->memory, question);
}

static void name(struct op_step *step, const struct op_description *description, uint32_t position,
                 enum op_step_kind kind)
{
    (void)kind;
    print_frame((struct replay *)step, description, position, 0);
}

/* There are no unwind tables here, so frames that the runtime leaves go by the frame pointer. */
static void replay_stepper(struct replay *replay, const struct saved_process *saved)
{
    struct op_buffer stack = {0};
    uint64_t sp = saved->registers[STACK_POINTER];
    op_memory_append(replay->memory, sp, OP_MIN(saved->stack_size, (uint64_t)STACK_LIMIT), &stack);
    struct op_unwind_walk walk = {.machine = &op_unwind_x86_64,
                                  .stack = stack.data,
                                  .stack_start = sp,
                                  .stack_end = sp + OP_MIN(stack.size, UINT64_MAX - sp),
                                  .floor = sp,
                                  .pc = saved->pc,
                                  .code_mask = UINT64_MAX,
                                  .interrupted = true,
                                  .known = UINT16_MAX};
    memcpy(walk.registers, saved->registers, sizeof saved->registers);
    replay->step = (struct op_step){.layout = &replay->process.attachment.layout,
                                    .walk = &walk,
                                    .name_only = !stack.size,
                                    .ask = ask,
                                    .name = name};
    enum op_unwind_outcome outcome = OP_UNWIND_STEPPED;
    for (size_t i = 0; i < FRAME_LIMIT && outcome == OP_UNWIND_STEPPED; i++) {
        if (!replay->inspector->step(&replay->step, &outcome))
            outcome = op_unwind_step(&walk, &(struct op_unwind_rule){0});
    }
    op_buffer_free(&stack);
}

int replay_process(const struct saved_process *saved, struct op_memory *memory, bool from_copies,
                   struct op_buffer *text)
{
    struct replay replay = {.inspector =
                                op_languages[saved->language % OP_LANGUAGE_COUNT].inspector,
                            .process = {.file = &saved->file, .bias = saved->bias},
                            .memory = memory,
                            .text = text};
    if (!replay.inspector)
        return -ENOENT;
    int status = replay.inspector->attach(&replay.process, memory, &(struct op_error){0});
    memory->reads = memory->bytes = 0;
    if (!status && replay.inspector->walk)
        replay_walker(&replay, saved, from_copies);
    else if (!status)
        replay_stepper(&replay, saved);
    if (replay.inspector->detach)
        replay.inspector->detach(&replay.process);
    for (size_t i = 0; i < replay.descriptions.count; i++)
        free(replay.descriptions.items[i]);
    OP_ARRAY_FREE(&replay.descriptions);
    return status;
}

void poke_saved_memory(struct op_memory *memory, uint64_t address, uint64_t value, size_t size)
{
    struct op_cursor pieces = op_cursor_over(memory->saved, memory->saved_size);
    for (const struct op_walk_entry *piece; (piece = op_cursor_bytes(&pieces, sizeof *piece));) {
        uint8_t *bytes = (uint8_t *)op_cursor_bytes(&pieces, op_walk_padded(piece->position));
        for (size_t i = 0; i < size; i++) {
            if (address + i - piece->address < piece->position)
                bytes[address + i - piece->address] = (uint8_t)(value >> 8 * i);
        }
    }
}
