/* What waits.bpf.c and blocked.bpf.c share. Include thread.bpf.h first. */
#ifndef LIBKERNEL_BPF_TIMER_BPF_H
#define LIBKERNEL_BPF_TIMER_BPF_H

#include "libkernel/bpf/wait_records.h"

/* A thread that lies deeper than this below the chosen cgroup is not timed. */
#define CGROUP_DEPTH_LIMIT 32

/* libbpf puts in the kernel's number. */
enum cgroup_subsys_id {
    perf_event_cgrp_id
};

/* Each thread that is timed has one of these, which the kernel frees with the thread. */
struct timer {
    uint64_t start;     /* of its wait; 0 while it runs */
    uint64_t cause;     /* as it was when the wait began */
    uint64_t run_delay; /* the kernel's sum of its waits for a CPU at that time */
    struct op_wait_meter meter;
    /* The wait that blocked.bpf.c reported last, and when it is to do so again. */
    uint64_t reported_start, reported_epoch, report_again;
};

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct timer);
} timers SEC(".maps");

/* The field's size differs between kernels, and one for a single CPU lacks it. */
OP_WALKER bool is_on_cpu(struct task_struct *task)
{
    if (bpf_core_field_exists(task->on_cpu))
        return BPF_CORE_READ_BITFIELD_PROBED(task, on_cpu);
    return task == bpf_get_current_task_btf();
}

/* Returns the thread's place in the hierarchy that perf events use, or NULL if there is none. */
OP_WALKER struct cgroup_subsys_state *find_cgroup(struct task_struct *task)
{
    struct cgroup_subsys_state *state = 0;
    if (bpf_core_enum_value_exists(enum cgroup_subsys_id, perf_event_cgrp_id)) {
        struct css_set *set = BPF_CORE_READ(task, cgroups);
        uint64_t index = bpf_core_enum_value(enum cgroup_subsys_id, perf_event_cgrp_id);
        bpf_probe_read_kernel(&state, sizeof(void *), (void *)set->subsys + index * sizeof(void *));
    }
    return state;
}

OP_WALKER bool is_in_scope(struct task_struct *task)
{
    if (!settings.cgroup)
        return find_pid(task);
    struct cgroup_subsys_state *state = find_cgroup(task);
    for (int depth = 0; state && depth < CGROUP_DEPTH_LIMIT; depth++) {
        if (BPF_CORE_READ(state, cgroup, kn, id) == settings.cgroup)
            return true;
        state = BPF_CORE_READ(state, parent);
    }
    return false;
}

/* The thread must not be running. */
OP_WALKER void take_chain(struct task_struct *task, struct op_wait_chain *chain)
{
    long size = bpf_get_task_stack(task, chain->addresses, sizeof chain->addresses, 0);
    chain->length = size > 0 ? (uint64_t)size / sizeof *chain->addresses : 0;
}

#endif
