#include "libimage/unwind/walk.h"

#include "libutil/array.h"
#include "libutil/cursor.h"

#define BIT(number) (UINT64_C(1) << (number))
/* A frame pointer further than this from the stack pointer is taken for some other number. */
#define FRAME_SIZE_LIMIT (1u << 20)
/* The kernel copies less than this of a stack, whatever is asked for. */
#define LARGEST_COPY (64u << 10)

bool op_unwind_begin(struct op_unwind_walk *walk, const struct op_unwind_machine *machine,
                     uint64_t mask, const uint64_t *values, const void *stack, size_t stack_size)
{
    if (!(mask & BIT(machine->perf_pc)) ||
        !(mask & BIT(machine->perf_registers[machine->stack_pointer])))
        return false;
    uint64_t word_mask = machine->word_size == 8 ? UINT64_MAX : UINT32_MAX;
    uint64_t by_number[64];
    for (uint64_t left = mask; left; left &= left - 1)
        by_number[__builtin_ctzll(left)] = *values++ & word_mask;

    *walk = (struct op_unwind_walk){
        .machine = machine, .stack = stack, .pc = by_number[machine->perf_pc], .interrupted = true};
    walk->code_mask = machine->find_code_mask ? machine->find_code_mask() : word_mask;
    for (size_t i = 0; i < machine->register_count; i++) {
        if (mask & BIT(machine->perf_registers[i])) {
            walk->registers[i] = by_number[machine->perf_registers[i]];
            walk->known |= BIT(i);
        }
    }
    walk->chain_record = walk->registers[machine->anchors[0]];
    walk->floor = walk->stack_start = walk->registers[machine->stack_pointer];
    walk->stack_end = walk->stack_start + OP_MIN(stack_size, UINT64_MAX - walk->stack_start);
    return true;
}

/* Returns the copy from `address` up, or no bytes if that is behind the walk or not copied. */
static inline struct op_cursor stack_from(const struct op_unwind_walk *walk, uint64_t address)
{
    if (address < walk->floor || address >= walk->stack_end || walk->is_below_copy)
        return op_cursor_over(NULL, 0);
    return op_cursor_over(walk->stack + (address - walk->stack_start), walk->stack_end - address);
}

static inline bool load(const struct op_unwind_walk *walk, uint64_t address, uint64_t *value)
{
    struct op_cursor stack = stack_from(walk, address);
    *value = walk->machine->word_size == 8 ? op_cursor_u64(&stack) : op_cursor_u32(&stack);
    return !stack.failed;
}

static inline bool is_known(const struct op_unwind_walk *walk, unsigned number)
{
    return walk->known >> number & 1;
}

static inline uint64_t address_of(const struct op_unwind_walk *walk,
                                  const struct op_unwind_place *place)
{
    return walk->registers[place->base] + (uint64_t)(int64_t)place->offset;
}

/* Yields OP_UNWIND_STEPPED if the value is found. */
static inline enum op_unwind_outcome evaluate(const struct op_unwind_walk *walk,
                                              const struct op_unwind_place *place, uint64_t *value)
{
    if (place->how == OP_UNWIND_UNKNOWN || !is_known(walk, place->base))
        return OP_UNWIND_STUCK;
    *value = address_of(walk, place);
    if (place->how == OP_UNWIND_VALUE)
        return OP_UNWIND_STEPPED;
    if (place->how == OP_UNWIND_INDEXED) {
        if (!is_known(walk, place->index))
            return OP_UNWIND_STUCK;
        *value += 8 * walk->registers[place->index];
    }
    if (*value < walk->floor)
        return OP_UNWIND_BAD_FRAME;
    return load(walk, *value, value) ? OP_UNWIND_STEPPED : OP_UNWIND_OUT_OF_STACK;
}

/*
 * Compilers do not say that an epilogue has popped a register. Its slot is then below the stack
 * pointer or, if the slot is given by that very register, in some other frame.
 */
static inline bool find_anchor(const struct op_unwind_walk *walk,
                               const struct op_unwind_place *place, unsigned number,
                               uint64_t *value)
{
    if (walk->interrupted && place->how == OP_UNWIND_SAVED && is_known(walk, place->base)) {
        uint64_t slot = address_of(walk, place);
        if (slot < walk->floor ||
            (place->base == number && slot >= walk->registers[OP_UNWIND_CFA])) {
            *value = walk->registers[number];
            return is_known(walk, number);
        }
    }
    return evaluate(walk, place, value) == OP_UNWIND_STEPPED;
}

/*
 * A handler may run on an alternate signal stack. The frame that it interrupted then lies below the
 * copy or far above it, and only the kernel's chain of frame pointers can lead further.
 */
static void resume_interrupted(struct op_unwind_walk *walk)
{
    uint64_t sp = walk->registers[walk->machine->stack_pointer];
    walk->left_stack |= sp <= walk->floor || sp - walk->floor >= LARGEST_COPY;
    walk->is_below_copy |= sp <= walk->floor;
    walk->floor = sp;
    walk->interrupted = true;
    walk->chained = false;
}

static bool step_by_signal_context(struct op_unwind_walk *walk)
{
    const struct op_unwind_machine *machine = walk->machine;
    if (!machine->read_signal_context || !is_known(walk, machine->stack_pointer) ||
        !machine->read_signal_context(stack_from(walk, walk->floor), walk->floor, walk->registers,
                                      &walk->pc))
        return false;
    walk->known = BIT(machine->register_count) - 1;
    resume_interrupted(walk);
    return true;
}

static enum op_unwind_outcome step_by_frame_pointer(struct op_unwind_walk *walk)
{
    const struct op_unwind_machine *machine = walk->machine;
    const unsigned fp = machine->anchors[0], word = machine->word_size;
    uint64_t record = walk->registers[fp], next, pc;
    if (!is_known(walk, fp))
        return OP_UNWIND_STUCK;
    /* Zero ends a chain of frame pointers, but proves nothing unless we came by that chain. */
    if (!record && walk->chained)
        return OP_UNWIND_COMPLETE;
    if (record % word || record < walk->floor || record - walk->floor > FRAME_SIZE_LIMIT)
        return OP_UNWIND_STUCK;
    if (!load(walk, record, &next) || !load(walk, record + word, &pc))
        return OP_UNWIND_OUT_OF_STACK;
    if (!pc)
        return !next && walk->chained ? OP_UNWIND_COMPLETE : OP_UNWIND_STUCK;

    walk->pc = pc & walk->code_mask;
    walk->registers[fp] = next;
    walk->floor = walk->registers[machine->stack_pointer] = record + 2 * word;
    walk->known = BIT(fp) | (machine->has_link_register ? 0 : BIT(machine->stack_pointer));
    walk->interrupted = false;
    walk->chained = true;
    return OP_UNWIND_STEPPED;
}

static inline enum op_unwind_outcome step_by_rule(struct op_unwind_walk *walk,
                                                  const struct op_unwind_rule *rule)
{
    const struct op_unwind_machine *machine = walk->machine;
    uint64_t cfa, pc;
    walk->known &= ~BIT(OP_UNWIND_CFA);
    enum op_unwind_outcome outcome = evaluate(walk, &rule->cfa, &cfa);
    if (outcome != OP_UNWIND_STEPPED)
        return outcome;
    cfa += (uint64_t)(int64_t)rule->cfa_addend;
    walk->registers[OP_UNWIND_CFA] = cfa;
    walk->known |= BIT(OP_UNWIND_CFA);

    /* Only an interrupted function can have an empty frame, with its return address elsewhere. */
    bool is_signal = rule->kind == OP_UNWIND_SIGNAL;
    if (!is_signal && (cfa < walk->floor || (cfa == walk->floor && !walk->interrupted)))
        return OP_UNWIND_BAD_FRAME;
    if (rule->return_address.how != OP_UNWIND_SAVED && (is_signal || !walk->interrupted))
        return OP_UNWIND_BAD_FRAME;
    outcome = evaluate(walk, &rule->return_address, &pc);
    if (outcome != OP_UNWIND_STEPPED)
        return outcome;

    uint64_t anchors[OP_UNWIND_ANCHORS] = {0}, known = BIT(machine->stack_pointer);
    for (size_t i = 0; i < OP_UNWIND_ANCHORS; i++)
        if (find_anchor(walk, &rule->anchors[i], machine->anchors[i], &anchors[i]))
            known |= BIT(machine->anchors[i]);
    for (size_t i = 0; i < OP_UNWIND_ANCHORS; i++)
        walk->registers[machine->anchors[i]] = anchors[i];
    walk->registers[machine->stack_pointer] = cfa;
    walk->known = known;
    walk->pc = pc & walk->code_mask;
    if (is_signal) {
        resume_interrupted(walk);
    } else {
        walk->floor = cfa;
        walk->interrupted = walk->chained = false;
    }
    return OP_UNWIND_STEPPED;
}

/* The caller's stack is usually not in the copy, and then the kernel's chain has to take over. */
static enum op_unwind_outcome step_to_other_stack(struct op_unwind_walk *walk)
{
    if (step_by_frame_pointer(walk) == OP_UNWIND_STEPPED)
        return OP_UNWIND_STEPPED;
    walk->left_stack = true;
    return OP_UNWIND_OUT_OF_STACK;
}

static inline enum op_unwind_outcome step_in_copy(struct op_unwind_walk *walk,
                                                  const struct op_unwind_rule *rule)
{
    if (rule->kind == OP_UNWIND_SWITCHES)
        return step_to_other_stack(walk);
    bool has_returned = !walk->interrupted;
    if (rule->kind != OP_UNWIND_CALLED && rule->kind != OP_UNWIND_LINKED &&
        step_by_signal_context(walk)) {
        walk->was_planted = has_returned;
        return OP_UNWIND_STEPPED;
    }
    if (rule->kind == OP_UNWIND_OPAQUE)
        return OP_UNWIND_STUCK;
    /* With a link register, a step by frame pointer loses the stack pointer for good. */
    if (rule->kind == OP_UNWIND_NO_RULE ||
        (!is_known(walk, walk->machine->stack_pointer) && !is_known(walk, rule->cfa.base)))
        return step_by_frame_pointer(walk);
    return step_by_rule(walk, rule);
}

/* A frame record is the saved frame pointer and the return address, which the kernel follows. */
static bool keeps_frame_record(const struct op_unwind_walk *walk, const struct op_unwind_rule *rule)
{
    const struct op_unwind_machine *machine = walk->machine;
    const struct op_unwind_place *cfa = &rule->cfa, *saved = &rule->anchors[0];
    if (rule->kind != OP_UNWIND_CALLED)
        return rule->kind == OP_UNWIND_NO_RULE || rule->kind == OP_UNWIND_LINKED ||
               rule->kind == OP_UNWIND_SWITCHES;
    if (cfa->how != OP_UNWIND_VALUE || saved->how != OP_UNWIND_SAVED ||
        saved->base != OP_UNWIND_CFA)
        return false;
    if (cfa->base == machine->anchors[0])
        return (int64_t)cfa->offset + saved->offset == 0;
    /* For AArch64, gcc describes a frame by the stack pointer even if it has a record. That shows
     * as a pair of saved registers, at which the frame pointer must point where we can tell. */
    return machine->has_link_register && rule->return_address.how == OP_UNWIND_SAVED &&
           rule->return_address.offset == (int64_t)saved->offset + machine->word_size &&
           (walk->beyond_copy || walk->registers[machine->anchors[0]] == address_of(walk, saved));
}

/* Retraces the kernel's steps through the copy, to see whether it came by this frame's record. */
static bool join_chain(struct op_unwind_walk *walk)
{
    const unsigned fp = walk->machine->anchors[0], word = walk->machine->word_size;
    struct op_unwind_walk whole = *walk;
    whole.floor = whole.stack_start;
    whole.is_below_copy = false;
    size_t passed = 0;
    for (uint64_t record = walk->chain_record, pc; record != walk->registers[fp]; passed++)
        if (passed == walk->chain_length || !load(&whole, record + word, &pc) ||
            (pc ^ walk->chain[passed]) & walk->code_mask || !load(&whole, record, &record))
            return false;
    if (!is_known(walk, fp) || passed == walk->chain_length)
        return false;
    walk->chain += passed;
    walk->chain_length -= passed;
    walk->beyond_copy = true;
    return true;
}

enum op_unwind_outcome op_unwind_step(struct op_unwind_walk *walk,
                                      const struct op_unwind_rule *rule)
{
    walk->was_planted = rule->kind == OP_UNWIND_BEFORE_ROOT && !walk->interrupted;
    if (rule->kind == OP_UNWIND_ROOT || walk->was_planted ||
        (rule->kind == OP_UNWIND_CLONED && is_known(walk, 0) && !walk->registers[0]))
        return OP_UNWIND_COMPLETE;
    if (walk->interrupted && walk->machine->is_new_thread &&
        walk->machine->is_new_thread(walk->registers))
        return OP_UNWIND_COMPLETE;
    if (!walk->beyond_copy) {
        enum op_unwind_outcome outcome = step_in_copy(walk, rule);
        if (outcome != OP_UNWIND_OUT_OF_STACK)
            return outcome;
    }
    if (!walk->chain_length || !keeps_frame_record(walk, rule) ||
        (!walk->beyond_copy && !join_chain(walk)))
        return walk->left_stack ? OP_UNWIND_OTHER_STACK : OP_UNWIND_OUT_OF_STACK;
    walk->pc = *walk->chain++ & walk->code_mask;
    walk->chain_length--;
    walk->interrupted = false;
    return OP_UNWIND_STEPPED;
}
