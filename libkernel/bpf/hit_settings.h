/* The sizes and settings that the programs which count hits share with their loader. */
#ifndef LIBKERNEL_BPF_HIT_SETTINGS_H
#define LIBKERNEL_BPF_HIT_SETTINGS_H

#include <stdint.h>

enum {
    /* The totals that one counter keeps. Each takes 8 bytes on every CPU. */
    OP_HIT_SLOTS = 4096,
    /* The kernel's largest pid_max. A bit for each pid takes 512 KiB. */
    OP_HIT_PID_LIMIT = 1 << 22,
    OP_HIT_PID_WORDS = OP_HIT_PID_LIMIT / 64,
};

/* How family_hits.bpf.c finds a task's pid. An offset is named for its structure and member. */
struct op_family_settings {
    uint32_t task_tgid;
    /* The inode number of the loader's PID namespace. It is 0 for the first, and so is the rest. */
    uint32_t pid_namespace;
    uint32_t task_group_leader, task_thread_pid;
    uint32_t pid_level, pid_numbers;
    uint32_t upid_size, upid_nr, upid_ns;
    uint32_t namespace_common, common_inum;
};

#endif
