/*
 * What the walker of a runtime that keeps its frames on the C stack is written against. It runs in
 * the daemon, on the sample's copy of the stack, and never sees the process's memory: it asks
 * questions, which the inspector's describe() answers in the sandbox.
 *
 * It runs with the daemon's privileges. The stack, the layout and the descriptions all come from
 * the process, so it reads the stack only through op_step_read(), and trusts no number in them.
 */
#ifndef LIBRUNTIME_INSPECT_STEPPER_H
#define LIBRUNTIME_INSPECT_STEPPER_H

#include "libimage/unwind/walk.h"
#include "libruntime/inspect/description.h"
#include "libruntime/inspect/walk_record.h"

enum op_step_kind {
    OP_STEP_INTERPRETED, /* shown in the runtime's image, in place of the native frame */
    OP_STEP_COMPILED,    /* shown in the image [jit]; also for stubs */
};

struct op_step {
    const struct op_layout *layout;
    /* The frame to name and to step out of. op_unwind_step() with a rule of one's own moves it. */
    struct op_unwind_walk *walk;
    /* Only the walk's `pc` and `interrupted` are set, as without call graphs: do not move it. */
    bool name_only;
    bool in_file;      /* the frame's code is in a file, not in anonymous memory */
    uint64_t state[4]; /* for the runtime; zero at each sample's innermost frame */

    /*
     * Returns the answer, which lasts for the walk, or NULL if describe() had none or has not been
     * asked yet. In the latter case the sample is walked again once the answer is there, so just do
     * what you would for unknown code. Going on where possible gathers more questions in one round.
     */
    const struct op_description *(*ask)(struct op_step *step, const struct op_question *question);
    /* Names the frame by the description's rows at `position`. Several calls for one frame give a
     * chain of inlined functions, innermost first. */
    void (*name)(struct op_step *step, const struct op_description *description, uint32_t position,
                 enum op_step_kind kind);
};

/* Reads a word of the stack's copy, also from frames that the walk has left. */
static inline bool op_step_read(const struct op_step *step, uint64_t address, uint64_t *word)
{
    const struct op_unwind_walk *walk = step->walk;
    struct op_cursor stack = op_cursor_over(walk->stack, walk->stack_end - walk->stack_start);
    op_cursor_bytes(&stack, address - walk->stack_start);
    *word = op_cursor_u64(&stack);
    return !stack.failed;
}

#endif
