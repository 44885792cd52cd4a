/*
 * The calling convention keeps this short. A function must save an anchor before it changes it, so
 * only the saves are followed, and the few instructions that can write to the stack pointer.
 */
#include "libimage/unwind/x86_frame.h"

#include "libutil/array.h"

/* A larger frame is taken for misread code. */
#define DEPTH_LIMIT (1 << 24)

static const uint8_t anchor_registers[OP_UNWIND_ANCHORS] = {OP_RBP, OP_RBX};

/* Some opcodes stand for a group of operations, and ModRM's register field chooses one. */
static unsigned operation_of(const struct op_instruction *instruction)
{
    return instruction->reg & 7;
}

enum op_x86_flow op_x86_flow_of(const struct op_instruction *instruction)
{
    switch (instruction->is_vex ? 0 : instruction->opcode) {
    case 0x70 ... 0x7f:
    case 0xe0 ... 0xe3:
    case 0x180 ... 0x18f:
        return OP_X86_BRANCHES;
    case 0xe9:
    case 0xeb:
        return OP_X86_JUMPS;
    case 0xe8: /* 32-bit code calls its next instruction to learn its own address. */
        return instruction->immediate ? OP_X86_CALLS : OP_X86_GOES_ON;
    case 0xc2:
    case 0xc3:
        return OP_X86_RETURNS;
    case 0xcc:  /* int3 */
    case 0xf4:  /* hlt */
    case 0x10b: /* ud2 */
        return OP_X86_TRAPS;
    case 0xff:
        if (operation_of(instruction) == 2)
            return OP_X86_CALLS;
        return operation_of(instruction) == 4 ? OP_X86_JUMPS_INDIRECTLY : OP_X86_GOES_ON;
    default:
        return OP_X86_GOES_ON;
    }
}

static bool lose_depth(struct op_x86_frame *frame)
{
    frame->depth = OP_X86_UNKNOWN_DEPTH;
    return frame->has_pointer;
}

/* An anchor whose slot the stack pointer has passed is back in its register. */
static bool set_depth(struct op_x86_frame *frame, int64_t depth)
{
    if (depth > DEPTH_LIMIT || depth < -DEPTH_LIMIT)
        return lose_depth(frame);
    frame->depth = (int32_t)depth;
    for (size_t i = 0; i < OP_UNWIND_ANCHORS; i++)
        if (frame->slots[i] > 0 && frame->slots[i] > depth)
            frame->slots[i] = 0;
    if (frame->cfa_slot > depth)
        frame->cfa_slot = 0;
    frame->has_pointer &= frame->slots[0] > 0;
    return true;
}

static bool grow(struct op_x86_frame *frame, int64_t bytes)
{
    return frame->depth == OP_X86_UNKNOWN_DEPTH || set_depth(frame, frame->depth + bytes);
}

static bool set_from_pointer(struct op_x86_frame *frame, int64_t offset)
{
    return frame->has_pointer && set_depth(frame, frame->slots[0] - offset);
}

/* Notes that a register is stored at `offset` from the stack pointer. */
static void store(struct op_x86_frame *frame, uint8_t number, int32_t offset)
{
    if (frame->is_realigned && number + 1 == frame->cfa_register && !frame->cfa_slot && !offset &&
        frame->depth > 0)
        frame->cfa_slot = frame->depth;
    for (size_t i = 0; i < OP_UNWIND_ANCHORS; i++)
        if (number == anchor_registers[i] && !frame->slots[i])
            frame->slots[i] = offset >= 0 && frame->depth > offset ? frame->depth - offset : -1;
}

static bool pop(struct op_x86_frame *frame, uint8_t number, int32_t word)
{
    if (number == OP_RSP)
        return lose_depth(frame);
    if (number == OP_RBP && frame->has_pointer && frame->depth == OP_X86_UNKNOWN_DEPTH)
        return set_from_pointer(frame, word);
    /* The slot is unknown if the code was not followed from where it saved the register. */
    for (size_t i = 0; i < OP_UNWIND_ANCHORS; i++)
        if (number == anchor_registers[i] && frame->slots[i] < 0)
            frame->slots[i] = 0;
    return grow(frame, -word);
}

static bool move(struct op_x86_frame *frame, uint8_t from, uint8_t to)
{
    if (to == OP_RSP)
        return from == OP_RBP && frame->has_pointer ? set_from_pointer(frame, 0)
                                                    : lose_depth(frame);
    if (to == OP_RBP && from == OP_RSP) {
        if (frame->has_pointer)
            return false;
        frame->has_pointer = frame->slots[0] > 0 && frame->slots[0] == frame->depth;
    }
    return true;
}

static bool load_address(struct op_x86_frame *frame, const struct op_instruction *instruction)
{
    bool is_plain = instruction->index == OP_NO_REGISTER;
    if (instruction->reg != OP_RSP) {
        if (is_plain && instruction->base == OP_RSP && !frame->is_realigned && !frame->slots[0] &&
            instruction->displacement == frame->depth)
            frame->cfa_register = instruction->reg + 1;
        return true;
    }
    if (is_plain && frame->is_realigned && instruction->base + 1 == frame->cfa_register) {
        *frame = (struct op_x86_frame){.slots[1] = OP_MIN(frame->slots[1], 0)};
        return set_depth(frame, -(int64_t)instruction->displacement);
    }
    if (is_plain && instruction->base == OP_RSP)
        return grow(frame, -(int64_t)instruction->displacement);
    if (is_plain && instruction->base == OP_RBP && frame->has_pointer)
        return set_from_pointer(frame, instruction->displacement);
    return lose_depth(frame);
}

static bool realign(struct op_x86_frame *frame)
{
    if (!frame->cfa_register || frame->is_realigned || frame->slots[0])
        return lose_depth(frame);
    frame->is_realigned = true;
    frame->depth = 0;
    frame->slots[1] = frame->slots[1] ? -1 : 0;
    return true;
}

static bool compute_with_constant(struct op_x86_frame *frame,
                                  const struct op_instruction *instruction)
{
    enum {
        ADD = 0,
        AND = 4,
        SUBTRACT = 5,
        COMPARE = 7
    };
    switch (operation_of(instruction)) {
    case ADD:
        return grow(frame, -(int64_t)instruction->immediate);
    case AND:
        return realign(frame);
    case SUBTRACT:
        return grow(frame, instruction->immediate);
    default:
        return operation_of(instruction) == COMPARE || lose_depth(frame);
    }
}

/* Returns the register that any other integer instruction writes a whole word to, if any. */
static uint8_t destination_of(const struct op_instruction *instruction)
{
    uint16_t opcode = instruction->opcode;
    if (opcode < 0x38 && (opcode & 5) == 1) /* add, or, adc, sbb, and, sub and xor */
        return opcode & 2 ? instruction->reg : instruction->direct;
    switch (opcode) {
    case 0x87: /* xchg */
        return instruction->reg == OP_RSP ? OP_RSP : instruction->direct;
    case 0x69: /* imul */
    case 0x6b:
    case 0x140 ... 0x14f: /* cmov */
        return instruction->reg;
    case 0x40 ... 0x4f: /* inc and dec */
    case 0x91 ... 0x97: /* xchg */
    case 0xb8 ... 0xbf: /* mov */
    case 0xc7:
    case 0xc1: /* shifts */
    case 0xd1:
    case 0xd3:
        return instruction->direct;
    default:
        return OP_NO_REGISTER;
    }
}

bool op_x86_frame_apply(struct op_x86_frame *frame, const struct op_instruction *instruction,
                        int32_t word)
{
    if (instruction->is_vex || frame->is_root)
        return true;
    switch (instruction->opcode) {
    case 0x50 ... 0x57: /* push */
        if (!grow(frame, word))
            return false;
        store(frame, instruction->direct, 0);
        return true;
    case 0x68:
    case 0x6a:
    case 0x9c:
        return grow(frame, word);
    case 0xe8:
        return instruction->immediate || grow(frame, word);
    case 0xff:
        return operation_of(instruction) != 6 || grow(frame, word);
    case 0x58 ... 0x5f: /* pop */
    case 0x8f:
    case 0x9d:
        return pop(frame, instruction->direct, word);
    case 0x81:
    case 0x83:
        return instruction->direct != OP_RSP || compute_with_constant(frame, instruction);
    case 0x89: /* mov from a register */
        if (instruction->base == OP_RSP && instruction->index == OP_NO_REGISTER &&
            (instruction->is_wide || word == 4))
            store(frame, instruction->reg, instruction->displacement);
        return move(frame, instruction->reg, instruction->direct);
    case 0x8b: /* mov to a register */
        return move(frame, instruction->direct, instruction->reg);
    case 0x8d: /* lea */
        return load_address(frame, instruction);
    case 0xc8: /* enter */
        return false;
    case 0xc9: /* leave */
        return set_from_pointer(frame, word);
    default:
        return destination_of(instruction) != OP_RSP || lose_depth(frame);
    }
}

bool op_x86_frames_agree(const struct op_x86_frame *a, const struct op_x86_frame *b)
{
    if (a->is_root || b->is_root)
        return a->is_root == b->is_root;
    if (a->is_realigned != b->is_realigned)
        return false;
    if (a->has_pointer || b->has_pointer)
        return a->has_pointer == b->has_pointer && a->slots[0] == b->slots[0];
    return a->depth == b->depth;
}

static void correct_for_realignment(const struct op_x86_frame *frame,
                                    const struct op_unwind_machine *machine,
                                    struct op_unwind_rule *rule)
{
    /* DWARF numbers the first eight registers of x86-64 in another order than their encoding. */
    static const uint8_t dwarf_numbers[] = {0, 2, 1, 3, 7, 6, 4, 5};
    uint8_t number = frame->cfa_register - 1, pointer = machine->anchors[0];
    if (machine->word_size == 8 && number < sizeof dwarf_numbers)
        number = dwarf_numbers[number];
    rule->cfa = (struct op_unwind_place){.how = OP_UNWIND_VALUE, .base = number};
    if (frame->has_pointer && frame->cfa_slot)
        rule->cfa = (struct op_unwind_place){
            .how = OP_UNWIND_SAVED, .base = pointer, .offset = frame->slots[0] - frame->cfa_slot};
    for (size_t i = 0; i < OP_UNWIND_ANCHORS; i++) {
        struct op_unwind_place *anchor = &rule->anchors[i];
        if (anchor->how != OP_UNWIND_SAVED)
            continue;
        anchor->base = frame->has_pointer ? pointer : machine->stack_pointer;
        anchor->offset += frame->has_pointer ? frame->slots[0] : frame->depth;
    }
}

struct op_unwind_rule op_x86_frame_rule(const struct op_x86_frame *frame,
                                        const struct op_unwind_machine *machine)
{
    if (frame->is_root)
        return (struct op_unwind_rule){.kind = OP_UNWIND_ROOT};
    struct op_unwind_place saved = {
        .how = OP_UNWIND_SAVED, .base = OP_UNWIND_CFA, .offset = -machine->word_size};
    struct op_unwind_rule rule =
        op_unwind_bare_frame(machine, frame->has_pointer ? frame->slots[0] : frame->depth, saved);
    if (frame->has_pointer)
        rule.cfa.base = machine->anchors[0];
    if (frame->has_cloned)
        rule.kind = OP_UNWIND_CLONED;
    for (size_t i = 0; i < OP_UNWIND_ANCHORS; i++) {
        saved.offset = -frame->slots[i];
        if (frame->slots[i])
            rule.anchors[i] = frame->slots[i] > 0 ? saved : (struct op_unwind_place){0};
    }
    if (frame->is_realigned)
        correct_for_realignment(frame, machine, &rule);
    return rule;
}
