/*
 * A uprobe event for one task misses its threads and children, and with `inherit` the kernel makes
 * their fork() fail. So events are for a whole CPU, narrowed by cgroup where the command has one.
 * The kernel raises each semaphore while an event exists, which holds even if we are killed.
 */
#include "tools/opprobe/events.h"

#include <dirent.h>
#include <elf.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/cli.h"
#include "libkernel/perf/decode.h"
#include "libkernel/perf/ring.h"
#include "libutil/clock.h"
#include "libutil/io.h"
#include "libutil/text.h"

#define UPROBE_SOURCE "/sys/bus/event_source/devices/uprobe/"
#define SEMAPHORE_SHIFT 32
/* A tenth of a second of a thread that does nothing but hit; each takes 2 ms to set up. */
#define LARGEST_RING (8 << 20)
#define ALL_RINGS (64 << 20)
#define QUIET_RING (256 << 10)
#define RECORDS_PER_RELEASE 256

struct cpu {
    int number;
    int fd; /* the event that reports forks and mappings, and owns the ring */
    struct op_ring ring;
    uint64_t next_time; /* of its oldest record, during a drain */
};

struct attachment {
    const struct site *site;
    struct op_decoder decoder;
    size_t fd_count;
    int fds[];
};

struct events {
    struct events_options options;
    uint32_t uprobe_type;
    int epoll_fd;
    struct op_decoder decoder; /* for what all records have in common */
    OP_ARRAY(struct cpu) cpus;
    OP_ARRAY(struct attachment *) attachments;
    struct op_table by_id;
    uint64_t hits_delivered;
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
                              events_confined(events) ? PERF_FLAG_PID_CGROUP : 0);
}

static int read_uprobe_type(struct events *events, struct op_error *error)
{
    struct op_buffer text = {0};
    uint64_t type = 0;
    bool found = !op_read_file(AT_FDCWD, UPROBE_SOURCE "type", 32, &text) && text.size &&
                 op_parse_decimal((const char *)text.data, text.size - 1, &type);
    op_buffer_free(&text);
    events->uprobe_type = (uint32_t)type;
    return found ? 0
                 : op_fail(error, -ENOSYS,
                           "cannot read " UPROBE_SOURCE "type: mount /sys, "
                           "and use a kernel with CONFIG_UPROBE_EVENTS");
}

static uint64_t choose_ring_size(const struct events *events, long cpu_count)
{
    uint64_t wanted = events->options.ring_size, size = (uint64_t)getpagesize();
    if (!wanted && events->options.wants_records)
        wanted = OP_MAX(OP_MIN(ALL_RINGS / cpu_count, LARGEST_RING), 4 * QUIET_RING);
    while (size < (wanted ? wanted : QUIET_RING))
        size *= 2;
    return size;
}

static int open_cpu(struct events *events, int number, long cpu_count, struct op_error *error)
{
    uint64_t size = choose_ring_size(events, cpu_count);
    struct perf_event_attr attr = common_attr(events);
    attr.type = PERF_TYPE_SOFTWARE;
    attr.config = PERF_COUNT_SW_DUMMY;
    attr.task = attr.mmap = attr.mmap2 = attr.watermark = 1;
    attr.wakeup_watermark = (uint32_t)OP_MIN(size / 4, QUIET_RING);
    op_decoder_init(&events->decoder, &attr, 0);

    int fd = open_on(events, &attr, number);
    if (fd == -ENODEV) /* offline */
        return 0;
    if (fd < 0 && events_confined(events) && !events->cpus.count) {
        /* The perf_event controller may be missing, or bound to a version 1 hierarchy. */
        events->options.cgroup_fd = -1;
        events->options.wants_records = true;
        return open_cpu(events, number, cpu_count, error);
    }
    if (fd == -EACCES || fd == -EPERM)
        return fail_privilege(error, fd);
    if (fd < 0)
        return op_fail(error, fd, "cannot open a perf event on CPU %d: %m", number);

    struct cpu *cpu = op_must(OP_ARRAY_PUSH(&events->cpus));
    *cpu = (struct cpu){.number = number, .fd = fd};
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
    events->options.wants_records |= !events_confined(events);
    events->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    long cpu_count = OP_MAX(sysconf(_SC_NPROCESSORS_CONF), 1);
    int status = read_uprobe_type(events, error);
    for (int cpu = 0; !status && cpu < cpu_count; cpu++)
        status = open_cpu(events, cpu, cpu_count, error);
    if (status)
        events_close(events, 0);
    *opened = status ? NULL : events;
    return status;
}

/*
 * Forks a process that shares our events and nothing else, and ends when the returned descriptor is
 * closed. Whoever closes an event last does the waiting.
 */
static int fork_heir(void)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return -1;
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
    uint64_t fd, id;
    for (struct dirent *entry; listing && (entry = readdir(listing));)
        if (op_parse_decimal(entry->d_name, strlen(entry->d_name), &fd) && (int)fd != ends[0] &&
            (int)fd != dirfd(listing) && ioctl((int)fd, PERF_EVENT_IOC_ID, &id))
            close((int)fd);
    _exit(read(ends[0], &id, 1) != 0);
}

bool events_close(struct events *events, uint64_t patience)
{
    if (!events)
        return true;
    uint64_t deadline = op_now() + patience;
    int heir = -1;
    for (size_t i = 0; i < events->attachments.count; i++) {
        struct attachment *attachment = events->attachments.items[i];
        for (size_t j = 0; j < attachment->fd_count; j++) {
            if (heir < 0 && op_now() > deadline)
                heir = fork_heir();
            close(attachment->fds[j]);
        }
        free(attachment);
    }
    for (size_t i = 0; i < events->cpus.count; i++) {
        op_ring_unmap(&events->cpus.items[i].ring);
        close(events->cpus.items[i].fd);
    }
    op_close(&events->epoll_fd);
    OP_ARRAY_FREE(&events->attachments);
    OP_ARRAY_FREE(&events->cpus);
    op_table_free(&events->by_id);
    free(events);
    bool done = heir < 0;
    op_close(&heir);
    return done;
}

bool events_confined(const struct events *events)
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
        remedy = "; each site takes a descriptor for each CPU, so raise ulimit -n or name fewer";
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

int events_attach(struct events *events, const struct site *site, struct op_error *error)
{
    if (!runs_here(site->file->notes.machine))
        return op_fail(error, -ENOEXEC, "%s is for another kind of processor; trace it there",
                       site->file->path);
    if (site->note->semaphore_offset > UINT32_MAX)
        return fail_attach(site, -EFBIG, error);

    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", site->file->fd);
    struct perf_event_attr attr = common_attr(events);
    attr.type = events->uprobe_type;
    attr.config = site->note->semaphore_offset << SEMAPHORE_SHIFT;
    attr.uprobe_path = (uintptr_t)path;
    attr.probe_offset = site->note->offset;
    if (events->options.wants_records) {
        struct capture capture = plan_capture(site, events->options.values);
        attr.sample_period = 1;
        attr.sample_type |= (capture.registers ? PERF_SAMPLE_REGS_USER : 0) |
                            (capture.stack_size ? PERF_SAMPLE_STACK_USER : 0);
        attr.sample_regs_user = capture.registers;
        attr.sample_stack_user = capture.stack_size;
        attr.wakeup_events = capture.reads_late;
    }
    /* Until it has a ring, an event would count hits without recording them. */
    attr.disabled = 1;

    struct attachment *attachment =
        op_must(calloc(1, sizeof *attachment + events->cpus.count * sizeof(int)));
    *(struct attachment **)op_must(OP_ARRAY_PUSH(&events->attachments)) = attachment;
    attachment->site = site;
    op_decoder_init(&attachment->decoder, &attr, 0);
    for (size_t i = 0; i < events->cpus.count; i++) {
        const struct cpu *cpu = &events->cpus.items[i];
        int fd = open_on(events, &attr, cpu->number);
        if (fd < 0)
            return fail_attach(site, fd, error);
        attachment->fds[attachment->fd_count++] = fd;
        uint64_t id;
        if (ioctl(fd, PERF_EVENT_IOC_ID, &id) || ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, cpu->fd) ||
            ioctl(fd, PERF_EVENT_IOC_ENABLE, 0))
            return fail_attach(site, -errno, error);
        if (op_table_put(&events->by_id, id, 0, (uintptr_t)attachment))
            return op_fail_memory(error);
    }
    return 0;
}

static void note_next_time(const struct events *events, struct cpu *cpu)
{
    const struct perf_event_header *header = op_ring_peek(&cpu->ring);
    cpu->next_time = header ? op_decode_time(&events->decoder, header) : UINT64_MAX;
}

static void deliver(struct events *events, const struct perf_event_header *header,
                    events_handler *handle, void *context)
{
    const struct attachment *attachment = NULL;
    if (header->type == PERF_RECORD_SAMPLE) {
        attachment =
            op_table_get_pointer(&events->by_id, op_decode_id(&events->decoder, header), 0);
        if (!attachment)
            return;
    }
    struct op_record record;
    if (op_decode(attachment ? &attachment->decoder : &events->decoder, header, &record) != 1)
        return;
    events->hits_delivered += attachment != NULL;
    handle(context, attachment ? attachment->site : NULL, &record);
}

uint64_t events_drain(struct events *events, events_handler *handle, void *context)
{
    /* With the time taken first, the cause of any record up to it is in some ring already. */
    struct epoll_event ready[64];
    while (epoll_wait(events->epoll_fd, ready, OP_COUNT_OF(ready), 0) == OP_COUNT_OF(ready))
        continue;
    uint64_t horizon = op_now();
    struct cpu *cpus = events->cpus.items, *end = cpus + events->cpus.count;
    for (struct cpu *cpu = cpus; cpu < end; cpu++) {
        op_ring_refresh(&cpu->ring);
        note_next_time(events, cpu);
    }
    for (;;) {
        struct cpu *oldest = NULL;
        uint64_t limit = horizon;
        for (struct cpu *cpu = cpus; cpu < end; cpu++) {
            if (cpu->next_time > limit)
                continue;
            if (oldest)
                limit = OP_MAX(cpu->next_time, oldest->next_time);
            if (!oldest || cpu->next_time < oldest->next_time)
                oldest = cpu;
        }
        if (!oldest)
            return horizon;
        for (int i = 0; i < RECORDS_PER_RELEASE && oldest->next_time <= limit; i++) {
            const struct perf_event_header *header = op_ring_peek(&oldest->ring);
            deliver(events, header, handle, context);
            op_ring_skip(&oldest->ring, header);
            note_next_time(events, oldest);
        }
        op_ring_release(&oldest->ring);
    }
}

void events_stop(struct events *events)
{
    for (size_t i = 0; i < events->attachments.count; i++)
        for (size_t j = 0; j < events->attachments.items[i]->fd_count; j++)
            ioctl(events->attachments.items[i]->fds[j], PERF_EVENT_IOC_DISABLE, 0);
    for (size_t i = 0; i < events->cpus.count; i++)
        ioctl(events->cpus.items[i].fd, PERF_EVENT_IOC_DISABLE, 0);
}

uint64_t events_settle(struct events *events)
{
    /* The kernel reports a loss only with the next record that fits, so the counts say more. */
    uint64_t total = 0;
    for (size_t i = 0; i < events->attachments.count; i++) {
        const struct attachment *attachment = events->attachments.items[i];
        for (size_t j = 0; j < attachment->fd_count; j++) {
            uint64_t count;
            if (read(attachment->fds[j], &count, sizeof count) != sizeof count)
                continue;
            if (events->options.wants_records)
                total += count;
            else
                attachment->site->probe->hits += count;
        }
    }
    return total - OP_MIN(total, events->hits_delivered);
}
