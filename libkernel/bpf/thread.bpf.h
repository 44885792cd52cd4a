/* What all of our BPF programs know of a thread: its ids, registers, stack and interpreter. */
#ifndef LIBKERNEL_BPF_THREAD_BPF_H
#define LIBKERNEL_BPF_THREAD_BPF_H

#include <stdbool.h>
#include <stdint.h>

#include <linux/bpf.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "libkernel/bpf/settings.h"

/* The helpers that read user memory are offered only under a licence that is compatible with GPL.
 */
char licence[] SEC("license") = "Dual MIT/GPL";

/* The loader sets these. The verifier drops the walkers of the languages that are left out. */
const volatile struct op_bpf_settings settings = {0};

/* The few fields of the kernel's that we read. libbpf finds their offsets when it loads us. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct ns_common {
    unsigned inum;
};
struct pid_namespace {
    struct ns_common ns;
};
struct upid {
    int nr;
    struct pid_namespace *ns;
};
struct pid {
    unsigned level;
    struct upid numbers[1];
};
struct thread_struct {
    unsigned long fsbase; /* x86-64 has only this, and AArch64 only the next */
    struct {
        unsigned long tp_value;
    } uw;
};
struct pt_regs {
    unsigned long sp;
};
struct rw_semaphore {
    struct {
        long counter;
    } count;
};
struct mm_struct {
    struct rw_semaphore mmap_lock;
    unsigned long start_stack;
};
struct sched_info {
    unsigned long long run_delay;
};
struct kernfs_node {
    uint64_t id;
};
struct cgroup {
    struct kernfs_node *kn;
};
struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
};
struct css_set {
    struct cgroup_subsys_state *subsys[1];
};
struct task_struct {
    unsigned __state; // NOLINT(bugprone-reserved-identifier): the kernel's name
    unsigned flags;
    unsigned in_iowait : 1;
    int on_cpu, pid, tgid;
    struct sched_info sched_info;
    struct css_set *cgroups;
    struct mm_struct *mm;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    int *clear_child_tid;
    struct thread_struct thread;
};
struct bpf_iter_meta {
    struct seq_file *seq;
};
struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
};
#pragma clang attribute pop

/* Whoever includes this header defines STEP_TRIES and these four functions. The last is called
 * after each step of a walker with the step's result, and returns 1 to end the walk. */
struct op_walk;
struct run;
static inline bool op_walk_read(struct op_walk *walk, uint64_t address, void *bytes, uint32_t size);
static inline bool op_walk_remember(struct op_walk *walk, uint64_t value);
static inline uint64_t read_word(struct task_struct *task, uint64_t address)
    __attribute__((unused));
static inline long end_step(struct run *run, bool has_more);

#include "libruntime/php/walker.h"
#include "libruntime/python/walker.h"
#include "libruntime/ruby/walker.h"

/* The two caches below are plain arrays in which a new entry replaces an old one, because a program
 * may run in an NMI, and so takes no lock. */
struct hint {
    uint64_t thread; /* a hash of the generation and the thread's id */
    uint64_t words[2];
};

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, OP_BPF_TARGET_LIMIT);
    __type(key, uint32_t);
    __type(value, struct op_walk_target);
} targets SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, OP_BPF_SEEN_SLOTS);
    __type(key, uint32_t);
    __type(value, uint64_t);
} seen SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, OP_BPF_HINT_SLOTS);
    __type(key, uint32_t);
    __type(value, struct hint);
} hints SEC(".maps");

struct run {
    struct op_walk *walk;
    const struct op_walk_target *target;
    struct task_struct *task;
};

/* Defines the callback of bpf_loop() for one language. */
#define WALKER(name)                                                                               \
    static long step_##name(uint32_t index, struct run *run)                                       \
    {                                                                                              \
        (void)index;                                                                               \
        return end_step(run, op_##name##_step(run->walk, (const void *)&run->target->layout));     \
    }

WALKER(python)
WALKER(php)
WALKER(ruby)

OP_WALKER bool is_language(const struct run *run, enum op_language language)
{
    return settings.languages >> language & 1 && run->target->language == language;
}

/* Returns the number of steps that were taken. */
OP_WALKER long walk_frames(struct run *run)
{
    if (is_language(run, OP_LANGUAGE_PYTHON))
        return bpf_loop(OP_WALK_STEP_LIMIT * STEP_TRIES, step_python, run, 0);
    if (is_language(run, OP_LANGUAGE_PHP))
        return bpf_loop(OP_WALK_STEP_LIMIT * STEP_TRIES, step_php, run, 0);
    if (is_language(run, OP_LANGUAGE_RUBY))
        return bpf_loop(OP_WALK_STEP_LIMIT * STEP_TRIES, step_ruby, run, 0);
    return 0;
}

/* Returns an id as the daemon sees it, or 0 if it is outside the daemon's namespace. */
OP_WALKER uint32_t find_in_namespace(struct pid *pid)
{
    uint32_t deepest = BPF_CORE_READ(pid, level);
    for (uint32_t level = 1; level <= deepest && level <= OP_BPF_PID_LEVEL_LIMIT; level++) {
        struct upid *number = (void *)pid->numbers + level * bpf_core_type_size(struct upid);
        if (BPF_CORE_READ(number, ns, ns.inum) == settings.pid_namespace)
            return BPF_CORE_READ(number, nr);
    }
    return 0;
}

OP_WALKER uint32_t find_pid(struct task_struct *task)
{
    if (settings.pid_namespace == OP_BPF_INITIAL_PID_NAMESPACE)
        return task->tgid;
    return find_in_namespace(BPF_CORE_READ(task, group_leader, thread_pid));
}

OP_WALKER uint32_t find_tid(struct task_struct *task)
{
    if (settings.pid_namespace == OP_BPF_INITIAL_PID_NAMESPACE)
        return task->pid;
    return find_in_namespace(BPF_CORE_READ(task, thread_pid));
}

#ifdef OP_BPF_AARCH64

OP_WALKER uint64_t find_thread_pointer(struct task_struct *task)
{
    return task->thread.uw.tp_value;
}

/* Go leaves the thread pointer to the C library here. */
OP_WALKER bool is_control_block(struct task_struct *task, uint64_t address)
{
    (void)task, (void)address;
    return true;
}

/*
 * A program sets its first thread's pointer without a system call, and the kernel's copy is stale
 * until that thread next leaves its CPU. But glibc has by then told the kernel of a word in the
 * thread's control block. No walker for this architecture reads the general registers.
 */
OP_WALKER void take_machine_state(struct op_walk *walk, struct task_struct *task,
                                  const struct op_user_registers *user)
{
    (void)user;
    walk->in_control_block =
        task->pid == task->tgid ? (uint64_t)BPF_CORE_READ(task, clear_child_tid) : 0;
}

#else

OP_WALKER uint64_t find_thread_pointer(struct task_struct *task)
{
    return task->thread.fsbase;
}

/* A C library's block points to itself. Go's does not, and lies among goroutines' stacks. */
OP_WALKER bool is_control_block(struct task_struct *task, uint64_t address)
{
    return read_word(task, address) == address;
}

OP_WALKER void take_machine_state(struct op_walk *walk, struct task_struct *task,
                                  const struct op_user_registers *user)
{
    (void)task;
    uint64_t *to = walk->registers;
    to[0] = user->ax, to[1] = user->dx, to[2] = user->cx, to[3] = user->bx;
    to[4] = user->si, to[5] = user->di, to[6] = user->bp, to[7] = user->sp;
    to[8] = user->r8, to[9] = user->r9, to[10] = user->r10, to[11] = user->r11;
    to[12] = user->r12, to[13] = user->r13, to[14] = user->r14, to[15] = user->r15;
}

#endif

/* The task's saved registers are those of user code, also when the sample is in the kernel. */
OP_WALKER void take_registers(struct op_walk *walk, struct task_struct *task)
{
    struct op_user_registers *user = (void *)walk->blocks[0].bytes;
    bpf_probe_read_kernel(user, sizeof *user, (const void *)bpf_task_pt_regs(task));
    walk->thread_pointer = find_thread_pointer(task);
    walk->pc = user->ip;
    walk->sp = user->sp;
    take_machine_state(walk, task, user);
}

/*
 * Returns how many bytes lie between the stack pointer and the top of its stack. The kernel knows
 * that top for a process's first thread, and glibc and musl put each other thread's control block
 * there. On any other stack, such as a coroutine's, the result is as a rule past the limit.
 */
OP_WALKER uint64_t stack_depth(struct task_struct *task, uint64_t sp)
{
    uint64_t block = find_thread_pointer(task);
    if (block - sp > OP_BPF_STACK_LIMIT)
        return task->mm->start_stack - sp;
    return block - sp > settings.stack_copy && is_control_block(task, block) ? block - sp
                                                                             : UINT64_MAX;
}

/* Returns how much of a stack to copy, counted from the stack pointer. */
OP_WALKER uint64_t stack_to_copy(struct task_struct *task, uint64_t sp)
{
    uint64_t depth = stack_depth(task, sp);
    return depth <= settings.stack_limit ? depth : settings.stack_guess;
}

OP_WALKER const struct op_walk_target *find_target(struct task_struct *task)
{
    uint32_t pid = find_pid(task);
    return bpf_map_lookup_elem(&targets, &pid);
}

/* Fills `run->walk` with the thread's interpreted frames. Call prepare_walk() first. */
OP_WALKER void walk_thread(struct run *run, struct hint *hint, uint64_t thread)
{
    struct op_walk *walk = run->walk;
    if (walk_frames(run) == OP_WALK_STEP_LIMIT * STEP_TRIES)
        op_walk_give_up(walk);
    *hint = (struct hint){thread, {walk->hint[0], walk->hint[1]}};
}

/* Returns the thread's entry in the cache of hints, and its key in `thread`; or NULL. */
OP_WALKER struct hint *prepare_walk(struct run *run, uint64_t *thread)
{
    struct op_walk *walk = run->walk;
    *thread = op_walk_mix(op_walk_mix(0, run->target->generation), (uint32_t)run->task->pid);
    uint32_t slot = *thread % OP_BPF_HINT_SLOTS;
    struct hint *hint = bpf_map_lookup_elem(&hints, &slot);
    if (!hint)
        return NULL;
    take_registers(walk, run->task);
    __builtin_memset(walk->state, 0, sizeof walk->state);
    walk->hint[0] = hint->thread == *thread ? hint->words[0] : 0;
    walk->hint[1] = hint->thread == *thread ? hint->words[1] : 0;
    walk->mark = OP_WALK_MARK;
    walk->header = (struct op_walk_header){.generation = run->target->generation};
    return hint;
}

#endif
