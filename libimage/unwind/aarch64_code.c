/*
 * The kernel's vdso has no unwind data on AArch64, and most of its functions make no frame record.
 * Their frame pointer would pass over their caller, so such code is followed along its branches,
 * keeping track of the frame.
 *
 * A stripped file does not say where its functions begin. So each place where one could is tried
 * with an empty frame, and all the code that it reaches is one trace. A trace is kept if nothing in
 * it contradicts that start, and something confirms it. The cases of a switch are reached by no
 * trace, and are left to the frame pointer.
 */
#include "libimage/unwind/aarch64_code.h"

#include <errno.h>

#include "libimage/unwind/table.h"

/* How often each instruction may be read, on average. Past it, the remaining code gets no rules. */
#define WORK_PER_INSTRUCTION 8
#define DEPTH_LIMIT (1 << 30)
#define UNKNOWN_DEPTH (-1)

#define NOP 0xd503201fU
#define SET_SIGRETURN_NUMBER 0xd2801168U /* mov x8, #139 */

enum {
    FP = 29,
    SP = 31
};

/* The registers whose places a rule gives: the two anchors, and then the return address. */
static const uint8_t followed[] = {FP, 19, 30};
enum {
    LINK = OP_UNWIND_ANCHORS
};

/* All of these count the bytes below the frame's address. */
struct frame {
    int32_t depth;    /* of the stack pointer */
    int32_t pointer;  /* of the frame pointer; 0 while that is still the caller's */
    int32_t slots[3]; /* where each followed register is saved; 0 while it is not */
};

struct instruction {
    uint32_t code;
    uint32_t trace; /* the number of the trace that has it, or 0 */
    bool is_call_target, is_trampoline;
    struct frame frame; /* before it runs */
};

struct place {
    uint32_t at;
    struct frame frame;
};

struct analysis {
    struct instruction *instructions;
    uint32_t count, trace;
    OP_ARRAY(struct place) branches; /* that are still to be followed */
    OP_ARRAY(uint32_t) traced;       /* the instructions of the current trace */
    uint64_t work_left;
    bool is_confirmed, is_out_of_memory;
};

enum flow {
    GOES_ON,
    BRANCHES, /* to its target, or on */
    JUMPS,
    CALLS,
    RETURNS,
    ENDS /* with an indirect jump or a trap */
};

static uint32_t field(uint32_t code, unsigned first, unsigned width)
{
    return code >> first & ((1U << width) - 1);
}

static int32_t signed_field(uint32_t code, unsigned first, unsigned width)
{
    int32_t sign = 1 << (width - 1);
    return ((int32_t)field(code, first, width) ^ sign) - sign;
}

/* Sets the distance to the target, in instructions, or 0 if there is no direct one. */
static enum flow flow_of(uint32_t code, int32_t *distance)
{
    *distance = 0;
    if ((code & 0x7c000000) == 0x14000000) { /* b, bl */
        *distance = signed_field(code, 0, 26);
        return code >> 31 ? CALLS : JUMPS;
    }
    if ((code & 0xff000000) == 0x54000000 || (code & 0x7c000000) == 0x34000000) {
        bool tests_bit = (code & 0x7e000000) == 0x36000000; /* tbz; else b.cond or cbz */
        *distance = signed_field(code, 5, tests_bit ? 14 : 19);
        return BRANCHES;
    }
    if ((code & 0xfe000000) == 0xd6000000) { /* br, blr and ret, with or without authentication */
        uint32_t operation = field(code, 21, 3);
        bool is_by_link = field(code, 5, 5) == followed[LINK] || field(code, 11, 1);
        return operation == 1 ? CALLS : operation == 2 && is_by_link ? RETURNS : ENDS;
    }
    bool traps = code < 0x10000 || (code & 0xffe0001f) == 0xd4200000; /* udf, brk */
    return traps ? ENDS : GOES_ON;
}

/* The functions that return a bool here return false if the frame contradicts the instruction. */

static bool set_depth(struct frame *frame, int64_t depth)
{
    frame->depth = (int32_t)depth;
    return depth >= 0 && depth <= DEPTH_LIMIT;
}

static bool grow(struct frame *frame, int32_t bytes)
{
    return frame->depth == UNKNOWN_DEPTH || set_depth(frame, (int64_t)frame->depth + bytes);
}

static bool lose_depth(struct frame *frame)
{
    frame->depth = UNKNOWN_DEPTH;
    return frame->pointer;
}

/* A "mov" to or from the stack pointer is an addition of zero. */
static bool add_constant(struct frame *frame, uint32_t code)
{
    uint32_t to = field(code, 0, 5), from = field(code, 5, 5);
    int32_t added = (int32_t)field(code, 10, 12) << 12 * field(code, 22, 1);
    if (field(code, 30, 1))
        added = -added;
    if (to == FP && from == SP && frame->slots[0] && frame->depth - added == frame->slots[0])
        frame->pointer = frame->slots[0];
    if (to != SP)
        return true;
    if (from == SP)
        return grow(frame, -added);
    return from == FP && frame->pointer ? set_depth(frame, (int64_t)frame->pointer - added)
                                        : lose_depth(frame);
}

static void move_register(struct frame *frame, uint32_t number, int32_t slot, bool is_load)
{
    for (size_t i = 0; i < OP_COUNT_OF(followed) && slot > 0; i++) {
        if (followed[i] != number || frame->slots[i] != (is_load ? slot : 0))
            continue;
        frame->slots[i] = is_load ? 0 : slot;
        if (number == FP)
            frame->pointer = 0;
    }
}

/* A load or a store, of one register or of a pair, whose base is the stack pointer. */
static bool access_stack(struct frame *frame, uint32_t code)
{
    enum {
        AFTER = 1,
        BEFORE = 3
    };
    bool is_pair = !field(code, 28, 1), is_vector = field(code, 26, 1);
    uint32_t size = code >> 30, update = 0;
    int32_t offset;
    if (is_pair) {
        update = field(code, 23, 2);
        offset = signed_field(code, 15, 7) * (4 << (is_vector ? size : size >> 1));
    } else if (field(code, 24, 1)) {
        offset = (int32_t)field(code, 10, 12) << size;
    } else if (!field(code, 21, 1)) {
        update = field(code, 10, 2);
        offset = signed_field(code, 12, 9);
    } else {
        return true; /* it is atomic, or has an index register */
    }
    if (frame->depth == UNKNOWN_DEPTH)
        return true;
    if (!is_vector && size == (is_pair ? 2 : 3)) {
        int32_t slot = frame->depth - (update == AFTER ? 0 : offset);
        move_register(frame, field(code, 0, 5), slot, field(code, 22, 1));
        if (is_pair)
            move_register(frame, field(code, 10, 5), slot - 8, field(code, 22, 1));
    }
    return (update != AFTER && update != BEFORE) || grow(frame, -offset);
}

static bool apply(struct frame *frame, uint32_t code)
{
    if ((code & 0xbf800000) == 0x91000000)
        return add_constant(frame, code);
    if ((code & 0x2a0003e0) == 0x280003e0)
        return access_stack(frame, code);
    /* Adding a register, masking, and adding a multiple of the vectors' length. */
    bool changes_sp = (code & 0xbfe0001f) == 0x8b20001f || (code & 0xff80001f) == 0x9200001f ||
                      (code & 0xffa0f81f) == 0x0420501f;
    return !changes_sp || lose_depth(frame);
}

static bool agree(const struct frame *a, const struct frame *b)
{
    return a->pointer == b->pointer && a->slots[LINK] == b->slots[LINK] &&
           (a->pointer || a->depth == b->depth);
}

static bool is_empty(const struct frame *frame)
{
    return agree(frame, &(struct frame){0});
}

/* After a call that never returns, there is padding or the next function. */
static bool follows_last_call(const struct instruction *instruction)
{
    uint32_t code = instruction->code;
    bool is_entry_hint = code == 0xd503233f || code == 0xd503245f; /* paciasp, bti c */
    bool pushes = (code & 0xffe003e0) == 0xa9a003e0;               /* stp A, B, [sp, -N]! */
    return instruction->is_call_target || code == NOP || is_entry_hint || pushes;
}

static void add_branch(struct analysis *analysis, int64_t target, const struct frame *frame)
{
    struct place place = {(uint32_t)target, *frame};
    if (target >= 0 && target < analysis->count)
        analysis->is_out_of_memory |= OP_ARRAY_APPEND(&analysis->branches, place) != 0;
}

static bool follow_path(struct analysis *analysis, struct place place)
{
    struct frame *frame = &place.frame;
    for (; place.at < analysis->count; place.at++) {
        struct instruction *instruction = &analysis->instructions[place.at];
        if (instruction->trace) {
            analysis->is_confirmed |= instruction->trace != analysis->trace;
            return agree(frame, &instruction->frame);
        }
        analysis->is_out_of_memory |= OP_ARRAY_APPEND(&analysis->traced, place.at) != 0;
        if (analysis->is_out_of_memory || !analysis->work_left || instruction->is_trampoline)
            return false;
        analysis->work_left--;
        instruction->trace = analysis->trace;
        instruction->frame = *frame;
        if (!apply(frame, instruction->code))
            return false;

        int32_t distance;
        enum flow flow = flow_of(instruction->code, &distance);
        analysis->is_confirmed |= flow == CALLS || flow == RETURNS;
        if (flow == BRANCHES || flow == JUMPS)
            add_branch(analysis, (int64_t)place.at + distance, frame);
        if (flow == RETURNS)
            return is_empty(frame);
        if (flow == CALLS && !frame->slots[LINK])
            return false;
        if (flow == JUMPS || flow == ENDS || (flow == CALLS && follows_last_call(instruction + 1)))
            break;
    }
    return true;
}

static void trace_function(struct analysis *analysis, uint32_t at)
{
    analysis->trace++;
    analysis->branches.count = analysis->traced.count = 0;
    analysis->is_confirmed = false;
    bool is_kept = follow_path(analysis, (struct place){.at = at});
    while (is_kept && analysis->branches.count)
        is_kept = follow_path(analysis, analysis->branches.items[--analysis->branches.count]);
    for (size_t i = 0; !(is_kept && analysis->is_confirmed) && i < analysis->traced.count; i++)
        analysis->instructions[analysis->traced.items[i]].trace = 0;
}

/* A signal handler returns to two instructions, which are looked up at the one before them. */
static void read_code(struct analysis *analysis, struct op_cursor code)
{
    for (uint32_t at = 0; at < analysis->count; at++) {
        struct instruction *instruction = &analysis->instructions[at];
        instruction->code = op_cursor_u32(&code);
        if (instruction->code == SET_SIGRETURN_NUMBER)
            instruction[at ? -1 : 0].is_trampoline = instruction[0].is_trampoline =
                instruction[1].is_trampoline = true;
        int32_t distance;
        if (flow_of(instruction->code, &distance) == CALLS && distance &&
            (uint64_t)((int64_t)at + distance) < analysis->count)
            instruction[distance].is_call_target = true;
    }
}

static void trace_all(struct analysis *analysis)
{
    for (uint32_t at = 0; at < analysis->count; at++)
        if (analysis->instructions[at].is_call_target && !analysis->instructions[at].trace)
            trace_function(analysis, at);
    bool may_start = true;
    for (uint32_t at = 0; at < analysis->count; at++) {
        const struct instruction *instruction = &analysis->instructions[at];
        if (may_start && !instruction->trace && instruction->code != NOP)
            trace_function(analysis, at);
        int32_t distance;
        enum flow flow = flow_of(instruction->code, &distance);
        may_start = instruction->code == NOP
                        ? may_start
                        : instruction->is_trampoline || (flow != GOES_ON && flow != BRANCHES);
    }
}

static struct op_unwind_rule rule_of(const struct frame *frame,
                                     const struct op_unwind_machine *machine)
{
    struct op_unwind_place places[OP_COUNT_OF(followed)];
    for (size_t i = 0; i < OP_COUNT_OF(followed); i++) {
        struct op_unwind_place saved = {-frame->slots[i], OP_UNWIND_SAVED, OP_UNWIND_CFA, 0};
        struct op_unwind_place unchanged = {0, OP_UNWIND_VALUE, followed[i], 0};
        places[i] = frame->slots[i] ? saved : unchanged;
    }
    struct op_unwind_rule rule =
        op_unwind_bare_frame(machine, frame->pointer ?: frame->depth, places[LINK]);
    if (frame->pointer)
        rule.cfa.base = FP;
    memcpy(rule.anchors, places, sizeof rule.anchors);
    return rule;
}

static void add_rules(const struct analysis *analysis, uint64_t offset,
                      struct op_unwind_builder *builder)
{
    for (uint32_t at = 0; at < analysis->count; at++, offset += 4) {
        const struct instruction *instruction = &analysis->instructions[at];
        if (!instruction->trace || (instruction->frame.depth < 0 && !instruction->frame.pointer))
            continue;
        struct op_unwind_rule rule = rule_of(&instruction->frame, builder->machine);
        op_unwind_builder_add(builder, offset, offset + 4, &rule);
    }
}

void op_aarch64_describe_code(const struct op_unwind_gap *gap, struct op_unwind_builder *builder)
{
    uint32_t skipped = (uint32_t)(-gap->offset % 4);
    struct op_cursor code = gap->code;
    op_cursor_bytes(&code, skipped);
    struct analysis analysis = {.count = (gap->size - OP_MIN(skipped, gap->size)) / 4};
    analysis.work_left = (uint64_t)analysis.count * WORK_PER_INSTRUCTION;
    /* The spare one lets any instruction look at the next. */
    analysis.instructions = calloc(analysis.count + 1, sizeof *analysis.instructions);
    if (analysis.instructions) {
        read_code(&analysis, code);
        trace_all(&analysis);
    }
    if (analysis.instructions && !analysis.is_out_of_memory)
        add_rules(&analysis, gap->offset + skipped, builder);
    else
        builder->status = -ENOMEM;
    free(analysis.instructions);
    OP_ARRAY_FREE(&analysis.branches);
    OP_ARRAY_FREE(&analysis.traced);
}
