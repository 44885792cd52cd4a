/* 64-bit Arm, where DWARF and perf number the registers alike. */
#include <elf.h>

#include "libimage/unwind/aarch64_code.h"
#include "libimage/unwind/machine.h"
#include "libimage/unwind/table.h"

enum {
    X19 = 19,
    FP = 29,
    LR,
    SP,
    PC
};

/* The kernel's trampoline has no unwind data. Its context is known by the FPU record after it. */
static bool read_signal_context(struct op_cursor stack, uint64_t address, uint64_t *registers,
                                uint64_t *pc)
{
    enum {
        SIGINFO_SIZE = 128,
        REGISTERS_IN_UCONTEXT = 184,
        FPU_MAGIC = 0x46508001,
        FPU_SIZE = 528
    };
    (void)address;

    op_cursor_bytes(&stack, SIGINFO_SIZE + REGISTERS_IN_UCONTEXT);
    struct op_cursor saved = op_cursor_take(&stack, (PC + 1) * 8);
    op_cursor_bytes(&stack, 16); /* pstate and padding */
    uint32_t magic = op_cursor_u32(&stack), size = op_cursor_u32(&stack);
    if (magic != FPU_MAGIC || size != FPU_SIZE)
        return false;

    for (size_t i = 0; i <= SP; i++)
        registers[i] = op_cursor_u64(&saved);
    *pc = op_cursor_u64(&saved);
    return true;
}

/* Only the header touches the stack: it pushes x16 and the link register, and jumps away. */
static void describe_stubs(const struct op_unwind_machine *machine, struct op_cursor code,
                           uint64_t offset, struct op_unwind_builder *builder)
{
    const uint32_t push_pair = 0xa9bf7bf0, branch_to_x17 = 0xd61f0220;
    const struct op_unwind_place return_address = {.how = OP_UNWIND_VALUE, .base = LR};

    for (int32_t pushed = 0; op_cursor_left(&code) >= 4; offset += 4) {
        struct op_unwind_rule rule = op_unwind_bare_frame(machine, pushed, return_address);
        op_unwind_builder_add(builder, offset, offset + 4, &rule);
        uint32_t instruction = op_cursor_u32(&code);
        if (instruction == push_pair)
            pushed = 16;
        else if (instruction == branch_to_x17)
            pushed = 0;
    }
}

/*
 * A signature fills the bits above the kernel's address space, which has 36 to 52 of them. The
 * instruction XPACLRI clears just those, and does nothing on a CPU that signs nothing.
 */
static uint64_t find_code_mask(void)
{
#ifdef __aarch64__
    register uint64_t link __asm__("x30") = UINT64_MAX >> 9; /* the highest of user addresses */
    __asm__("hint #7" : "+r"(link));
    return link;
#else
    return UINT64_MAX >> 16;
#endif
}

/* glibc's unwind data after a clone call is the parent's. The child is on the stack that it gave.
 */
static bool is_new_thread(const uint64_t *registers)
{
    const uint64_t clone = 220;
    return registers[8] == clone && !registers[0] && registers[1] == registers[SP];
}

/* It is "nop" or "bti c"; "mov x0, x19"; "cbnz x0" back to setcontext(); and "b" to exit(). */
static bool is_context_root(struct op_cursor code)
{
    uint32_t pad = op_cursor_u32(&code);
    op_cursor_u32(&code);
    uint32_t branch = op_cursor_u32(&code), jump = op_cursor_u32(&code);
    return (pad == 0xd503201f || pad == 0xd503245f) && (branch & 0xffffe01f) == 0xb5ffe000 &&
           jump >> 26 == 5;
}

const struct op_unwind_machine op_unwind_aarch64 = {
    .elf_machine = EM_AARCH64,
    .word_size = 8,
    .register_count = 32,
    .stack_pointer = SP,
    .anchors = {FP, X19},
    .has_link_register = true,
    .perf_pc = PC,
    .perf_registers = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15,
                       16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, FP, LR, SP},
    .find_code_mask = find_code_mask,
    .read_signal_context = read_signal_context,
    .describe_stubs = describe_stubs,
    .describe_code = op_aarch64_describe_code,
    .is_new_thread = is_new_thread,
    .context_root = "\xe0\x03\x13\xaa",
    .is_context_root = is_context_root,
};
