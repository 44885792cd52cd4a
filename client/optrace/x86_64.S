/*
 * The tracer's assembly. The C code that it calls uses general registers only, so saving those
 * keeps every argument and result intact, whatever vector registers the processor has.
 */
#include "client/optrace/calls.h"

.macro function name
    .globl \name
    .hidden \name
    .type \name, @function
    .p2align 4
\name:
    .cfi_startproc
.endm

.macro end name
    .cfi_endproc
    .size \name, . - \name
.endm

#define SAVED_BYTES 72

.macro save_registers
    .irp register, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11
    push %\register
    .cfi_adjust_cfa_offset 8
    .endr
.endm

.macro restore_registers
    .irp register, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax
    pop %\register
    .cfi_adjust_cfa_offset -8
    .endr
.endm

    .text

/*
 * Both entries are reached from a stub that has pushed its hook above the return address. Even r11
 * is passed on: mold's PLT uses it for lazy binding. What lies just below the stack pointer is safe
 * from signals.
 */
function op_trace_counting_entry
    .cfi_def_cfa_offset 16
    mov %rax, -8(%rsp)
    mov %rcx, -16(%rsp)
    mov %rdx, -24(%rsp)
    mov op_trace_thread@gottpoff(%rip), %rax
    mov op_trace_process(%rip), %ecx
    cmp %fs:OP_THREAD_EPOCH(%rax), %ecx
    jne 1f
    mov %fs:OP_THREAD_AREA(%rax), %rax
    mov (%rsp), %rcx
    mov OP_HOOK_FUNCTION(%rcx), %ecx
    mov %ecx, %edx
    shr $OP_TRACE_BLOCK_SHIFT, %edx
    mov (%rax, %rdx, 4), %eax
    test %eax, %eax
    jz 1f
    and $(1 << OP_TRACE_BLOCK_SHIFT) - 1, %ecx
    shl $OP_COUNTER_SHIFT, %ecx
    add op_trace_table(%rip), %rax
    incq (%rax, %rcx)

    .cfi_remember_state
    pop %rax
    .cfi_def_cfa_offset 8
    mov OP_HOOK_SLOT(%rax), %rax
    mov (%rax), %rax
    mov %rax, -8(%rsp)
    mov -16(%rsp), %rax
    mov -24(%rsp), %rcx
    mov -32(%rsp), %rdx
    jmp *-8(%rsp)

    .cfi_restore_state
1:  mov -8(%rsp), %rax
    mov -16(%rsp), %rcx
    mov -24(%rsp), %rdx
    jmp op_trace_entry
end op_trace_counting_entry

function op_trace_entry
    .cfi_def_cfa_offset 16
    sub $8, %rsp
    .cfi_adjust_cfa_offset 8
    save_registers
    mov SAVED_BYTES + 8(%rsp), %rdi
    lea SAVED_BYTES + 16(%rsp), %rsi
    call op_trace_enter
    /* The spare word takes the thunk, and the hook's word the function. */
    mov %rax, SAVED_BYTES(%rsp)
    mov SAVED_BYTES + 8(%rsp), %rdi
    mov OP_HOOK_SLOT(%rdi), %rdi
    mov (%rdi), %rdi
    mov %rdi, SAVED_BYTES + 8(%rsp)
    test %rax, %rax
    restore_registers
    jz 1f

    .cfi_remember_state
    add $24, %rsp
    .cfi_def_cfa_offset 0
    jmp *-24(%rsp)

    .cfi_restore_state
1:  add $16, %rsp
    .cfi_def_cfa_offset 8
    jmp *-8(%rsp)
end op_trace_entry

/*
 * Thunk N calls a function on behalf of the call site op_trace_sites[N]. Its return address takes
 * the place of the caller's, so arguments on the stack stay where they are, and calls and returns
 * still pair up in the branch predictor.
 *
 * The unwind data needs nothing but the thunk's address: it reads the displacements of the thunk's
 * own instructions to load r11 with the site, and to "return" to op_trace_unwind_step.
 *
 * That second step is there because the frame is empty, and unwinders disagree about such frames.
 * libgcc tells frames apart by their CFA, so the CFA must rise while a rule of its own keeps the
 * stack pointer. libunwind ignores that rule, so for it the last CFA must be exact. LLVM's tells
 * frames that have a personality apart by their stack pointer. With S for the true stack pointer:
 *
 *                                 after the first step      after the second
 *     libgcc, LLVM, gdb           CFA S+4, rsp S+2          CFA S+8, rsp S
 *     libunwind                   CFA and rsp S+4           CFA and rsp S
 */
#define DW_EH_PE_pcrel_sdata4 0x1b
#define DW_CFA_def_cfa_expression 0x0f
#define DW_CFA_expression 0x10
#define DW_CFA_val_expression 0x16
#define DW_OP_const1s 0x09
#define DW_OP_dup 0x12
#define DW_OP_and 0x1a
#define DW_OP_mul 0x1e
#define DW_OP_plus 0x22
#define DW_OP_plus_uconst 0x23
#define DW_OP_lit(number) 0x30 + number
#define DW_OP_breg(register) 0x70 + register
#define DW_OP_deref_size 0x94
#define RSP 7
#define R11 11
#define RIP 16

#define TRUE_STACK_POINTER DW_OP_breg(RSP), 0, DW_OP_const1s, 0xf8, DW_OP_and
/* With its length: what the thunk's instruction that ends at `offset` refers to, further up. */
#define OPERAND_OF(offset) \
    13, DW_OP_breg(RIP), 0, DW_OP_const1s, 0xf0, DW_OP_and, DW_OP_dup, DW_OP_plus_uconst, \
    offset - 4, DW_OP_deref_size, 4, DW_OP_plus, DW_OP_plus_uconst, offset

function op_trace_thunks
    .cfi_def_cfa_offset 4
    .cfi_escape DW_CFA_val_expression, RSP, 2, DW_OP_breg(RSP), 2
    .cfi_escape DW_CFA_expression, R11, OPERAND_OF(11)
    .cfi_escape DW_CFA_val_expression, RIP, OPERAND_OF(16)
    .set .Lsite, 0
    .rept OP_TRACE_SITES
    call *-16(%rsp)
    mov op_trace_sites + 8 * .Lsite(%rip), %r11
    .byte 0xe9 /* jmp, never in its short form */
    .long op_trace_exit - . - 4
    .set .Lsite, .Lsite + 1
    .endr
end op_trace_thunks

/* Never run. Unwinders look for the byte before a return address, so op_trace_exit must be next. */
function op_trace_unwind_step
    .cfi_personality DW_EH_PE_pcrel_sdata4, op_trace_personality
    .cfi_escape DW_CFA_def_cfa_expression, 12, TRUE_STACK_POINTER, DW_OP_breg(RSP), 0, \
        DW_OP_lit(2), DW_OP_and, DW_OP_lit(4), DW_OP_mul, DW_OP_plus
    .cfi_escape DW_CFA_val_expression, RSP, 5, TRUE_STACK_POINTER
    .cfi_escape DW_CFA_val_expression, RIP, 2, DW_OP_breg(R11), 0
    .fill 16, 1, 0xcc
end op_trace_unwind_step

function op_trace_exit
    .cfi_def_cfa_offset 0
    .cfi_register %rip, %r11
    push %r11
    .cfi_def_cfa_offset 8
    .cfi_offset %rip, -8
    save_registers
    lea SAVED_BYTES(%rsp), %rdi
    call op_trace_leave
    restore_registers
    ret
end op_trace_exit

function op_system_call
    mov %rdi, %rax
    mov %rsi, %rdi
    mov %rdx, %rsi
    mov %rcx, %rdx
    mov %r8, %r10
    mov %r9, %r8
    mov 8(%rsp), %r9
    syscall
    ret
end op_system_call

function op_swap_16_bytes
    push %rbx
    .cfi_adjust_cfa_offset 8
    .cfi_offset %rbx, -16
    mov (%rdx), %rbx
    mov 8(%rdx), %rcx
    mov (%rsi), %rax
    mov 8(%rsi), %rdx
    lock cmpxchg16b (%rdi)
    sete %al
    pop %rbx
    .cfi_adjust_cfa_offset -8
    .cfi_restore %rbx
    ret
end op_swap_16_bytes

/* Compilers call these two even in freestanding code. */
function memcpy
    mov %rdi, %rax
    mov %rdx, %rcx
    rep movsb
    ret
end memcpy

function memset
    mov %rdi, %r8
    mov %esi, %eax
    mov %rdx, %rcx
    rep stosb
    mov %r8, %rax
    ret
end memset

    .section .note.GNU-stack, "", @progbits
