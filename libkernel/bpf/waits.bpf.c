// tidy-flags: -target bpf -ffreestanding -idirafter /usr/include/x86_64-linux-gnu
/*
 * Times every wait of a thread, and takes the stacks of the few that wait_meter.h chooses.
 *
 * A waiting thread's stack does not change, so it is taken when the wait ends and its length is
 * known. A switch that is not chosen then costs one reading of the clock. The scheduler's
 * tracepoint still runs in the thread that leaves, so it only notes the choice, with the kernel
 * stack. The sample is written a moment later by the thread that resumes, whose memory is mapped.
 *
 * No hook on wake-ups is needed to tell the wait for a CPU apart, because the kernel sums that for
 * each thread. Nothing is allocated during a switch, which holds the run queue's lock.
 */
#include "libkernel/bpf/current.bpf.h"
#include "libkernel/bpf/timer.bpf.h"

/* The kernel's bits in a task's state and flags. */
#define TASK_UNINTERRUPTIBLE 0x2
#define TASK_WAKEKILL 0x100
#define TASK_NOLOAD 0x400
#define PF_EXITING 0x4
#define PF_KTHREAD 0x200000

struct chosen_wait {
    uint64_t tid; /* of the thread that is resuming on this CPU; 0 if its wait was not chosen */
    uint64_t run_delay;
    struct op_ended_wait wait;
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(uint32_t));
    __uint(value_size, sizeof(struct chosen_wait));
} chosen_waits SEC(".maps");

/* The pids of the processes that op_adopt() starts to time, with `only_chosen`. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __uint(max_entries, OP_WAIT_CHOSEN_LIMIT);
    __type(key, uint32_t);
    __type(value, uint32_t);
} chosen_pids SEC(".maps");

/* For each CPU, the event whose samples are the waits. */
struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(key_size, sizeof(uint32_t));
    __uint(value_size, sizeof(uint32_t));
} samples SEC(".maps");

OP_WALKER uint64_t run_delay_of(struct task_struct *task)
{
    return bpf_core_field_exists(task->sched_info.run_delay) ? task->sched_info.run_delay : 0;
}

/* File systems wait for their journal uninterruptibly, and do not call that I/O. The sleeps that a
 * fatal signal can end, such as that of vfork(), are mostly for something other than a disk. */
OP_WALKER bool waits_for_disk(struct task_struct *task, uint32_t state)
{
    if ((state & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) != TASK_UNINTERRUPTIBLE)
        return false;
    return !(state & TASK_WAKEKILL) || BPF_CORE_READ_BITFIELD_PROBED(task, in_iowait);
}

OP_WALKER void begin_wait(struct timer *timer, struct task_struct *task, uint32_t state,
                          uint64_t now)
{
    bool is_disk = waits_for_disk(task, state);
    timer->cause = !state ? OP_WAIT_RUNNABLE : is_disk ? OP_WAIT_DISK : OP_WAIT_SLEEP;
    timer->run_delay = run_delay_of(task);
    timer->start = task->flags & PF_EXITING ? 0 : now;
}

OP_WALKER struct timer *create_timer(struct task_struct *task, uint64_t now)
{
    if (task->flags & PF_KTHREAD && !settings.kernel_threads)
        return 0;
    struct timer *timer = bpf_task_storage_get(&timers, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (timer && !timer->meter.limit)
        op_wait_meter_start(&timer->meter, settings.wait_period, now);
    return timer;
}

/* The arguments are whether the thread that leaves was preempted, that thread, the one that
 * resumes, and the state of the first. */
SEC("tp_btf/sched_switch")
int op_time_switch(const uint64_t *arguments)
{
    struct task_struct *leaving = (void *)arguments[1], *resuming = (void *)arguments[2];
    struct timer *out = leaving->pid ? bpf_task_storage_get(&timers, leaving, 0, 0) : 0;
    struct timer *in = resuming->pid ? bpf_task_storage_get(&timers, resuming, 0, 0) : 0;
    uint64_t start = in ? in->start : 0;
    if (!out && !start)
        return 0;
    uint64_t now = bpf_ktime_get_ns();
    if (out)
        begin_wait(out, leaving, (uint8_t)arguments[0] ? 0 : (uint32_t)arguments[3], now);
    if (!start)
        return 0;
    in->start = 0;
    struct op_wait_choice choice =
        op_wait_meter_add(&in->meter, now > start ? now - start : 0, settings.wait_period, now);
    uint32_t first = 0;
    struct chosen_wait *chosen = choice.weight ? bpf_map_lookup_elem(&chosen_waits, &first) : 0;
    if (!chosen || !is_in_scope(resuming))
        return 0;
    chosen->tid = (uint32_t)resuming->pid;
    chosen->run_delay = in->run_delay;
    chosen->wait.cause = in->cause;
    chosen->wait.start = start;
    chosen->wait.end = now;
    chosen->wait.choice = choice;
    take_chain(resuming, &chosen->wait.chain);
    return 0;
}

OP_WALKER int write_chosen_wait(void *context)
{
    uint32_t first = 0;
    struct chosen_wait *chosen = bpf_map_lookup_elem(&chosen_waits, &first);
    if (!chosen || !chosen->tid)
        return 0;
    struct task_struct *task = bpf_get_current_task_btf();
    bool is_ours = chosen->tid == (uint32_t)task->pid;
    uint64_t length = chosen->wait.chain.length;
    chosen->tid = 0;
    if (!is_ours || length > OP_WAIT_CHAIN_LIMIT)
        return 0;
    chosen->wait.runnable = run_delay_of(task) - chosen->run_delay;
    if ((settings.stack_copy || settings.languages) && task->mm)
        write_frames(context, task);
    OP_WALK_BOUND(length, OP_WAIT_CHAIN_LIMIT);
    bpf_perf_event_output(context, &samples, BPF_F_CURRENT_CPU, &chosen->wait,
                          __builtin_offsetof(struct op_ended_wait, chain.addresses) +
                              length * sizeof(uint64_t));
    return 0;
}

/* The loader takes this one if the kernel has its tracepoint, and otherwise the next. */
SEC("tp_btf/sched_exit_tp")
int op_resume(void *context)
{
    return write_chosen_wait(context);
}

/* The scheduler calls this function in each thread that resumes, as long as any task on the machine
 * has a perf event. */
SEC("fentry/__perf_event_task_sched_in")
int op_resume_early(void *context)
{
    return write_chosen_wait(context);
}

/* A new thread waits for a CPU from its birth. */
SEC("tp_btf/task_newtask")
int op_time_new(const uint64_t *arguments)
{
    struct task_struct *task = (void *)arguments[0];
    if (settings.only_chosen && !bpf_task_storage_get(&timers, bpf_get_current_task_btf(), 0, 0))
        return 0;
    uint64_t now = bpf_ktime_get_ns();
    struct timer *timer = create_timer(task, now);
    if (timer)
        begin_wait(timer, task, 0, now);
    return 0;
}

/* The daemon runs this over all threads whenever sampling starts. */
SEC("iter/task")
int op_adopt(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    if (!task)
        return 0;
    uint32_t pid = find_pid(task);
    uint64_t now = bpf_ktime_get_ns();
    struct timer *timer = !settings.only_chosen || bpf_map_lookup_elem(&chosen_pids, &pid)
                              ? create_timer(task, now)
                              : bpf_task_storage_get(&timers, task, 0, 0);
    if (timer)
        begin_wait(timer, task, task->__state, is_on_cpu(task) ? 0 : now);
    return 0;
}
