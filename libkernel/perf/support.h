/* What this kernel and CPU let this user sample. It is found by trying, never from a version. */
#ifndef LIBKERNEL_PERF_SUPPORT_H
#define LIBKERNEL_PERF_SUPPORT_H

#include <linux/perf_event.h>

#include "libkernel/perf/cpus.h"
#include "libutil/error.h"

struct op_perf_support {
    int64_t paranoid;  /* kernel.perf_event_paranoid */
    uint64_t max_rate; /* kernel.perf_event_max_sample_rate */
    bool may_sample_kernel;
    bool counts_losses, reports_ksymbols;
    bool reports_cgroups; /* a sample can carry the id of its version 2 cgroup */
    int64_t uprobe_type;  /* -1 without uprobes */
    bool has_semaphores;
    struct op_core_pmus core_pmus;
};

/* Fails, naming the remedy, if nothing at all can be sampled. Free it even then. */
int op_perf_support_probe(int root, struct op_perf_support *support, struct op_error *error);
void op_perf_support_free(struct op_perf_support *support);

/* Fits a hardware event to the kind of core that `cpu` is. Returns false if it cannot be opened
 * there: it belongs to another kind, or the CPU is offline, so that its kind is unknown. */
bool op_perf_support_fit_event(const struct op_perf_support *support, uint32_t cpu,
                               struct perf_event_attr *attr);

/* A place in a file whose every execution is a sample. */
struct op_uprobe_site {
    const char *path;
    uint64_t offset, semaphore_offset; /* file offsets; 0 for no semaphore */
};

/* Fails if this kernel cannot trace the site. `name` is the probe's, for the message. */
int op_uprobe_check_site(const struct op_perf_support *support, const struct op_uprobe_site *site,
                         const char *name, struct op_error *error);
/* Points an event of `uprobe_type` at the site, whose path must last until the event is opened. */
void op_uprobe_set_site(struct perf_event_attr *attr, const struct op_uprobe_site *site);

/* Whether it is cpu-clock or task-clock, whose period is a time. */
bool op_event_is_timer(const struct perf_event_attr *attr);
/* Whether it needs one of the CPU's counters, which events may have to take turns at. */
bool op_event_is_hardware(const struct op_perf_support *support,
                          const struct perf_event_attr *attr);
/* Whether it is a timer or a count of cycles, so that its samples stand for CPU time. */
bool op_event_measures_time(const struct perf_event_attr *attr);
/* Whether it is off-cpu, as the planner and BPF have it. */
bool op_event_is_wait(const struct perf_event_attr *attr);
/* Whether it never happens in user code, like a context switch. */
bool op_event_is_kernel_only(const struct perf_event_attr *attr);
/* An event that counts nothing, on our clock, which any user may open. */
struct perf_event_attr op_dummy_event(void);
/* Returns 0 if the event with `what`'s type and configs opens for sampling, or a negative errno. */
int op_event_try(const struct perf_event_attr *what);
/* Whether it also interrupts a busy thread: some hypervisors offer counters that never do. */
bool op_event_interrupts(const struct perf_event_attr *what);

#endif
