#include "libkernel/perf/streams.h"

#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "libkernel/perf/heap_events.h"
#include "libproc/cgroup.h"
#include "libutil/clock.h"
#include "libutil/io.h"

#define NO_ROOM (-ENOBUFS) /* a ring is past the limit on locked memory */

static bool raise_hard_descriptor_limit(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit))
        return false;
    limit.rlim_cur = limit.rlim_max = OP_MAX(2 * limit.rlim_max, 1024);
    return !setrlimit(RLIMIT_NOFILE, &limit);
}

/* With an event for each thread and CPU, descriptors may run out. Root can then get more. */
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
    if (status == -ENOSPC && op_event_watches_heap(&stream->attr))
        return op_fail(error, status,
                       "event heap needs two of the CPU's four watchpoints; end a debugger, or "
                       "another recording of the heap");
    if ((status == -ENOENT || status == -EOPNOTSUPP) && op_event_watches_heap(&stream->attr))
        return op_fail(error, status,
                       "event heap needs hardware watchpoints, which this machine lacks; "
                       "--events page-faults also shows who grows");
    if (denied && stream->event && stream->event->sites)
        return op_fail(error, status, "event %s is a probe, which only root may set: use sudo",
                       stream->name);
    if (denied && stream->narrowed && stream->attr.type == PERF_TYPE_TRACEPOINT)
        return op_fail(error, status,
                       "event %s must be sampled on whole CPUs: run as root, or set "
                       "kernel.perf_event_paranoid to 0",
                       stream->name);
    if (denied && pid)
        return op_fail(error, status,
                       "cannot sample process %u: %m; only root may sample another user's process, "
                       "or one that has changed its privileges",
                       pid);
    if (denied)
        return op_fail(error, status,
                       "sampling %s is forbidden while kernel.perf_event_paranoid is %lld: run as "
                       "root, or set it to 0",
                       streams->cgroup_fd >= 0 ? "a cgroup" : "the whole system",
                       (long long)streams->layout.support->paranoid);
    if (streams->cgroup_fd >= 0 && stream->event && (status == -EBADF || status == -ENOENT))
        return op_fail(error, status,
                       "cannot sample that cgroup: name one in the hierarchy that has the "
                       "perf_event controller, usually the unified one");
    return op_fail(error, status,
                   "cannot open event %s on CPU %u: %m; ophelp lists what works here", stream->name,
                   cpu);
}

static int set_of(const struct op_streams *streams, const struct op_ring_reader *reader)
{
    return reader->holds_samples ? streams->samples_fd : streams->changes_fd;
}

/* Takes the descriptor. */
static int map_ring(struct op_streams *streams, struct op_ring_reader *reader, int fd)
{
    reader->ring_fd = fd;
    int status = op_ring_map(&reader->ring, fd, reader->stream->ring_size);
    if (status)
        return status == -EPERM ? NO_ROOM : status;
    /* The wait is edge-triggered, because an event reports a hang-up for ever once its task
     * ends. */
    struct epoll_event interest = {.events = EPOLLIN | EPOLLET, .data.fd = fd};
    return epoll_ctl(set_of(streams, reader), EPOLL_CTL_ADD, fd, &interest) ? -errno : 0;
}

static enum op_bpf_hook hook_of(const struct op_stream *stream)
{
    if (stream->event->sites)
        return OP_BPF_ON_PROBE;
    return stream->attr.type == PERF_TYPE_TRACEPOINT ? OP_BPF_ON_TRACEPOINT : OP_BPF_ON_OVERFLOW;
}

static void attach(struct op_streams *streams, const struct op_bpf_program *program, int event,
                   uint32_t cpu, struct op_bpf_links *links)
{
    int status = event < 0 ? event : OP_ARRAY_RESERVE(links, links->count + 1);
    if (!status && (status = op_bpf_attach(program, event, cpu)) >= 0)
        links->items[links->count++] = status;
    else
        op_bpf_frames_note_failure(streams->bpf, status);
}

/* A program belongs to the tracepoint and not to one event, so an idle event holds it for all. */
static void attach_to_tracepoint(struct op_streams *streams, const struct op_stream *stream,
                                 const struct op_bpf_program *program)
{
    struct perf_event_attr attr = {.size = sizeof attr,
                                   .type = PERF_TYPE_TRACEPOINT,
                                   .config = stream->attr.config,
                                   .disabled = 1};
    int holder = op_perf_event_open(&attr, 0, -1, 0);
    attach(streams, program, holder, 0, &streams->tracepoint_links);
    op_close(&holder);
}

/* Returns the stream's BPF program, which the first call loads, or NULL if it has none. */
static const struct op_bpf_program *program_of(struct op_streams *streams,
                                               const struct op_stream *stream)
{
    struct op_bpf_program *program = &streams->programs[stream->event_index];
    if (!stream->event)
        return NULL;
    if (op_event_is_wait(&stream->attr))
        return stream->event->wait_frames.fd ? &stream->event->wait_frames : NULL;
    if (!streams->bpf || op_event_watches_frees(&stream->attr))
        return NULL;
    if (program->fd)
        return program;
    /* The program would also run for the hits that a COUNT is there to save. */
    enum op_bpf_hook hook = hook_of(stream);
    bool is_useful = hook == OP_BPF_ON_OVERFLOW ||
                     (stream->attr.sample_period == 1 && op_bpf_frames_has_walkers(streams->bpf));
    if (!is_useful || op_bpf_frames_load(streams->bpf, hook, program))
        return NULL;
    if (hook == OP_BPF_ON_TRACEPOINT)
        attach_to_tracepoint(streams, stream, program);
    return program;
}

/* An output is an event on the whole CPU, so it is opened anew each time that comes online. */
static void open_frame_outputs(struct op_streams *streams, uint32_t cpu)
{
    for (size_t i = 0; i < streams->merge.readers.count; i++) {
        struct op_ring_reader *reader = streams->merge.readers.items[i];
        const struct op_bpf_program *program = program_of(streams, reader->stream);
        int status = program && reader->decoder.cpu == cpu && !reader->stream->unused
                         ? op_frame_output_open(&reader->frame_output, program,
                                                &reader->stream->attr, cpu, reader->ring_fd)
                         : 0;
        if (status && status != -ENODEV && streams->bpf)
            op_bpf_frames_note_failure(streams->bpf, status);
    }
}

/* Opens one event that writes to the reader: on a thread, or on the whole CPU if `tid` is 0. */
static int add_event(struct op_streams *streams, struct op_ring_reader *reader, uint32_t tid,
                     const struct op_uprobe_site *site)
{
    const struct op_stream *stream = reader->stream;
    struct perf_event_attr attr = stream->attr;
    uint32_t cpu = reader->decoder.cpu;
    if (stream->event)
        op_planned_event_fit(stream->event, streams->layout.support, cpu, &attr);
    attr.wakeup_watermark = op_stream_watermark(stream);
    attr.disabled =
        stream->event && (attr.enable_on_exec || !(streams->sampling || stream->never_pauses));
    if (site)
        op_uprobe_set_site(&attr, site);
    if (OP_ARRAY_RESERVE(&reader->events, reader->events.count + 1))
        return -ENOMEM;

    /* BPF checks a wait's cgroup itself, and may write before a cgroup's events are switched in. */
    bool in_cgroup = stream->event && !tid && streams->cgroup_fd >= 0 && !op_event_is_wait(&attr);
    int target = in_cgroup ? streams->cgroup_fd : tid ? (int)tid : -1;
    unsigned long flags = in_cgroup ? PERF_FLAG_PID_CGROUP : 0;
    /* A guest's addresses mean nothing here, but not every PMU can leave them out. */
    attr.exclude_guest = !site && attr.type != PERF_TYPE_SOFTWARE;
    int fd = open_event(&attr, target, cpu, flags);
    if (attr.exclude_guest && (fd == -EINVAL || fd == -EOPNOTSUPP)) {
        attr.exclude_guest = 0;
        fd = open_event(&attr, target, cpu, flags);
    }
    if (fd < 0 && attr.type <= PERF_TYPE_HW_CACHE && attr.config != stream->attr.config) {
        attr.config = stream->attr.config; /* an older kernel finds the core's PMU by itself */
        fd = open_event(&attr, target, cpu, flags);
    }
    if (fd < 0)
        return fd;
    reader->events.items[reader->events.count++] = fd;
    if (attr.type == PERF_TYPE_TRACEPOINT && !tid)
        op_own_hits_filter(&streams->own_hits, fd);
    const struct op_bpf_program *program = program_of(streams, stream);
    if (stream->event && op_event_is_wait(&attr)) {
        int status = op_bpf_set_output(&stream->event->wait_samples, cpu, fd);
        if (status)
            return status;
    } else if (program && site) {
        attach(streams, program, fd, cpu, &reader->frame_output.links);
    } else if (program && attr.type != PERF_TYPE_TRACEPOINT &&
               ioctl(fd, PERF_EVENT_IOC_SET_BPF, program->fd)) {
        op_bpf_frames_note_failure(streams->bpf, -errno);
    }
    if (reader->ring_fd < 0)
        return map_ring(streams, reader, fd);
    return ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, reader->ring_fd) ? -errno : 0;
}

static int fill_reader(struct op_streams *streams, struct op_ring_reader *reader)
{
    const struct op_stream *stream = reader->stream;
    if (stream->per_task) {
        /* Any sampled thread may end, so a dummy event on our own thread holds their ring. */
        struct perf_event_attr holder = op_dummy_event();
        holder.disabled = holder.watermark = 1;
        holder.wakeup_watermark = op_stream_watermark(stream);
        int fd = open_event(&holder, 0, reader->decoder.cpu, 0);
        return fd < 0 ? fd : map_ring(streams, reader, fd);
    }
    if (!stream->event || !stream->event->sites)
        return add_event(streams, reader, 0, NULL);
    int status = 0;
    for (size_t i = 0; !status && i < stream->event->site_count; i++)
        status = add_event(streams, reader, 0, &stream->event->sites[i]);
    return status;
}

static int open_reader(struct op_streams *streams, const struct op_stream *stream, uint32_t cpu)
{
    struct op_ring_merge *merge = &streams->merge;
    struct perf_event_attr fitted = stream->attr;
    if (stream->unused ||
        (stream->event &&
         !op_planned_event_fit(stream->event, streams->layout.support, cpu, &fitted)))
        return 0;
    struct op_ring_reader *reader = op_ring_merge_add(merge);
    if (!reader)
        return -ENOMEM;
    reader->stream = stream;
    reader->holds_samples = stream->event;
    reader->largest_record = op_stream_largest_record(stream);
    /* The samples of a software event on the whole system need no second look. */
    reader->filtered = !stream->event || stream->per_task || stream->narrowed ||
                       stream->event->wait_period || stream->drops_idle ||
                       stream->attr.type != PERF_TYPE_SOFTWARE;
    reader->may_group = op_stream_may_group(stream);
    op_decoder_init(&reader->decoder, &stream->attr, stream->event_index);
    reader->decoder.cpu = cpu;
    reader->decoder.wants_switches = stream->attr.context_switch;
    int status = fill_reader(streams, reader);
    if (status)
        op_ring_merge_remove(merge, merge->readers.count - 1);
    return status;
}

static bool is_on_whole_cpu(const struct op_ring_reader *reader, uint32_t cpu)
{
    return reader->decoder.cpu == cpu && !reader->stream->per_task;
}

static void remove_reader(struct op_streams *streams, size_t index)
{
    const struct op_ring_reader *reader = streams->merge.readers.items[index];
    epoll_ctl(set_of(streams, reader), EPOLL_CTL_DEL, reader->ring_fd, NULL);
    op_ring_merge_remove(&streams->merge, index);
}

void op_streams_remove_cpu(struct op_streams *streams, uint32_t cpu)
{
    for (size_t i = streams->merge.readers.count; i-- > 0;)
        if (is_on_whole_cpu(streams->merge.readers.items[i], cpu))
            remove_reader(streams, i);
    for (size_t i = streams->cpus.count; i-- > 0;)
        if (streams->cpus.items[i] == cpu)
            streams->cpus.items[i] = streams->cpus.items[--streams->cpus.count];
}

int op_streams_add_cpu(struct op_streams *streams, uint32_t cpu, struct op_error *error)
{
    if (op_id_list_add(&streams->cpus, cpu))
        return op_fail_memory(error);
    for (size_t i = 0; i < streams->layout.count; i++) {
        const struct op_stream *stream = &streams->layout.items[i];
        int status = stream->per_task ? 0 : open_reader(streams, stream, cpu);
        if (status && !(stream->optional && (status == -EACCES || status == -EPERM))) {
            op_streams_remove_cpu(streams, cpu);
            return explain(streams, stream, 0, cpu, status, error);
        }
    }
    open_frame_outputs(streams, cpu);
    return 0;
}

bool op_streams_lack_cpu(const struct op_streams *streams, uint32_t cpu)
{
    bool has_samples = false, wants_samples = false;
    for (size_t i = 0; i < streams->merge.readers.count; i++) {
        const struct op_ring_reader *reader = streams->merge.readers.items[i];
        const struct op_stream *stream = reader->stream;
        if (stream->per_task && !stream->unused &&
            op_event_is_hardware(streams->layout.support, &stream->attr)) {
            wants_samples = true;
            has_samples |= reader->decoder.cpu == cpu;
        }
    }
    return wants_samples && !has_samples;
}

/* When a CPU goes offline, the running time of its events stops for good. */
static bool has_stopped(const struct op_ring_reader *reader)
{
    uint64_t before = op_ring_reader_totals(reader).running;
    return op_ring_reader_totals(reader).running == before;
}

bool op_streams_cpu_is_dead(struct op_streams *streams, uint32_t cpu)
{
    const struct op_ring_reader *changes = NULL;
    bool had_records = false;
    for (size_t i = 0; i < streams->merge.readers.count; i++) {
        struct op_ring_reader *reader = streams->merge.readers.items[i];
        if (!is_on_whole_cpu(reader, cpu))
            continue;
        op_ring_refresh(&reader->ring);
        had_records |= reader->had_records || reader->ring.head != reader->ring.tail;
        reader->had_records = false;
        if (!reader->holds_samples)
            changes = reader;
    }
    return !had_records && changes && has_stopped(changes);
}

int op_streams_open_on_thread(struct op_streams *streams, uint32_t pid, uint32_t tid,
                              struct op_error *error)
{
    for (size_t i = 0; i < streams->merge.readers.count; i++) {
        struct op_ring_reader *reader = streams->merge.readers.items[i];
        bool wanted = reader->stream->per_task && !reader->stream->unused;
        int status = wanted ? add_event(streams, reader, tid, NULL) : 0;
        if (status == -ESRCH)
            break;
        if (status)
            return explain(streams, reader->stream, pid, reader->decoder.cpu, status, error);
    }
    return 0;
}

/* A per-task event can wait for a CPU that is offline; one for the whole CPU gives ENODEV. */
static int open_readers(struct op_streams *streams, const struct op_id_list *cpus,
                        struct op_error *error)
{
    for (size_t i = 0; i < cpus->count; i++) {
        uint32_t cpu = cpus->items[i];
        for (size_t j = 0; j < streams->layout.count; j++) {
            const struct op_stream *stream = &streams->layout.items[j];
            int status = stream->per_task ? open_reader(streams, stream, cpu) : 0;
            if (status && status != -ENODEV)
                return explain(streams, stream, 0, cpu, status, error);
        }
        int status = op_streams_add_cpu(streams, cpu, error);
        if (status && status != -ENODEV)
            return status;
    }
    return streams->merge.readers.count ? 0 : -ENODEV;
}

static int open_on_cpus(struct op_streams *streams, const struct op_id_list *cpus,
                        const struct op_sampler_options *options, struct op_error *error)
{
    int status, halvings = 0;
    for (; (status = open_readers(streams, cpus, error)) == NO_ROOM; halvings++) {
        op_ring_merge_free(&streams->merge);
        streams->cpus.count = 0;
        if (!op_streams_shrink(&streams->layout))
            break;
    }
    if (!status && halvings > 2)
        op_log(options->notices, "the sample buffers are small; if samples are lost, raise "
                                 "kernel.perf_event_mlock_kb, or ulimit -l");
    return status;
}

int op_streams_open(struct op_streams *streams, int root, const struct op_perf_support *support,
                    const struct op_event_plan *plan, const struct op_sampler_options *options,
                    struct op_error *error)
{
    *streams = (struct op_streams){.layout.support = support,
                                   .bpf = options->bpf,
                                   .sampling = options->from_exec,
                                   .cgroup_fd = -1,
                                   .samples_fd = epoll_create1(EPOLL_CLOEXEC),
                                   .changes_fd = epoll_create1(EPOLL_CLOEXEC)};
    op_own_hits_init(&streams->own_hits);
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
    op_streams_lay_out(&streams->layout, plan, options, cpus.count);
    status = open_on_cpus(streams, &cpus, options, error);
    OP_ARRAY_FREE(&cpus);
    return status;
}

void op_streams_close(struct op_streams *streams)
{
    op_bpf_links_close(&streams->tracepoint_links);
    op_ring_merge_free(&streams->merge);
    OP_ARRAY_FREE(&streams->cpus);
    OP_ARRAY_FREE(&streams->threads);
    OP_ARRAY_FREE(&streams->processes);
    op_table_free(&streams->busy_threads);
    op_own_hits_free(&streams->own_hits);
    op_close(&streams->cgroup_fd);
    op_close(&streams->samples_fd);
    op_close(&streams->changes_fd);
}

static int switch_events(const struct op_streams *streams, bool per_task_only)
{
    int status = 0;
    for (size_t i = 0; i < streams->merge.readers.count; i++) {
        const struct op_ring_reader *reader = streams->merge.readers.items[i];
        if (!reader->holds_samples || (per_task_only && !reader->stream->per_task))
            continue;
        bool on = (streams->sampling || reader->stream->never_pauses) && !reader->stream->unused;
        for (size_t j = 0; j < reader->events.count; j++)
            if (ioctl(reader->events.items[j], on ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE,
                      0))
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

/* An event that measures time has a per-task stream and one on whole CPUs, and uses only one. */
static void swap_used_streams(struct op_streams *streams)
{
    for (struct op_stream *stream = streams->layout.items;
         stream < streams->layout.items + streams->layout.count; stream++)
        if (stream->event && op_event_measures_time(&stream->attr))
            stream->unused = !stream->unused;
}

uint64_t op_streams_widen(struct op_streams *streams)
{
    size_t old_count = streams->merge.readers.count;
    int status = 0;
    swap_used_streams(streams);
    for (const struct op_stream *stream = streams->layout.items;
         stream < streams->layout.items + streams->layout.count; stream++) {
        bool is_new = stream->narrowed && op_event_measures_time(&stream->attr);
        for (size_t i = 0; is_new && (!status || status == -ENODEV) && i < streams->cpus.count; i++)
            status = open_reader(streams, stream, streams->cpus.items[i]);
    }
    if ((status && status != -ENODEV) || streams->merge.readers.count == old_count) {
        while (streams->merge.readers.count > old_count)
            remove_reader(streams, old_count);
        swap_used_streams(streams);
        return 0;
    }
    uint64_t now = op_now();
    switch_events(streams, true);
    for (size_t i = 0; i < streams->cpus.count; i++)
        open_frame_outputs(streams, streams->cpus.items[i]);
    return now;
}
