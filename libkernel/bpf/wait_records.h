/* What the BPF programs that time waits hand to the daemon. BPF code includes this header too. */
#ifndef LIBKERNEL_BPF_WAIT_RECORDS_H
#define LIBKERNEL_BPF_WAIT_RECORDS_H

#include "libkernel/bpf/settings.h"
#include "libkernel/bpf/wait_meter.h"
#include "libruntime/inspect/walker.h"

enum {
    /* The kernel frames of a wait. The outermost ones of a deeper stack are left out. */
    OP_WAIT_CHAIN_LIMIT = 96,
    /* The processes that can be chosen at the start, with their descendants. */
    OP_WAIT_CHOSEN_LIMIT = 1 << 16,
    /* The reads of one step of a walker in a blocked thread. With more, the stack is truncated. */
    OP_WAIT_READ_LIMIT = 64,
};

/* The return addresses on a thread's kernel stack, innermost first, without the scheduler's. */
struct op_wait_chain {
    uint64_t length;
    uint64_t addresses[OP_WAIT_CHAIN_LIMIT];
};

/* The raw data of the sample that a thread writes as it resumes. Its chain is cut at its length. */
struct op_ended_wait {
    uint64_t cause; /* of enum op_wait_cause */
    uint64_t start, end;
    uint64_t runnable; /* the last part of it, in which the thread lacked only a CPU */
    struct op_wait_choice choice;
    struct op_wait_chain chain;
};

/* The memory that blocked.bpf.c shares with the daemon. It holds one thread at a time. */
struct op_blocked_thread {
    struct op_walk walk; /* its generation is 0 if no interpreter was walked */

    /* The daemon sets these. */
    uint64_t began_before; /* only such waits are wanted */
    uint64_t epoch;        /* when it changes, all waits are reported anew */

    uint64_t is_full; /* the program sets it, and the daemon clears it */
    uint64_t start;   /* 0 if the wait that was reported is over, or has left the cgroup */
    uint64_t cause, cgroup;
    uint32_t pid, tid;
    struct op_wait_chain chain;
    struct op_user_registers registers; /* `ip` is 0 if they were not taken */
    uint64_t stack_size;
    uint8_t stack[OP_BPF_STACK_LIMIT + OP_BPF_STACK_PART_SIZE];

    /* The program's own. */
    uint8_t before_step[__builtin_offsetof(struct op_walk, entries)];
    uint64_t asked, fetched;
    struct {
        uint64_t address, size;
        const void *copy; /* NULL until it has been fetched, and if that failed */
    } reads[OP_WAIT_READ_LIMIT];
    uint8_t copies[OP_WAIT_READ_LIMIT][OP_WALK_BLOCK_SIZE];
};

#endif
