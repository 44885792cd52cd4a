/*
 * Each kind of code yields an unwind rule, and the caller that the rule leads to is checked before
 * the walk moves there: it has to be a place from which HotSpot makes calls. So code that was
 * replaced between the sample and its first reading ends the stack, and adds no false frame.
 */
#include "libruntime/java/stepper.h"

#include "libruntime/java/layout.h"
#include "libutil/array.h"

/* The slots of an interpreted frame, in bytes below rbp. They are the same in all versions. */
enum {
    SLOT_CALLER_SP = 8,
    SLOT_METHOD = 24,
    SLOT_POOL_CACHE = 48,
    SLOT_BYTECODE = 64,
    FIXED_FRAME_SIZE = 72,
};

/* How many addresses on the stack are asked about in advance, when a walk meets unknown code. */
enum {
    LOOKAHEAD_LIMIT = 128
};

/* What is at an address in the code cache, outside the interpreter. */
struct code {
    const struct op_description *description; /* NULL if it is unknown */
    const struct op_hotspot_compiled *method; /* at most one of these two is set */
    const struct op_hotspot_stub *stub;
};

/* The step's state: the code that was last looked up, which is as a rule the next frame's. */
struct __attribute__((may_alias)) last_lookup {
    uint64_t address;
    struct code code;
};
_Static_assert(sizeof(struct last_lookup) <= sizeof((struct op_step *)0)->state, "no room");

static const struct op_hotspot_layout *layout_of(const struct op_step *step)
{
    return (const struct op_hotspot_layout *)step->layout;
}

static bool is_generated(const struct op_step *step, uint64_t address)
{
    return address >= layout_of(step)->code_start && address < layout_of(step)->code_end;
}

static bool is_in_interpreter(const struct op_step *step, uint64_t address)
{
    const struct op_hotspot_layout *layout = layout_of(step);
    return address >= layout->interpreter_start && address < layout->interpreter_end;
}

static const struct op_description *ask(struct op_step *step, enum op_hotspot_question kind,
                                        uint64_t address, uint64_t cookie, uint64_t hint)
{
    return step->ask(step, &(struct op_question){address, cookie, (uint16_t)kind, hint});
}

static const struct op_hotspot_blob *find_blob(struct op_step *step, uint64_t address)
{
    uint64_t segment = address & -layout_of(step)->segment_size;
    return op_description_data(ask(step, OP_HOTSPOT_SEGMENT, segment, 0, 0),
                               sizeof(struct op_hotspot_blob));
}

static struct code find_method(struct op_step *step, const struct op_hotspot_blob *blob)
{
    const struct op_description *description =
        ask(step, OP_HOTSPOT_COMPILED, blob->address, blob->identity, 0);
    const struct op_hotspot_compiled *method = op_description_data(description, sizeof *method);
    if (!method || description->data_size - sizeof *method !=
                       (uint64_t)method->height_count * sizeof(struct op_hotspot_height) +
                           (uint64_t)method->return_count * sizeof(uint32_t))
        return (struct code){0};
    return (struct code){.description = description, .method = method};
}

static struct code find_code(struct op_step *step, const struct op_unwind_walk *frame)
{
    struct last_lookup *last = (struct last_lookup *)step->state;
    if (last->address == frame->pc && !frame->interrupted)
        return last->code;
    const struct op_hotspot_blob *blob = find_blob(step, op_unwind_address(frame));
    struct code code = {0};
    if (blob && blob->is_method) {
        code = find_method(step, blob);
    } else if (blob) {
        const struct op_description *description =
            ask(step, frame->interrupted ? OP_HOTSPOT_STUB : OP_HOTSPOT_STUB_RETURN, frame->pc,
                blob->identity, blob->address);
        code.stub = op_description_data(description, sizeof *code.stub);
        code.description = code.stub ? description : NULL;
    }
    *last = (struct last_lookup){frame->interrupted ? 0 : frame->pc, code};
    return code;
}

/* Without this, a stack of new methods would need two rounds of questions for each frame. */
static void ask_about_callers(struct op_step *step)
{
    uint64_t word;
    unsigned asked = 0;
    for (uint64_t slot = step->walk->floor;
         asked < LOOKAHEAD_LIMIT && op_step_read(step, slot, &word); slot += sizeof word) {
        if (!is_generated(step, word) || is_in_interpreter(step, word))
            continue;
        const struct op_hotspot_blob *blob = find_blob(step, word - 1);
        if (blob && blob->is_method)
            find_method(step, blob);
        asked++;
    }
}

/* Returns the last item that is not above `key`, or NULL. Each item begins with a uint32_t. */
static const void *find_last(const void *items, size_t count, size_t item_size, uint64_t key)
{
    const void *found = NULL;
    for (size_t low = 0; low < count;) {
        size_t middle = low + (count - low) / 2;
        const uint32_t *item = (const void *)((const char *)items + middle * item_size);
        if (*item <= key) {
            found = item;
            low = middle + 1;
        } else {
            count = middle;
        }
    }
    return found;
}

static const struct op_hotspot_height *heights_of(const struct op_hotspot_compiled *method)
{
    return (const void *)(method + 1);
}

static bool is_deoptimised(const struct op_hotspot_compiled *method,
                           const struct op_unwind_walk *frame)
{
    return !frame->interrupted &&
           (frame->pc == method->deopt_handlers[0] || frame->pc == method->deopt_handlers[1]);
}

static bool is_return_address(const struct op_hotspot_compiled *method, uint64_t pc)
{
    const uint32_t *found = find_last(heights_of(method) + method->height_count,
                                      method->return_count, sizeof *found, pc - method->code_start);
    return found && *found == pc - method->code_start;
}

/* Code that is not known yet passes, because the walk ends there anyway. */
static bool can_be_caller(struct op_step *step, const struct op_unwind_walk *caller,
                          bool callee_is_java)
{
    if (!is_generated(step, caller->pc))
        return !callee_is_java;
    if (is_in_interpreter(step, caller->pc) || caller->pc == layout_of(step)->call_stub_return)
        return true;
    struct code code = find_code(step, caller);
    if (code.method)
        return is_deoptimised(code.method, caller) || is_return_address(code.method, caller->pc);
    return !code.stub || !callee_is_java || code.stub->calls_java;
}

static bool is_valid(const struct op_unwind_place *place)
{
    return place->how <= OP_UNWIND_SAVED && place->base <= OP_UNWIND_CFA;
}

static enum op_unwind_outcome step_by(struct op_step *step, const struct op_unwind_rule *rule,
                                      bool is_java)
{
    if (rule->kind != OP_UNWIND_CALLED || !is_valid(&rule->cfa) ||
        !is_valid(&rule->return_address) || !is_valid(&rule->anchors[0]) ||
        !is_valid(&rule->anchors[1]))
        return OP_UNWIND_STUCK;
    struct op_unwind_walk caller = *step->walk;
    caller.chain_length = 0; /* The kernel's chain would skip frames that keep no frame pointer. */
    enum op_unwind_outcome outcome = op_unwind_step(&caller, rule);
    if (outcome != OP_UNWIND_STEPPED)
        return outcome;
    if (!can_be_caller(step, &caller, is_java))
        return OP_UNWIND_BAD_FRAME;
    caller.chain_length = step->walk->chain_length;
    *step->walk = caller;
    return OP_UNWIND_STEPPED;
}

static struct op_unwind_rule rule_of_height(const struct op_hotspot_height *state)
{
    if (state && state->flags & OP_HOTSPOT_FP_IS_FRAME)
        return op_hotspot_frame_rule(OP_HOTSPOT_FP, 16);
    if (!state || state->height < 0 || state->height > INT32_MAX - 8)
        return (struct op_unwind_rule){0};
    struct op_unwind_rule rule = op_hotspot_frame_rule(OP_HOTSPOT_SP, state->height + 8);
    if (!(state->flags & OP_HOTSPOT_SAVED_FP))
        rule.anchors[0] = op_hotspot_value(OP_HOTSPOT_FP, 0);
    return rule;
}

static enum op_unwind_outcome step_in_method(struct op_step *step, struct code code)
{
    const struct op_hotspot_compiled *method = code.method;
    const struct op_unwind_walk *walk = step->walk;
    uint64_t pc = walk->pc;
    if (is_deoptimised(method, walk) &&
        (step->name_only ||
         !op_step_read(step, walk->registers[OP_HOTSPOT_SP] + method->original_pc_offset, &pc) ||
         !is_return_address(method, pc))) {
        step->name(step, code.description, 0, OP_STEP_COMPILED);
        return OP_UNWIND_STUCK;
    }
    uint32_t offset = (uint32_t)(pc - !walk->interrupted - method->code_start);
    const struct op_hotspot_height *state =
        find_last(heights_of(method), method->height_count, sizeof *state, offset);
    struct op_unwind_rule rule = rule_of_height(state);
    bool is_innermost = walk->interrupted;
    enum op_unwind_outcome outcome = step->name_only ? OP_UNWIND_STUCK : step_by(step, &rule, true);
    /* Only its caller can vouch for the innermost frame. Without a frame, nothing is inlined. */
    bool has_frame = !is_innermost || (state && state->flags);
    if (outcome != OP_UNWIND_BAD_FRAME || !is_innermost)
        step->name(step, code.description, has_frame ? offset : 0, OP_STEP_COMPILED);
    return outcome;
}

static const struct op_hotspot_transition *find_transition(const struct op_step *step,
                                                           const struct op_description *interpreter)
{
    uint64_t offset = op_unwind_address(step->walk) - layout_of(step)->interpreter_start;
    const struct op_hotspot_transition *found =
        find_last(interpreter->data, interpreter->data_size / sizeof *found, sizeof *found, offset);
    return found && offset < found->end ? found : NULL;
}

/* Names the method that is being entered, and has no whole frame yet. */
static bool name_entered_method(struct op_step *step)
{
    const struct op_unwind_walk *walk = step->walk;
    const struct op_description *method =
        walk->interrupted ? ask(step, OP_HOTSPOT_METHOD, walk->registers[OP_HOTSPOT_RBX], 0, 0)
                          : NULL;
    if (method)
        step->name(step, method, 0, OP_STEP_INTERPRETED);
    return method;
}

static bool name_interpreted_method(struct op_step *step)
{
    const struct op_unwind_walk *walk = step->walk;
    uint64_t frame = walk->registers[OP_HOTSPOT_FP], address, cache, bytecode;
    if (!op_step_read(step, frame - SLOT_METHOD, &address) ||
        !op_step_read(step, frame - SLOT_POOL_CACHE, &cache) ||
        !op_step_read(step, frame - SLOT_BYTECODE, &bytecode) || !cache)
        return false;
    const struct op_description *method = ask(step, OP_HOTSPOT_METHOD, address, cache, 0);
    const struct op_hotspot_bytecodes *code = op_description_data(method, sizeof *code);
    if (!code)
        return false;
    /* The slot is brought up to date only for calls, and the register has other uses around them.
     */
    if (walk->interrupted && walk->registers[OP_HOTSPOT_R13] - code->start < code->size)
        bytecode = walk->registers[OP_HOTSPOT_R13];
    uint64_t index = bytecode - code->start;
    step->name(step, method, index < code->size ? (uint32_t)index : 0, OP_STEP_INTERPRETED);
    return true;
}

/* Names the method if it can, and returns whether it did. */
static bool find_interpreted_frame(struct op_step *step, const struct op_description *interpreter,
                                   struct op_unwind_rule *rule)
{
    const struct op_unwind_walk *walk = step->walk;
    const struct op_hotspot_transition *transition = find_transition(step, interpreter);
    if (transition) {
        *rule = transition->rule;
        return transition->is_entry && name_entered_method(step);
    }
    if (!(walk->known >> OP_HOTSPOT_FP & 1))
        return false;
    uint64_t size = walk->registers[OP_HOTSPOT_FP] - walk->registers[OP_HOTSPOT_SP];
    *rule = op_hotspot_rule(size ? op_hotspot_saved(OP_HOTSPOT_FP, -SLOT_CALLER_SP)
                                 : op_hotspot_value(OP_HOTSPOT_R13, 0),
                            op_hotspot_saved(OP_HOTSPOT_FP, 8), op_hotspot_saved(OP_HOTSPOT_FP, 0));
    return walk->interrupted && size < FIXED_FRAME_SIZE ? name_entered_method(step)
                                                        : name_interpreted_method(step);
}

static enum op_unwind_outcome step_in_interpreter(struct op_step *step)
{
    const struct op_description *interpreter =
        ask(step, OP_HOTSPOT_INTERPRETER, layout_of(step)->interpreter_start, 0, 0);
    if (!interpreter)
        return OP_UNWIND_STUCK;
    struct op_unwind_rule rule = {0};
    if (step->name_only || !find_interpreted_frame(step, interpreter, &rule))
        step->name(step, interpreter, 0, OP_STEP_COMPILED);
    return step_by(step, &rule, true);
}

static enum op_unwind_outcome step_in_blob(struct op_step *step)
{
    struct code code = find_code(step, step->walk);
    if (code.method)
        return step_in_method(step, code);
    if (code.stub)
        step->name(step, code.description, 0, OP_STEP_COMPILED);
    if (step->name_only)
        return OP_UNWIND_STUCK;
    if (code.stub)
        return step_by(step, &code.stub->rule, false);
    ask_about_callers(step);
    return OP_UNWIND_STUCK;
}

bool op_hotspot_step(struct op_step *step, enum op_unwind_outcome *outcome)
{
    uint64_t address = op_unwind_address(step->walk);
    if (!is_generated(step, address))
        return false;
    *outcome = is_in_interpreter(step, address) ? step_in_interpreter(step) : step_in_blob(step);
    /* Frame pointers, if the JVM keeps them, go on through unknown code and beyond the copy. */
    bool is_left_to_frame_pointers =
        layout_of(step)->keeps_frame_pointers &&
        (*outcome == OP_UNWIND_STUCK || *outcome == OP_UNWIND_OUT_OF_STACK);
    return !step->name_only && !is_left_to_frame_pointers;
}
