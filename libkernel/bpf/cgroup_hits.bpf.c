// tidy-flags: -target bpf -ffreestanding -idirafter /usr/include/x86_64-linux-gnu
/* Counts the hits in a cgroup and below it. */
#include "libkernel/bpf/hits.bpf.h"

struct {
    __uint(type, BPF_MAP_TYPE_CGROUP_ARRAY);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(uint32_t));
    __uint(value_size, sizeof(uint32_t));
} cgroup SEC(".maps");

static __always_inline bool is_current_counted(void)
{
    return bpf_current_task_under_cgroup(&cgroup, 0) == 1;
}
