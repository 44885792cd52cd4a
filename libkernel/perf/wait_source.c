#include "libkernel/perf/wait_source.h"

#include <sys/stat.h>
#include <unistd.h>

#include "libkernel/perf/held_wait.h"
#include "libkernel/perf/sweeper.h"
#include "libkernel/perf/switches.h"
#include "libproc/cgroup.h"
#include "libutil/clock.h"
#include "libutil/io.h"

/* The log says so when a sweep has lasted this long. */
#define SLOW_SWEEP (10 * OP_SECOND)

struct op_wait_source {
    uint32_t event;
    uint64_t period;
    bool has_cgroups;
    struct op_log *notices;
    const struct op_streams *streams;
    const struct op_table *tree; /* NULL unless processes were chosen */
    struct op_sweeper *sweeper;
    uint64_t swept_at; /* when the last sweep was asked for; 0 once the log has called it slow */
    bool has_failed;   /* the log has said that a sweep failed */

    struct op_bpf_waits *bpf;
    int task_event;              /* see op_resume_early() in waits.bpf.c */
    struct op_switches switches; /* without BPF */
    struct op_id_list unswept;   /* without BPF: the processes to look up in /proc */

    bool is_on;
    uint64_t switched_on_at;
    /* It rises when the waits that were reported can no longer be trusted to be reported as ended.
     */
    uint64_t epoch, epoch_start, announced_epoch;
    uint64_t lost;
    uint64_t chain[OP_WAIT_WHOLE_CHAIN_LIMIT];
};

struct delivery {
    struct op_wait_source *waits;
    uint64_t time;
    op_record_handler *handle;
    void *context;
};

static int find_cgroup_id(const char *name, uint64_t *id, struct op_error *error)
{
    int folder = op_cgroup_open(name, error);
    if (folder < 0)
        return folder;
    struct stat facts;
    int status = fstat(folder, &facts) ? op_fail(error, -errno, "cannot examine %s: %m", name) : 0;
    *id = status ? 0 : facts.st_ino;
    close(folder);
    return status;
}

static int open_bpf(struct op_wait_source *waits, struct op_planned_event *event,
                    const struct op_sampler_options *options, uint64_t cgroup,
                    struct op_error *cause)
{
    if (options->forbids_bpf)
        return op_fail(cause, -EINVAL, "--runtimes none rules BPF out");
    bool has_stacks = options->callgraph != OP_CALLGRAPH_NONE;
    struct op_bpf_settings settings = {
        .stack_copy = options->callgraph == OP_CALLGRAPH_DWARF ? OP_WAIT_STACK_COPY : 0,
        .stack_limit = has_stacks ? options->stack_copy_size : 0,
        .stack_guess = has_stacks ? options->stack_copy_size : 0,
        .only_chosen = options->pid_count != 0,
        .kernel_threads = options->include_idle,
        .cgroup = cgroup,
        .wait_period = waits->period};
    int status = op_bpf_waits_open(options->bpf, settings, &waits->bpf, cause);
    if (status)
        return status;
    event->wait_samples = op_bpf_waits_samples(waits->bpf);
    if (has_stacks)
        event->wait_frames = op_bpf_waits_frames(waits->bpf);
    if (!op_bpf_waits_need_task_event(waits->bpf))
        return 0;
    struct perf_event_attr dummy = op_dummy_event();
    waits->task_event = op_perf_event_open(&dummy, 0, -1, 0);
    return waits->task_event < 0 ? op_fail(cause, waits->task_event, "a perf event failed: %m") : 0;
}

static void use_switches(struct op_wait_source *waits, struct op_planned_event *event, int root,
                         const struct op_error *cause)
{
    event->attr.config = PERF_COUNT_SW_CONTEXT_SWITCHES;
    event->attr.context_switch = 1;
    waits->switches.period = waits->period;
    op_log(waits->notices,
           "off-cpu takes a sample at every context switch, and counts the time from a wake-up to "
           "a CPU as sleep, because %s",
           cause->text);
    if (!op_switches_read_kernel(&waits->switches, root))
        op_log(waits->notices, "waits for a disk count as sleep too, because /proc/kallsyms hides "
                               "the kernel's addresses: set kernel.kptr_restrict to 0");
}

int op_wait_source_open(int root, struct op_event_plan *plan,
                        const struct op_sampler_options *options, struct op_wait_source **result,
                        struct op_error *error)
{
    uint32_t index = 0;
    while (index < plan->count && !plan->events[index].wait_period)
        index++;
    *result = NULL;
    if (index == plan->count)
        return 0;
    struct op_planned_event *event = &plan->events[index];
    struct op_wait_source *waits = *result = malloc(sizeof *waits);
    if (!waits)
        return op_fail_memory(error);
    *waits = (struct op_wait_source){.event = index,
                                     .period = event->wait_period,
                                     .notices = options->notices,
                                     .task_event = -1};
    uint64_t cgroup = 0;
    int status = options->cgroup ? find_cgroup_id(options->cgroup, &cgroup, error) : 0;
    if (status)
        return status;
    struct op_error cause;
    status = open_bpf(waits, event, options, cgroup, &cause);
    if (status && (waits->bpf || !options->pid_count))
        return op_fail(error, status,
                       "event off-cpu cannot be recorded for %s, because %s; without BPF it works "
                       "only on a command or with --pid",
                       options->cgroup ? "a cgroup" : "the whole system", cause.text);
    plan->shown[index].samples_every_switch = status;
    if (status)
        use_switches(waits, event, root, &cause);
    struct op_sweeper_options sweeping = {
        waits->bpf, root, options->callgraph == OP_CALLGRAPH_NONE ? 0 : options->stack_copy_size};
    status = op_sweeper_start(&sweeping, &waits->sweeper);
    return status ? op_fail(error, status, "cannot start a thread: %m") : 0;
}

void op_wait_source_close(struct op_wait_source *waits)
{
    if (!waits)
        return;
    if (op_sweeper_stop(waits->sweeper))
        op_bpf_waits_close(waits->bpf);
    op_close(&waits->task_event);
    op_switches_clear(&waits->switches);
    OP_ARRAY_FREE(&waits->unswept);
    free(waits);
}

int op_wait_source_start(struct op_wait_source *waits, const struct op_streams *streams,
                         const struct op_table *tree, struct op_error *error)
{
    waits->tree = streams->processes.count ? tree : NULL;
    waits->streams = streams;
    waits->has_cgroups = streams->layout.support->reports_cgroups;
    int status = waits->bpf ? op_bpf_waits_choose(waits->bpf, &streams->processes) : 0;
    if (status || (status = op_wait_source_switch(waits, streams->sampling)))
        return op_fail(error, status, "cannot start to time waits: %m");
    /* Sampling is on at the start only for a child that waits to exec, and that wait is ours. */
    OP_ARRAY_FREE(&waits->unswept);
    return 0;
}

static void begin_epoch(struct op_wait_source *waits, uint64_t time)
{
    waits->epoch++;
    waits->epoch_start = time;
    if (waits->bpf)
        return;
    const struct op_id_list *chosen = &waits->streams->processes;
    for (size_t i = 0; i < chosen->count; i++)
        if (!op_id_list_has(&waits->unswept, chosen->items[i]))
            op_id_list_add(&waits->unswept, chosen->items[i]);
    op_switches_add_pids(&waits->switches, &waits->unswept);
    op_switches_clear(&waits->switches);
}

int op_wait_source_switch(struct op_wait_source *waits, bool on)
{
    if (on && waits->is_on)
        return 0;
    waits->switched_on_at = on ? op_now() : waits->switched_on_at;
    begin_epoch(waits, op_now());
    int status = waits->bpf ? op_bpf_waits_switch(waits->bpf, on) : 0;
    waits->is_on = on && !status;
    return status;
}

int op_wait_source_fd(const struct op_wait_source *waits)
{
    return op_sweeper_fd(waits->sweeper);
}

static bool decode_wait(struct op_wait_source *waits, const struct op_ring_reader *reader,
                        struct op_record *record)
{
    struct op_record again;
    struct op_sample_extras extras;
    struct op_ended_wait ended;
    op_decode_sample(&reader->decoder, reader->next, &again, &extras);
    size_t head = offsetof(struct op_ended_wait, chain.addresses);
    size_t size = OP_MIN(op_cursor_left(&extras.raw), sizeof ended);
    if (size < head)
        return false;
    memcpy(&ended, op_cursor_bytes(&extras.raw, size), size);
    op_wait_set_kernel_frames(&record->sample, ended.chain.addresses,
                              OP_MIN(ended.chain.length, (size - head) / sizeof(uint64_t)),
                              waits->chain);
    struct op_wait wait = {.cause = (enum op_wait_cause)ended.cause,
                           .start = ended.start,
                           .end = ended.end,
                           .runnable = ended.runnable};
    op_wait_set_ended(record, wait, ended.choice);
    /* A thread that resumes just as the timing is switched on has a start from before the pause. */
    record->wait.start = OP_MAX(wait.start, waits->switched_on_at);
    return true;
}

static uint64_t count_losses(const struct op_wait_source *waits)
{
    const struct op_ring_merge *merge = &waits->streams->merge;
    uint64_t lost = 0;
    for (size_t i = 0; i < merge->readers.count; i++) {
        const struct op_ring_reader *reader = merge->readers.items[i];
        if (reader->holds_samples && reader->stream->event_index == waits->event)
            lost += reader->lost_reported;
    }
    return lost;
}

bool op_wait_source_accept(struct op_wait_source *waits, const struct op_ring_reader *reader,
                           struct op_record *record)
{
    if (record->type != OP_RECORD_SAMPLE && record->type != OP_RECORD_SWITCH)
        return true;
    return waits->bpf ? decode_wait(waits, reader, record)
                      : op_switches_take(&waits->switches, record);
}

void op_wait_source_note_exit(struct op_wait_source *waits, const struct op_record *exit)
{
    struct op_record copy = *exit;
    op_switches_take(&waits->switches, &copy);
}

static void deliver(void *context, const struct op_record *found)
{
    const struct delivery *to = context;
    if (to->waits->tree && found->tid && !op_table_get(to->waits->tree, found->tid, 0))
        return;
    struct op_record record = *found;
    record.time = to->time;
    record.sample.event = to->waits->event;
    if (!to->waits->has_cgroups)
        record.sample.cgroup = 0;
    to->handle(to->context, &record);
}

static void adopt(void *context, const struct op_record *found)
{
    struct op_wait_source *waits = ((struct delivery *)context)->waits;
    struct op_record record = *found;
    record.sample.event = waits->event;
    op_switches_adopt(&waits->switches, &record);
}

/* The end of a wait may be among records that were lost. With BPF the next sweep tells of it, but
 * without BPF that wait would never end. */
static void announce_epoch(struct delivery *to)
{
    struct op_wait_source *waits = to->waits;
    uint64_t lost = waits->bpf ? 0 : count_losses(waits);
    if (lost != waits->lost)
        begin_epoch(waits, to->time);
    waits->lost = lost;
    if (waits->announced_epoch != waits->epoch)
        deliver(to, &(struct op_record){.type = OP_RECORD_WAIT, .wait.news = OP_WAIT_UNKNOWN});
    waits->announced_epoch = waits->epoch;
}

static void take_found(struct delivery *to, uint64_t deadline)
{
    struct op_wait_source *waits = to->waits;
    int status =
        op_sweeper_take(waits->sweeper, waits->epoch, deadline, waits->bpf ? deliver : adopt, to);
    if (status && !waits->has_failed)
        op_log(waits->notices,
               "cannot look for blocked threads, so a wait may show only once it "
               "has ended: %s",
               strerror(-status));
    waits->has_failed |= status != 0;
}

static void ask(struct op_wait_source *waits, uint64_t began_before)
{
    waits->swept_at = op_now();
    op_sweeper_ask(waits->sweeper, (struct op_sweep){waits->epoch, began_before, waits->unswept});
    waits->unswept = (struct op_id_list){0};
}

void op_wait_source_poll(struct op_wait_source *waits, uint64_t time, op_record_handler *handle,
                         void *context)
{
    struct delivery to = {waits, time, handle, context};
    announce_epoch(&to);
    take_found(&to, 0);
    if (waits->is_on && waits->unswept.count && !op_sweeper_is_busy(waits->sweeper))
        ask(waits, waits->epoch_start);
}

void op_wait_source_find(struct op_wait_source *waits, uint64_t time, uint64_t deadline,
                         op_record_handler *handle, void *context)
{
    struct delivery to = {waits, time, handle, context};
    /* This may run while a record is being handled whose sample op_switches_clear() would free. */
    if (waits->bpf)
        announce_epoch(&to);
    if (!waits->is_on || time < waits->period)
        return;
    take_found(&to, deadline);
    if (op_sweeper_is_busy(waits->sweeper)) {
        if (waits->swept_at && op_now() > waits->swept_at + SLOW_SWEEP) {
            op_log(waits->notices, "reading a blocked thread's memory has taken 10 s; until it "
                                   "ends, new waits show only once they have ended");
            waits->swept_at = 0;
        }
    } else if (waits->bpf) {
        ask(waits, time - waits->period);
        take_found(&to, deadline);
    }
    op_switches_find_blocked(&waits->switches, time - waits->period, deliver, &to);
}
