/*
 * The stub is run on paper, from the sampled instruction to its exit, with each value kept as a sum
 * of an unknown term and a constant. At the exit the return address is on top of the stack, and the
 * terms say where it was at the start. Every path gives the same answer, so any will do.
 *
 * Only moves, additions, pushes and pops are carried out. A register that another instruction
 * changes keeps a stale value here. That does no harm: no stub computes its return address, its
 * stack pointer or its caller's rbp from such a result.
 */
#include "libruntime/java/stub_rule.h"

#include "libruntime/java/effect.h"
#include "libutil/array.h"

enum {
    REGISTER_COUNT = 16,
    /* Past one of these limits no rule is found, and the stack is truncated. */
    TERM_LIMIT = 512,
    SLOT_LIMIT = 512,
    INSTRUCTION_LIMIT = 50000,
    PATH_LIMIT = 8,
    /* The terms before this one are the registers at the start. It stands for any other value. */
    ANYTHING = REGISTER_COUNT,
};

struct value {
    unsigned term;
    int64_t addend;
};

struct machine {
    struct value registers[REGISTER_COUNT];
    /* For each term after ANYTHING, the address that it was loaded from, or ANYTHING. */
    struct value sources[TERM_LIMIT];
    struct slot {
        struct value address, content;
    } slots[SLOT_LIMIT];
    unsigned term_count, slot_count;
    bool is_full;
};

static const struct value anything = {ANYTHING, 0};

static struct value plus(struct value value, int64_t addend)
{
    return (struct value){value.term, value.addend + addend};
}

static struct value new_term(struct machine *machine, struct value source)
{
    machine->is_full |= machine->term_count == TERM_LIMIT;
    if (machine->is_full)
        return anything;
    machine->sources[machine->term_count] = source;
    return (struct value){machine->term_count++, 0};
}

static struct slot *find_slot(struct machine *machine, struct value address)
{
    for (struct slot *slot = machine->slots; slot < machine->slots + machine->slot_count; slot++) {
        if (slot->address.term == address.term && slot->address.addend == address.addend)
            return slot;
    }
    return NULL;
}

static void store(struct machine *machine, struct value address, struct value content)
{
    struct slot *slot = find_slot(machine, address);
    if (!slot && machine->slot_count < SLOT_LIMIT)
        slot = &machine->slots[machine->slot_count++];
    if (slot)
        *slot = (struct slot){address, content};
    machine->is_full |= !slot;
}

static struct value load(struct machine *machine, struct value address)
{
    const struct slot *slot = find_slot(machine, address);
    if (slot || address.term == ANYTHING)
        return slot ? slot->content : anything;
    struct value content = new_term(machine, address);
    store(machine, address, content);
    return content;
}

static void pop(struct machine *machine, unsigned target)
{
    struct value content = load(machine, machine->registers[OP_RSP]);
    machine->registers[OP_RSP].addend += 8;
    if (target < REGISTER_COUNT)
        machine->registers[target] = content;
}

static bool points_into_stack(unsigned number)
{
    return number == OP_RSP || number == OP_RBP;
}

static void execute(struct machine *machine, const struct op_effect *effect)
{
    struct value *registers = machine->registers;
    struct value from = effect->from < REGISTER_COUNT ? registers[effect->from] : anything;
    switch (effect->kind) {
    case OP_EFFECT_MOVE:
        registers[effect->to] = plus(from, effect->offset);
        break;
    case OP_EFFECT_LOAD:
        registers[effect->to] =
            points_into_stack(effect->from) ? load(machine, plus(from, effect->offset)) : anything;
        break;
    case OP_EFFECT_STORE:
        if (points_into_stack(effect->to))
            store(machine, plus(registers[effect->to], effect->offset), from);
        break;
    case OP_EFFECT_LOSE_SP:
        registers[OP_RSP] = new_term(machine, anything);
        break;
    case OP_EFFECT_PUSH:
        registers[OP_RSP].addend -= 8;
        store(machine, registers[OP_RSP], from);
        break;
    case OP_EFFECT_LEAVE:
        registers[OP_RSP] = registers[OP_RBP];
        pop(machine, OP_RBP);
        break;
    case OP_EFFECT_POP:
        pop(machine, effect->to);
        break;
    default:
        break;
    }
}

struct search {
    const uint8_t *code;
    size_t size;
    /* A branch is taken every second time. That leads out of any loop that has a way out. */
    uint8_t *takes_branch;
    unsigned instructions;
    struct machine machine;
};

/* Runs from `offset` until the code is left, and returns the instruction that leaves it. */
static struct op_effect run(struct search *search, size_t offset)
{
    struct machine *machine = &search->machine;
    for (unsigned i = 0; i < REGISTER_COUNT; i++)
        machine->registers[i] = (struct value){i, 0};
    machine->term_count = ANYTHING + 1;
    machine->slot_count = 0;
    machine->is_full = false;
    while (offset < search->size && search->instructions++ < INSTRUCTION_LIMIT) {
        struct op_effect effect = op_effect_of(search->code + offset, search->code + search->size);
        if (effect.kind == OP_EFFECT_BRANCH && search->takes_branch[offset]++ % 2)
            effect.kind = OP_EFFECT_JUMP;
        execute(machine, &effect);
        offset += effect.size + (effect.kind == OP_EFFECT_JUMP ? (size_t)effect.offset : 0);
        if (effect.kind > OP_EFFECT_JUMP ||
            (effect.kind == OP_EFFECT_JUMP && offset >= search->size))
            return effect;
    }
    return (struct op_effect){.kind = OP_EFFECT_HALT};
}

static struct op_unwind_place make_place(enum op_unwind_how how, uint8_t base, int64_t offset)
{
    if (offset != (int32_t)offset)
        return (struct op_unwind_place){0};
    return (struct op_unwind_place){.how = (uint8_t)how, .base = base, .offset = (int32_t)offset};
}

/* Says where a value is at the start, given the caller's stack pointer. */
static struct op_unwind_place place_of(const struct machine *machine, struct value value,
                                       struct value cfa)
{
    if (value.term < REGISTER_COUNT)
        return make_place(OP_UNWIND_VALUE, op_dwarf_register(value.term), value.addend);
    struct value source =
        value.term == ANYTHING || value.addend ? anything : machine->sources[value.term];
    if (source.term < REGISTER_COUNT)
        return make_place(OP_UNWIND_SAVED, op_dwarf_register(source.term), source.addend);
    if (source.term != ANYTHING && source.term == cfa.term)
        return make_place(OP_UNWIND_SAVED, OP_UNWIND_CFA, source.addend - cfa.addend);
    return (struct op_unwind_place){0};
}

/* An adapter moves the stack pointer, and leaves the return address in a new place. */
static struct value find_cfa_in_adapter(const struct machine *machine, const struct op_effect *exit,
                                        struct value usual)
{
    /* It jumps through rcx to the interpreter, which takes the caller's stack pointer in r13. */
    if (exit->kind == OP_EFFECT_INDIRECT_JUMP && exit->from == OP_RCX)
        return machine->registers[OP_R13];
    /* It jumps through r11 to compiled code. The caller is then found by its rbp alone. */
    if (exit->kind == OP_EFFECT_INDIRECT_JUMP && exit->from == OP_R11)
        return (struct value){OP_RSP, 8};
    return usual;
}

static bool make_rule(struct machine *machine, struct value cfa, struct op_unwind_rule *rule)
{
    struct value pc = load(machine, machine->registers[OP_RSP]);
    bool is_loaded = cfa.term >= REGISTER_COUNT;
    *rule = op_hotspot_rule(
        place_of(machine, is_loaded ? (struct value){cfa.term, 0} : cfa, anything),
        place_of(machine, pc, cfa), place_of(machine, machine->registers[OP_RBP], cfa));
    rule->cfa_addend = is_loaded ? (int32_t)cfa.addend : 0;
    return !machine->is_full && rule->cfa.how && rule->return_address.how;
}

enum op_hotspot_exit op_hotspot_find_stub_rule(const uint8_t *code, size_t size, size_t offset,
                                               bool is_adapter, struct op_unwind_rule *rule)
{
    struct search search = {.code = code, .size = size, .takes_branch = calloc(size, 1)};
    enum op_hotspot_exit best = OP_HOTSPOT_NO_EXIT;
    for (unsigned path = 0; search.takes_branch && path < PATH_LIMIT && best != OP_HOTSPOT_RETURNS;
         path++) {
        struct op_effect exit = run(&search, offset);
        struct value cfa = plus(search.machine.registers[OP_RSP], 8);
        if (is_adapter)
            cfa = find_cfa_in_adapter(&search.machine, &exit, cfa);
        enum op_hotspot_exit kind =
            exit.kind == OP_EFFECT_RETURN ? OP_HOTSPOT_RETURNS : OP_HOTSPOT_JUMPS;
        struct op_unwind_rule found;
        if (exit.kind != OP_EFFECT_HALT && kind > best && make_rule(&search.machine, cfa, &found)) {
            *rule = found;
            best = kind;
        }
    }
    free(search.takes_branch);
    return best;
}
