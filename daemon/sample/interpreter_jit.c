#include "daemon/sample/interpreter_jit.h"

enum {
    WORD_SIZE = 8,
    /* YJIT pushes three registers when it is entered, and up to ten more around a call. */
    FRAME_SIZE_LIMIT = 16 * WORD_SIZE,
};

/* Each word of such a frame was pushed by it, so none is left over from an earlier call. The first
 * one that points into the runtime's code is therefore the return address. */
static bool step_to_return_address(struct op_range_entry runtime, struct op_unwind_walk *walk)
{
    const struct op_unwind_machine *machine = walk->machine;
    const struct op_unwind_place last_word = {
        .how = OP_UNWIND_SAVED, .base = OP_UNWIND_CFA, .offset = -WORD_SIZE};
    for (int32_t size = WORD_SIZE; size <= FRAME_SIZE_LIMIT; size += WORD_SIZE) {
        struct op_unwind_rule rule = op_unwind_bare_frame(machine, size, last_word);
        struct op_unwind_walk trial = *walk;
        rule.anchors[1].how = OP_UNWIND_UNKNOWN; /* The code uses that register for itself. */
        trial.chain_length = 0;
        if (op_unwind_step(&trial, &rule) != OP_UNWIND_STEPPED)
            return false;
        if (trial.pc < runtime.start || trial.pc >= runtime.end)
            continue;
        /* With --yjit-perf the code keeps a frame pointer, and the usual step restores it. */
        if (walk->registers[machine->anchors[0]] == trial.floor - 2 * (uint64_t)WORD_SIZE)
            return false;
        trial.chain_length = walk->chain_length;
        *walk = trial;
        return true;
    }
    return false;
}

bool op_step_out_of_interpreter_jit(const struct op_attachment *attachment,
                                    const struct op_space *space, const struct op_mapping *code,
                                    struct op_unwind_walk *walk)
{
    const struct op_code_span *loop = &attachment->loops[0];
    struct op_range_entry runtime;
    if (!attachment->jit || walk->beyond_copy ||
        !op_range_map_find(&space->mappings, loop->start, &runtime))
        return false;
    if (attachment->jit == OP_JIT_CALLED_BY_LOOP)
        return step_to_return_address(runtime, walk);
    /* The compiled patterns of PCRE have frames of their own, and are in private memory. */
    if (!code->is_shared_memory)
        return false;
    /* The frame is the loop's, and has the same size everywhere but at the loop's two ends. */
    walk->pc = loop->start + (loop->end - loop->start) / 2;
    return true;
}
