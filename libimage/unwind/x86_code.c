/*
 * musl is built without unwind data and without frame pointers, and glibc leaves its clone calls
 * undescribed. Such code is followed along its jumps, keeping track of the frame.
 *
 * A stripped file does not say where its functions begin, nor which calls return. So the unit of
 * work is a trace: all the code that can be reached from one place without passing a call. A trace
 * is dropped whole if it contradicts itself or an earlier one. Traces start at three kinds of
 * place:
 *
 *   - The target of a call, where the frame is known to be empty.
 *   - The instruction after a call. If the call never returns, this is some other function, which
 *     shows when it returns with a frame left over or makes a call with a misaligned stack.
 *   - Any other code after a jump or a return, which may be a function or a case of a switch. Each
 *     possible frame is tried, and one is accepted only if the code confirms it.
 */
#include "libimage/unwind/x86_code.h"

#include <errno.h>

#include "libimage/unwind/table.h"
#include "libimage/unwind/x86_frame.h"

/* The ABI aligns the stack to this many bytes at a call. */
#define CALL_ALIGNMENT 16
/* Instructions that may be read for each byte. Past it, the remaining code gets no rules. */
#define WORK_PER_BYTE 8
/* A new thread clears its frame pointer within this many instructions of the clone call. */
#define CLONE_INSTRUCTIONS 8

enum mark {
    CALL_TARGET = 1,
    TRAMPOLINE = 2, /* the code that returns from a signal handler, which has no frame */
    ADDRESS_TAKEN = 4,
    JUMP_TARGET = 8,
    KNOWN_START = CALL_TARGET | TRAMPOLINE,
};

enum evidence {
    GUESSED, /* the code must confirm the frame */
    LIKELY,  /* its calls must have an aligned stack */
    CERTAIN,
};

struct place {
    uint32_t at;
    struct op_x86_frame frame;
};

struct analysis {
    const struct op_unwind_gap *gap;
    int32_t word;
    uint8_t *marks;
    uint32_t *frame_at; /* for each byte, 1 + an index in `frames`, or 0 if no trace has it */
    OP_ARRAY(struct op_x86_frame) frames;
    OP_ARRAY(struct place) branches, after_calls, postponed; /* that are still to be followed */
    OP_ARRAY(uint32_t) traced;                               /* the bytes of the current trace */
    uint64_t work_left;
    bool is_out_of_memory;

    /* What the current trace has found. */
    bool is_confirmed, has_misaligned_call;
    bool moves_return_address; /* as vfork and the builtins of V8 do, and no rule follows it */
    int32_t depth_at_return;   /* if that ended the trace; otherwise one word */
};

/* Returns the instruction's size, or 0 if there is none. */
static uint32_t decode(const struct analysis *analysis, uint64_t at,
                       struct op_instruction *instruction)
{
    const struct op_cursor *code = &analysis->gap->code;
    if (at >= op_cursor_left(code))
        return 0;
    const uint8_t *start = code->next + at, *end = code->next + op_cursor_left(code);
    bool is_valid = analysis->word == 8 ? op_decode_instruction(start, end, instruction)
                                        : op_decode_i386_instruction(start, end, instruction);
    return is_valid ? (uint32_t)(instruction->next - start) : 0;
}

static bool has_bytes(const struct analysis *analysis, uint64_t at, const char *bytes, size_t size)
{
    struct op_cursor code = analysis->gap->code;
    op_cursor_bytes(&code, at);
    const void *found = op_cursor_bytes(&code, size);
    return found && !memcmp(found, bytes, size);
}
#define HAS_BYTES(analysis, at, literal) has_bytes(analysis, at, literal, sizeof(literal) - 1)

static bool is_trampoline(const struct analysis *analysis, uint32_t at)
{
    if (analysis->word == 8)
        return HAS_BYTES(analysis, at, "\x48\xc7\xc0\x0f\0\0\0\x0f\x05") ||
               HAS_BYTES(analysis, at, "\xb8\x0f\0\0\0\x0f\x05");
    return HAS_BYTES(analysis, at, "\x58\xb8\x77\0\0\0\xcd\x80") ||
           HAS_BYTES(analysis, at, "\xb8\xad\0\0\0\xcd\x80");
}

/* Assemblers pad with nops and traps, and 32-bit code also with a lea that changes nothing. */
static bool is_padding(const struct op_instruction *instruction)
{
    uint16_t opcode = instruction->is_vex ? 0 : instruction->opcode;
    return (opcode == 0x90 && instruction->direct == OP_RAX) || opcode == 0x11f || opcode == 0xcc ||
           (opcode == 0x8d && instruction->reg == instruction->base &&
            instruction->index == OP_NO_REGISTER && !instruction->displacement);
}

static bool clears_frame_pointer(const struct op_instruction *instruction)
{
    return instruction->opcode == 0x31 && instruction->reg == OP_RBP &&
           instruction->direct == OP_RBP;
}

/* Recognizes a system call whose result is tested, and on one path of which a thread begins. */
static bool is_clone(const struct analysis *analysis, uint32_t at)
{
    if (!HAS_BYTES(analysis, at, "\x0f\x05\x48\x85\xc0") &&
        !HAS_BYTES(analysis, at, "\x0f\x05\x85\xc0") &&
        !HAS_BYTES(analysis, at, "\xcd\x80\x85\xc0"))
        return false;
    struct op_instruction instruction;
    for (uint32_t i = 0, size; i < CLONE_INSTRUCTIONS; i++, at += size) {
        if (!(size = decode(analysis, at, &instruction)))
            return false;
        if (clears_frame_pointer(&instruction))
            return true;
    }
    return false;
}

static bool is_aligned(const struct op_x86_frame *frame)
{
    return frame->depth != OP_X86_UNKNOWN_DEPTH && frame->depth % CALL_ALIGNMENT == 0;
}

/* Returns false if the work has to stop. */
static bool claim(struct analysis *analysis, const struct place *place, uint32_t size)
{
    const struct op_x86_frame *frame = &place->frame;
    size_t count = analysis->frames.count;
    const struct op_x86_frame *last = count ? &analysis->frames.items[count - 1] : frame;
    bool is_same = count && op_x86_frames_agree(last, frame) && last->depth == frame->depth &&
                   last->has_cloned == frame->has_cloned && last->cfa_slot == frame->cfa_slot &&
                   last->cfa_register == frame->cfa_register &&
                   !memcmp(last->slots, frame->slots, sizeof frame->slots);
    analysis->is_out_of_memory |=
        (!is_same && OP_ARRAY_APPEND(&analysis->frames, *frame)) ||
        OP_ARRAY_RESERVE(&analysis->traced, analysis->traced.count + size);
    if (analysis->is_out_of_memory || !analysis->work_left)
        return false;
    analysis->work_left--;
    for (uint32_t at = place->at; at < place->at + size && at < analysis->gap->size; at++) {
        if (!analysis->frame_at[at]) {
            analysis->frame_at[at] = (uint32_t)analysis->frames.count;
            analysis->traced.items[analysis->traced.count++] = at;
        }
    }
    return true;
}

static void add_branch(struct analysis *analysis, uint64_t target, const struct op_x86_frame *frame)
{
    struct place place = {(uint32_t)target, *frame};
    if (target < analysis->gap->size)
        analysis->is_out_of_memory |= OP_ARRAY_APPEND(&analysis->branches, place) != 0;
}

/* `place` is after the call. */
static void note_call(struct analysis *analysis, const struct place *place)
{
    /* The depth can be unknown only in a function that was seen to set up its frame pointer. */
    if (is_aligned(&place->frame) || place->frame.depth == OP_X86_UNKNOWN_DEPTH)
        analysis->is_confirmed = true;
    else if (!place->frame.is_root)
        analysis->has_misaligned_call = true;
    /* V8's builtins call at any alignment, so the usual frame record must do as proof. */
    analysis->is_confirmed |=
        place->frame.has_pointer && place->frame.slots[0] == 2 * analysis->word;
    analysis->is_out_of_memory |= OP_ARRAY_APPEND(&analysis->after_calls, *place) != 0;
}

/* 32-bit code learns its address from a function that returns at once, at any alignment. */
static bool calls_pc_thunk(const struct analysis *analysis, const struct op_instruction *call,
                           uint64_t next)
{
    struct op_instruction following;
    return analysis->word == 4 && call->opcode == 0xe8 && decode(analysis, next, &following) &&
           (following.opcode == 0x05 ||
            (following.opcode == 0x81 && !following.reg && following.direct != OP_RSP));
}

/* Follows the two threads that leave a clone call. Only the new one clears its frame pointer. */
static void follow_clone(const struct analysis *analysis, struct place *place,
                         const struct op_instruction *instruction)
{
    struct op_x86_frame *frame = &place->frame;
    if (frame->has_cloned && clears_frame_pointer(instruction))
        frame->is_root = true;
    if (instruction->opcode != 0x85 && op_x86_flow_of(instruction) != OP_X86_BRANCHES)
        frame->has_cloned = frame->slots[0] <= 0 && is_clone(analysis, place->at);
}

/* 32-bit code does this to pass the address as an argument, which leaves it where it was. */
static bool pushes_return_address(const struct analysis *analysis,
                                  const struct op_instruction *instruction,
                                  const struct op_x86_frame *frame)
{
    return analysis->word == 8 && !instruction->is_vex && instruction->opcode == 0xff &&
           (instruction->reg & 7) == 6 && instruction->base == OP_RSP &&
           instruction->index == OP_NO_REGISTER && !frame->is_realigned &&
           frame->depth == (int64_t)instruction->displacement + analysis->word;
}

/* Follows one path to its end. `first_frame` is this trace's. Returns false at a contradiction. */
static bool follow_path(struct analysis *analysis, struct place place, size_t first_frame)
{
    struct op_x86_frame *frame = &place.frame;
    while (place.at < analysis->gap->size && !(analysis->marks[place.at] & TRAMPOLINE)) {
        uint32_t known = analysis->frame_at[place.at];
        if (known) {
            analysis->is_confirmed |= known <= first_frame;
            return op_x86_frames_agree(frame, &analysis->frames.items[known - 1]);
        }
        /* V8's builtins jump to a function with more on the stack. Its frame must not be theirs. */
        if (analysis->marks[place.at] & CALL_TARGET && !frame->is_root &&
            frame->depth != analysis->word)
            return false;
        struct op_instruction instruction;
        uint32_t size = decode(analysis, place.at, &instruction);
        if (!size || !claim(analysis, &place, size))
            return false;
        follow_clone(analysis, &place, &instruction);
        analysis->moves_return_address |= pushes_return_address(analysis, &instruction, frame);
        if (!op_x86_frame_apply(frame, &instruction, analysis->word))
            return false;
        analysis->moves_return_address |= !frame->is_root && !frame->is_realigned &&
                                          !frame->has_pointer && frame->depth < analysis->word;
        place.at += size;
        uint64_t target = place.at + (uint64_t)(int64_t)instruction.immediate;

        switch (op_x86_flow_of(&instruction)) {
        case OP_X86_GOES_ON:
            break;
        case OP_X86_BRANCHES:
            add_branch(analysis, target, frame);
            break;
        case OP_X86_JUMPS:
            /* A jump to code that has unwind data is a tail call. */
            analysis->is_confirmed |=
                target >= analysis->gap->size && frame->depth == analysis->word;
            add_branch(analysis, target, frame);
            return true;
        case OP_X86_CALLS:
            if (calls_pc_thunk(analysis, &instruction, place.at))
                break;
            note_call(analysis, &place);
            return true;
        case OP_X86_RETURNS:
            if (frame->is_root || frame->has_pointer || frame->is_realigned)
                return false;
            analysis->is_confirmed = true;
            analysis->depth_at_return = frame->depth;
            return frame->depth == analysis->word;
        default:
            return true;
        }
    }
    return true;
}

/* Returns whether the trace is kept. */
static bool trace(struct analysis *analysis, struct place start, enum evidence evidence)
{
    /* The first frame of a trace must be its own, so that it can tell the earlier traces' code. */
    size_t first_frame = analysis->frames.count, call_count = analysis->after_calls.count;
    analysis->is_out_of_memory |= OP_ARRAY_APPEND(&analysis->frames, start.frame) != 0;
    analysis->branches.count = analysis->traced.count = 0;
    analysis->is_confirmed = analysis->has_misaligned_call = analysis->moves_return_address = false;
    analysis->depth_at_return = analysis->word;

    bool is_kept = follow_path(analysis, start, first_frame);
    while (is_kept && analysis->branches.count)
        is_kept = follow_path(analysis, analysis->branches.items[--analysis->branches.count],
                              first_frame);
    is_kept &= evidence == CERTAIN ||
               (evidence == GUESSED ? analysis->is_confirmed : !analysis->has_misaligned_call);
    if (is_kept && !analysis->moves_return_address)
        return true;
    for (size_t i = 0; i < analysis->traced.count; i++)
        analysis->frame_at[analysis->traced.items[i]] = 0;
    analysis->frames.count = first_frame;
    analysis->after_calls.count = call_count;
    return false;
}

static uint32_t skip_padding(const struct analysis *analysis, uint32_t at)
{
    struct op_instruction instruction;
    for (uint32_t size; at < analysis->gap->size && !analysis->marks[at]; at += size)
        if (!(size = decode(analysis, at, &instruction)) || !is_padding(&instruction))
            break;
    return at;
}

static void trace_after_call(struct analysis *analysis, struct place place)
{
    trace(analysis, place, is_aligned(&place.frame) ? LIKELY : CERTAIN);
}

/* Code that a jump leads to is postponed, because the jump's frame is the surer one. */
static void trace_plain_returns(struct analysis *analysis)
{
    for (size_t i = 0; i < analysis->after_calls.count; i++) {
        struct place place = analysis->after_calls.items[i];
        uint32_t next = skip_padding(analysis, place.at);
        if (next >= analysis->gap->size || analysis->marks[next] & KNOWN_START)
            continue;
        if (analysis->marks[next] & JUMP_TARGET)
            analysis->is_out_of_memory |= OP_ARRAY_APPEND(&analysis->postponed, place) != 0;
        /* Another function shows by its alignment, or by a pointer to it. */
        else if (next - place.at <= 1 && !analysis->marks[next])
            trace_after_call(analysis, place);
    }
    analysis->after_calls.count = 0;
}

static void trace_after_calls(struct analysis *analysis)
{
    trace_plain_returns(analysis);
    for (size_t i = 0; i < analysis->postponed.count; i++) {
        trace_after_call(analysis, analysis->postponed.items[i]);
        trace_plain_returns(analysis);
    }
    analysis->postponed.count = 0;
}

static struct place function_at(const struct analysis *analysis, uint32_t at)
{
    return (struct place){at, {.depth = analysis->word}};
}

/* Returns how an instruction refers to the code at `*distance` from its end, or 0. */
static enum mark reference_of(const struct analysis *analysis,
                              const struct op_instruction *instruction, int64_t *distance)
{
    enum op_x86_flow flow = op_x86_flow_of(instruction);
    *distance = instruction->immediate;
    if (flow == OP_X86_BRANCHES || flow == OP_X86_JUMPS)
        return JUMP_TARGET;
    if (flow == OP_X86_CALLS && instruction->opcode == 0xe8)
        return CALL_TARGET;
    *distance = instruction->displacement;
    bool is_relative = instruction->base == OP_RIP && analysis->word == 8;
    return instruction->opcode == 0x8d && is_relative ? ADDRESS_TAKEN : 0;
}

static void mark_entries(struct analysis *analysis)
{
    struct op_instruction instruction;
    for (uint32_t at = 0, size; at < analysis->gap->size; at += OP_MAX(size, 1)) {
        if (is_trampoline(analysis, at))
            analysis->marks[at] |= TRAMPOLINE;
        size = decode(analysis, at, &instruction);
        int64_t distance = 0;
        enum mark mark = size ? reference_of(analysis, &instruction, &distance) : 0;
        uint64_t target = at + size + (uint64_t)distance;
        if (target < analysis->gap->size)
            analysis->marks[target] |= mark;
    }
}

/* `at_switch` is the frame at the function's last indirect jump, or NULL if it has had none. */
static void guess_frame(struct analysis *analysis, uint32_t at,
                        const struct op_x86_frame *at_switch)
{
    struct place place = function_at(analysis, at);
    if (trace(analysis, place, analysis->marks[at] & ADDRESS_TAKEN ? LIKELY : GUESSED))
        return;
    int32_t popped = analysis->word - analysis->depth_at_return;
    if (at_switch && trace(analysis, (struct place){at, *at_switch}, GUESSED))
        return;
    /* The code took more from the stack than it put there, so it is the end of some function. */
    place.frame.depth += popped;
    place.frame.slots[1] = -1;
    place.frame.slots[0] = is_clone(analysis, at) ? 0 : -1;
    if (popped > 0)
        trace(analysis, place, GUESSED);
}

static void trace_remaining_code(struct analysis *analysis)
{
    struct op_x86_frame at_switch;
    bool has_switch = false, may_start = true;
    for (uint32_t at = 0, size; at < analysis->gap->size; at += OP_MAX(size, 1)) {
        struct op_instruction instruction;
        size = decode(analysis, at, &instruction);
        bool is_known_start = analysis->marks[at] & KNOWN_START;
        has_switch &= !is_known_start;
        if (!size || is_padding(&instruction)) {
            may_start = true;
            continue;
        }
        if (may_start && !analysis->frame_at[at] && !is_known_start) {
            guess_frame(analysis, at, has_switch ? &at_switch : NULL);
            trace_after_calls(analysis);
        }
        enum op_x86_flow flow = op_x86_flow_of(&instruction);
        uint32_t known = analysis->frame_at[at];
        may_start =
            flow != OP_X86_GOES_ON && flow != OP_X86_BRANCHES && (flow != OP_X86_CALLS || known);
        if (flow == OP_X86_JUMPS_INDIRECTLY && known &&
            analysis->frames.items[known - 1].depth != analysis->word) {
            at_switch = analysis->frames.items[known - 1];
            has_switch = true;
        }
    }
}

static void trace_all(struct analysis *analysis)
{
    const struct op_unwind_gap *gap = analysis->gap;
    mark_entries(analysis);
    for (uint32_t at = 0; at < gap->size; at++)
        if ((analysis->marks[at] & KNOWN_START) == CALL_TARGET)
            trace(analysis, function_at(analysis, at), CERTAIN);
    if (gap->entry < gap->size)
        trace(analysis, (struct place){(uint32_t)gap->entry, {.is_root = true}}, CERTAIN);
    trace_after_calls(analysis);
    trace_remaining_code(analysis);
}

static void add_rules(const struct analysis *analysis, struct op_unwind_builder *builder)
{
    const struct op_unwind_gap *gap = analysis->gap;
    for (uint32_t start = 0, end; start < gap->size; start = end) {
        uint32_t known = analysis->frame_at[start];
        for (end = start + 1; end < gap->size && analysis->frame_at[end] == known;)
            end++;
        /* In 32-bit code that could not be followed, the frame pointer is seldom the function's. */
        struct op_unwind_rule rule = {.kind = OP_UNWIND_OPAQUE};
        if (known)
            rule = op_x86_frame_rule(&analysis->frames.items[known - 1], builder->machine);
        if (known || analysis->word == 4)
            op_unwind_builder_add(builder, gap->offset + start, gap->offset + end, &rule);
    }
}

void op_x86_describe_code(const struct op_unwind_gap *gap, struct op_unwind_builder *builder)
{
    struct analysis analysis = {.gap = gap,
                                .word = builder->machine->word_size,
                                .marks = calloc(gap->size, sizeof *analysis.marks),
                                .frame_at = calloc(gap->size, sizeof *analysis.frame_at),
                                .work_left = (uint64_t)gap->size * WORK_PER_BYTE};
    analysis.is_out_of_memory = !analysis.marks || !analysis.frame_at;
    if (!analysis.is_out_of_memory)
        trace_all(&analysis);
    if (analysis.is_out_of_memory)
        builder->status = -ENOMEM;
    else
        add_rules(&analysis, builder);
    free(analysis.marks);
    free(analysis.frame_at);
    OP_ARRAY_FREE(&analysis.frames);
    OP_ARRAY_FREE(&analysis.branches);
    OP_ARRAY_FREE(&analysis.after_calls);
    OP_ARRAY_FREE(&analysis.postponed);
    OP_ARRAY_FREE(&analysis.traced);
}
