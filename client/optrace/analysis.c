#include "client/optrace/analysis.h"

#include <stddef.h>

/* These bound the search for a read of the return address. Past them, none is assumed. */
#define TAIL_CALLS_FOLLOWED 2
#define MAX_BLIND_STEPS 1000      /* instructions of a function without unwind data */
#define MAX_BLIND_FRAME (1 << 20) /* keeps the sum of such a function's stack growth in range */
/* A function with more branches is taken to keep the address, so its load is not redirected. */
#define MAX_PATHS 512

#define BIT(reg) (UINT32_C(1) << (reg))
#define ARGUMENTS (BIT(OP_RDI) | BIT(OP_RSI) | BIT(OP_RDX) | BIT(OP_RCX) | BIT(OP_R8) | BIT(OP_R9))
#define SCRATCH (ARGUMENTS | BIT(OP_RAX) | BIT(OP_R10) | BIT(OP_R11))

enum {
    SUB_TO_RM = 0x29,
    XOR_TO_RM = 0x31,
    XOR_TO_REG = 0x33,
    PUSH = 0x50,
    POP = 0x58,
    MOVSXD = 0x63,
    ARITHMETIC_BYTE = 0x83,
    MOV_TO_RM = 0x89,
    MOV_TO_REG = 0x8b,
    LEA = 0x8d,
    NOP = 0x90,
    MOV_IMMEDIATE = 0xb8,
    RET = 0xc3,
    MOV_IMMEDIATE_TO_RM = 0xc7,
    INT3 = 0xcc,
    CALL = 0xe8,
    JMP = 0xe9,
    JMP_SHORT = 0xeb,
    INDIRECT = 0xff,
    UD2 = 0x10b,
};

static bool is_jump(const struct op_instruction *instruction)
{
    return instruction->opcode == JMP || instruction->opcode == JMP_SHORT;
}

static bool is_branch(const struct op_instruction *instruction)
{
    return (instruction->opcode & ~15) == 0x70 || (instruction->opcode & ~15) == 0x180;
}

static bool is_indirect_call(const struct op_instruction *instruction)
{
    return instruction->opcode == INDIRECT && (instruction->reg & 7) == 2;
}

static bool is_indirect_jump(const struct op_instruction *instruction)
{
    return instruction->opcode == INDIRECT && (instruction->reg & 7) == 4;
}

static bool is_hint(const struct op_instruction *instruction)
{
    return (instruction->opcode == NOP && instruction->direct == OP_RAX) ||
           (instruction->opcode & ~7) == 0x118;
}

static bool fetches_return_address(const struct op_instruction *instruction,
                                   struct op_frame_rule rule)
{
    if (rule.base == OP_NO_REGISTER)
        return false;
    /* Probes and fences touch the slot too, but do not use its value. */
    bool is_push = instruction->opcode == INDIRECT && (instruction->reg & 7) == 6;
    bool is_comparison = (instruction->opcode | 2) == 0x3b;
    bool is_read = is_push || (instruction->is_wide && !instruction->is_vex &&
                               (instruction->opcode == MOV_TO_REG || is_comparison));
    return is_read && instruction->base == rule.base && instruction->index == OP_NO_REGISTER &&
           instruction->displacement == rule.offset - 8;
}

/* Returns the bytes that an instruction adds to the frame. */
static int32_t stack_growth(const struct op_instruction *instruction)
{
    if ((instruction->opcode & ~15) == PUSH)
        return instruction->opcode < POP ? 8 : -8;
    if ((instruction->opcode | 2) != ARITHMETIC_BYTE || instruction->direct != OP_RSP)
        return 0;
    unsigned operation = instruction->reg & 7;
    return operation == 5 ? instruction->immediate : operation == 0 ? -instruction->immediate : 0;
}

/* For code without unwind data: follows one path up to a return, tracking the frame's size. */
static bool first_path_reads_return_address(const struct op_code *segment, const uint8_t *code)
{
    struct op_frame_rule stack = {8, OP_RSP}, frame = {0, OP_NO_REGISTER};
    struct op_instruction instruction;
    for (int steps = 0; steps < MAX_BLIND_STEPS; steps++) {
        if (code < segment->start || !op_decode_instruction(code, segment->end, &instruction) ||
            instruction.opcode == RET || is_indirect_jump(&instruction))
            return false;
        if (fetches_return_address(&instruction, stack) ||
            fetches_return_address(&instruction, frame))
            return true;
        stack.offset += stack_growth(&instruction) % MAX_BLIND_FRAME;
        if (instruction.opcode == MOV_TO_RM && instruction.reg == OP_RSP &&
            instruction.direct == OP_RBP)
            frame = (struct op_frame_rule){stack.offset, OP_RBP};
        code = instruction.next + (is_jump(&instruction) ? instruction.immediate : 0);
    }
    return false;
}

static bool reads_return_address(const struct op_code *segment, const uint8_t *code,
                                 unsigned tail_calls)
{
    struct op_code_range range;
    if (!op_find_code_range(segment->layout, code, &range))
        return first_path_reads_return_address(segment, code);
    struct op_instruction instruction;
    for (; op_decode_instruction(code, range.end, &instruction); code = instruction.next) {
        struct op_frame_rule rule = op_frame_rule_at(&range, code);
        if (fetches_return_address(&instruction, rule))
            return true;
        const uint8_t *target = instruction.next + instruction.immediate;
        if (tail_calls && is_jump(&instruction) && (target < range.start || target >= range.end) &&
            reads_return_address(segment, target, tail_calls - 1))
            return true;
    }
    return false;
}

bool op_reads_return_address(const struct op_code *segment, const uint8_t *function)
{
    return reads_return_address(segment, function, TAIL_CALLS_FOLLOWED);
}

/* The general registers that an instruction uses, as bit sets. In doubt, one counts as read. */
struct effect {
    uint32_t reads, overwrites;
};

static struct effect one_byte_effect(const struct op_instruction *instruction)
{
    unsigned opcode = instruction->opcode;
    uint32_t reg = BIT(instruction->reg), direct = BIT(instruction->direct);
    if (opcode == MOV_TO_REG || opcode == LEA || opcode == MOVSXD || (opcode | 2) == 0x6b)
        return (struct effect){direct, reg};
    if (opcode == MOV_TO_RM || opcode == 0x88)
        return (struct effect){reg, direct};
    if ((opcode & ~7) == POP || (opcode & ~15) == (MOV_IMMEDIATE & ~15) ||
        opcode == MOV_IMMEDIATE_TO_RM)
        return (struct effect){0, direct};
    if ((opcode == XOR_TO_RM || opcode == XOR_TO_REG || opcode == SUB_TO_RM) && reg == direct)
        return (struct effect){0, reg};
    if (opcode >= 0xd8 && opcode <= 0xdf) /* x87 */
        return (struct effect){0};
    if ((opcode & ~3) == 0x80 || opcode >= 0xc0) /* `reg` is part of the opcode */
        return (struct effect){direct, 0};
    bool implies_rax = (opcode < 0x40 && (opcode & 6) == 4) || (opcode >= 0x90 && opcode <= 0xaf);
    return (struct effect){reg | direct | (implies_rax ? BIT(OP_RAX) : 0), 0};
}

static struct effect escaped_effect(const struct op_instruction *instruction)
{
    unsigned opcode = instruction->opcode;
    uint32_t reg = BIT(instruction->reg), direct = BIT(instruction->direct);
    if ((opcode | 9) == 0x1bf) /* movzx, movsx */
        return (struct effect){direct, reg};
    if ((opcode & ~15) == 0x190) /* setcc */
        return (struct effect){0, direct};
    if (opcode == 0x1d7 || opcode == 0x150 || (opcode | 1) == 0x12d) /* from a vector */
        return (struct effect){0, reg};
    if (opcode == 0x16e || opcode == 0x12a || opcode == 0x322 || opcode == 0x27c) /* to one */
        return (struct effect){direct, 0};
    bool is_integer = (opcode & ~15) == 0x140 || (opcode >= 0x1a3 && opcode <= 0x1c1);
    return (struct effect){is_integer ? reg | direct : 0, 0};
}

/* Follows a value through a function's branches. A path is a place and the registers holding it. */
struct walk {
    const struct op_code_range *function;
    struct path {
        const uint8_t *code;
        uint32_t holders;
    } paths[MAX_PATHS];
    size_t count;
    bool is_called;
};

static bool add_path(struct walk *walk, const uint8_t *code, uint32_t holders)
{
    if (code < walk->function->start || code >= walk->function->end)
        return !(holders & ARGUMENTS); /* a tail call, or a part that was moved out as cold */
    for (size_t i = 0; i < walk->count; i++) {
        if (walk->paths[i].code == code && !(holders & ~walk->paths[i].holders))
            return true;
    }
    if (walk->count == MAX_PATHS)
        return false;
    walk->paths[walk->count++] = (struct path){code, holders};
    return true;
}

/* Steps over an instruction that does not branch. Returns false if it uses the value. */
static bool track(const struct op_instruction *instruction, uint32_t *holders)
{
    if (is_hint(instruction))
        return true;
    struct effect effect =
        instruction->opcode < 0x100 ? one_byte_effect(instruction) : escaped_effect(instruction);
    bool is_copy = (instruction->opcode | 2) == MOV_TO_REG && instruction->is_wide &&
                   instruction->direct != OP_NO_REGISTER;
    if (is_copy && effect.reads & *holders) {
        *holders |= effect.overwrites;
        return true;
    }
    if ((effect.reads | BIT(instruction->base) | BIT(instruction->index)) & *holders)
        return false;
    *holders &= ~effect.overwrites;
    return true;
}

/* Returns false if the value is used for anything but a call. */
static bool follow(struct walk *walk, struct path path)
{
    struct op_instruction instruction;
    for (; path.holders && path.code < walk->function->end; path.code = instruction.next) {
        if (!op_decode_instruction(path.code, walk->function->end, &instruction))
            return false;
        bool is_indirect = is_indirect_call(&instruction) || is_indirect_jump(&instruction);
        if (is_indirect || instruction.opcode == CALL) {
            uint32_t callee = BIT(instruction.direct) & path.holders;
            walk->is_called |= callee != 0;
            if (path.holders & ARGUMENTS & ~callee)
                return false;
            /* A switch's cases are taken to follow its jump. */
            if (is_indirect_jump(&instruction) && callee)
                return true;
            path.holders &= ~SCRATCH;
        } else if (is_jump(&instruction) || is_branch(&instruction)) {
            if (!add_path(walk, instruction.next + instruction.immediate, path.holders))
                return false;
            /* Ending the path here lets the others find that they have joined it. */
            return is_jump(&instruction) || add_path(walk, instruction.next, path.holders);
        } else if (instruction.opcode == RET) {
            return !(path.holders & (BIT(OP_RAX) | BIT(OP_RDX)));
        } else if (instruction.opcode == UD2 || instruction.opcode == INT3) {
            return true;
        } else if (!track(&instruction, &path.holders)) {
            return false;
        }
    }
    return true;
}

bool op_is_only_called(const struct op_code_range *function, const struct op_instruction *load)
{
    struct walk walk;
    walk.function = function;
    walk.is_called = false;
    walk.paths[0] = (struct path){load->next, BIT(load->reg)};
    walk.count = 1;
    for (size_t i = 0; i < walk.count; i++) {
        if (!follow(&walk, walk.paths[i]))
            return false;
    }
    return walk.is_called;
}
