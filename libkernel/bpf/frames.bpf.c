// tidy-flags: -target bpf -ffreestanding -idirafter /usr/include/x86_64-linux-gnu
/*
 * The program that runs on a sampling event. If the daemon follows the sampled process, it walks
 * the interpreter's frames and writes them into the event's ring. It always lets the ordinary
 * sample through, which then comes directly after them. For a thread whose stack is deeper than
 * the sample's copy, it writes the rest of that stack in the same way.
 *
 * The kernel never runs two such programs at once on one CPU, so they share their scratch memory.
 */
#include "libkernel/bpf/current.bpf.h"

SEC("perf_event")
int op_walk_frames(void *context)
{
    write_frames(context, bpf_get_current_task_btf());
    return 1;
}
