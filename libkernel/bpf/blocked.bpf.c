// tidy-flags: -target bpf -ffreestanding -idirafter /usr/include/x86_64-linux-gnu
/*
 * Takes the stacks of threads that are in a long wait, without waking them. The daemon runs it over
 * all threads once a second. It reports the waits that are new, and also that a reported one has
 * ended, because the thread's own record of that may have been lost.
 *
 * Reading another thread's memory needs a pointer to that thread which the verifier has tracked,
 * and a walker has no way to pass one along. So a walker's reads are answered from copies. When a
 * step asks for more than there is, its effects are undone, the first missing read is fetched, and
 * the step is taken again.
 */
#define STEP_TRIES 8L
#include "libkernel/bpf/thread.bpf.h"

#include "libkernel/bpf/timer.bpf.h"

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(uint32_t));
    __uint(value_size, sizeof(struct op_blocked_thread));
} blocked SEC(".maps");

/* Copies within our own memory. From NULL, it fails and leaves zeroes. */
OP_WALKER bool copy_own(void *to, uint32_t size, const void *from)
{
    return !bpf_probe_read_kernel(to, size, from);
}

OP_WALKER bool op_walk_read(struct op_walk *walk, uint64_t address, void *bytes, uint32_t size)
{
    struct op_blocked_thread *thread = (struct op_blocked_thread *)walk;
    uint64_t index = thread->asked++ % OP_WAIT_READ_LIMIT;
    thread->reads[index].address = address;
    thread->reads[index].size = size;
    return copy_own(bytes, size, thread->reads[index].copy);
}

/* No names are copied, because the functions of a blocked thread stay where they are. */
OP_WALKER bool op_walk_remember(struct op_walk *walk, uint64_t value)
{
    (void)walk, (void)value;
    return false;
}

OP_WALKER uint64_t read_word(struct task_struct *task, uint64_t address)
{
    uint64_t word = 0;
    bpf_copy_from_user_task(&word, sizeof word, (const void *)address, task, 0);
    return word;
}

OP_WALKER void begin_step(struct op_blocked_thread *thread)
{
    copy_own(thread->before_step, sizeof thread->before_step, &thread->walk);
    copy_own(thread->reads, sizeof thread->reads, 0);
    thread->asked = thread->fetched = 0;
}

OP_WALKER long end_step(struct run *run, bool has_more)
{
    struct op_blocked_thread *thread = (struct op_blocked_thread *)run->walk;
    uint64_t next = thread->fetched;
    if (thread->asked <= next) {
        begin_step(thread);
        return !has_more;
    }
    copy_own(&thread->walk, sizeof thread->before_step, thread->before_step);
    if (next >= OP_WAIT_READ_LIMIT || thread->asked > OP_WAIT_READ_LIMIT)
        return !op_walk_give_up(&thread->walk);
    OP_WALK_BOUND(next, OP_WAIT_READ_LIMIT - 1);
    uint64_t size = thread->reads[next].size;
    OP_WALK_BOUND(size, OP_WALK_BLOCK_SIZE);
    if (size == thread->reads[next].size &&
        !bpf_copy_from_user_task(thread->copies[next], size,
                                 (const void *)thread->reads[next].address, run->task, 0))
        thread->reads[next].copy = thread->copies[next];
    thread->asked = 0;
    thread->fetched = next + 1;
    return 0;
}

struct stack_copy {
    struct op_blocked_thread *thread;
    struct task_struct *task;
    uint64_t depth;
};

/* A callback of bpf_loop(), which returns 1 to stop. */
static long copy_stack_page(uint32_t index, struct stack_copy *copy)
{
    (void)index;
    struct op_blocked_thread *thread = copy->thread;
    uint64_t offset = thread->stack_size, address = thread->registers.sp + offset;
    uint64_t size = OP_BPF_STACK_PART_SIZE - address % OP_BPF_STACK_PART_SIZE;
    if (offset >= copy->depth || offset > OP_BPF_STACK_LIMIT)
        return 1;
    OP_WALK_BOUND(offset, OP_BPF_STACK_LIMIT);
    OP_WALK_BOUND(size, OP_BPF_STACK_PART_SIZE);
    if (bpf_copy_from_user_task(thread->stack + offset, size, (const void *)address, copy->task, 0))
        return 1;
    thread->stack_size = offset + size;
    return 0;
}

OP_WALKER void take_user_frames(struct op_blocked_thread *thread, struct task_struct *task)
{
    copy_own(&thread->registers, sizeof thread->registers, (const void *)bpf_task_pt_regs(task));
    struct stack_copy copy = {thread, task, stack_to_copy(task, thread->registers.sp)};
    bpf_loop(OP_BPF_STACK_LIMIT / OP_BPF_STACK_PART_SIZE + 1, copy_stack_page, &copy, 0);

    struct run run = {&thread->walk, find_target(task), task};
    uint64_t key;
    struct hint *hint = run.target ? prepare_walk(&run, &key) : 0;
    if (!hint)
        return;
    begin_step(thread);
    walk_thread(&run, hint, key);
}

/* Each thread that is reported writes one byte, so a read of one byte pauses the iterator there. */
OP_WALKER void report(struct bpf_iter__task *context, struct op_blocked_thread *thread,
                      struct task_struct *task, uint64_t start)
{
    thread->pid = find_pid(task);
    thread->tid = find_tid(task);
    thread->start = start;
    thread->is_full = 1;
    bpf_seq_write(context->meta->seq, &thread->is_full, 1);
}

/* The kernel's bits in a semaphore, which say that a writer has it, or that someone waits for it.
 */
#define CONTENDED 0x3

/* A read of the memory would wait for this lock, and the very hang that is looked for may hold it.
 */
OP_WALKER bool is_memory_locked(struct task_struct *task)
{
    struct mm_struct *memory = BPF_CORE_READ(task, mm);
    return bpf_core_field_exists(memory->mmap_lock.count.counter) &&
           BPF_CORE_READ(memory, mmap_lock.count.counter) & CONTENDED;
}

/* Returns false if the thread has run meanwhile. The copies may then be torn. */
OP_WALKER bool take_wait(struct op_blocked_thread *thread, struct task_struct *task,
                         const struct timer *timer, uint64_t start, bool is_locked)
{
    thread->cause = timer->cause;
    struct cgroup_subsys_state *cgroup = find_cgroup(task);
    thread->cgroup = cgroup ? BPF_CORE_READ(cgroup, cgroup, kn, id) : 0;
    take_chain(task, &thread->chain);
    thread->walk.header.generation = thread->stack_size = 0;
    thread->registers.ip = 0;
    if (settings.stack_guess && task->mm && !is_locked)
        take_user_frames(thread, task);
    return *(const volatile uint64_t *)&timer->start == start;
}

SEC("iter.s/task")
int op_find_blocked(struct bpf_iter__task *context)
{
    struct task_struct *task = context->task;
    uint32_t first = 0;
    struct op_blocked_thread *thread = bpf_map_lookup_elem(&blocked, &first);
    if (!task || !thread || thread->is_full)
        return 0;
    struct timer *timer = bpf_task_storage_get(&timers, task, 0, 0);
    if (!timer)
        return 0;
    uint64_t start = is_on_cpu(task) ? 0 : timer->start, now = thread->began_before;
    if (start && !is_in_scope(task)) {
        /* If the thread is moved into the cgroup, its wait must not count from long before. */
        if (start < now)
            timer->start = now;
        start = 0;
    }
    bool is_known = start == timer->reported_start;
    bool is_due = !is_known || timer->reported_epoch != thread->epoch || now >= timer->report_again;
    is_due = is_due && start && start <= now;
    bool is_locked = is_due && is_memory_locked(task);
    /* Kernel frames alone are better than nothing, but must not replace a whole stack. */
    if (is_due && !(is_locked && is_known) && take_wait(thread, task, timer, start, is_locked)) {
        timer->reported_epoch = thread->epoch;
        timer->report_again = is_locked ? now : op_wait_next_report(start, now);
    } else if (timer->reported_start && !is_known) {
        start = 0;
    } else {
        return 0;
    }
    timer->reported_start = start;
    report(context, thread, task, start);
    return 0;
}
