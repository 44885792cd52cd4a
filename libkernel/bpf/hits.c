#include "libkernel/bpf/hits.h"

#include <errno.h>

#ifdef HAVE_BPF

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "libkernel/bpf/kernel_fields.h"
#include "libkernel/bpf/object.h"
#include "libutil/array.h"

OP_BPF_EMBED(cgroup_hits);
OP_BPF_EMBED(family_hits);

#define FAMILY_SIZE (OP_HIT_PID_WORDS * sizeof(uint64_t))

/* The attach type and the arguments of BPF_LINK_CREATE for a uprobe_multi link. We make that call
 * ourselves, because libbpf knows it only from version 1.3 on. */
#define UPROBE_MULTI 48
struct multi_link_arguments {
    uint32_t program_fd, target_fd, attach_type, link_flags;
    uint64_t path, offsets, semaphore_offsets, cookies;
    uint32_t count, flags;
};

struct op_hit_counter {
    struct bpf_object *object;
    struct bpf_program *for_file, *for_event;
    struct bpf_link *fork_link;
    uint64_t *family; /* shared with the programs; NULL with a cgroup */
    int cpu_count;
    uint64_t cpu_totals[]; /* room to read a slot */
};

static int open_object(struct op_hit_counter *counter, const char *start, const char *end)
{
    if (!(counter->object = op_bpf_object_open("op_hits", start, end)))
        return -errno;
    counter->for_file = bpf_object__find_program_by_name(counter->object, "op_count_multi");
    counter->for_event = bpf_object__find_program_by_name(counter->object, "op_count_event");
    /* A kernel that lacks this type still loads the program, and refuses only the link. */
    return bpf_program__set_expected_attach_type(counter->for_file,
                                                 (enum bpf_attach_type)UPROBE_MULTI);
}

static int load_for_cgroup(struct op_hit_counter *counter, int cgroup_fd)
{
    int status = open_object(counter, cgroup_hits_start, cgroup_hits_end);
    if (status || (status = bpf_object__load(counter->object)))
        return status;
    return bpf_map_update_elem(bpf_object__find_map_fd_by_name(counter->object, "cgroup"),
                               &(uint32_t){0}, &cgroup_fd, BPF_ANY);
}

static int find_family_settings(struct op_family_settings *settings)
{
    struct stat pid_namespace;
    if (!stat("/proc/self/ns/pid", &pid_namespace) &&
        pid_namespace.st_ino != OP_BPF_INITIAL_PID_NAMESPACE)
        settings->pid_namespace = (uint32_t)pid_namespace.st_ino;
    const struct op_kernel_field fields[] = {
        {"task_struct", "tgid", &settings->task_tgid},
        {"task_struct", "group_leader", &settings->task_group_leader},
        {"task_struct", "thread_pid", &settings->task_thread_pid},
        {"pid", "level", &settings->pid_level},
        {"pid", "numbers", &settings->pid_numbers},
        {"upid", NULL, &settings->upid_size},
        {"upid", "nr", &settings->upid_nr},
        {"upid", "ns", &settings->upid_ns},
        {"pid_namespace", "ns", &settings->namespace_common},
        {"ns_common", "inum", &settings->common_inum},
    };
    return op_kernel_fields_find(OP_KERNEL_BTF, fields,
                                 settings->pid_namespace ? OP_COUNT_OF(fields) : 1);
}

static int load_for_family(struct op_hit_counter *counter)
{
    struct op_family_settings settings = {0};
    int status = find_family_settings(&settings);
    if (status || (status = open_object(counter, family_hits_start, family_hits_end)))
        return status;
    status = bpf_map__set_initial_value(bpf_object__find_map_by_name(counter->object, ".rodata"),
                                        &settings, sizeof settings);
    if (status || (status = bpf_object__load(counter->object)))
        return status;
    void *shared = mmap(NULL, FAMILY_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED,
                        bpf_object__find_map_fd_by_name(counter->object, "family"), 0);
    if (shared == MAP_FAILED)
        return -errno;
    counter->family = shared;
    counter->fork_link =
        bpf_program__attach(bpf_object__find_program_by_name(counter->object, "op_count_fork"));
    return counter->fork_link ? 0 : -errno;
}

int op_hit_counter_open(int cgroup_fd, struct op_hit_counter **opened)
{
    *opened = NULL;
    int cpu_count = libbpf_num_possible_cpus();
    if (cpu_count < 0)
        return cpu_count;
    struct op_hit_counter *counter =
        calloc(1, sizeof *counter + (size_t)cpu_count * sizeof *counter->cpu_totals);
    if (!counter)
        return -ENOMEM;
    counter->cpu_count = cpu_count;
    int status = cgroup_fd < 0 ? load_for_family(counter) : load_for_cgroup(counter, cgroup_fd);
    if (status)
        op_hit_counter_close(counter);
    else
        *opened = counter;
    return status;
}

void op_hit_counter_close(struct op_hit_counter *counter)
{
    if (!counter)
        return;
    bpf_link__destroy(counter->fork_link);
    if (counter->family)
        munmap(counter->family, FAMILY_SIZE);
    bpf_object__close(counter->object);
    free(counter);
}

bool op_hit_counter_add_process(struct op_hit_counter *counter, uint32_t pid)
{
    uint64_t bit = UINT64_C(1) << pid % 64;
    return pid < OP_HIT_PID_LIMIT &&
           !(__atomic_fetch_or(&counter->family[pid / 64], bit, __ATOMIC_SEQ_CST) & bit);
}

int op_hit_counter_link_file(struct op_hit_counter *counter, const char *path,
                             const struct op_counted_site *sites, size_t count)
{
    if (!count)
        return -EINVAL;
    for (size_t i = 0; i < count; i++)
        if (sites[i].slot >= OP_HIT_SLOTS)
            return -E2BIG;
    /* The kernel reads the first two arrays as unsigned long, which has 64 bits where we have BPF.
     */
    uint64_t *offsets = calloc(count, 3 * sizeof *offsets);
    if (!offsets)
        return -ENOMEM;
    uint64_t *semaphore_offsets = offsets + count, *cookies = semaphore_offsets + count;
    for (size_t i = 0; i < count; i++) {
        offsets[i] = sites[i].offset;
        semaphore_offsets[i] = sites[i].semaphore_offset;
        cookies[i] = sites[i].slot;
    }
    struct multi_link_arguments arguments = {
        .program_fd = (uint32_t)bpf_program__fd(counter->for_file),
        .attach_type = UPROBE_MULTI,
        .path = (uintptr_t)path,
        .offsets = (uintptr_t)offsets,
        .semaphore_offsets = (uintptr_t)semaphore_offsets,
        .cookies = (uintptr_t)cookies,
        .count = (uint32_t)count,
    };
    int fd = (int)syscall(SYS_bpf, BPF_LINK_CREATE, &arguments, sizeof arguments);
    if (fd < 0)
        fd = -errno;
    free(offsets);
    return fd;
}

int op_hit_counter_link_event(struct op_hit_counter *counter, int event_fd, size_t slot)
{
    if (slot >= OP_HIT_SLOTS)
        return -E2BIG;
    LIBBPF_OPTS(bpf_link_create_opts, options, .perf_event.bpf_cookie = slot);
    return bpf_link_create(bpf_program__fd(counter->for_event), event_fd, BPF_PERF_EVENT, &options);
}

int op_hit_counter_read(struct op_hit_counter *counter, size_t slot, uint64_t *total)
{
    int status = bpf_map_lookup_elem(bpf_object__find_map_fd_by_name(counter->object, "totals"),
                                     &(uint32_t){(uint32_t)slot}, counter->cpu_totals);
    for (int cpu = 0; !status && cpu < counter->cpu_count; cpu++)
        *total += counter->cpu_totals[cpu];
    return status;
}

#else

int op_hit_counter_open(int cgroup_fd, struct op_hit_counter **opened)
{
    (void)cgroup_fd;
    *opened = NULL;
    return -ENOTSUP;
}

void op_hit_counter_close(struct op_hit_counter *counter)
{
    (void)counter;
}

bool op_hit_counter_add_process(struct op_hit_counter *counter, uint32_t pid)
{
    (void)counter, (void)pid;
    return false;
}

int op_hit_counter_link_file(struct op_hit_counter *counter, const char *path,
                             const struct op_counted_site *sites, size_t count)
{
    (void)counter, (void)path, (void)sites, (void)count;
    return -ENOTSUP;
}

int op_hit_counter_link_event(struct op_hit_counter *counter, int event_fd, size_t slot)
{
    (void)counter, (void)event_fd, (void)slot;
    return -ENOTSUP;
}

int op_hit_counter_read(struct op_hit_counter *counter, size_t slot, uint64_t *total)
{
    (void)counter, (void)slot, (void)total;
    return -ENOTSUP;
}

#endif
