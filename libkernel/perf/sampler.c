/*
 * The horizon is never later than the moment before the rings are looked at. A cause (a fork, an
 * mmap) is in its ring before its effect is even stamped, so no effect is delivered ahead of it,
 * and no record has to be held back for a guessed delay.
 */
#include "libkernel/perf/sampler.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "libkernel/perf/attach.h"
#include "libkernel/perf/cgroup_paths.h"
#include "libkernel/perf/coverage.h"
#include "libkernel/perf/fork_races.h"
#include "libkernel/perf/streams.h"
#include "libkernel/perf/tracepoints.h"
#include "libkernel/perf/wait_source.h"
#include "libkernel/uevent.h"
#include "libutil/clock.h"
#include "libutil/io.h"

/* The online CPUs are checked at this interval, and a few times quickly after a hotplug uevent. A
 * check wakes each idle CPU, so the interval grows with each further group of this many. */
#define CPU_CHECK_INTERVAL OP_SECOND
#define CPUS_IN_AN_INTERVAL 32
#define QUICK_CPU_CHECK_INTERVAL (20 * OP_MILLISECOND)
#define QUICK_CPU_CHECKS 3
/* Entries in each table of threads: the kernel's own limit on thread ids. */
#define THREAD_ENTRY_LIMIT (1 << 22)
/*
 * A thread that ends loses the period that it had begun. Once this many have ended with fewer than
 * SAMPLES_PER_EXIT samples each, a twentieth of the time is being lost, and whole CPUs are sampled.
 * That is not done from the start because it interrupts every other program on the machine too.
 */
#define EXITS_TO_JUDGE 32
#define SAMPLES_PER_EXIT 10
/* The most threads for which guard_against_swaps() holds a descriptor. A further parent may lose
 * samples to its children, and a notice then says that CPU time is missing. */
#define SWAP_GUARD_LIMIT 256

struct target {
    uint32_t pid;
    int fd; /* a pidfd, or -1 */
};

struct sampler {
    struct op_record_source source;
    int root;
    struct op_log *notices;
    struct op_perf_support support;
    struct op_event_plan plan;
    struct op_streams streams;
    struct op_cgroup_paths cgroups;
    struct op_wait_source *waits; /* NULL without the event off-cpu */
    int wakeup_fd, uevent_fd;

    uint64_t next_cpu_check;
    int quick_checks;
    struct op_id_list online;

    bool has_targets, has_probes;
    OP_ARRAY(struct target) targets; /* that have not ended */
    struct op_table tree;            /* the living threads of the targets and their children */
    struct op_table chosen_events;   /* by thread and reader: the event whose records count */
    uint32_t last_exit;
    struct sample_mark {
        const struct op_ring_reader *reader;
        uint64_t time;
        uint32_t tid;
    } last_sample;
    bool saw_duplicates;
    struct op_fork_races races;

    struct op_coverage coverage;
    uint64_t exits, samples_before_exits; /* the threads that ended since the last judgement */
    bool has_short_threads;
    struct op_table swap_guards; /* by thread: a descriptor plus one; see guard_against_swaps() */
    uint64_t horizon;            /* of the last drain */
    uint64_t widened_at;         /* 0 while time is sampled per task */
};

static struct sampler *sampler_of(const struct op_record_source *source)
{
    return (struct sampler *)source;
}

/*
 * A thread that inherited events and was also given its own writes each record twice. The first
 * event that writes for a thread to a ring is the one that counts from then on.
 */
static bool is_duplicate(struct sampler *sampler, const struct op_ring_reader *reader,
                         const struct op_record *record)
{
    struct op_table *chosen_events = &sampler->chosen_events;
    if (!sampler->streams.may_have_duplicates)
        return false;
    if (record->type == OP_RECORD_EXIT) {
        const struct op_ring_merge *merge = &sampler->streams.merge;
        bool repeated = sampler->last_exit == record->tid;
        sampler->last_exit = record->tid;
        for (size_t i = 0; i < merge->readers.count; i++)
            op_table_remove(chosen_events, record->tid, (uintptr_t)merge->readers.items[i]);
        return repeated;
    }
    if (record->type == OP_RECORD_FORK && record->tid == sampler->last_exit)
        sampler->last_exit = 0;
    /* Some kernels, such as 6.12, write a software event's second sample with the first one's id
     * and time. */
    if (record->type == OP_RECORD_SAMPLE) {
        struct sample_mark mark = {reader, record->time, record->tid}, last = sampler->last_sample;
        sampler->last_sample = mark;
        if (mark.reader == last.reader && mark.time == last.time && mark.tid == last.tid)
            return sampler->saw_duplicates = true;
    }
    uint64_t id = op_decode_id(&reader->decoder, reader->next);
    /* A fork record is written by the parent's events, which the child may not have. */
    uint32_t writer = record->type == OP_RECORD_FORK ? record->fork.parent_tid : record->tid;
    uint64_t chosen = op_table_get(chosen_events, writer, (uintptr_t)reader);
    if (!chosen && id && chosen_events->count < THREAD_ENTRY_LIMIT)
        op_table_put(chosen_events, writer, (uintptr_t)reader, id);
    bool duplicate = chosen && chosen != id;
    sampler->saw_duplicates |= duplicate;
    return duplicate;
}

static void follow_tree(struct sampler *sampler, const struct op_record *record)
{
    if (record->type == OP_RECORD_EXIT)
        op_table_remove(&sampler->tree, record->tid, 0);
    else if (sampler->tree.count < THREAD_ENTRY_LIMIT)
        op_table_put(&sampler->tree, record->tid, 0, 1);
}

/*
 * When a CPU switches between related threads, the kernel saves work by swapping their events. A
 * short child then ends with its parent's half-used period, again and again, and the parent gets no
 * samples. An event that is not inherited keeps a thread's later children from swapping. That makes
 * their context switches slower, so it is done only in a program that has shown short threads.
 */
static void guard_against_swaps(struct sampler *sampler, const struct op_record *record)
{
    struct op_table *guards = &sampler->swap_guards;
    if (record->type == OP_RECORD_EXIT) {
        int fd = (int)op_table_remove(guards, record->tid, 0) - 1;
        op_close(&fd);
    } else if (record->type == OP_RECORD_FORK && guards->count < SWAP_GUARD_LIMIT &&
               !op_table_get(guards, record->fork.parent_tid, 0)) {
        struct perf_event_attr attr = op_dummy_event();
        int fd = op_perf_event_open(&attr, (int)record->fork.parent_tid, -1, 0);
        if (fd >= 0 && op_table_put(guards, record->fork.parent_tid, 0, (uint64_t)fd + 1))
            close(fd);
    }
}

static bool accept_change(struct sampler *sampler, const struct op_ring_reader *reader,
                          const struct op_record *record)
{
    if (record->type == OP_RECORD_CGROUP) {
        op_cgroup_paths_add(&sampler->cgroups, record->cgroup.id, record->cgroup.path);
        return false;
    }
    if (!reader->stream->per_task) {
        op_own_hits_note_change(&sampler->streams.own_hits, record);
        return true;
    }
    follow_tree(sampler, record);
    if (sampler->waits && record->type == OP_RECORD_EXIT)
        op_wait_source_note_exit(sampler->waits, record);
    if (sampler->has_short_threads)
        guard_against_swaps(sampler, record);
    sampler->exits += record->type == OP_RECORD_EXIT;
    if (record->type == OP_RECORD_FORK)
        op_fork_races_note_fork(&sampler->races, &sampler->streams, record);
    return !is_duplicate(sampler, reader, record);
}

static bool is_in_scope(const struct sampler *sampler, const struct op_stream *stream,
                        const struct op_record *sample)
{
    /* After the change to whole CPUs, the per-task events and the new ones overlap for a moment. */
    if (sampler->widened_at && op_event_measures_time(&stream->attr) &&
        stream->per_task == (sample->time >= sampler->widened_at))
        return false;
    if (stream->narrowed)
        return op_table_get(&sampler->tree, sample->tid, 0) ||
               op_table_get(&sampler->tree, sample->pid, 0);
    if (stream->event->counts_hits && !stream->per_task)
        return !op_is_own_hit(&sampler->streams.own_hits, sample,
                              stream->attr.type == PERF_TYPE_TRACEPOINT);
    return !(stream->drops_idle && sample->tid == 0 && sample->sample.in_kernel);
}

/* Makes a tracepoint's sample stand for one hit, at the place that tells the most. */
static void adjust_hit(unsigned traits, struct op_sample *sample)
{
    if (traits & OP_TRACEPOINT_COUNTS_TIME)
        sample->weight = 1;
    if (traits & OP_TRACEPOINT_ANY_SYSTEM_CALL && sample->chain_length > 1 &&
        sample->chain[0] == PERF_CONTEXT_USER) {
        sample->ip = sample->chain[1];
        sample->in_kernel = false;
    }
}

static bool accept_record(void *owner, const struct op_ring_reader *reader,
                          struct op_record *record)
{
    struct sampler *sampler = owner;
    if (!reader->holds_samples)
        return accept_change(sampler, reader, record);
    if (record->type == OP_RECORD_SAMPLE) {
        if (!is_in_scope(sampler, reader->stream, record))
            return false;
        adjust_hit(reader->stream->event->traits, &record->sample);
        /* A duplicate is counted too, because the kernel counts that thread's time twice. */
        op_coverage_add_sample(&sampler->coverage, reader, &record->sample);
    }
    if (reader->stream->per_task && is_duplicate(sampler, reader, record))
        return false;
    return !reader->stream->event->wait_period ||
           op_wait_source_accept(sampler->waits, reader, record);
}

static void look_for_short_threads(struct sampler *sampler)
{
    if (sampler->exits < EXITS_TO_JUDGE || sampler->has_short_threads)
        return;
    uint64_t samples = sampler->coverage.samples - sampler->samples_before_exits;
    if (sampler->streams.sampling && samples < SAMPLES_PER_EXIT * sampler->exits) {
        sampler->has_short_threads = true;
        op_coverage_measure(&sampler->coverage, &sampler->streams);
        sampler->widened_at = op_streams_widen(&sampler->streams);
    }
    sampler->exits = 0;
    sampler->samples_before_exits = sampler->coverage.samples;
}

/* Returns whether a record that is not a sample was left for later. */
static bool drain_rings(struct sampler *sampler, uint64_t horizon, bool is_last,
                        op_record_handler *handle, void *context)
{
    struct op_coverage *coverage = &sampler->coverage;
    bool measures = is_last || (sampler->streams.sampling && horizon >= coverage->next_measurement);
    if (measures)
        op_coverage_measure(coverage, &sampler->streams);
    struct op_ring_merge *merge = &sampler->streams.merge;
    merge->group_before = sampler->source.group_before;
    /* A group is in scope or not as a whole, so none may span the change to whole CPUs. */
    if (sampler->widened_at && horizon >= sampler->widened_at &&
        sampler->horizon < sampler->widened_at)
        op_ring_merge_drain(merge, sampler->widened_at - 1, handle, context);
    sampler->horizon = horizon;
    bool more = op_ring_merge_drain(merge, horizon, handle, context);
    /* Events on whole CPUs have no duplicates to match the time that is counted twice. */
    if (sampler->widened_at && sampler->saw_duplicates)
        coverage->timed_event = OP_NO_EVENT;
    if (measures)
        op_coverage_report(coverage, &sampler->streams, horizon, handle, context);
    return more;
}

static bool has_ended(int root, const struct target *target)
{
    struct pollfd pidfd = {.fd = target->fd, .events = POLLIN};
    if (target->fd >= 0)
        return poll(&pidfd, 1, 0) > 0;
    struct op_proc_stat stat;
    struct op_id_list threads = {0};
    int status = op_proc_stat(root, target->pid, 0, &stat);
    bool ended = status == -ENOENT || status == -ESRCH ||
                 (!status && stat.state == 'Z' && !op_proc_tids(root, target->pid, &threads) &&
                  threads.count <= 1);
    OP_ARRAY_FREE(&threads);
    return ended;
}

static bool all_have_ended(struct sampler *sampler)
{
    while (sampler->targets.count) {
        struct target *last = &sampler->targets.items[sampler->targets.count - 1];
        if (!has_ended(sampler->root, last))
            return false;
        op_close(&last->fd);
        sampler->targets.count--;
    }
    return sampler->has_targets;
}

static void add_cpu(struct sampler *sampler, uint32_t cpu, uint64_t time, op_record_handler *handle,
                    void *context)
{
    struct op_error error;
    /* A hybrid's CPU joins its PMU only when it comes online. */
    struct op_core_pmus pmus = {0};
    bool reread = !op_core_pmus_read(sampler->root, &pmus);
    op_core_pmus_free(reread ? &sampler->support.core_pmus : &pmus);
    if (reread)
        sampler->support.core_pmus = pmus;
    int status = op_streams_add_cpu(&sampler->streams, cpu, &error);
    if (status) {
        if (status != -ENODEV)
            op_log(sampler->notices, "CPU %u is not sampled: %s", cpu, error.text);
        return;
    }
    if (op_streams_lack_cpu(&sampler->streams, cpu))
        op_log(sampler->notices,
               "CPU %u came online, but hardware events are not sampled on it; start again to "
               "include it",
               cpu);
    if (sampler->has_targets)
        return;
    op_log(sampler->notices, "CPU %u came online, and is sampled", cpu);
    /* Programs may have started on that CPU before it had events, so /proc is read again. */
    handle(context, &(struct op_record){.type = OP_RECORD_LOST, .cpu = cpu, .time = time});
}

static void check_cpus(struct sampler *sampler, uint64_t time, op_record_handler *handle,
                       void *context)
{
    struct op_streams *streams = &sampler->streams;
    for (size_t i = streams->cpus.count; i-- > 0;)
        if (op_streams_cpu_is_dead(streams, streams->cpus.items[i]))
            op_streams_remove_cpu(streams, streams->cpus.items[i]);
    if (op_cpus_online(sampler->root, &sampler->online))
        return;
    for (size_t i = 0; i < sampler->online.count; i++)
        if (!op_id_list_has(&streams->cpus, sampler->online.items[i]))
            add_cpu(sampler, sampler->online.items[i], time, handle, context);
}

static void clear_set(struct sampler *sampler, int set)
{
    struct epoll_event ready[64];
    int count;
    do {
        count = epoll_wait(set, ready, OP_COUNT_OF(ready), 0);
        for (int i = 0; i < count; i++)
            if (ready[i].data.fd == sampler->uevent_fd &&
                op_uevent_drain(sampler->uevent_fd, "/devices/system/cpu/")) {
                sampler->quick_checks = QUICK_CPU_CHECKS;
                sampler->next_cpu_check = 0;
            }
    } while (count == OP_COUNT_OF(ready));
}

static int drain(struct op_record_source *source, uint64_t horizon, op_record_handler *handle,
                 void *context)
{
    struct sampler *sampler = sampler_of(source);
    clear_set(sampler, source->samples_fd);
    clear_set(sampler, source->changes_fd);
    if (all_have_ended(sampler)) {
        op_coverage_measure(&sampler->coverage, &sampler->streams);
        op_streams_set_sampling(&sampler->streams, false);
        drain_rings(sampler, op_now(), true, handle, context);
        return 1;
    }

    uint64_t now = op_now();
    horizon = OP_MIN(horizon, now);
    bool more = drain_rings(sampler, horizon, false, handle, context);
    if (sampler->waits)
        op_wait_source_poll(sampler->waits, horizon, handle, context);
    look_for_short_threads(sampler);
    if (op_fork_races_repair(&sampler->races, &sampler->streams, sampler->notices))
        handle(context, &(struct op_record){.type = OP_RECORD_LOST, .time = horizon});
    /* A check interrupts each CPU that has had no records, so per-task events do without it. */
    bool needs_every_cpu = !sampler->has_targets || sampler->has_probes || sampler->widened_at;
    if (now >= sampler->next_cpu_check && (needs_every_cpu || sampler->quick_checks)) {
        check_cpus(sampler, horizon, handle, context);
        sampler->quick_checks -= sampler->quick_checks > 0;
        uint64_t usual = CPU_CHECK_INTERVAL * (1 + sampler->online.count / CPUS_IN_AN_INTERVAL);
        sampler->next_cpu_check = now + (sampler->quick_checks ? QUICK_CPU_CHECK_INTERVAL : usual);
    }
    if (more || sampler->quick_checks)
        eventfd_write(sampler->wakeup_fd, 1);
    return 0;
}

static int set_sampling(struct op_record_source *source, bool on)
{
    struct sampler *sampler = sampler_of(source);
    if (on && sampler->streams.sampling)
        return 0; /* events that wait for an exec must not be enabled before it */
    op_coverage_measure(&sampler->coverage, &sampler->streams);
    int status = op_streams_set_sampling(&sampler->streams, on);
    op_fork_races_after_switch(&sampler->races);
    return status || !sampler->waits ? status : op_wait_source_switch(sampler->waits, on);
}

static void find_waits(struct op_record_source *source, uint64_t time, uint64_t deadline,
                       op_record_handler *handle, void *context)
{
    op_wait_source_find(sampler_of(source)->waits, time, deadline, handle, context);
}

static const char *cgroup_path(struct op_record_source *source, uint64_t id)
{
    return op_cgroup_paths_find(&sampler_of(source)->cgroups, id);
}

static void destroy(struct op_record_source *source)
{
    struct sampler *sampler = sampler_of(source);
    op_wait_source_close(sampler->waits);
    op_streams_close(&sampler->streams);
    op_event_plan_free(&sampler->plan);
    op_cgroup_paths_free(&sampler->cgroups);
    op_perf_support_free(&sampler->support);
    for (size_t i = 0; i < sampler->targets.count; i++)
        op_close(&sampler->targets.items[i].fd);
    OP_ARRAY_FREE(&sampler->targets);
    OP_ARRAY_FREE(&sampler->online);
    size_t position = 0;
    for (const struct op_table_entry *guard;
         (guard = op_table_next(&sampler->swap_guards, &position));)
        close((int)guard->value - 1);
    op_table_free(&sampler->swap_guards);
    op_table_free(&sampler->tree);
    op_table_free(&sampler->chosen_events);
    op_fork_races_free(&sampler->races);
    op_close(&sampler->wakeup_fd);
    op_close(&sampler->uevent_fd);
    op_close(&sampler->root);
    free(sampler);
}

/* Wakes the collector when `fd` is ready. It may be -1: the next drain finds the change anyway. */
static void wake_on(struct sampler *sampler, int fd)
{
    struct epoll_event interest = {.events = EPOLLIN | EPOLLET, .data.fd = fd};
    if (fd >= 0)
        epoll_ctl(sampler->streams.changes_fd, EPOLL_CTL_ADD, fd, &interest);
}

static int follow_targets(struct sampler *sampler, const struct op_sampler_options *options)
{
    sampler->has_targets = options->pid_count;
    for (size_t i = 0; i < options->pid_count; i++) {
        struct target *target = OP_ARRAY_PUSH(&sampler->targets);
        if (!target)
            return -ENOMEM;
        target->pid = options->pids[i];
        target->fd = (int)syscall(SYS_pidfd_open, target->pid, 0);
        wake_on(sampler, target->fd);
    }
    const struct op_streams *streams = &sampler->streams;
    for (size_t i = 0; i < streams->layout.count; i++)
        sampler->has_probes |=
            streams->layout.items[i].narrowed && !streams->layout.items[i].unused;
    /* A child that waits to exec joins the tree with the record of its exec. */
    for (size_t i = 0; !options->from_exec && i < streams->threads.count; i++)
        if (op_table_put(&sampler->tree, streams->threads.items[i], 0, 1))
            return -ENOMEM;
    if (!options->from_exec)
        op_fork_races_after_attach(&sampler->races);
    return 0;
}

static int start(struct sampler *sampler, const struct op_sampler_options *options,
                 struct op_error *error)
{
    op_raise_descriptor_limit();
    if ((sampler->root = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0)
        return op_fail(error, -errno, "cannot open /: %m");
    int status = op_perf_support_probe(sampler->root, &sampler->support, error);
    if (!status)
        status =
            op_event_plan_make(sampler->root, &sampler->support, options, &sampler->plan, error);
    if (!status)
        status =
            op_wait_source_open(sampler->root, &sampler->plan, options, &sampler->waits, error);
    if (!status)
        status = op_streams_open(&sampler->streams, sampler->root, &sampler->support,
                                 &sampler->plan, options, error);
    if (!status)
        status = op_attach_processes(&sampler->streams, sampler->root, options, error);
    if (!status && sampler->waits)
        status = op_wait_source_start(sampler->waits, &sampler->streams, &sampler->tree, error);
    if (status)
        return status;
    op_coverage_init(&sampler->coverage, &sampler->streams, sampler->root);
    op_cgroup_paths_init(&sampler->cgroups);
    sampler->source.cgroup_path = cgroup_path;
    sampler->source.least_interval = op_ring_merge_least_interval(&sampler->streams.merge);
    sampler->streams.merge.accept = accept_record;
    sampler->streams.merge.owner = sampler;
    sampler->source.samples_fd = sampler->streams.samples_fd;
    sampler->source.changes_fd = sampler->streams.changes_fd;
    wake_on(sampler, sampler->wakeup_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
    wake_on(sampler, sampler->uevent_fd = op_uevent_open());
    if (sampler->waits) {
        sampler->source.find_waits = find_waits;
        wake_on(sampler, op_wait_source_fd(sampler->waits));
    }
    return follow_targets(sampler, options) ? op_fail_memory(error) : 0;
}

int op_sampler_open(const struct op_sampler_options *options, struct op_record_source **source,
                    struct op_error *error)
{
    struct sampler *sampler = calloc(1, sizeof *sampler);
    *source = NULL;
    if (!sampler)
        return op_fail_memory(error);
    sampler->source = (struct op_record_source){
        .drain = drain, .set_sampling = set_sampling, .destroy = destroy, .live = true};
    sampler->notices = options->notices;
    sampler->wakeup_fd = sampler->uevent_fd = -1;
    sampler->streams.cgroup_fd = sampler->streams.samples_fd = sampler->streams.changes_fd = -1;
    int status = start(sampler, options, error);
    if (status)
        destroy(&sampler->source);
    else
        *source = &sampler->source;
    return status;
}

const struct op_sampler_event *op_sampler_events(const struct op_record_source *source,
                                                 size_t *count)
{
    const struct op_event_plan *plan = &sampler_of(source)->plan;
    *count = plan->count;
    return plan->shown;
}

const struct op_id_list *op_sampler_processes(const struct op_record_source *source)
{
    return &sampler_of(source)->streams.processes;
}
