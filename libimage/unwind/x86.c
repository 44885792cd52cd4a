/* x86-64, and the 32-bit programs that it runs. */
#include <elf.h>

#include "libimage/unwind/machine.h"
#include "libimage/unwind/table.h"
#include "libimage/unwind/x86_code.h"
#include "libutil/array.h"

/* DWARF's numbers for x86-64, and those that differ for i386. */
enum {
    RAX,
    RDX,
    RCX,
    RBX,
    RSI,
    RDI,
    RBP,
    RSP,
    R8,
    R9,
    R10,
    R11,
    R12,
    R13,
    R14,
    R15
};
enum {
    EAX,
    ECX,
    EDX,
    EBX,
    ESP,
    EBP,
    ESI,
    EDI
};

/*
 * Only glibc describes its signal trampoline; musl, Go and others do not. The kernel's ucontext is
 * known by its flags, null link, code segment, and a pointer to the FPU state just above it.
 */
static bool read_signal_context(struct op_cursor stack, uint64_t address, uint64_t *registers,
                                uint64_t *pc)
{
    static const uint8_t saved_order[] = {R8,  R9,  R10, R11, R12, R13, R14, R15,
                                          RDI, RSI, RBP, RBX, RDX, RAX, RCX, RSP};
    enum {
        ALL_FLAGS = 7,
        USER_CODE_SEGMENT = 0x33,
        FRAME_SIZE_LIMIT = 1024
    };

    uint64_t flags = op_cursor_u64(&stack), link = op_cursor_u64(&stack);
    if (flags > ALL_FLAGS || link)
        return false;
    op_cursor_bytes(&stack, 24); /* the alternate stack */
    struct op_cursor saved = op_cursor_take(&stack, sizeof saved_order * 8);
    uint64_t interrupted = op_cursor_u64(&stack);
    op_cursor_u64(&stack); /* rflags */
    uint16_t code_segment = op_cursor_u16(&stack);
    op_cursor_bytes(&stack, 3 * 2 + 4 * 8); /* other segments, and what faulted */
    uint64_t fpu_state = op_cursor_u64(&stack);
    if (stack.failed || code_segment != USER_CODE_SEGMENT || fpu_state - address > FRAME_SIZE_LIMIT)
        return false;

    for (size_t i = 0; i < sizeof saved_order; i++)
        registers[saved_order[i]] = op_cursor_u64(&saved);
    *pc = interrupted;
    return true;
}

/* The kernel's sigcontext is known by its code and stack segments, and has the stack pointer twice.
 */
static bool read_i386_sigcontext(struct op_cursor stack, uint64_t *registers, uint64_t *pc)
{
    static const uint8_t saved_order[] = {EDI, ESI, EBP, ESP, EBX, EDX, ECX, EAX};
    enum {
        USER_CODE_SEGMENT = 0x23,
        USER_DATA_SEGMENT = 0x2b
    };

    uint64_t saved[sizeof saved_order];
    op_cursor_bytes(&stack, 4 * 4); /* other segments */
    for (size_t i = 0; i < sizeof saved_order; i++)
        saved[saved_order[i]] = op_cursor_u32(&stack);
    op_cursor_bytes(&stack, 2 * 4); /* what faulted */
    uint32_t interrupted = op_cursor_u32(&stack);
    uint16_t code_segment = (uint16_t)op_cursor_u32(&stack);
    op_cursor_u32(&stack); /* eflags */
    uint32_t sp = op_cursor_u32(&stack);
    uint16_t stack_segment = (uint16_t)op_cursor_u32(&stack);
    if (code_segment != USER_CODE_SEGMENT || stack_segment != USER_DATA_SEGMENT || sp != saved[ESP])
        return false;
    memcpy(registers, saved, sizeof saved);
    *pc = interrupted;
    return true;
}

/*
 * The context follows the handler's argument, which the trampoline pops. With SA_SIGINFO it follows
 * three arguments, the siginfo and the start of a ucontext.
 */
static bool read_i386_signal_context(struct op_cursor stack, uint64_t address, uint64_t *registers,
                                     uint64_t *pc)
{
    static const uint8_t offsets[] = {4, 0, 3 * 4 + 128 + 5 * 4};
    (void)address;
    for (size_t i = 0; i < sizeof offsets; i++) {
        struct op_cursor context = stack;
        op_cursor_bytes(&context, offsets[i]);
        if (read_i386_sigcontext(context, registers, pc))
            return true;
    }
    return false;
}

enum effect {
    NOTHING,
    PUSHES,
    PUSHES_SECOND, /* the resolver's second argument; the first is on the stack already */
    JUMPS
};

/* All that bfd, gold, lld and mold put into a PLT. */
static const struct instruction {
    uint8_t opcode_size, opcode[4], size, effect;
} stub_instructions[] = {
    {4, {0xf3, 0x0f, 0x1e, 0xfa}, 4, NOTHING}, /* endbr64 */
    {4, {0xf3, 0x0f, 0x1e, 0xfb}, 4, NOTHING}, /* endbr32 */
    {2, {0xff, 0x25}, 6, JUMPS},               /* jmp *slot */
    {2, {0xff, 0xa3}, 6, JUMPS},               /* jmp *slot(%ebx) */
    {3, {0xf2, 0xff, 0x25}, 7, JUMPS},         /* bnd jmp *slot */
    {1, {0xe9}, 5, JUMPS},                     /* jmp header */
    {2, {0xf2, 0xe9}, 6, JUMPS},               /* bnd jmp header */
    {1, {0x68}, 5, PUSHES},                    /* push $index */
    {2, {0x41, 0x53}, 2, PUSHES},              /* push %r11 */
    {2, {0xff, 0x35}, 6, PUSHES_SECOND},       /* push slot */
    {2, {0xff, 0xb3}, 6, PUSHES_SECOND},       /* push slot(%ebx) */
    {2, {0x41, 0xbb}, 6, NOTHING},             /* mov $index, %r11d */
    {2, {0x66, 0x90}, 2, NOTHING},             /* xchg %ax, %ax */
};

static const struct instruction *decode(struct op_cursor code)
{
    for (size_t i = 0; i < OP_COUNT_OF(stub_instructions); i++) {
        const struct instruction *known = &stub_instructions[i];
        if (known->size <= op_cursor_left(&code) &&
            memcmp(code.next, known->opcode, known->opcode_size) == 0)
            return known;
    }
    return NULL;
}

/* Follows the pushes of each stub. Padding and unknown code get no rule, up to the next stub. */
static void describe_stubs(const struct op_unwind_machine *machine, struct op_cursor code,
                           uint64_t offset, struct op_unwind_builder *builder)
{
    enum {
        STUB_ALIGNMENT = 16
    };
    const int32_t word = machine->word_size;
    const struct op_unwind_place return_address = {
        .how = OP_UNWIND_SAVED, .base = OP_UNWIND_CFA, .offset = -word};
    int32_t pushed = 0;

    for (uint64_t at = 0; op_cursor_left(&code);) {
        const struct instruction *instruction = decode(code);
        uint64_t size = instruction ? instruction->size : STUB_ALIGNMENT - at % STUB_ALIGNMENT;
        enum effect effect = instruction ? instruction->effect : JUMPS;
        if (effect == PUSHES_SECOND)
            pushed = 1;
        if (instruction) {
            struct op_unwind_rule rule =
                op_unwind_bare_frame(machine, (pushed + 1) * word, return_address);
            op_unwind_builder_add(builder, offset + at, offset + at + size, &rule);
        }
        if (effect != NOTHING)
            pushed = effect == JUMPS ? 0 : pushed + 1;
        op_cursor_bytes(&code, size);
        at += size;
    }
}

const struct op_unwind_machine op_unwind_x86_64 = {
    .elf_machine = EM_X86_64,
    .word_size = 8,
    .register_count = 16,
    .stack_pointer = RSP,
    .anchors = {RBP, RBX}, /* the dynamic linker's lazy binding keeps its frame in rbx */
    .perf_pc = 8,
    .perf_registers = {0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23},
    .read_signal_context = read_signal_context,
    .describe_stubs = describe_stubs,
    .describe_code = op_x86_describe_code,
    /* mov %rbx, %rsp; mov (%rsp), %rdi; test %rdi, %rdi */
    .context_root = "\x48\x89\xdc\x48\x8b\x3c\x24\x48\x85\xff",
};

const struct op_unwind_machine op_unwind_i386 = {
    .elf_machine = EM_386,
    .word_size = 4,
    .register_count = 8,
    .stack_pointer = ESP,
    .anchors = {EBP, EBX},
    .perf_pc = 8,
    .perf_registers = {0, 2, 3, 1, 7, 6, 4, 5},
    .read_signal_context = read_i386_signal_context,
    .describe_stubs = describe_stubs,
    .describe_code = op_x86_describe_code,
    /* lea (%esp,%ebx,4), %esp; cmpl $0, (%esp) */
    .context_root = "\x8d\x24\x9c\x83\x3c\x24",
};
