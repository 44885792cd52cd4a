/* Counts the hits of uprobes. Whoever includes this header defines whose hits count. */
#ifndef LIBKERNEL_BPF_HITS_BPF_H
#define LIBKERNEL_BPF_HITS_BPF_H

#include <stdbool.h>
#include <stdint.h>

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

#include "libkernel/bpf/hit_settings.h"

char licence[] SEC("license") = "Dual MIT/GPL";

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, OP_HIT_SLOTS);
    __type(key, uint32_t);
    __type(value, uint64_t);
} totals SEC(".maps");

static inline bool is_current_counted(void);

/* A site's cookie is its slot. The result 0 ends the hit, so that a perf event never sees it. */
static __always_inline int count_hit(void *context)
{
    if (!is_current_counted())
        return 0;
    uint32_t slot = (uint32_t)bpf_get_attach_cookie(context);
    uint64_t *total = bpf_map_lookup_elem(&totals, &slot);
    /* A uprobe's program can be preempted by another thread that hits the same probe. */
    if (total)
        __sync_fetch_and_add(total, 1);
    return 0;
}

/* The kernel must know the kind of link when it loads a program, so there is one for each kind. */
SEC("uprobe")
int op_count_multi(void *context)
{
    return count_hit(context);
}

SEC("uprobe")
int op_count_event(void *context)
{
    return count_hit(context);
}

#endif
