/*
 * An inspector is all that is needed to find one runtime's frames in a running process, with no
 * help from that process. recognise(), attach() and describe() run in the sandbox. The frames
 * themselves are found either by a walker in BPF (walker.h) or by step() (stepper.h).
 */
#ifndef LIBRUNTIME_INSPECT_INSPECTOR_H
#define LIBRUNTIME_INSPECT_INSPECTOR_H

#include "libimage/elf/elf.h"
#include "libruntime/inspect/stepper.h"
#include "libruntime/inspect/walker.h"

enum {
    OP_VERSION_SIZE = 48,
    OP_LOOP_LIMIT = 4,
};

/* What recognise() learns from a runtime's file. It is copied between processes: no pointers. */
struct op_runtime_file {
    char version[OP_VERSION_SIZE]; /* such as "3.11.2"; "" if only the memory tells */
    uint64_t words[256];           /* the runtime's own: link-time addresses, offsets */
};

/* What attach() learns about a process. A child that is forked from it inherits all of it. */
struct op_attachment {
    char version[OP_VERSION_SIZE]; /* starts as the file's */
    struct op_layout layout;       /* for the walker or for step() */
    /* The machine code of the interpreter's loop, which interpreted frames stand in place of. It is
     * needed only where a walker gives no stack address, or to hide more than that one frame. */
    struct op_code_span {
        uint64_t start, end;
    } loops[OP_LOOP_LIMIT];
    /* Code that counts as part of the loop where the loop has called it directly. */
    struct op_code_span loop_callees[2];
    /* If a walker also finds the frames of compiled code, that code counts as part of the loop too.
     * It has no unwind data, so this says how to step out of it. */
    enum op_jit_kind {
        OP_JIT_NONE,
        OP_JIT_CALLED_BY_LOOP, /* its frames hold only a few registers that it has pushed */
        OP_JIT_IN_LOOP_FRAME,  /* it lies in shared memory, and the loop jumps to it */
    } jit;
    /* If not 0, a native frame of the runtime's that is at least this large is where a thread
     * starts. No copy of a stack reaches beyond it, so the stack counts as complete there. */
    uint32_t first_frame_size;
};

/* One process, as the sandbox has it. The sandbox may drop it and attach again at any time. */
struct op_inspected {
    const struct op_runtime_file *file;
    uint64_t bias; /* added to a link-time address, gives the address in the process */
    struct op_attachment attachment;
    void *state; /* the inspector's own, such as tables read from the process */
};

struct op_inspector {
    const char *title; /* for messages, such as "CPython" */
    /* A symbol that the runtime's file exports in every version, and that no other file does. */
    const char *symbol;

    /*
     * Looks at a file that exports `symbol`. `file` starts as zeroes. Returns 0, -ENOENT if it is
     * not this runtime after all, or another error with the reason why it cannot be followed, which
     * continues the sentence "CPython 3.8.1 is not followed: ". Set the version also then.
     */
    int (*recognise)(struct op_elf *elf, struct op_runtime_file *file, struct op_error *error);
    /*
     * Fills in the attachment. Returns 0, -EAGAIN if the process is still starting, so that it is
     * tried again, or another error. Both kinds of error come with a reason.
     */
    int (*attach)(struct op_inspected *process, struct op_memory *memory, struct op_error *error);
    /* Optional. Frees `state`. It is called after every attach(), failed or not. */
    void (*detach)(struct op_inspected *process);
    /*
     * Returns false if what lies at the address is not what the question means, or is no longer.
     * For a walker's frame, it computes the cookie again, after it has read everything else. It is
     * then called on the walker's copies first, and on live memory only if one of its reads failed.
     */
    bool (*describe)(struct op_inspected *process, struct op_memory *memory,
                     const struct op_question *question, struct op_description_writer *out);

    /* Exactly one of the following is set. */

    /* One step of the BPF walker, compiled as ordinary C for tests and the fuzzer. */
    bool (*walk)(struct op_walk *walk, const struct op_layout *layout);
    /*
     * Called for every user frame of the process, innermost first. It may name the frame. It
     * returns false to leave the unwinding to the daemon, or true with the outcome of its own step.
     * A step must move up the stack; with any other outcome the walk stays where it was.
     */
    bool (*step)(struct op_step *step, enum op_unwind_outcome *outcome);
};

/* Asks describe() with a fresh budget, checks the guards, and appends the encoded description. */
bool op_inspect_describe(const struct op_inspector *inspector, struct op_inspected *process,
                         struct op_memory *memory, const struct op_question *question,
                         struct op_buffer *out);
/* Runs the walker as the BPF program would, after op_walk_begin(). */
void op_inspect_walk(const struct op_inspector *inspector, const struct op_layout *layout,
                     struct op_walk *walk);

/* Copies what the file has at a link-time address, such as a constant. */
bool op_inspect_file_bytes(const struct op_elf *elf, uint64_t address, void *bytes, size_t size);
/*
 * Finds the code of the function that starts at `entry`, in link-time addresses: its body, and the
 * rarely run part that a compiler may have moved elsewhere. What is not found is left empty.
 */
void op_inspect_function_code(struct op_elf *elf, uint64_t entry, struct op_code_span parts[2]);

#endif
