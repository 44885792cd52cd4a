#include "libkernel/perf/support.h"

#include <sched.h>
#include <unistd.h>

#include "libkernel/perf/abi.h"
#include "libkernel/perf/ring.h"
#include "libproc/lines.h"
#include "libutil/clock.h"

/* To see if an event interrupts, it is sampled at this period for at most this much CPU time. */
#define TRIAL_PERIOD 200000
#define TRIAL_TIME (20 * OP_MILLISECOND)

bool op_event_is_timer(const struct perf_event_attr *attr)
{
    return attr->type == PERF_TYPE_SOFTWARE &&
           (attr->config == PERF_COUNT_SW_CPU_CLOCK || attr->config == PERF_COUNT_SW_TASK_CLOCK);
}

bool op_event_is_hardware(const struct op_perf_support *support, const struct perf_event_attr *attr)
{
    return attr->type != PERF_TYPE_SOFTWARE && attr->type != PERF_TYPE_TRACEPOINT &&
           attr->type != PERF_TYPE_BREAKPOINT && attr->type != support->uprobe_type;
}

bool op_event_measures_time(const struct perf_event_attr *attr)
{
    return op_event_is_timer(attr) ||
           (attr->type == PERF_TYPE_HARDWARE && (attr->config == PERF_COUNT_HW_CPU_CYCLES ||
                                                 attr->config == PERF_COUNT_HW_REF_CPU_CYCLES));
}

bool op_event_is_wait(const struct perf_event_attr *attr)
{
    return attr->type == PERF_TYPE_SOFTWARE && attr->config == PERF_COUNT_SW_BPF_OUTPUT;
}

bool op_event_is_kernel_only(const struct perf_event_attr *attr)
{
    return attr->type == PERF_TYPE_SOFTWARE && (attr->config == PERF_COUNT_SW_CONTEXT_SWITCHES ||
                                                attr->config == PERF_COUNT_SW_CPU_MIGRATIONS ||
                                                attr->config == PERF_COUNT_SW_BPF_OUTPUT);
}

struct perf_event_attr op_dummy_event(void)
{
    return (struct perf_event_attr){.type = PERF_TYPE_SOFTWARE,
                                    .config = PERF_COUNT_SW_DUMMY,
                                    .exclude_kernel = 1,
                                    .exclude_hv = 1,
                                    .use_clockid = 1,
                                    .clockid = CLOCK_MONOTONIC};
}

static int try_on_self(const struct perf_event_attr *attr)
{
    int fd = op_perf_event_open(attr, 0, -1, 0);
    if (fd < 0)
        return fd;
    close(fd);
    return 0;
}

static int explain_refusal(const struct op_perf_support *support, int status,
                           struct op_error *error)
{
    if (status == -EACCES && support->paranoid > 2)
        return op_fail(error, status,
                       "kernel.perf_event_paranoid is %lld, which forbids profiling: run as root, "
                       "or run \"sysctl kernel.perf_event_paranoid=2\"",
                       (long long)support->paranoid);
    if (status == -EACCES || status == -EPERM)
        return op_fail(error, status,
                       "perf_event_open is denied: %m; run as root, or give the container "
                       "CAP_PERFMON and allow that call");
    if (status == -EMFILE)
        return op_fail(error, status, "cannot open an event: %m; raise the limit with ulimit -n");
    return op_fail(error, status,
                   "perf_event_open does not work: %m; use Linux 4.1 or later, built with "
                   "CONFIG_PERF_EVENTS");
}

/* With a version 1 mount of the perf_event controller, samples carry the ids of that hierarchy. */
static int is_v1_perf_line(void *context, char *line)
{
    (void)context;
    line[strcspn(line, "/")] = '\0';
    return strstr(line, "perf_event") != NULL;
}

int op_perf_support_probe(int root, struct op_perf_support *support, struct op_error *error)
{
    *support = (struct op_perf_support){.max_rate = 100000};
    int64_t rate;
    if (!op_read_number(root, "proc/sys/kernel/perf_event_paranoid", &support->paranoid))
        support->paranoid = 2;
    if (op_read_number(root, "proc/sys/kernel/perf_event_max_sample_rate", &rate) && rate > 0)
        support->max_rate = (uint64_t)rate;
    if (!op_read_number(root, "sys/bus/event_source/devices/uprobe/type", &support->uprobe_type))
        support->uprobe_type = -1;
    support->has_semaphores =
        !faccessat(root, "sys/bus/event_source/devices/uprobe/format/ref_ctr_offset", F_OK, 0);

    struct perf_event_attr attr = op_dummy_event();
    int status = try_on_self(&attr);
    if (status)
        return explain_refusal(support, status, error);
    attr.read_format = OP_PERF_FORMAT_LOST;
    support->counts_losses = !try_on_self(&attr);
    attr = op_dummy_event();
    attr.ksymbol = 1;
    support->reports_ksymbols = !try_on_self(&attr);
    attr = op_dummy_event();
    attr.sample_type = PERF_SAMPLE_CGROUP;
    support->reports_cgroups =
        !try_on_self(&attr) && !op_visit_lines(root, "proc/self/cgroup", is_v1_perf_line, NULL);
    attr = op_dummy_event();
    attr.exclude_kernel = 0;
    support->may_sample_kernel = !try_on_self(&attr);
    return op_core_pmus_read(root, &support->core_pmus) ? op_fail_memory(error) : 0;
}

void op_perf_support_free(struct op_perf_support *support)
{
    op_core_pmus_free(&support->core_pmus);
}

bool op_perf_support_fit_event(const struct op_perf_support *support, uint32_t cpu,
                               struct perf_event_attr *attr)
{
    const struct op_core_pmus *pmus = &support->core_pmus;
    bool generic = attr->type == PERF_TYPE_HARDWARE || attr->type == PERF_TYPE_HW_CACHE;
    for (size_t i = 0; pmus->count > 1 && i < pmus->count; i++) {
        const struct op_core_pmu *pmu = &pmus->items[i];
        bool serves = op_id_list_has(&pmu->cpus, cpu);
        if (generic && serves) {
            attr->config |= (uint64_t)pmu->type << OP_PERF_PMU_TYPE_SHIFT;
            return true;
        }
        if (pmu->type == attr->type)
            return serves;
    }
    return !generic || pmus->count <= 1;
}

int op_uprobe_check_site(const struct op_perf_support *support, const struct op_uprobe_site *site,
                         const char *name, struct op_error *error)
{
    if (support->uprobe_type < 0)
        return op_fail(
            error, -ENOTSUP,
            "%s needs uprobes: mount /sys, and use a kernel built with CONFIG_UPROBE_EVENTS", name);
    if (site->semaphore_offset > UINT32_MAX)
        return op_fail(
            error, -EFBIG,
            "%s has its semaphore more than 4 GiB into the file, where the kernel cannot reach it",
            name);
    if (site->semaphore_offset && !support->has_semaphores)
        return op_fail(error, -ENOTSUP,
                       "%s has a semaphore that this kernel cannot raise; use Linux 4.20 or later",
                       name);
    return 0;
}

void op_uprobe_set_site(struct perf_event_attr *attr, const struct op_uprobe_site *site)
{
    attr->config = site->semaphore_offset << OP_PERF_SEMAPHORE_SHIFT;
    attr->uprobe_path = (uintptr_t)site->path;
    attr->probe_offset = site->offset;
}

static struct perf_event_attr trial_of(const struct perf_event_attr *what)
{
    return (struct perf_event_attr){.type = what->type,
                                    .config = what->config,
                                    .config1 = what->config1,
                                    .config2 = what->config2,
                                    .bp_type = what->bp_type,
                                    .sample_period = TRIAL_PERIOD,
                                    .sample_type = PERF_SAMPLE_IP,
                                    .exclude_kernel = 1,
                                    .exclude_hv = 1};
}

int op_event_try(const struct perf_event_attr *what)
{
    struct perf_event_attr attr = trial_of(what);
    attr.disabled = 1;
    return try_on_self(&attr);
}

static bool interrupts_on(const struct perf_event_attr *what, int cpu)
{
    struct perf_event_attr attr = trial_of(what);
    struct op_ring ring = {0};
    int fd = op_perf_event_open(&attr, 0, cpu, 0);
    if (fd < 0)
        return false;
    bool mapped = !op_ring_map(&ring, fd, (size_t)getpagesize());
    uint64_t deadline = op_clock_read(CLOCK_THREAD_CPUTIME_ID) + TRIAL_TIME;
    while (mapped && !ring.head && op_clock_read(CLOCK_THREAD_CPUTIME_ID) < deadline)
        for (int i = 0; i < 100000; i++)
            op_ring_refresh(&ring);
    bool interrupted = ring.head;
    op_ring_unmap(&ring);
    close(fd);
    return interrupted;
}

bool op_event_interrupts(const struct perf_event_attr *what)
{
    /* An event that is tied to no CPU counts on only one kind of a hybrid's cores, and one that is
     * tied to this CPU counts nothing if the thread moves away. So both are tried. */
    return interrupts_on(what, sched_getcpu()) || interrupts_on(what, -1) ||
           interrupts_on(what, sched_getcpu());
}
