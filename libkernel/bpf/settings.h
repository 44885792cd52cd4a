/* The sizes and settings that the BPF program shares with its loader. */
#ifndef LIBKERNEL_BPF_SETTINGS_H
#define LIBKERNEL_BPF_SETTINGS_H

#include <stdint.h>

enum {
    /* The processes whose interpreters can be walked at once. Further ones get native frames and a
     * notice. The kernel allocates all entries at the start, which takes 3 MB. */
    OP_BPF_TARGET_LIMIT = 8192,
    /* Functions whose names have been copied. Two that share a slot are copied again in turn. */
    OP_BPF_SEEN_SLOTS = 1 << 17,
    /* Threads whose hints are kept. Two that share a slot lose their hints in turn. */
    OP_BPF_HINT_SLOTS = 1 << 13,
    /* A daemon in a PID namespace that is nested deeper than this finds no process. */
    OP_BPF_PID_LEVEL_LIMIT = 8,
    /* A stack that is deeper than this gets only the kernel's copy, and is truncated. More would
     * let a few samples fill a ring. */
    OP_BPF_STACK_LIMIT = 128 << 10,
    /* One record holds at most one page of a stack, because the next page may not be in memory. */
    OP_BPF_STACK_PART_SIZE = 4096,
};

/* How the names begin under which the kernel lists the programs of frames.bpf.c. */
#define OP_BPF_PROGRAM_NAME "op_walk_"

/* The kernel gives the first PID namespace this inode number. */
#define OP_BPF_INITIAL_PID_NAMESPACE 0xeffffffcU

struct op_bpf_settings {
    uint32_t languages;     /* a bit for each enum op_language */
    uint32_t pid_namespace; /* the inode number of the daemon's */
    uint32_t stack_copy;    /* how much of a stack the kernel copies; 0 to copy none ourselves */
    uint32_t stack_limit;   /* a stack up to this depth is copied whole */
    uint32_t stack_guess;   /* how much is copied of one that is deeper, or whose top is unknown */

    /* The rest is for the programs that time waits. */
    uint8_t only_chosen;    /* only the chosen processes and their descendants are timed */
    uint8_t kernel_threads; /* those are timed too */
    uint64_t cgroup;        /* the id of the cgroup that a thread must be in or below, or 0 */
    uint64_t wait_period;   /* see wait_meter.h */
};

/* A BPF program is compiled for no CPU, so configure tells it which one the kernel runs on. */
#if defined(__aarch64__) || defined(__TARGET_ARCH_arm64)
#define OP_BPF_AARCH64
#endif

/* The start of the kernel's struct pt_regs, which is part of its binary interface. */
struct op_user_registers {
#ifdef OP_BPF_AARCH64
    uint64_t x[31], sp, ip, pstate;
#else
    uint64_t r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, orig_ax;
    uint64_t ip, cs, flags, sp, ss;
#endif
};

/* The first four bytes of a record that holds a part of a stack. */
#define OP_BPF_STACK_MARK 0xf7a3e5c2U

/* The parts of one stack are written by rising address, and without holes between them. */
struct op_bpf_stack_part {
    uint32_t mark;
    uint32_t offset; /* from the stack pointer */
    uint32_t size;
    uint8_t bytes[OP_BPF_STACK_PART_SIZE];
};

#endif
