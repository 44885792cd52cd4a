// tidy-flags: -target bpf -ffreestanding -idirafter /usr/include/x86_64-linux-gnu
/*
 * The program that runs on a sampling event. If the daemon follows the sampled process, it walks
 * the interpreter's frames and writes them into the event's ring. It always lets the ordinary
 * sample through, which then comes directly after them. For a thread whose stack is deeper than
 * the sample's copy, it writes the rest of that stack in the same way.
 *
 * It may run in an NMI, so it takes no lock: the two caches are plain arrays in which a new entry
 * replaces an old one. The kernel never runs two such programs at once on one CPU.
 */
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
    unsigned long fsbase;
};
struct pt_regs {
    unsigned long sp;
};
struct mm_struct {
    unsigned long start_stack;
};
struct task_struct {
    struct mm_struct *mm;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    struct thread_struct thread;
};
#pragma clang attribute pop

/* The start of the kernel's struct pt_regs, which is part of its binary interface. */
struct user_registers {
    uint64_t r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, orig_ax;
    uint64_t ip, cs, flags, sp;
};

struct op_walk;
static inline bool op_walk_read(struct op_walk *walk, uint64_t address, void *bytes, uint32_t size);
static inline bool op_walk_remember(struct op_walk *walk, uint64_t value);

#include "libruntime/php/walker.h"
#include "libruntime/python/walker.h"
#include "libruntime/ruby/walker.h"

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

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(uint32_t));
    __uint(value_size, sizeof(struct op_walk));
} walks SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(uint32_t));
    __uint(value_size, sizeof(struct op_bpf_stack_part));
} stack_parts SEC(".maps");

/* For each CPU, an event that writes into the ring of the sampling event. */
struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(key_size, sizeof(uint32_t));
    __uint(value_size, sizeof(uint32_t));
} outputs SEC(".maps");

OP_WALKER bool op_walk_read(struct op_walk *walk, uint64_t address, void *bytes, uint32_t size)
{
    (void)walk;
    return !bpf_probe_read_user(bytes, size, (const void *)address);
}

OP_WALKER bool op_walk_remember(struct op_walk *walk, uint64_t value)
{
    uint64_t hash = op_walk_mix(op_walk_mix(0, walk->header.generation), value);
    uint32_t slot = hash % OP_BPF_SEEN_SLOTS;
    uint64_t *last = bpf_map_lookup_elem(&seen, &slot);
    if (!last || *last == hash)
        return false;
    *last = hash;
    return true;
}

struct run {
    struct op_walk *walk;
    const struct op_walk_target *target;
};

/* Defines the callback of bpf_loop() for one language. */
#define WALKER(name)                                                                               \
    static long step_##name(uint32_t index, struct run *run)                                       \
    {                                                                                              \
        (void)index;                                                                               \
        return !op_##name##_step(run->walk, (const void *)&run->target->layout);                   \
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
        return bpf_loop(OP_WALK_STEP_LIMIT, step_python, run, 0);
    if (is_language(run, OP_LANGUAGE_PHP))
        return bpf_loop(OP_WALK_STEP_LIMIT, step_php, run, 0);
    if (is_language(run, OP_LANGUAGE_RUBY))
        return bpf_loop(OP_WALK_STEP_LIMIT, step_ruby, run, 0);
    return 0;
}

/* Returns the process's id as the daemon sees it, or 0 if it is outside the daemon's namespace. */
OP_WALKER uint32_t find_pid(struct task_struct *task)
{
    if (settings.pid_namespace == OP_BPF_INITIAL_PID_NAMESPACE)
        return bpf_get_current_pid_tgid() >> 32;
    struct pid *pid = BPF_CORE_READ(task, group_leader, thread_pid);
    uint32_t deepest = BPF_CORE_READ(pid, level);
    for (uint32_t level = 1; level <= deepest && level <= OP_BPF_PID_LEVEL_LIMIT; level++) {
        struct upid *number = (void *)pid->numbers + level * bpf_core_type_size(struct upid);
        if (BPF_CORE_READ(number, ns, ns.inum) == settings.pid_namespace)
            return BPF_CORE_READ(number, nr);
    }
    return 0;
}

/* The task's saved registers are those of user code, also when the sample is in the kernel. */
OP_WALKER void take_registers(struct op_walk *walk, struct task_struct *task)
{
    struct user_registers *user = (void *)walk->blocks[0].bytes;
    bpf_probe_read_kernel(user, sizeof *user, (const void *)bpf_task_pt_regs(task));
    walk->thread_pointer = task->thread.fsbase;
    walk->pc = user->ip;
    walk->sp = user->sp;
    uint64_t *to = walk->registers;
    to[0] = user->ax, to[1] = user->dx, to[2] = user->cx, to[3] = user->bx;
    to[4] = user->si, to[5] = user->di, to[6] = user->bp, to[7] = user->sp;
    to[8] = user->r8, to[9] = user->r9, to[10] = user->r10, to[11] = user->r11;
    to[12] = user->r12, to[13] = user->r13, to[14] = user->r14, to[15] = user->r15;
}

/*
 * Returns how many bytes lie between the stack pointer and the top of its stack. The kernel knows
 * that top for a process's first thread, and glibc and musl put each other thread's control block
 * there. On any other stack, such as a coroutine's, the result is as a rule past the limit.
 */
OP_WALKER uint64_t stack_depth(struct task_struct *task, uint64_t sp)
{
    uint64_t block = task->thread.fsbase, first_word = 0;
    if (block - sp > OP_BPF_STACK_LIMIT)
        return task->mm->start_stack - sp;
    /* A C library's block points to itself. Go's does not, and lies among goroutines' stacks. */
    if (block - sp > settings.stack_copy)
        bpf_probe_read_user(&first_word, sizeof first_word, (const void *)block);
    return first_word == block ? block - sp : 0;
}

struct stack_copy {
    void *context;
    struct op_bpf_stack_part *part;
    uint64_t sp, depth;
};

/* A callback of bpf_loop(), which returns 1 to stop. */
static long copy_stack_page(uint32_t index, struct stack_copy *copy)
{
    (void)index;
    struct op_bpf_stack_part *part = copy->part;
    uint64_t address = copy->sp + part->offset;
    uint64_t size = OP_BPF_STACK_PART_SIZE - address % OP_BPF_STACK_PART_SIZE;
    OP_WALK_PIN(size);
    if (part->offset >= copy->depth || size > OP_BPF_STACK_PART_SIZE)
        return 1;
    part->size = (uint32_t)size;
    if (bpf_probe_read_user(part->bytes, size, (const void *)address) ||
        bpf_perf_event_output(copy->context, &outputs, BPF_F_CURRENT_CPU, part,
                              sizeof *part - sizeof part->bytes + size))
        return 1;
    part->offset += size;
    return 0;
}

/* The size of a sample's copy is the same for all threads, and is below 64 KiB. */
OP_WALKER void copy_deep_stack(void *context, struct task_struct *task)
{
    uint64_t sp = ((struct pt_regs *)bpf_task_pt_regs(task))->sp;
    uint64_t depth = stack_depth(task, sp);
    if (depth <= settings.stack_copy || depth > OP_BPF_STACK_LIMIT)
        return;
    uint32_t first = 0;
    struct op_bpf_stack_part *part = bpf_map_lookup_elem(&stack_parts, &first);
    if (!part)
        return;
    part->mark = OP_BPF_STACK_MARK;
    part->offset = settings.stack_copy;
    struct stack_copy copy = {context, part, sp, depth};
    bpf_loop(OP_BPF_STACK_LIMIT / OP_BPF_STACK_PART_SIZE, copy_stack_page, &copy, 0);
}

SEC("perf_event")
int op_walk_frames(void *context)
{
    struct task_struct *task = bpf_get_current_task_btf();
    if (settings.stack_copy)
        copy_deep_stack(context, task);
    uint32_t pid = find_pid(task), first = 0;
    struct run run = {.target = bpf_map_lookup_elem(&targets, &pid)};
    if (!run.target)
        return 1;
    uint64_t thread =
        op_walk_mix(op_walk_mix(0, run.target->generation), bpf_get_current_pid_tgid());
    uint32_t slot = thread % OP_BPF_HINT_SLOTS;
    struct hint *hint = bpf_map_lookup_elem(&hints, &slot);
    struct op_walk *walk = run.walk = bpf_map_lookup_elem(&walks, &first);
    if (!walk || !hint)
        return 1;

    take_registers(walk, task);
    __builtin_memset(walk->state, 0, sizeof walk->state);
    walk->hint[0] = hint->thread == thread ? hint->words[0] : 0;
    walk->hint[1] = hint->thread == thread ? hint->words[1] : 0;
    walk->mark = OP_WALK_MARK;
    walk->header = (struct op_walk_header){.generation = run.target->generation};
    if (walk_frames(&run) == OP_WALK_STEP_LIMIT)
        op_walk_give_up(walk);
    *hint = (struct hint){thread, {walk->hint[0], walk->hint[1]}};

    uint64_t size = walk->header.size;
    OP_WALK_PIN(size);
    if (size <= OP_WALK_RECORD_LIMIT && (size || walk->header.truncated))
        bpf_perf_event_output(context, &outputs, BPF_F_CURRENT_CPU, &walk->mark,
                              sizeof walk->mark + sizeof walk->header + size);
    return 1;
}
