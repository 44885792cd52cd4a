// tidy-flags: -target bpf -ffreestanding -idirafter /usr/include/x86_64-linux-gnu
/* Runs at the end of each exec, after the program's mmap record is in its ring. */
#include <stdint.h>

#include <linux/bpf.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

/* The kernel lets a program read its structures only under a licence that is compatible with GPL.
 */
char licence[] SEC("license") = "Dual MIT/GPL";

/* libbpf finds the fields' offsets when it loads us, and ignores what follows three underscores. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct timespec64 {
    int64_t tv_sec;
};
struct inode {
    int64_t i_ctime_sec;
};
struct inode___before_6_11 {
    struct timespec64 __i_ctime; // NOLINT(bugprone-reserved-identifier): the kernel's name
};
struct inode___before_6_6 {
    struct timespec64 i_ctime;
};
struct file {
    struct inode *f_inode;
};
struct linux_binprm {
    struct file *file;
};
#pragma clang attribute pop

/* Its one value is the second of the wall clock from which a changed file counts as new. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, 1);
    __type(key, uint32_t);
    __type(value, int64_t);
} new_since SEC(".maps");

/* Its records say nothing. The loader gives it its size. */
struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
} alarms SEC(".maps");

static __always_inline int64_t change_time(struct inode *inode)
{
    struct inode___before_6_11 *older = (void *)inode;
    if (bpf_core_field_exists(inode->i_ctime_sec))
        return inode->i_ctime_sec;
    if (bpf_core_field_exists(older->__i_ctime))
        return older->__i_ctime.tv_sec;
    return ((struct inode___before_6_6 *)inode)->i_ctime.tv_sec;
}

SEC("tp_btf/sched_process_exec")
int op_new_program(const uint64_t *arguments)
{
    const struct linux_binprm *exec = (const void *)arguments[2];
    uint32_t zero = 0;
    const int64_t *since = bpf_map_lookup_elem(&new_since, &zero);
    if (since && change_time(exec->file->f_inode) >= *since)
        bpf_ringbuf_output(&alarms, &zero, sizeof zero, 0);
    return 0;
}
