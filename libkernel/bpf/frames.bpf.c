// tidy-flags: -target bpf -ffreestanding -idirafter /usr/include/x86_64-linux-gnu
/*
 * The program that runs on a sampling event. If the daemon follows the sampled process, it walks
 * the interpreter's frames and writes them into the event's ring. It always lets the ordinary
 * sample through, which then comes directly after them. For a thread whose stack is deeper than
 * the sample's copy, it writes the rest of that stack in the same way.
 *
 * The kernel never runs two such programs at once on one CPU, so they share their scratch memory.
 * Tracepoints and probes take programs of other types, of which the loader picks one.
 */
#include "libkernel/bpf/current.bpf.h"

SEC("perf_event")
int op_walk_frames(void *context)
{
    write_frames(context, bpf_get_current_task_btf());
    return 1;
}

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, uint64_t);
} walk_is_taken SEC(".maps");

/* A hit may be preempted by another thread's, which then goes without frames. */
OP_WALKER void write_frames_of_hit(void *context)
{
    uint32_t first = 0;
    uint64_t *is_taken = bpf_map_lookup_elem(&walk_is_taken, &first);
    struct task_struct *task = bpf_get_current_task_btf();
    if (!is_taken || !find_target(task) || __sync_lock_test_and_set(is_taken, 1))
        return;
    write_frames(context, task);
    *(volatile uint64_t *)is_taken = 0;
}

/* It is on a tracepoint once, and runs before any of that tracepoint's events takes its sample. */
SEC("tracepoint")
int op_walk_hit(void *context)
{
    write_frames_of_hit(context);
    return 1;
}

/* A probe has an event for each CPU, and a hit runs the programs of all of them. */
SEC("uprobe")
int op_walk_probe(void *context)
{
    if (bpf_get_attach_cookie(context) == bpf_get_smp_processor_id())
        write_frames_of_hit(context);
    return 1;
}
