/*
 * Describes an architecture (an ELF "machine") to the unwinder. Every one is built on every host,
 * so that each can be tested anywhere.
 */
#ifndef LIBIMAGE_UNWIND_MACHINE_H
#define LIBIMAGE_UNWIND_MACHINE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "libimage/unwind/rule.h"
#include "libutil/cursor.h"

struct op_unwind_builder;

/* A run of machine code that no unwind data describes. */
struct op_unwind_gap {
    struct op_cursor code; /* may go on a little past `size` */
    uint32_t size;
    uint64_t offset; /* in its file */
    uint64_t entry;  /* where in the code the program starts, if that is below `size` */
};

struct op_unwind_machine {
    uint16_t elf_machine;
    uint8_t word_size;
    uint8_t register_count;
    uint8_t stack_pointer;
    uint8_t anchors[OP_UNWIND_ANCHORS]; /* the frame pointer first */
    /*
     * A call leaves its return address in a register, not on the stack. A frame record may then lie
     * anywhere in its frame, and does not tell where the caller's stack pointer was.
     */
    bool has_link_register;
    /* PERF_REG_ numbers. */
    uint8_t perf_pc, perf_registers[OP_UNWIND_REGISTERS];

    /* Returns the bits of a return address that are not its signature. Optional. */
    uint64_t (*find_code_mask)(void);
    /*
     * Recognizes the context that the kernel saves for a signal handler. `stack` is the memory from
     * `address` up, where the stack pointer is once the handler has returned. Optional.
     */
    bool (*read_signal_context)(struct op_cursor stack, uint64_t address, uint64_t *registers,
                                uint64_t *pc);
    /* Adds rules for a PLT section at `offset` in its file. Some linkers describe none. */
    void (*describe_stubs)(const struct op_unwind_machine *machine, struct op_cursor code,
                           uint64_t offset, struct op_unwind_builder *builder);
    /* Adds the rules that a gap's instructions prove. Optional. */
    void (*describe_code)(const struct op_unwind_gap *gap, struct op_unwind_builder *builder);
    /* Tells by a sample's registers that its thread has not yet left the clone call. Optional. */
    bool (*is_new_thread)(const uint64_t *registers);
    /* The first instructions of the code that glibc's makecontext() puts under a coroutine's
     * function, as a string. It is NULL if unwind data says that this code is a root. */
    const char *context_root;
    /* Where that string is too short to be sure, this judges the code from the landing pad that
     * precedes it. Optional. */
    bool (*is_context_root)(struct op_cursor code);
};

extern const struct op_unwind_machine op_unwind_x86_64, op_unwind_i386, op_unwind_aarch64;

/* Both return NULL for a machine that cannot be unwound. */
const struct op_unwind_machine *op_unwind_machine_of_elf(uint32_t elf_machine);
/* `register_abi` is the PERF_SAMPLE_REGS_ABI_ of a sample that was taken on this host. */
const struct op_unwind_machine *op_unwind_machine_of_sample(uint32_t register_abi);

/* Returns the rule of a frame of `size` bytes that saves no register. */
struct op_unwind_rule op_unwind_bare_frame(const struct op_unwind_machine *machine, int32_t size,
                                           struct op_unwind_place return_address);

#endif
