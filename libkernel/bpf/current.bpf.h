/*
 * Writes what a sample of the running thread lacks into the ring that the sample is about to enter:
 * the rest of a stack that is deeper than the sample's copy, and an interpreter's frames.
 */
#ifndef LIBKERNEL_BPF_CURRENT_BPF_H
#define LIBKERNEL_BPF_CURRENT_BPF_H

#define STEP_TRIES 1L
#include "libkernel/bpf/thread.bpf.h"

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

OP_WALKER uint64_t read_word(struct task_struct *task, uint64_t address)
{
    (void)task;
    return op_walk_word(0, address);
}

OP_WALKER long end_step(struct run *run, bool has_more)
{
    (void)run;
    return !has_more;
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
    if (part->offset >= copy->depth)
        return 1;
    OP_WALK_BOUND(size, OP_BPF_STACK_PART_SIZE);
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
    uint64_t depth = stack_to_copy(task, sp);
    if (depth <= settings.stack_copy)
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

OP_WALKER void write_frames(void *context, struct task_struct *task)
{
    if (settings.stack_copy)
        copy_deep_stack(context, task);
    uint32_t first = 0;
    struct run run = {.target = find_target(task), .task = task};
    if (!run.target)
        return;
    struct op_walk *walk = run.walk = bpf_map_lookup_elem(&walks, &first);
    uint64_t thread;
    struct hint *hint = walk ? prepare_walk(&run, &thread) : 0;
    if (!hint)
        return;
    walk_thread(&run, hint, thread);

    uint64_t size = walk->header.size;
    if (size > OP_WALK_RECORD_LIMIT || (!size && !walk->header.truncated))
        return;
    OP_WALK_BOUND(size, OP_WALK_RECORD_LIMIT);
    bpf_perf_event_output(context, &outputs, BPF_F_CURRENT_CPU, &walk->mark,
                          sizeof walk->mark + sizeof walk->header + size);
}

#endif
