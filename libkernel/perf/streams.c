#include "libkernel/perf/streams.h"

#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "libkernel/perf/abi.h"
#include "libkernel/perf/stream_layout.h"
#include "libproc/cgroup.h"
#include "libutil/io.h"

#define NO_ROOM (-ENOBUFS) /* a ring is past the limit on locked memory */
#define LISTING_LIMIT 16

static bool raise_hard_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit))
        return false;
    limit.rlim_cur = limit.rlim_max = OP_MAX(2 * limit.rlim_max, 1024);
    return !setrlimit(RLIMIT_NOFILE, &limit);
}

static int open_event(const struct perf_event_attr *attr, int pid, uint32_t cpu,
                      unsigned long flags)
{
    int fd = op_perf_event_open(attr, pid, (int)cpu, flags);
    if (fd == -EMFILE && raise_hard_descriptor_limit())
        fd = op_perf_event_open(attr, pid, (int)cpu, flags);
    return fd;
}

/* `pid` is 0 where the event was for a whole CPU. */
static int explain(const struct op_streams *streams, const struct op_stream *stream, uint32_t pid,
                   uint32_t cpu, int status, struct op_error *error)
{
    bool denied = status == -EACCES || status == -EPERM;
    if (status == NO_ROOM)
        return op_fail(error, status,
                       "there is too little lockable memory for the sample buffers: raise "
                       "kernel.perf_event_mlock_kb, or ulimit -l");
    if (status == -EMFILE)
        return op_fail(error, status,
                       "too few descriptors for an event on every %s: raise the limit with "
                       "ulimit -Hn%s",
                       pid ? "thread and CPU" : "CPU", pid ? ", or sample the whole system" : "");
    if (denied && stream->event && stream->event->sites)
        return op_fail(error, status, "event %s is a probe, which only root may set: use sudo",
                       stream->name);
    if (denied && pid)
        return op_fail(error, status, "cannot sample process %u: %m; run as its owner, or as root",
                       pid);
    if (denied)
        return op_fail(error, status,
                       "sampling %s is forbidden while kernel.perf_event_paranoid is %lld: run as "
                       "root, or set it to 0",
                       streams->cgroup_fd >= 0 ? "a cgroup" : "the whole system",
                       (long long)streams->machine->paranoid);
    if (streams->cgroup_fd >= 0 && stream->event && (status == -EBADF || status == -ENOENT))
        return op_fail(error, status,
                       "cannot sample that cgroup: name one in the hierarchy that has the "
                       "perf_event controller, usually the unified one");
    return op_fail(error, status,
                   "cannot open event %s on CPU %u: %m; ophelp lists what works here", stream->name,
                   cpu);
}

static void close_tap(struct op_tap *tap)
{
    op_ring_unmap(&tap->ring);
    for (size_t i = 0; i < tap->events.count; i++)
        if (tap->events.items[i] != tap->ring_fd)
            close(tap->events.items[i]);
    op_close(&tap->ring_fd);
    OP_ARRAY_FREE(&tap->events);
    free(tap);
}

static int set_of(const struct op_streams *streams, const struct op_tap *tap)
{
    return tap->holds_samples ? streams->samples_fd : streams->changes_fd;
}

/* Takes the descriptor. */
static int map_ring(struct op_streams *streams, struct op_tap *tap, int fd)
{
    tap->ring_fd = fd;
    int status = op_ring_map(&tap->ring, fd, tap->stream->ring_size);
    if (status)
        return status == -EPERM ? NO_ROOM : status;
    /* By edge, since an event whose task has ended reports a hang-up for ever. */
    struct epoll_event interest = {.events = EPOLLIN | EPOLLET, .data.fd = fd};
    return epoll_ctl(set_of(streams, tap), EPOLL_CTL_ADD, fd, &interest) ? -errno : 0;
}

static uint32_t watermark_of(const struct op_stream *stream)
{
    return stream->event ? (uint32_t)(stream->ring_size / 4) : 1;
}

/* Opens one event that writes to the tap: on a thread, or on the whole CPU if `tid` is 0. */
static int add_event(struct op_streams *streams, struct op_tap *tap, uint32_t tid,
                     const struct op_uprobe_site *site)
{
    const struct op_stream *stream = tap->stream;
    struct perf_event_attr attr = stream->attr;
    uint32_t cpu = tap->decoder.cpu;
    op_machine_fit_event(streams->machine, cpu, &attr);
    attr.wakeup_watermark = watermark_of(stream);
    attr.disabled = stream->event && (attr.enable_on_exec || !streams->sampling);
    if (site) {
        attr.config = site->semaphore_offset << OP_PERF_SEMAPHORE_SHIFT;
        attr.uprobe_path = (uintptr_t)site->path;
        attr.probe_offset = site->offset;
    }
    if (OP_ARRAY_RESERVE(&tap->events, tap->events.count + 1))
        return -ENOMEM;

    bool in_cgroup = stream->event && !tid && streams->cgroup_fd >= 0;
    int target = in_cgroup ? streams->cgroup_fd : tid ? (int)tid : -1;
    unsigned long flags = in_cgroup ? PERF_FLAG_PID_CGROUP : 0;
    /* A guest's addresses mean nothing here, but not every PMU can leave them out. */
    attr.exclude_guest = !site && attr.type != PERF_TYPE_SOFTWARE;
    int fd = open_event(&attr, target, cpu, flags);
    if (attr.exclude_guest && (fd == -EINVAL || fd == -EOPNOTSUPP)) {
        attr.exclude_guest = 0;
        fd = open_event(&attr, target, cpu, flags);
    }
    if (!site && attr.config != stream->attr.config && fd < 0) {
        attr.config = stream->attr.config; /* an older kernel finds the core's PMU by itself */
        fd = open_event(&attr, target, cpu, flags);
    }
    if (fd < 0)
        return fd;
    tap->events.items[tap->events.count++] = fd;
    if (tap->ring_fd < 0)
        return map_ring(streams, tap, fd);
    return ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, tap->ring_fd) ? -errno : 0;
}

static int fill_tap(struct op_streams *streams, struct op_tap *tap)
{
    const struct op_stream *stream = tap->stream;
    if (stream->per_task) {
        /* The threads come and go, so an event on ourselves holds their ring. */
        struct perf_event_attr holder = op_dummy_event();
        holder.disabled = holder.watermark = 1;
        holder.wakeup_watermark = watermark_of(stream);
        int fd = open_event(&holder, 0, tap->decoder.cpu, 0);
        return fd < 0 ? fd : map_ring(streams, tap, fd);
    }
    if (!stream->event || !stream->event->sites)
        return add_event(streams, tap, 0, NULL);
    int status = 0;
    for (size_t i = 0; !status && i < stream->event->site_count; i++)
        status = add_event(streams, tap, 0, &stream->event->sites[i]);
    return status;
}

static int open_tap(struct op_streams *streams, const struct op_stream *stream, uint32_t cpu)
{
    struct op_merge *merge = &streams->merge;
    struct perf_event_attr fitted = stream->attr;
    if (!op_machine_fit_event(streams->machine, cpu, &fitted))
        return 0;
    if (OP_ARRAY_RESERVE(&merge->taps, merge->taps.count + 1) ||
        OP_ARRAY_RESERVE(&merge->heap, merge->taps.count + 1))
        return -ENOMEM;
    struct op_tap *tap = malloc(sizeof *tap);
    if (!tap)
        return -ENOMEM;
    *tap = (struct op_tap){.holds_samples = stream->event,
                           .filtered = stream->narrowed || stream->drops_idle || !stream->event,
                           .largest_record = op_stream_largest_record(stream),
                           .ring_fd = -1,
                           .stream = stream};
    op_decoder_init(&tap->decoder, &stream->attr, stream->event_index);
    tap->decoder.cpu = cpu;
    int status = fill_tap(streams, tap);
    if (status)
        close_tap(tap);
    else
        merge->taps.items[merge->taps.count++] = tap;
    return status;
}

static bool is_on_whole_cpu(const struct op_tap *tap, uint32_t cpu)
{
    return tap->decoder.cpu == cpu && !tap->stream->per_task;
}

void op_streams_remove_cpu(struct op_streams *streams, uint32_t cpu)
{
    struct op_merge *merge = &streams->merge;
    for (size_t i = merge->taps.count; i-- > 0;) {
        struct op_tap *tap = merge->taps.items[i];
        if (!is_on_whole_cpu(tap, cpu))
            continue;
        merge->taps.items[i] = merge->taps.items[--merge->taps.count];
        epoll_ctl(set_of(streams, tap), EPOLL_CTL_DEL, tap->ring_fd, NULL);
        close_tap(tap);
    }
    for (size_t i = streams->cpus.count; i-- > 0;)
        if (streams->cpus.items[i] == cpu)
            streams->cpus.items[i] = streams->cpus.items[--streams->cpus.count];
}

int op_streams_add_cpu(struct op_streams *streams, uint32_t cpu, struct op_error *error)
{
    if (op_id_list_add(&streams->cpus, cpu))
        return op_fail_memory(error);
    for (size_t i = 0; i < streams->count; i++) {
        const struct op_stream *stream = &streams->items[i];
        int status = stream->per_task ? 0 : open_tap(streams, stream, cpu);
        if (status && !(stream->optional && (status == -EACCES || status == -EPERM))) {
            op_streams_remove_cpu(streams, cpu);
            return explain(streams, stream, 0, cpu, status, error);
        }
    }
    return 0;
}

/* A CPU that goes offline takes its events off the clock, and they never get back on. */
static bool has_stopped(const struct op_tap *tap)
{
    uint64_t before[3], after[3];
    return read(tap->ring_fd, before, sizeof before) >= 16 &&
           read(tap->ring_fd, after, sizeof after) >= 16 && before[1] == after[1];
}

bool op_streams_cpu_is_dead(struct op_streams *streams, uint32_t cpu)
{
    const struct op_tap *witness = NULL;
    bool heard = false;
    for (size_t i = 0; i < streams->merge.taps.count; i++) {
        struct op_tap *tap = streams->merge.taps.items[i];
        if (!is_on_whole_cpu(tap, cpu))
            continue;
        op_ring_refresh(&tap->ring);
        heard |= tap->heard || tap->ring.head != tap->ring.tail;
        tap->heard = false;
        if (!tap->holds_samples)
            witness = tap;
    }
    return !heard && witness && has_stopped(witness);
}

static int attach_thread(struct op_streams *streams, uint32_t pid, uint32_t tid,
                         struct op_error *error)
{
    for (size_t i = 0; i < streams->merge.taps.count; i++) {
        struct op_tap *tap = streams->merge.taps.items[i];
        int status = tap->stream->per_task ? add_event(streams, tap, tid, NULL) : 0;
        if (status == -ESRCH)
            break;
        if (status)
            return explain(streams, tap->stream, pid, tap->decoder.cpu, status, error);
    }
    return op_id_list_add(&streams->threads, tid) ? op_fail_memory(error) : 0;
}

static void expect_doubles(struct op_streams *streams)
{
    streams->overlapping = true;
    for (size_t i = 0; i < streams->merge.taps.count; i++)
        streams->merge.taps.items[i]->filtered |= streams->merge.taps.items[i]->stream->per_task;
}

int op_streams_attach_late(struct op_streams *streams, uint32_t tid, struct op_error *error)
{
    if (op_id_list_has(&streams->threads, tid))
        return 0;
    expect_doubles(streams);
    return attach_thread(streams, tid, tid, error);
}

/* A fork runs, or waits in state D: it never sleeps as an idle thread does. */
static int note_if_busy(struct op_streams *streams, int root, uint32_t pid, uint32_t tid,
                        struct op_error *error)
{
    struct op_proc_stat stat;
    if (!op_proc_stat(root, pid, tid, &stat) && stat.state != 'R' && stat.state != 'D')
        return 0;
    return op_table_put(&streams->busy_threads, tid, 0, 1) ? op_fail_memory(error) : 0;
}

/*
 * A thread that starts meanwhile may inherit all of the events, some or none. So the threads are
 * listed until no new one shows, each gets its own, and the reader sorts out the doubles.
 */
static int attach_process(struct op_streams *streams, int root, uint32_t pid, bool waits_to_exec,
                          struct op_error *error)
{
    struct op_id_list tids = {0};
    int status = 0;
    for (int listing = 0; !status && listing < LISTING_LIMIT; listing++) {
        size_t known = streams->threads.count;
        status = op_proc_tids(root, pid, &tids);
        if (status == -ENOMEM)
            status = op_fail_memory(error);
        else if (status)
            status = listing ? 0 : op_fail(error, -ESRCH, "there is no process %u", pid);
        for (size_t i = 0; !status && i < tids.count; i++) {
            if (op_id_list_has(&streams->threads, tids.items[i]))
                continue;
            status = attach_thread(streams, pid, tids.items[i], error);
            if (!status && !waits_to_exec)
                status = note_if_busy(streams, root, pid, tids.items[i], error);
        }
        if (streams->threads.count == known)
            break;
        if (listing)
            expect_doubles(streams);
    }
    OP_ARRAY_FREE(&tids);
    return status;
}

static void close_taps(struct op_streams *streams)
{
    while (streams->merge.taps.count)
        close_tap(streams->merge.taps.items[--streams->merge.taps.count]);
    streams->cpus.count = 0;
}

/* A per-task event can wait for a CPU that is offline; one for the whole CPU gives ENODEV. */
static int open_taps(struct op_streams *streams, const struct op_id_list *cpus,
                     struct op_error *error)
{
    for (size_t i = 0; i < cpus->count; i++) {
        uint32_t cpu = cpus->items[i];
        for (size_t j = 0; j < streams->count; j++) {
            const struct op_stream *stream = &streams->items[j];
            int status = stream->per_task ? open_tap(streams, stream, cpu) : 0;
            if (status && status != -ENODEV)
                return explain(streams, stream, 0, cpu, status, error);
        }
        int status = op_streams_add_cpu(streams, cpu, error);
        if (status && status != -ENODEV)
            return status;
    }
    return streams->merge.taps.count ? 0 : -ENODEV;
}

static int open_on_cpus(struct op_streams *streams, const struct op_id_list *cpus,
                        const struct op_sampler_options *options, struct op_error *error)
{
    int status, halvings = 0;
    for (; (status = open_taps(streams, cpus, error)) == NO_ROOM; halvings++) {
        close_taps(streams);
        if (!op_streams_shrink(streams))
            break;
    }
    if (!status && halvings > 2)
        op_log(options->notices, "the sample buffers are small; if samples are lost, raise "
                                 "kernel.perf_event_mlock_kb, or ulimit -l");
    return status;
}

int op_streams_open(struct op_streams *streams, int root, const struct op_machine *machine,
                    const struct op_event_plan *plan, const struct op_sampler_options *options,
                    struct op_error *error)
{
    *streams = (struct op_streams){.machine = machine,
                                   .sampling = options->from_exec,
                                   .cgroup_fd = -1,
                                   .samples_fd = epoll_create1(EPOLL_CLOEXEC),
                                   .changes_fd = epoll_create1(EPOLL_CLOEXEC)};
    if (streams->samples_fd < 0 || streams->changes_fd < 0)
        return op_fail(error, -errno, "cannot create an epoll set: %m");
    if (options->cgroup && options->pid_count)
        return op_fail(error, -EINVAL, "choose either processes or a cgroup to sample, not both");
    if (options->cgroup && (streams->cgroup_fd = op_cgroup_open(options->cgroup, error)) < 0)
        return streams->cgroup_fd;

    struct op_id_list cpus = {0};
    int status = options->pid_count ? op_cpus_present(root, &cpus) : op_cpus_online(root, &cpus);
    if (status || !cpus.count) {
        OP_ARRAY_FREE(&cpus);
        return op_fail(error, status ? status : -ENOENT,
                       "cannot list the CPUs in /sys/devices/system/cpu: %m; mount sysfs");
    }
    op_streams_lay_out(streams, plan, options, cpus.count);
    status = open_on_cpus(streams, &cpus, options, error);
    OP_ARRAY_FREE(&cpus);
    for (size_t i = 0; !status && i < options->pid_count; i++)
        status = attach_process(streams, root, options->pids[i], options->from_exec, error);
    return status;
}

void op_streams_close(struct op_streams *streams)
{
    close_taps(streams);
    OP_ARRAY_FREE(&streams->merge.taps);
    OP_ARRAY_FREE(&streams->merge.heap);
    OP_ARRAY_FREE(&streams->cpus);
    OP_ARRAY_FREE(&streams->threads);
    op_table_free(&streams->busy_threads);
    op_close(&streams->cgroup_fd);
    op_close(&streams->samples_fd);
    op_close(&streams->changes_fd);
}

static int switch_events(const struct op_streams *streams, bool per_task_only)
{
    unsigned long request = streams->sampling ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE;
    int status = 0;
    for (size_t i = 0; i < streams->merge.taps.count; i++) {
        const struct op_tap *tap = streams->merge.taps.items[i];
        if (!tap->holds_samples || (per_task_only && !tap->stream->per_task))
            continue;
        for (size_t j = 0; j < tap->events.count; j++)
            if (ioctl(tap->events.items[j], request, 0))
                status = -errno;
    }
    return status;
}

int op_streams_set_sampling(struct op_streams *streams, bool on)
{
    streams->sampling = on;
    return switch_events(streams, false);
}

void op_streams_repeat_switch(struct op_streams *streams)
{
    switch_events(streams, true);
}
