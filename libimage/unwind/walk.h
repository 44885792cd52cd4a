/*
 * Walks a copy of a thread's registers and stack, one frame a step. It knows no process: the
 * caller finds the rule for each address, and judges whether an address can be code at all.
 *
 * Every step moves up the stack, so a walk ends whatever the bytes and the rules are.
 */
#ifndef LIBIMAGE_UNWIND_WALK_H
#define LIBIMAGE_UNWIND_WALK_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "libimage/unwind/machine.h"
#include "libimage/unwind/rule.h"

/* A plain value: copy it to try a step and take it back. It borrows the stack's bytes. */
struct op_unwind_walk {
    const struct op_unwind_machine *machine;
    const uint8_t *stack;
    uint64_t stack_start, stack_end;
    uint64_t floor; /* the frames below this address have been left */
    uint64_t pc;
    uint64_t code_mask; /* clears the pointer authentication bits of a return address */
    bool interrupted;   /* `pc` is the next instruction to run, not a return address */
    bool chained;       /* the last step followed a frame pointer */
    bool left_stack;    /* a signal frame led to a stack other than the one that was copied */
    bool is_below_copy; /* that stack is a lower one, so the walk must not read the copy again */
    /* The frame of the last step, which may have ended the walk, was not left by a call: its return
     * address is its own first byte. Signal trampolines and the roots of coroutines are such. */
    bool was_planted;
    uint64_t known; /* a bit for each of `registers` */
    uint64_t registers[OP_UNWIND_CFA + 1];

    /*
     * Optional, and set after op_unwind_begin(): the return addresses that the kernel found by
     * following the frame pointer, innermost first. They carry a walk beyond the copy, for as long
     * as the frames do keep a frame pointer.
     */
    const uint64_t *chain;
    size_t chain_length;
    uint64_t chain_record; /* the frame record that holds chain[0] */
    bool beyond_copy;
};

enum op_unwind_outcome {
    OP_UNWIND_STEPPED,
    OP_UNWIND_COMPLETE,     /* this frame has no caller */
    OP_UNWIND_OUT_OF_STACK, /* the caller's frame was not copied */
    OP_UNWIND_OTHER_STACK,  /* it is on another stack, which no larger copy would reach */
    OP_UNWIND_STUCK,        /* no rule to follow, and no usable frame pointer */
    OP_UNWIND_BAD_FRAME,    /* the rule leads somewhere that cannot be a caller */
};

/*
 * `values` has one register for each bit of `mask`, as perf gives them, and `stack` is the memory
 * from the stack pointer up. Fails if the program counter or the stack pointer is missing.
 */
bool op_unwind_begin(struct op_unwind_walk *walk, const struct op_unwind_machine *machine,
                     uint64_t mask, const uint64_t *values, const void *stack, size_t stack_size);

/*
 * Returns an address in the instruction that the frame is executing. A return address will not do:
 * after a call that never returns, it lies in the next function.
 */
static inline uint64_t op_unwind_address(const struct op_unwind_walk *walk)
{
    return walk->pc - !walk->interrupted;
}

/* Moves to the caller. After any other outcome the walk is where it was. */
enum op_unwind_outcome op_unwind_step(struct op_unwind_walk *walk,
                                      const struct op_unwind_rule *rule);

#endif
