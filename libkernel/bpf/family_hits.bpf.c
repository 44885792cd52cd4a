// tidy-flags: -target bpf -ffreestanding -idirafter /usr/include/x86_64-linux-gnu
/*
 * Counts the hits of chosen processes and of all that they start.
 *
 * The family is a bit for each pid, which a new process takes from its parent before it first runs.
 * That also clears the bit of a pid that a stranger reuses, so exits need no hook, and no table can
 * fill up. A link's own filter would not do: it knows one process, and no children.
 */
#include "libkernel/bpf/hits.bpf.h"

/* The kernel nests PID namespaces no deeper. */
#define LEVEL_LIMIT 32

/* The loader sets these. kernel_fields.c says why libbpf is not left to find the offsets. */
const volatile struct op_family_settings settings = {0};

/* The pids are those of the loader's namespace. The loader maps this, and sets the first bits. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, OP_HIT_PID_WORDS);
    __type(key, uint32_t);
    __type(value, uint64_t);
} family SEC(".maps");

static __always_inline uint32_t read_number(uint64_t address)
{
    uint32_t number;
    bpf_probe_read_kernel(&number, sizeof number, (const void *)address);
    return number;
}

static __always_inline uint64_t read_pointer(uint64_t address)
{
    uint64_t pointer;
    bpf_probe_read_kernel(&pointer, sizeof pointer, (const void *)address);
    return pointer;
}

/* Returns the id of a task's process as the loader sees it, or 0 if the loader cannot see it. */
static __always_inline uint32_t pid_of(uint64_t task)
{
    if (!settings.pid_namespace)
        return read_number(task + settings.task_tgid);
    uint64_t leader = read_pointer(task + settings.task_group_leader);
    uint64_t pid = read_pointer(leader + settings.task_thread_pid);
    uint32_t deepest = read_number(pid + settings.pid_level);
    for (uint64_t level = 1; level <= deepest && level <= LEVEL_LIMIT; level++) {
        uint64_t upid = pid + settings.pid_numbers + level * settings.upid_size;
        uint64_t common = read_pointer(upid + settings.upid_ns) + settings.namespace_common;
        if (read_number(common + settings.common_inum) == settings.pid_namespace)
            return read_number(upid + settings.upid_nr);
    }
    return 0;
}

static __always_inline uint64_t *word_of(uint32_t pid)
{
    uint32_t index = pid / 64;
    return bpf_map_lookup_elem(&family, &index);
}

static __always_inline bool is_in_family(uint32_t pid)
{
    const volatile uint64_t *word = word_of(pid);
    return word && *word >> pid % 64 & 1;
}

static __always_inline bool is_current_counted(void)
{
    if (!settings.pid_namespace)
        return is_in_family(bpf_get_current_pid_tgid() >> 32);
    return is_in_family(pid_of(bpf_get_current_task()));
}

/* This runs in the parent. A new thread has its parent's pid, and so changes nothing. */
SEC("raw_tp/task_newtask")
int op_count_fork(const uint64_t *arguments)
{
    uint32_t pid = pid_of(arguments[0]);
    uint64_t *word = word_of(pid), bit = 1ULL << pid % 64;
    if (!pid || !word)
        return 0;
    /* The loader may be adding the parent and then the child. Reading their bits in the opposite
     * order keeps us from undoing that. */
    bool was_in_family = is_in_family(pid);
    if (is_current_counted())
        __sync_fetch_and_or(word, bit);
    else if (was_in_family)
        __sync_fetch_and_and(word, ~bit);
    return 0;
}
