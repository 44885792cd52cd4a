/* What one x86 instruction does to its function's frame, and where execution goes after it. */
#ifndef LIBIMAGE_UNWIND_X86_FRAME_H
#define LIBIMAGE_UNWIND_X86_FRAME_H

#include "libimage/unwind/machine.h"
#include "libutil/x86_instruction.h"

#define OP_X86_UNKNOWN_DEPTH INT32_MIN

/* A frame just before an instruction. Distances are bytes below the frame's address (CFA). */
struct op_x86_frame {
    int32_t depth; /* of the stack pointer; it may be unknown while `has_pointer` is set */
    /* Where each anchor is saved; 0 while it is in its register, and negative if it is lost. */
    int32_t slots[OP_UNWIND_ANCHORS];
    /*
     * gcc realigns a stack by putting the frame's address into a register, which it later saves.
     * While `is_realigned` is set, distances count from the aligned stack pointer.
     */
    int32_t cfa_slot;
    uint8_t cfa_register; /* 1 + its encoding, or 0 */
    bool is_realigned;
    bool has_pointer; /* the frame pointer points at its own slot */
    bool is_root;     /* the thread's first frame, of which nothing else matters */
    bool has_cloned;  /* a new thread starts here too, and has not yet left its parent's path */
};

enum op_x86_flow {
    OP_X86_GOES_ON,
    OP_X86_BRANCHES, /* to its target, or on */
    OP_X86_JUMPS,
    OP_X86_JUMPS_INDIRECTLY,
    OP_X86_CALLS,
    OP_X86_RETURNS,
    OP_X86_TRAPS,
};

enum op_x86_flow op_x86_flow_of(const struct op_instruction *instruction);
/* Returns false if the instruction loses track of the return address. A call changes nothing. */
bool op_x86_frame_apply(struct op_x86_frame *frame, const struct op_instruction *instruction,
                        int32_t word_size);
/* Returns whether both frames lead to the same caller. */
bool op_x86_frames_agree(const struct op_x86_frame *a, const struct op_x86_frame *b);
struct op_unwind_rule op_x86_frame_rule(const struct op_x86_frame *frame,
                                        const struct op_unwind_machine *machine);

#endif
