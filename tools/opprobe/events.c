/*
 * A uprobe event for one task misses its threads and children, and with `inherit` the kernel makes
 * their fork() fail. So events are for a whole CPU, narrowed by cgroup where the command has one.
 * The kernel raises each semaphore while an event exists, which holds even if we are killed.
 *
 * A plain count is left to a BPF program where that can be had. A site is then attached in the
 * first of three ways that works: with the rest of its file in one link, with a link on a single
 * perf event, or with the events for each CPU. Only the last reports an error, so the cause that
 * the user sees does not depend on the kernel's age.
 */
#include "tools/opprobe/events.h"

#include <dirent.h>
#include <elf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sched.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/cli.h"
#include "libkernel/bpf/hits.h"
#include "libkernel/perf/merge.h"
#include "libkernel/perf/support.h"
#include "libutil/clock.h"
#include "libutil/io.h"
#include "libutil/text.h"

/* A ring holds a tenth of a second of hits from a thread that does nothing else. Setting one up
 * takes 2 ms, so on a machine with many CPUs they share ALL_RINGS. Hits past that are counted as
 * lost. */
#define LARGEST_RING (8 << 20)
#define ALL_RINGS (64 << 20)
/* The size of a ring that gets only forks and mappings, because the kernel counts the hits. */
#define QUIET_RING (256 << 10)

struct attachment {
    const struct site *site; /* the first, if a link has several */
    bool is_link;            /* the one descriptor is a BPF link; otherwise each is a CPU's event */
    struct op_decoder decoder;
    size_t fd_count;
    int fds[];
};

struct events {
    struct events_options options;
    struct op_perf_support support;
    int epoll_fd;
    struct op_ring_merge merge; /* each ring belongs to an event that reports forks and mappings */
    OP_ARRAY(struct attachment *) attachments;
    struct op_table decoders; /* by event id; a sample's `event` is its attachment's index */
    uint64_t hits_delivered;
    struct op_hit_counter *counter;        /* NULL without BPF; a probe's slot is its index */
    struct probe *counted[OP_HIT_SLOTS];   /* by slot; NULL for a probe that has no link */
    const struct probe_file *refused_file; /* the last one that could not have a single link */
    events_handler *handle;                /* these two are set during a drain */
    void *context;
};

static int fail_privilege(struct op_error *error, int code)
{
    return op_fail(error, code,
                   "no permission to attach to probes: run as root (with sudo), "
                   "or with CAP_SYS_ADMIN");
}

static struct perf_event_attr common_attr(const struct events *events)
{
    return (struct perf_event_attr){
        .size = sizeof(struct perf_event_attr),
        .sample_type = PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_TID | PERF_SAMPLE_TIME |
                       (events->options.values->numbers ? PERF_SAMPLE_IP : 0),
        .sample_id_all = 1,
        .use_clockid = 1,
        .clockid = CLOCK_MONOTONIC,
    };
}

static int open_on(const struct events *events, const struct perf_event_attr *attr, int cpu)
{
    return op_perf_event_open(attr, events->options.cgroup_fd, cpu,
                              events_in_cgroup(events) ? PERF_FLAG_PID_CGROUP : 0);
}

static bool hits_make_records(const struct events *events)
{
    return events->options.wants_records || !events_in_cgroup(events);
}

static uint64_t choose_ring_size(const struct events *events, long cpu_count)
{
    uint64_t wanted = events->options.ring_size, size = (uint64_t)getpagesize();
    if (!wanted && hits_make_records(events) && !events->counter)
        wanted = OP_MAX(OP_MIN(ALL_RINGS / cpu_count, LARGEST_RING), 4 * QUIET_RING);
    while (size < (wanted ? wanted : QUIET_RING))
        size *= 2;
    return size;
}

/* Returns the event that reports a CPU's forks and mappings. */
static struct perf_event_attr ring_attr(const struct events *events, uint64_t ring_size)
{
    struct perf_event_attr attr = common_attr(events);
    attr.type = PERF_TYPE_SOFTWARE;
    attr.config = PERF_COUNT_SW_DUMMY;
    attr.task = attr.mmap = attr.mmap2 = attr.watermark = 1;
    attr.wakeup_watermark = (uint32_t)OP_MIN(ring_size / 4, QUIET_RING);
    return attr;
}

/* The perf_event controller may be missing, or bound to a version 1 hierarchy. */
static bool can_use_cgroup(const struct events *events)
{
    struct perf_event_attr attr = ring_attr(events, QUIET_RING);
    int fd = open_on(events, &attr, sched_getcpu());
    bool is_open = fd >= 0;
    op_close(&fd);
    return is_open;
}

static int open_cpu(struct events *events, int number, long cpu_count, struct op_error *error)
{
    uint64_t size = choose_ring_size(events, cpu_count);
    struct perf_event_attr attr = ring_attr(events, size);
    int fd = open_on(events, &attr, number);
    if (fd == -ENODEV) /* offline */
        return 0;
    if (fd == -EACCES || fd == -EPERM)
        return fail_privilege(error, fd);
    if (fd < 0)
        return op_fail(error, fd, "cannot open a perf event on CPU %d: %m", number);

    struct op_ring_reader *cpu = op_must(op_ring_merge_add(&events->merge));
    cpu->ring_fd = fd;
    cpu->sample_decoders = &events->decoders;
    op_decoder_init(&cpu->decoder, &attr, 0);
    cpu->decoder.cpu = (uint32_t)number;
    int status = op_ring_map(&cpu->ring, fd, size);
    while (status && !events->options.ring_size && size > QUIET_RING)
        status = op_ring_map(&cpu->ring, fd, size /= 2);
    if (status)
        return op_fail(error, status,
                       "cannot map a buffer of %" PRIu64 " bytes: %m; "
                       "lower --buffer-size or raise ulimit -l",
                       size);
    if (epoll_ctl(events->epoll_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){.events = EPOLLIN}))
        return op_fail(error, -errno, "cannot wait for events: %m");
    return 0;
}

int events_open(const struct events_options *options, struct events **opened,
                struct op_error *error)
{
    struct events *events = op_must(calloc(1, sizeof *events));
    events->options = *options;
    events->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    long cpu_count = OP_MAX(sysconf(_SC_NPROCESSORS_CONF), 1);
    int status = op_perf_support_probe(options->root, &events->support, error);
    if (status == -EACCES || status == -EPERM)
        status = fail_privilege(error, status);
    if (!status && events_in_cgroup(events) && !can_use_cgroup(events))
        events->options.cgroup_fd = -1;
    /* If this fails, perf events give the same counts. */
    if (!status && options->may_use_bpf && !options->wants_records)
        op_hit_counter_open(events->options.cgroup_fd, &events->counter);
    for (int cpu = 0; !status && cpu < cpu_count; cpu++)
        status = open_cpu(events, cpu, cpu_count, error);
    if (status)
        events_close(events, 0);
    *opened = status ? NULL : events;
    return status;
}

/* Returns false if `deadline` came before the last event was closed. */
static bool detach_until(struct events *events, uint64_t deadline)
{
    for (size_t i = 0; i < events->attachments.count; i++) {
        struct attachment *attachment = events->attachments.items[i];
        while (attachment->fd_count) {
            if (op_now() > deadline)
                return false;
            close(attachment->fds[--attachment->fd_count]);
        }
    }
    return true;
}

/*
 * A breakpoint belongs to an inode and an offset, so it would wreck a new program that cp or a
 * linker writes over the old one. A lease makes such a writer wait until the descriptor is closed.
 * The kernel tells the holder about the writer with a signal, so one that does nothing is chosen.
 */
static void hold_off_writers(const struct events *events)
{
    for (size_t i = 0; i < events->attachments.count; i++) {
        int fd = events->attachments.items[i]->site->file->fd;
        if (!fcntl(fd, F_SETSIG, SIGURG))
            fcntl(fd, F_SETLEASE, F_RDLCK);
    }
}

static bool is_event_or_traced_file(const struct events *events, int fd)
{
    for (size_t i = 0; i < events->attachments.count; i++) {
        const struct attachment *attachment = events->attachments.items[i];
        if (attachment->site->file->fd == fd ||
            (attachment->is_link && attachment->fd_count && attachment->fds[0] == fd))
            return true;
    }
    uint64_t id;
    return !ioctl(fd, PERF_EVENT_IOC_ID, &id);
}

/* Forks a process that holds only our events and their files, and detaches when the returned
 * descriptor is closed. Only the last close of an event waits for the kernel, so that process waits
 * in our place. */
static int fork_closer(struct events *events)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return -1;
    hold_off_writers(events);
    pid_t pid = fork();
    if (pid) {
        close(ends[0]);
        if (pid < 0)
            op_close(&ends[1]);
        return ends[1];
    }
    close(ends[1]);
    setsid();
    DIR *listing = chdir("/") ? NULL : opendir("/proc/self/fd");
    uint64_t fd;
    for (struct dirent *entry; listing && (entry = readdir(listing));)
        if (op_parse_decimal(entry->d_name, strlen(entry->d_name), &fd) && (int)fd != ends[0] &&
            (int)fd != dirfd(listing) && !is_event_or_traced_file(events, (int)fd))
            close((int)fd);
    bool is_released = read(ends[0], &fd, 1) == 0;
    detach_until(events, UINT64_MAX); /* an exit might end the leases first */
    _exit(!is_released);
}

bool events_close(struct events *events, uint64_t timeout)
{
    if (!events)
        return true;
    op_hit_counter_close(events->counter);
    int closer = detach_until(events, op_now() + timeout) ? -1 : fork_closer(events);
    detach_until(events, UINT64_MAX);
    for (size_t i = 0; i < events->attachments.count; i++)
        free(events->attachments.items[i]);
    op_ring_merge_free(&events->merge);
    op_perf_support_free(&events->support);
    op_close(&events->epoll_fd);
    OP_ARRAY_FREE(&events->attachments);
    op_table_free(&events->decoders);
    free(events);
    bool done = closer < 0;
    op_close(&closer);
    return done;
}

bool events_in_cgroup(const struct events *events)
{
    return events->options.cgroup_fd >= 0;
}

int events_fd(const struct events *events)
{
    return events->epoll_fd;
}

static int fail_attach(const struct site *site, int code, struct op_error *error)
{
    if (code == -EACCES || code == -EPERM)
        return fail_privilege(error, code);
    const char *remedy = "";
    if (code == -EMFILE)
        remedy = "; a site can take a descriptor for each CPU, so raise ulimit -n or name fewer";
    else if (code == -EINVAL && site->note->semaphore)
        remedy = "; another tracer may be attached to it without its semaphore";
    return op_fail(error, code, "cannot attach to %s:%s in %s: %m%s", site->probe->provider,
                   site->probe->name, site->file->path, remedy);
}

static bool runs_here(unsigned machine)
{
#if defined(__x86_64__) || defined(__i386__)
    return machine == EM_X86_64 || machine == EM_386;
#elif defined(__aarch64__)
    return machine == EM_AARCH64;
#else
    return true;
#endif
}

static int check_site(const struct events *events, const struct site *site, struct op_error *error)
{
    if (!runs_here(site->file->notes.machine))
        return op_fail(error, -ENOEXEC, "%s is for another kind of processor; trace it there",
                       site->file->path);
    struct op_uprobe_site place = {NULL, site->note->offset, site->note->semaphore_offset};
    return op_uprobe_check_site(&events->support, &place, site->probe->name, error);
}

struct file_path {
    char text[32];
};

static struct file_path path_of(const struct probe_file *file)
{
    struct file_path path;
    snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", file->fd);
    return path;
}

static struct attachment *add_attachment(struct events *events, const struct site *site,
                                         size_t most_fds)
{
    struct attachment *attachment = op_must(calloc(1, sizeof *attachment + most_fds * sizeof(int)));
    *(struct attachment **)op_must(OP_ARRAY_PUSH(&events->attachments)) = attachment;
    attachment->site = site;
    return attachment;
}

static void add_link(struct events *events, const struct site *site, int fd)
{
    struct attachment *attachment = add_attachment(events, site, 1);
    attachment->is_link = true;
    attachment->fds[attachment->fd_count++] = fd;
}

bool events_add_processes(struct events *events, const struct op_table *pids)
{
    if (!events->counter || events_in_cgroup(events))
        return false;
    bool any_is_new = false;
    size_t position = 0;
    for (const struct op_table_entry *entry; (entry = op_table_next(pids, &position));)
        any_is_new |= op_hit_counter_add_process(events->counter, (uint32_t)entry->a);
    return any_is_new;
}

static bool has_slot(const struct events *events, const struct site *site)
{
    return events->counter && site->probe->index < OP_HIT_SLOTS;
}

size_t events_attach_together(struct events *events, struct site *const *sites, size_t count)
{
    const struct probe_file *file = sites[0]->file;
    if (file == events->refused_file)
        return 0;
    OP_ARRAY(struct op_counted_site) places = {0};
    for (size_t i = 0; i < count && sites[i]->file == file && has_slot(events, sites[i]) &&
                       !check_site(events, sites[i], NULL);
         i++) {
        const struct site *site = sites[i];
        *(struct op_counted_site *)op_must(OP_ARRAY_PUSH(&places)) = (struct op_counted_site){
            site->note->offset, site->note->semaphore_offset, site->probe->index};
        events->counted[site->probe->index] = site->probe;
    }
    count = places.count;
    if (!count)
        return 0;
    int fd = op_hit_counter_link_file(events->counter, path_of(file).text, places.items, count);
    OP_ARRAY_FREE(&places);
    if (fd < 0) {
        events->refused_file = file;
        return 0;
    }
    add_link(events, sites[0], fd);
    return count;
}

/* The kernel runs an event's program on every CPU, whichever one the event is for. */
static bool link_event(struct events *events, const struct site *site,
                       const struct perf_event_attr *attr)
{
    int event_fd = op_perf_event_open(attr, -1, sched_getcpu(), 0);
    if (event_fd < 0)
        return false;
    int fd = op_hit_counter_link_event(events->counter, event_fd, site->probe->index);
    close(event_fd);
    if (fd < 0)
        return false;
    events->counted[site->probe->index] = site->probe;
    add_link(events, site, fd);
    return true;
}

int events_attach(struct events *events, const struct site *site, struct op_error *error)
{
    int status = check_site(events, site, error);
    if (status)
        return status;
    struct file_path path = path_of(site->file);
    struct op_uprobe_site place = {path.text, site->note->offset, site->note->semaphore_offset};
    struct perf_event_attr attr = common_attr(events);
    attr.type = (uint32_t)events->support.uprobe_type;
    op_uprobe_set_site(&attr, &place);
    /* Until it has a ring, an event would count hits without recording them. */
    attr.disabled = 1;
    if (has_slot(events, site) && link_event(events, site, &attr))
        return 0;

    if (hits_make_records(events)) {
        struct capture capture = plan_capture(site, events->options.values);
        attr.sample_period = 1;
        attr.sample_type |= (capture.registers ? PERF_SAMPLE_REGS_USER : 0) |
                            (capture.stack_size ? PERF_SAMPLE_STACK_USER : 0);
        attr.sample_regs_user = capture.registers;
        attr.sample_stack_user = capture.stack_size;
        attr.wakeup_events = capture.reads_late;
    }
    struct attachment *attachment = add_attachment(events, site, events->merge.readers.count);
    op_decoder_init(&attachment->decoder, &attr, (uint32_t)events->attachments.count - 1);
    for (size_t i = 0; i < events->merge.readers.count; i++) {
        const struct op_ring_reader *cpu = events->merge.readers.items[i];
        int fd = open_on(events, &attr, (int)cpu->decoder.cpu);
        if (fd < 0)
            return fail_attach(site, fd, error);
        attachment->fds[attachment->fd_count++] = fd;
        uint64_t id;
        if (ioctl(fd, PERF_EVENT_IOC_ID, &id) ||
            ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, cpu->ring_fd) ||
            ioctl(fd, PERF_EVENT_IOC_ENABLE, 0))
            return fail_attach(site, -errno, error);
        if (op_table_put(&events->decoders, id, 0, (uintptr_t)&attachment->decoder))
            return op_fail_memory(error);
    }
    return 0;
}

static void deliver(void *context, const struct op_record *record)
{
    struct events *events = context;
    bool is_hit = record->type == OP_RECORD_SAMPLE;
    events->hits_delivered += is_hit;
    events->handle(events->context,
                   is_hit ? events->attachments.items[record->sample.event]->site : NULL, record);
}

uint64_t events_drain(struct events *events, events_handler *handle, void *context)
{
    struct epoll_event ready[64];
    while (epoll_wait(events->epoll_fd, ready, OP_COUNT_OF(ready), 0) == OP_COUNT_OF(ready))
        continue;
    /* The clock is read first, so the cause of any record up to that time is already in a ring. */
    uint64_t horizon = op_now();
    events->handle = handle;
    events->context = context;
    op_ring_merge_drain(&events->merge, horizon, deliver, events);
    return horizon;
}

int events_stop(struct events *events, struct op_error *error)
{
    for (size_t i = 0; i < events->attachments.count; i++) {
        const struct attachment *attachment = events->attachments.items[i];
        for (size_t j = 0; !attachment->is_link && j < attachment->fd_count; j++)
            ioctl(attachment->fds[j], PERF_EVENT_IOC_DISABLE, 0);
    }
    for (size_t i = 0; i < events->merge.readers.count; i++)
        ioctl(events->merge.readers.items[i]->ring_fd, PERF_EVENT_IOC_DISABLE, 0);
    /* A link cannot be paused, so its totals are taken now and its later hits are ignored. */
    int status = 0;
    for (size_t slot = 0; !status && slot < OP_HIT_SLOTS; slot++)
        if (events->counted[slot])
            status = op_hit_counter_read(events->counter, slot, &events->counted[slot]->hits);
    return status ? op_fail(error, status, "cannot read the counts: %m; try --no-bpf") : 0;
}

uint64_t events_read_counts(struct events *events)
{
    /* The kernel reports a loss only ahead of a later record, so the events' counts are used. */
    uint64_t total = 0;
    for (size_t i = 0; i < events->attachments.count; i++) {
        const struct attachment *attachment = events->attachments.items[i];
        for (size_t j = 0; !attachment->is_link && j < attachment->fd_count; j++) {
            uint64_t count;
            if (read(attachment->fds[j], &count, sizeof count) != sizeof count)
                continue;
            if (hits_make_records(events))
                total += count;
            else
                attachment->site->probe->hits += count;
        }
    }
    return total - OP_MIN(total, events->hits_delivered);
}
