#include "daemon/main/recorder.h"

#include <fcntl.h>
#include <malloc.h>
#include <stdio.h>

#include "daemon/feeds/function_probes.h"
#include "daemon/feeds/jit/follower.h"
#include "daemon/feeds/kernel/kernel.h"
#include "daemon/main/privileges.h"
#include "daemon/main/supervisor.h"
#include "libimage/unwind/registers.h"
#include "libproc/lines.h"
#include "libruntime/inspectors.h"
#include "libutil/io.h"

enum {
    LARGE_BLOCK = 512 << 10
};

static void submit_ranges(void *context)
{
    struct op_recorder *recorder = context;
    op_batcher_flush(&recorder->batcher);
}

static void take_range(void *context, const struct op_range_op *op)
{
    struct op_recorder *recorder = context;
    if (recorder->options.flags->verbosity & OP_LOG_RANGES)
        op_journal_range(&recorder->journal, op);
    if (op_batcher_put(&recorder->batcher, op))
        op_log(recorder->journal.log, "out of memory: a mapping was not applied");
}

static void take_control(void *context, enum op_verb verb, const char *dump_id)
{
    struct op_recorder *recorder = context;
    if (verb == OP_VERB_DUMP) {
        op_supervisor_want_dump(recorder->supervisor, dump_id);
        return;
    }
    op_log(recorder->journal.log, "told to %s sampling", verb == OP_VERB_START ? "start" : "stop");
    op_inbox_request(op_collector_inbox(recorder->collector),
                     verb == OP_VERB_START ? OP_REQUEST_START : OP_REQUEST_STOP, NULL, NULL);
}

static uint64_t count_live_ranges(void *context)
{
    const struct op_recorder *recorder = context;
    struct op_collector_counters counters;
    op_collector_counters(recorder->collector, &counters);
    return counters.mappings;
}

static bool has_scope(const struct op_flags *flags)
{
    return flags->cgroup || flags->pids.count;
}

static bool is_in_scope(void *context, uint32_t pid)
{
    struct op_recorder *recorder = context;
    return op_scope_list_has(&recorder->scope, &recorder->batcher, pid);
}

static void note_slice(void *context, bool has_samples)
{
    const struct op_recorder *recorder = context;
    (void)has_samples;
    if (recorder->ipc)
        op_supervisor_look_for_news(recorder->supervisor);
}

static void note_miss(void *context, uint32_t pid, uint64_t address, uint64_t time)
{
    const struct op_recorder *recorder = context;
    (void)pid, (void)address, (void)time;
    if (recorder->ipc)
        op_ipc_note_miss(recorder->ipc);
}

static int open_folder(void *dir)
{
    return op_session_dir_current(dir);
}

static int open_source(struct op_recorder *recorder, struct op_error *error)
{
    const struct op_flags *flags = recorder->options.flags;
    unsigned walked = flags->callgraph == OP_CALLGRAPH_NONE ? 0 : op_walked_languages();
    /* Whoever asks for a smaller copy than the default wants no more than that, and
     * "--runtimes none" promises that no BPF program is loaded. */
    bool extends_stacks = flags->languages && flags->callgraph == OP_CALLGRAPH_DWARF &&
                          flags->stack_size >= OP_UNWIND_DEFAULT_STACK_COPY;
    if ((flags->languages & walked || extends_stacks) &&
        !(recorder->bpf = op_bpf_frames_create(flags->languages,
                                               extends_stacks ? OP_UNWIND_DEFAULT_STACK_COPY : 0)))
        return op_fail_memory(error);
    struct op_buffer events = flags->events;
    struct op_probes probes = {.warnings = recorder->journal.log};
    struct op_sampler_options options = {.events = events.size ? op_buffer_text(&events) : NULL,
                                         .frequency = flags->frequency,
                                         .callgraph = flags->callgraph,
                                         .stack_copy_size = flags->stack_size,
                                         .register_mask = OP_UNWIND_REGISTER_MASK,
                                         .bpf = recorder->bpf,
                                         .forbids_bpf = !flags->languages,
                                         .include_idle = flags->include_idle,
                                         .pids = flags->pids.items,
                                         .pid_count = flags->pids.count,
                                         .from_exec = recorder->options.from_exec,
                                         .cgroup = flags->cgroup,
                                         .find_probe = op_probes_find,
                                         .find_function = op_probes_find_function,
                                         .find_probe_context = &probes,
                                         .notices = recorder->journal.log};
    int status = op_sampler_open(&options, &recorder->source, error);
    op_probes_free(&probes);
    return status;
}

static int open_kernel(struct op_recorder *recorder, struct op_error *error)
{
    const struct op_flags *flags = recorder->options.flags;
    struct op_kernel_options options = {.root = recorder->root,
                                        .vmlinux = flags->vmlinux,
                                        .range_start = flags->kernel_start,
                                        .range_end = flags->kernel_end,
                                        .no_vmlinux = flags->no_vmlinux,
                                        .notices = recorder->journal.log};
    return op_kernel_open(&options, &recorder->kernel, error);
}

static int take_boot_id(void *context, char *line)
{
    struct op_host *host = context;
    snprintf(host->boot_id, sizeof host->boot_id, "%s", line);
    return 1;
}

/* The run's strings point into `host`. */
static void describe_host(int root, struct op_host *host, struct op_run_info *run)
{
    uname(&host->system);
    op_visit_lines(root, "proc/sys/kernel/random/boot_id", take_boot_id, host);
    op_cpu_model(root, host->cpu_model, sizeof host->cpu_model);
    run->host = host->system.nodename;
    run->boot_id = host->boot_id;
    run->kernel_release = host->system.release;
    run->architecture = host->system.machine;
    run->cpu_model = host->cpu_model;
    run->cpu_mhz = op_cpu_mhz(root);
}

static int describe_run(struct op_recorder *recorder, struct op_run_info *run)
{
    const struct op_flags *flags = recorder->options.flags;
    const struct op_sampler_event *events = op_sampler_events(recorder->source, &run->event_count);
    recorder->events = calloc(run->event_count, sizeof *recorder->events);
    if (!recorder->events)
        return -ENOMEM;
    for (size_t i = 0; i < run->event_count; i++)
        recorder->events[i] = (struct op_event_info){.name = events[i].name,
                                                     .description = events[i].description,
                                                     .unit = events[i].unit,
                                                     .period = events[i].period,
                                                     .frequency = events[i].frequency,
                                                     .unit_mask = events[i].unit_mask};
    describe_host(recorder->root, &recorder->machine, run);
    run->events = recorder->events;
    run->has_stacks = flags->callgraph != OP_CALLGRAPH_NONE;
    run->labels = flags->labels.items;
    run->label_count = flags->labels.count;
    return 0;
}

static int create_collector(struct op_recorder *recorder, struct op_error *error)
{
    const struct op_flags *flags = recorder->options.flags;
    const struct op_id_list *processes = op_sampler_processes(recorder->source);
    struct op_collector_options options = {.source = recorder->source,
                                           .kernel = recorder->kernel,
                                           .log = recorder->journal.log,
                                           .open_folder = open_folder,
                                           .folder_context = &recorder->dir,
                                           .max_size = flags->max_size,
                                           .max_age = flags->max_age,
                                           .thin_after = flags->thin_after,
                                           .has_upkeep = true,
                                           .root = recorder->root,
                                           .pids = processes->items,
                                           .pid_count = processes->count,
                                           .keeps_ended_heaps = recorder->options.keeps_ended_heaps,
                                           .images = flags->images.items,
                                           .image_count = flags->images.count,
                                           .callgraph = flags->callgraph,
                                           .languages = flags->languages,
                                           .bpf = recorder->bpf,
                                           .watches_for_new_programs =
                                               flags->languages && !has_scope(flags),
                                           .max_depth = flags->max_depth};
    if (describe_run(recorder, &options.run))
        return op_fail_memory(error);
    options.cgroup = flags->cgroup ? &recorder->cgroup : NULL;
    int status = flags->cgroup ? op_cgroup_find_path(flags->cgroup, &recorder->cgroup, error) : 0;
    if (status || (status = op_collector_create(&options, &recorder->collector, error)))
        return status;
    struct op_observer observer = {.context = recorder, .miss = note_miss, .slice = note_slice};
    struct op_observers *observers = op_collector_observers(recorder->collector);
    if (op_observers_add(observers, &observer) ||
        (has_scope(flags) && op_scope_list_start(&recorder->scope, observers)) ||
        op_journal_observe(&recorder->journal, recorder->collector, flags->verbosity))
        return op_fail_memory(error);
    return 0;
}

static int open_pipe(struct op_recorder *recorder, struct op_error *error)
{
    struct op_ipc_options options = {
        .dir = &recorder->dir,
        .root = recorder->root,
        .boot_id = recorder->machine.boot_id,
        .reset_mappings = recorder->options.flags->reset_mappings,
        .log = recorder->journal.log,
        .ranges = {recorder, .put = take_range, .flush = submit_ranges},
        .control = take_control,
        .live_ranges = count_live_ranges,
        .is_in_scope = has_scope(recorder->options.flags) ? is_in_scope : NULL};
    recorder->batcher.inbox = op_collector_inbox(recorder->collector);
    return op_ipc_start(&options, &recorder->ipc, error);
}

static int start_parts(struct op_recorder *recorder, struct op_error *error)
{
    const struct op_recorder_options *options = &recorder->options;
    int status = op_journal_open(&recorder->journal, &recorder->dir, options->program, error);
    if (!status && op_drop_spare_capabilities(error))
        op_log(recorder->journal.log, "%s", error->text);
    if (!status)
        status = op_supervisor_create(recorder, &recorder->supervisor, error);
    /* The steps that can be refused come before the last profile is retired. */
    if (!status)
        status = open_source(recorder, error);
    if (!status)
        status = open_kernel(recorder, error);
    if (!status && !options->keep_current)
        status = op_session_dir_retire_current(&recorder->dir, error);
    if (!status)
        status = create_collector(recorder, error);
    if (!status)
        status = op_kernel_watch(recorder->kernel, op_collector_inbox(recorder->collector),
                                 op_collector_observers(recorder->collector), error);
    if (!status)
        status = op_jit_follower_start(op_collector_inbox(recorder->collector),
                                       op_collector_observers(recorder->collector), recorder->root,
                                       recorder->journal.log, &recorder->follower, error);
    if (!status)
        status = op_collector_start(recorder->collector, !options->paused, error);
    return status;
}

static void clean_up(struct op_recorder *recorder)
{
    op_ipc_destroy(recorder->ipc);
    op_jit_follower_stop(recorder->follower);
    op_kernel_unwatch(recorder->kernel);
    if (recorder->collector)
        op_collector_destroy(recorder->collector);
    op_scope_list_free(&recorder->scope);
    op_kernel_close(recorder->kernel);
    if (recorder->source)
        recorder->source->destroy(recorder->source);
    op_bpf_frames_destroy(recorder->bpf);
    free(recorder->events);
    op_supervisor_destroy(recorder->supervisor);
    op_journal_close(&recorder->journal);
    op_session_dir_close(&recorder->dir);
    op_close(&recorder->root);
}

/* Threads that feed a started collector may be waiting for it, and end only after a run. */
static void abandon_collector(struct op_recorder *recorder)
{
    op_inbox_request(op_collector_inbox(recorder->collector), OP_REQUEST_QUIT, NULL, NULL);
    op_collector_run(recorder->collector, NULL, NULL, NULL);
}

int op_recorder_start(struct op_recorder *recorder, const struct op_recorder_options *options,
                      struct op_error *error)
{
    const struct op_flags *flags = options->flags;
    *recorder = (struct op_recorder){.options = *options};
    /* By default malloc raises its mmap threshold to the largest block freed so far, and from then
     * on never returns such blocks to the system. */
    mallopt(M_MMAP_THRESHOLD, LARGE_BLOCK);
    mallopt(M_TRIM_THRESHOLD, 2 * LARGE_BLOCK);
    op_supervisor_block_signals();
    op_raise_descriptor_limit();
    int status = op_session_dir_open(&recorder->dir, flags->session_dir, flags->ipc_group,
                                     flags->read_group, flags->max_size, error);
    if (status)
        return status;
    recorder->root = open("/", O_PATH | O_DIRECTORY | O_CLOEXEC);

    status = start_parts(recorder, error);
    if (!status) {
        status = open_pipe(recorder, error);
        if (!status)
            status = op_supervisor_start(recorder->supervisor, error);
        if (status)
            abandon_collector(recorder);
    }
    recorder->journal.echo = !status && options->keep_echoing;
    if (status) {
        op_log(recorder->journal.log, "cannot start: %s", error->text);
        clean_up(recorder);
    }
    return status;
}

static void source_ended(void *supervisor)
{
    op_supervisor_want_end(supervisor);
}

int op_recorder_run(struct op_recorder *recorder, struct op_recorder_outcome *outcome,
                    struct op_error *error)
{
    int status = op_collector_run(recorder->collector, source_ended, recorder->supervisor, error);
    recorder->journal.echo = false;
    if (status)
        op_log(recorder->journal.log, "cannot go on: %s", error->text);
    int supervisor_status =
        op_supervisor_join(recorder->supervisor, outcome, status ? NULL : error);
    size_t count;
    for (const struct op_sampler_event *event = op_sampler_events(recorder->source, &count);
         count--; event++) {
        bool counts_every_hit = event->counts_hits && event->period == 1;
        outcome->has_frequency |= event->frequency != 0;
        outcome->has_count |= !event->frequency && !event->is_probe && !counts_every_hit;
        outcome->has_every_hit |= counts_every_hit;
        outcome->has_heap |= strcmp(event->unit, "bytes") == 0;
        outcome->has_every_switch |= event->samples_every_switch;
    }
    clean_up(recorder);
    return status ? status : supervisor_status;
}
