/*
 * Machine code is named by its address alone. An interpreted function has no code of its own, and
 * is named by the BytecodeArray in its frame. Every frame is left by the frame pointer, except an
 * innermost one that has none at that instruction; frame_states.c says why that matters.
 */
#include "libruntime/js/stepper.h"

#include "libruntime/js/answers.h"

enum {
    /* Registers, by DWARF's numbers. */
    FRAME_POINTER = 6,
    STACK_POINTER = 7,
    BYTECODE_OFFSET_REGISTER = 9,
    GENERAL_REGISTER_COUNT = 16,
    /* Distances below the frame pointer. */
    CONTEXT_OR_MARKER_SLOT = 8,
    FUNCTION_SLOT = 16,
    BYTECODE_SLOT = 32,
    BYTECODE_OFFSET_SLOT = 40,
    /* Code without a frame may have pushed a few registers on top of its return address. */
    PUSHED_WORD_LIMIT = 4,
};

/* An address within a piece of V8's code. */
struct place {
    const struct op_description *description;
    const struct op_v8_span *span;
    uint32_t offset;
    bool is_builtin;
};

static const struct op_v8_layout *layout_of(const struct op_step *step)
{
    return (const struct op_v8_layout *)step->layout;
}

static const struct op_description *ask(struct op_step *step, enum op_v8_question kind,
                                        uint64_t address, uint64_t hint)
{
    return step->ask(step, &(struct op_question){.address = address, .kind = kind, .hint = hint});
}

/* Returns a word of the frame at `frame`, or 0 if it was not copied or is not there yet. */
static uint64_t read_slot(const struct op_step *step, uint64_t frame, uint64_t distance)
{
    uint64_t word;
    return !step->name_only && op_step_read(step, frame - distance, &word) ? word : 0;
}

static bool find_span(struct place *place, uint64_t offset)
{
    if (!place->description)
        return false;
    const struct op_v8_span *spans = place->description->data;
    size_t low = 0, high = place->description->data_size / sizeof *spans;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (spans[middle].offset <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    place->offset = (uint32_t)offset;
    place->span = low ? &spans[low - 1] : NULL;
    return low && place->span->state != OP_V8_END;
}

static bool find_place(struct op_step *step, uint64_t address, bool in_file, struct place *place)
{
    const struct op_v8_layout *layout = layout_of(step);
    uint64_t start = layout->builtins_start;
    place->is_builtin = address - start < layout->builtins_size;
    if (!place->is_builtin) {
        if (address - layout->file_start < layout->file_size)
            return false;
        const struct op_v8_location *location = op_description_data(
            in_file ? ask(step, OP_V8_ASK_PAGE, address - address % OP_V8_PAGE_SIZE, 0)
                    : ask(step, OP_V8_ASK_LOCATION, address - address % OP_V8_CODE_ALIGNMENT, 0),
            sizeof *location);
        if (!location || !location->start)
            return false;
        start = location->start;
        place->is_builtin = location->is_builtins;
    }
    uint64_t function = read_slot(step, step->walk->registers[FRAME_POINTER], FUNCTION_SLOT);
    place->description = place->is_builtin ? ask(step, OP_V8_ASK_BUILTINS, 0, 0)
                                           : ask(step, OP_V8_ASK_CODE, start, function);
    return find_span(place, address - start);
}

/* A stub's frame has an even number where a function's has its context, which is a tagged pointer.
 */
static bool is_function_frame(const struct op_step *step, uint64_t frame)
{
    return read_slot(step, frame, CONTEXT_OR_MARKER_SLOT) & 1;
}

static bool has_frame(const struct op_step *step, const struct place *place)
{
    const struct op_unwind_walk *walk = step->walk;
    uint64_t frame = walk->registers[FRAME_POINTER];
    uint8_t state = place->span->state;
    if (!walk->interrupted || state == OP_V8_FRAMED)
        return true;
    if (state != OP_V8_FRAMED_IF_MARKED && state != OP_V8_FRAMED_IF_FUNCTION)
        return false;
    return frame == walk->registers[STACK_POINTER] ||
           is_function_frame(step, frame) == (state == OP_V8_FRAMED_IF_FUNCTION);
}

/*
 * Returns true if a word points after a call in V8's code. Sparkplug's first call is passed over,
 * because that function has no frame yet, and its own return address comes next.
 */
static bool is_return_address(struct op_step *step, uint64_t word)
{
    const struct op_unwind_walk *walk = step->walk;
    struct place place;
    /* Small integers, raw numbers and pointers into the stack are not worth a question. */
    if (!(uint32_t)word || !(word >> 22) || word >> 47 || word - walk->stack_start < 8 << 20)
        return false;
    return find_place(step, word - 1, false, &place) &&
           (place.is_builtin || place.span->state != OP_V8_BARE);
}

static enum op_unwind_outcome step_by_frame_pointer(struct op_unwind_walk *walk)
{
    return op_unwind_step(walk, &(struct op_unwind_rule){.kind = OP_UNWIND_NO_RULE});
}

static enum op_unwind_outcome step_by_register(struct op_unwind_walk *walk, unsigned number)
{
    struct op_unwind_place holder = {.how = OP_UNWIND_VALUE, .base = number % OP_UNWIND_REGISTERS};
    struct op_unwind_rule rule = op_unwind_bare_frame(walk->machine, 0, holder);
    return op_unwind_step(walk, &rule);
}

/* Returns true for an address in the trampoline of the same copy of the builtins as `place`. */
static bool is_in_trampoline(const struct op_step *step, struct place place, uint64_t address)
{
    return place.is_builtin && find_span(&place, place.offset + (address - step->walk->pc)) &&
           place.span->role == OP_V8_TRAMPOLINE;
}

static enum op_unwind_outcome step_without_frame(struct op_step *step, const struct place *place)
{
    struct op_unwind_walk *walk = step->walk;
    uint64_t top = walk->registers[STACK_POINTER], frame = walk->registers[FRAME_POINTER], word;
    if (place->span->state == OP_V8_IN_REGISTER)
        return step_by_register(walk, place->span->holder);
    for (int32_t size = 8; size <= 8 * PUSHED_WORD_LIMIT && top + (uint64_t)size <= frame;
         size += 8) {
        if (op_step_read(step, top + (uint64_t)size - 8, &word) && is_return_address(step, word)) {
            struct op_unwind_place saved = {-8, OP_UNWIND_SAVED, OP_UNWIND_CFA, 0};
            struct op_unwind_rule rule = op_unwind_bare_frame(walk->machine, size, saved);
            return op_unwind_step(walk, &rule);
        }
    }
    /* The chain skips the caller. That will do for a stub, but a function must not go missing. */
    if (!is_function_frame(step, frame))
        return step_by_frame_pointer(walk);
    /* A builtin that pushes the interpreter's arguments keeps the return address in a register. */
    for (unsigned number = 0; number < GENERAL_REGISTER_COUNT; number++) {
        if (is_in_trampoline(step, *place, walk->registers[number]))
            return step_by_register(walk, number);
    }
    return OP_UNWIND_STUCK;
}

/*
 * Names the interpreted function that a handler or the trampoline is running, and moves `walk` to
 * that function's frame. A handler may have a frame of its own on top of it.
 */
static bool name_interpreted(struct op_step *step, const struct place *place,
                             struct op_unwind_walk *walk)
{
    bool is_handler = place->span->role == OP_V8_HANDLER;
    bool is_bare_handler = is_handler && is_function_frame(step, walk->registers[FRAME_POINTER]);
    if (is_handler ? !is_bare_handler && step_by_frame_pointer(walk) != OP_UNWIND_STEPPED
                   : !has_frame(step, place))
        return false;
    uint64_t frame = walk->registers[FRAME_POINTER];
    uint64_t bytecode = read_slot(step, frame, BYTECODE_SLOT);
    if (bytecode % 8 != 1 || !is_function_frame(step, frame))
        return false;
    const struct op_description *description =
        ask(step, OP_V8_ASK_BYTECODE, bytecode, read_slot(step, frame, FUNCTION_SLOT));
    const struct op_v8_bytecode *offsets = op_description_data(description, sizeof *offsets);
    uint64_t offset = read_slot(step, frame, BYTECODE_OFFSET_SLOT) >> 32;
    if (!offsets || offset < offsets->first || offset > offsets->last)
        return false;
    /* A handler stores the offset in the frame only before it calls something. */
    uint64_t live = walk->registers[BYTECODE_OFFSET_REGISTER];
    if (is_bare_handler && walk->interrupted && live >= offsets->first && live <= offsets->last)
        offset = live;
    step->name(step, description, (uint32_t)offset, OP_STEP_INTERPRETED);
    return true;
}

bool op_v8_step(struct op_step *step, enum op_unwind_outcome *outcome)
{
    struct place place;
    if (!find_place(step, op_unwind_address(step->walk), step->in_file, &place))
        return false;
    struct op_unwind_walk *walk = step->walk;
    if (place.span->role != OP_V8_PLAIN && !step->name_only) {
        struct op_unwind_walk outer = *walk;
        if (name_interpreted(step, &place, &outer)) {
            *outcome = step_by_frame_pointer(&outer);
            if (*outcome == OP_UNWIND_STEPPED)
                *walk = outer;
            return true;
        }
    }
    if (!place.is_builtin || !step->in_file || !layout_of(step)->has_symbols)
        step->name(step, place.description, place.offset, OP_STEP_COMPILED);
    if (step->name_only)
        return false;
    *outcome =
        has_frame(step, &place) ? step_by_frame_pointer(walk) : step_without_frame(step, &place);
    return true;
}
