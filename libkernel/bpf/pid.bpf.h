/* The loader's settings, and how a BPF program finds an id in the loader's PID namespace. */
#ifndef LIBKERNEL_BPF_PID_BPF_H
#define LIBKERNEL_BPF_PID_BPF_H

#include <stdint.h>

#include <linux/bpf.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "libkernel/bpf/settings.h"

/* The loader sets these. The verifier drops the code that they make unreachable. */
const volatile struct op_bpf_settings settings = {0};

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
#pragma clang attribute pop

/* Returns an id as the loader sees it, or 0 if it is outside the loader's namespace. That must not
 * be the first namespace, nor be nested more than `level_limit` deep. */
static __always_inline uint32_t find_in_namespace(struct pid *pid, uint32_t level_limit)
{
    uint32_t deepest = BPF_CORE_READ(pid, level);
    for (uint32_t level = 1; level <= deepest && level <= level_limit; level++) {
        struct upid *number = (void *)pid->numbers + level * bpf_core_type_size(struct upid);
        if (BPF_CORE_READ(number, ns, ns.inum) == settings.pid_namespace)
            return BPF_CORE_READ(number, nr);
    }
    return 0;
}

#endif
