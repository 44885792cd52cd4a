#include "libruntime/java/effect.h"

static struct op_effect make(enum op_effect_kind kind, uint8_t to, uint8_t from, int64_t offset)
{
    return (struct op_effect){.kind = kind, .to = to, .from = from, .offset = offset};
}

static struct op_effect plain(enum op_effect_kind kind, int64_t offset)
{
    return make(kind, OP_NO_REGISTER, OP_NO_REGISTER, offset);
}

static struct op_effect overwrite(uint8_t target)
{
    return plain(target == OP_RSP ? OP_EFFECT_LOSE_SP : OP_EFFECT_NONE, 0);
}

/* Takes the instructions that work on whole registers. No others are used on the stack pointer. */
static struct op_effect effect_on_data(const struct op_instruction *in)
{
    bool is_direct = in->direct != OP_NO_REGISTER;
    bool is_simple = in->base < OP_RIP && in->index == OP_NO_REGISTER;
    unsigned operation = in->reg & 7;
    switch (in->opcode) {
    case 0x89: /* mov */
        if (is_direct)
            return make(OP_EFFECT_MOVE, in->direct, in->reg, 0);
        return make(is_simple ? OP_EFFECT_STORE : OP_EFFECT_NONE, in->base, in->reg,
                    in->displacement);
    case 0x8b: /* mov */
        if (is_direct)
            return make(OP_EFFECT_MOVE, in->reg, in->direct, 0);
        return is_simple ? make(OP_EFFECT_LOAD, in->reg, in->base, in->displacement)
                         : overwrite(in->reg);
    case 0x8d: /* lea */
        return is_simple ? make(OP_EFFECT_MOVE, in->reg, in->base, in->displacement)
                         : overwrite(in->reg);
    case 0x81:
    case 0x83:
        if (is_direct && (operation == 0 || operation == 5)) /* add, sub */
            return make(OP_EFFECT_MOVE, in->direct, in->direct,
                        operation ? -(int64_t)in->immediate : in->immediate);
        return overwrite(operation == 7 /* cmp */ ? OP_NO_REGISTER : in->direct);
    case 0x01: /* add, and, sub */
    case 0x21:
    case 0x29:
        return overwrite(in->direct);
    case 0x03:
    case 0x23:
    case 0x2b:
        return overwrite(in->reg);
    default:
        return plain(OP_EFFECT_NONE, 0);
    }
}

static struct op_effect classify(const struct op_instruction *in)
{
    unsigned operation = in->reg & 7;
    switch (in->opcode) {
    case 0x50 ... 0x57:
    case 0x68:
    case 0x6a:
    case 0x9c:
        return make(OP_EFFECT_PUSH, OP_NO_REGISTER, in->direct, 0);
    case 0x58 ... 0x5f:
    case 0x8f:
    case 0x9d:
        return make(OP_EFFECT_POP, in->direct, OP_NO_REGISTER, 0);
    case 0x70 ... 0x7f:
    case 0x180 ... 0x18f:
        return plain(OP_EFFECT_BRANCH, in->immediate);
    case 0xe9:
    case 0xeb:
        return plain(OP_EFFECT_JUMP, in->immediate);
    case 0xe8:
        return plain(OP_EFFECT_CALL, 0);
    case 0xc3:
        return plain(OP_EFFECT_RETURN, 0);
    case 0xc9:
        return plain(OP_EFFECT_LEAVE, 0);
    case 0xcc:
    case 0xf4:
    case 0x10b:
        return plain(OP_EFFECT_HALT, 0);
    case 0xff:
        return make(operation == 2   ? OP_EFFECT_CALL
                    : operation == 4 ? OP_EFFECT_INDIRECT_JUMP
                    : operation == 6 ? OP_EFFECT_PUSH
                                     : OP_EFFECT_NONE,
                    OP_NO_REGISTER, in->direct, 0);
    default:
        return in->is_wide ? effect_on_data(in) : plain(OP_EFFECT_NONE, 0);
    }
}

struct op_effect op_effect_of(const uint8_t *code, const uint8_t *end)
{
    struct op_instruction instruction;
    if (!op_decode_instruction(code, end, &instruction))
        return (struct op_effect){.kind = OP_EFFECT_HALT, .size = 1};
    struct op_effect effect =
        instruction.is_vex ? plain(OP_EFFECT_NONE, 0) : classify(&instruction);
    effect.size = (size_t)(instruction.next - code);
    return effect;
}

bool op_ends_in_call(const uint8_t *code, size_t size)
{
    return (size >= 5 && code[size - 5] == 0xe8) ||
           (size >= 2 && code[size - 2] == 0xff && code[size - 1] >> 3 == 0xd0 >> 3);
}
