/*
 * Wires the parts together, and runs their loop. A round drains the records up to a horizon that is
 * read from the clock before the rings are. Whatever caused a sample before the horizon, such as a
 * fork or an mmap, was committed earlier still, and so is visible on its own ring. No delay has to
 * be guessed.
 */
#include "daemon/collector.h"

#include <inttypes.h>
#include <poll.h>

#include "daemon/feeds/kernel/kernel.h"
#include "daemon/heap/heap.h"
#include "daemon/pace.h"
#include "daemon/sample/count.h"
#include "daemon/sample/stacks.h"
#include "daemon/sample/waits.h"
#include "daemon/store/ids.h"
#include "libkernel/bpf/new_programs.h"
#include "libutil/clock.h"
#include "libutil/queue.h"

/* How often a long drain wakes the opener, and asks the store whether the slice has to end early.
 */
#define RECORDS_BETWEEN_CHECKS 512
/* A machine with no more samples than this in a slice may count as idle. */
#define IDLE_SAMPLES 4
/* How long the start of sampling waits for the runtimes that already run to be found. */
#define RUNTIMES_PATIENCE (300 * OP_MILLISECOND)
/* How long the end of a slice, a dump and the end of the recording wait for the stacks of blocked
 * threads. The first two are short, because the rings go on filling. */
#define SWEEP_PATIENCE (20 * OP_MILLISECOND)
#define DUMP_SWEEP_PATIENCE (100 * OP_MILLISECOND)
#define LAST_SWEEP_PATIENCE (2 * OP_SECOND)

struct op_collector {
    struct op_collector_options options;
    struct op_writer_options writing;
    struct op_inbox *inbox;
    struct op_observers observers;
    struct op_writer *writer;
    struct op_loader *loader;

    /* The collector's thread owns these. */
    struct op_model model;
    struct op_store store;
    struct op_range_store range_store;
    struct op_counting counting;
    struct op_waits waits;
    struct op_runtimes *runtimes;         /* NULL if none is followed */
    struct op_stacks *stacks;             /* NULL without those and without call stacks */
    struct op_heap *heap;                 /* NULL without its events */
    struct op_new_programs *new_programs; /* NULL if no alarm tells of them */
    struct op_pace pace;
    uint64_t horizon; /* of the current drain of a live source */
    uint32_t records_since_check;
    bool sampling, source_has_ended, quitting;
    struct op_completion after_quit;

    pthread_mutex_t published_lock;
    struct op_collector_counters published;
    struct op_runtimes_status published_runtimes;
};

static uint64_t now(const struct op_collector *collector)
{
    return collector->model.processes.now;
}

static void publish_counters(struct op_collector *collector)
{
    const struct op_model *model = &collector->model;
    struct op_collector_counters counters = {.sampling = collector->sampling,
                                             .samples = collector->store.total.samples,
                                             .unknown = collector->counting.unknown,
                                             .mappings = model->ranges.usage.announced,
                                             .mappings_refused = model->ranges.refused,
                                             .processes = model->processes.running};
    memcpy(counters.totals, collector->store.total.counters, sizeof counters.totals);
    pthread_mutex_lock(&collector->published_lock);
    collector->published = counters;
    pthread_mutex_unlock(&collector->published_lock);
}

void op_collector_counters(struct op_collector *collector, struct op_collector_counters *counters)
{
    pthread_mutex_lock(&collector->published_lock);
    *counters = collector->published;
    pthread_mutex_unlock(&collector->published_lock);
}

static void publish_runtimes(struct op_collector *collector)
{
    struct op_runtimes_status status;
    if (!collector->runtimes || !op_runtimes_list(collector->runtimes, &status))
        return;
    pthread_mutex_lock(&collector->published_lock);
    collector->published_runtimes = status;
    pthread_mutex_unlock(&collector->published_lock);
}

void op_collector_runtimes(struct op_collector *collector, struct op_runtimes_status *status)
{
    pthread_mutex_lock(&collector->published_lock);
    *status = collector->published_runtimes;
    pthread_mutex_unlock(&collector->published_lock);
}

static void count_walked(void *context, const struct op_walked_sample *sample)
{
    struct op_collector *collector = context;
    if (sample->wait.start)
        op_waits_count(&collector->waits, sample);
    else if (sample->state == OP_STATE_ALLOCATED)
        op_heap_count(collector->heap, sample);
    else
        op_count_sample(&collector->counting, sample);
}

static inline struct op_walked_sample describe_leaf(struct op_collector *collector,
                                                    const struct op_record *record,
                                                    struct op_task *task,
                                                    struct op_sample_frame *frame)
{
    const struct op_sample *sample = &record->sample;
    *frame = (struct op_sample_frame){.address = sample->ip, .in_kernel = sample->in_kernel};
    return (struct op_walked_sample){.time = record->time,
                                     .task = task,
                                     .space = &task->process->space,
                                     .cgroup =
                                         op_model_cgroup(&collector->model, task, sample->cgroup),
                                     .cpu = record->cpu,
                                     .event = sample->event,
                                     .count = 1,
                                     .weight = sample->weight,
                                     .frames = frame,
                                     .frame_count = 1};
}

static bool is_flat(const struct op_collector *collector, const struct op_task *task)
{
    return collector->options.callgraph == OP_CALLGRAPH_NONE && !op_followed_in(task->process);
}

static inline void walk_and_count(struct op_collector *collector,
                                  const struct op_walked_sample *leaf,
                                  const struct op_sample *sample)
{
    if (is_flat(collector, leaf->task))
        count_walked(collector, leaf);
    else
        /* A sample that has lain in its ring may still wait its full time for a table or an answer.
         */
        op_stacks_add(collector->stacks, leaf, sample, OP_MAX(now(collector), collector->horizon));
}

/* `leaf` and `frame` describe the sample that the group came with, and are overwritten. */
static void add_group(struct op_collector *collector, const struct op_sample_group *group,
                      struct op_walked_sample *leaf, struct op_sample_frame *frame)
{
    uint8_t left[OP_GROUP_LIMIT];
    bool counts_together = is_flat(collector, leaf->task);
    size_t count = counts_together ? op_count_flat_group(&collector->counting, leaf, group, left)
                                   : group->count;
    struct op_sample sample = {.event = leaf->event};
    for (size_t i = 0; i < count; i++) {
        const struct op_grouped_sample *member = &group->samples[counts_together ? left[i] : i];
        leaf->time = member->time;
        leaf->weight = member->weight;
        /* Counting a sample may read /proc, and so replace the cgroup that `leaf` borrows. */
        leaf->cgroup = leaf->task->cgroup ?: leaf->task->process->cgroup;
        frame->address = sample.ip = member->ip;
        frame->in_kernel = sample.in_kernel = member->in_kernel;
        sample.chain = member->chain;
        sample.chain_length = member->chain_length;
        walk_and_count(collector, leaf, &sample);
    }
}

static void add_sample(struct op_collector *collector, const struct op_record *record,
                       struct op_task *task)
{
    const struct op_sample *sample = &record->sample;
    struct op_sample_frame frame;
    struct op_walked_sample leaf = describe_leaf(collector, record, task, &frame);
    if (record->type == OP_RECORD_WAIT)
        op_waits_describe(&collector->waits, record, &leaf);
    else if (collector->heap && op_heap_has_event(collector->heap, sample->event) &&
             !op_heap_take(collector->heap, sample, &leaf, &frame))
        return;
    if (task->process->runtime)
        op_runtimes_note_sample(collector->runtimes, task);
    walk_and_count(collector, &leaf, sample);
    if (sample->group)
        add_group(collector, sample->group, &leaf, &frame);
}

static void handle_sample(struct op_collector *collector, const struct op_record *record)
{
    const struct op_sample_group *group = record->sample.group;
    struct op_task *task = op_model_task(&collector->model, record);
    if (task)
        add_sample(collector, record, task);
    else
        op_store_add_counter(&collector->store, OP_COUNTER_LOST_MEMORY,
                             1 + (group ? group->count : 0));
    collector->records_since_check += group ? group->count : 0;
}

static void handle_wait(void *context, const struct op_record *record)
{
    struct op_collector *collector = context;
    struct op_task *task = op_waits_take_news(&collector->waits, record);
    if (task)
        add_sample(collector, record, task);
}

static void find_waits(struct op_collector *collector, uint64_t time, uint64_t patience)
{
    struct op_record_source *source = collector->options.source;
    if (source->find_waits && !collector->source_has_ended)
        source->find_waits(source, time, op_now() + patience, handle_wait, collector);
}

/* Call it before the source stops, after which it would not tell of the ends of waits. */
static void stop_waits(struct op_collector *collector, bool is_last)
{
    find_waits(collector, now(collector), DUMP_SWEEP_PATIENCE);
    if (collector->stacks && collector->waits.open.count)
        op_stacks_flush(collector->stacks, now(collector), is_last);
    op_waits_count_open(&collector->waits, now(collector));
    op_waits_forget_open(&collector->waits);
}

static void end_slice(struct op_collector *collector, enum op_slice_ending ending,
                      struct op_completion written)
{
    uint64_t end = OP_MIN(now(collector), collector->store.slice_end);
    find_waits(collector, end,
               ending == OP_END_RECORDING ? LAST_SWEEP_PATIENCE
               : written.done             ? DUMP_SWEEP_PATIENCE
                                          : SWEEP_PATIENCE);
    if (collector->stacks && (ending != OP_END_SLICE || written.done))
        op_stacks_flush(collector->stacks, now(collector),
                        collector->quitting || collector->source_has_ended);
    op_waits_count_open(&collector->waits, end);
    op_count_held(&collector->counting);
    if (collector->heap)
        op_heap_end_slice(collector->heap);
    op_waits_store_late(&collector->waits, end);
    op_processes_sweep(&collector->model.processes);
    op_images_sweep(&collector->model.images, now(collector));
    op_store_add_counter(&collector->store, OP_COUNTER_FILES_REFUSED,
                         op_opener_take_refusals(op_loader_opener(collector->loader)));
    publish_counters(collector);
    publish_runtimes(collector);
    /* Waits and the live heap are stored every second, even if no thread runs. */
    if (collector->store.slice.samples > IDLE_SAMPLES || collector->options.source->find_waits ||
        collector->heap)
        collector->pace.last_activity = now(collector);
    op_notify_slice(&collector->observers, collector->store.slice.samples);
    op_store_end_slice(&collector->store, now(collector), ending, written);
    if (collector->heap)
        op_heap_begin_slice(collector->heap);
}

static void end_slice_if_full(struct op_collector *collector)
{
    if (op_store_is_full(&collector->store))
        end_slice(collector, OP_END_SLICE, (struct op_completion){0});
}

static void advance_to(struct op_collector *collector, uint64_t time)
{
    collector->model.processes.now = OP_MAX(now(collector), time);
    if (time >= collector->store.slice_end)
        end_slice(collector, OP_END_SLICE, (struct op_completion){0});
}

static void handle_loss(struct op_collector *collector, const struct op_record *record)
{
    uint64_t count = record->lost.count;
    bool samples = record->lost.samples;
    op_store_add_counter(&collector->store,
                         samples ? OP_COUNTER_LOST_RING : OP_COUNTER_LOST_RECORDS, count);
    if (samples && collector->heap && op_heap_has_event(collector->heap, record->lost.event))
        op_heap_note_loss(collector->heap, record->lost.event, record->lost.until);
    if (!samples)
        op_scan_note_loss(&collector->model.scan, record->time);
    if (count)
        op_log(collector->options.log, "the kernel had no room for %" PRIu64 " %s", count,
               samples ? "samples" : "records of processes, which are read again from /proc");
}

static void handle_times(struct op_store *store, const struct op_event_times *times)
{
    op_store_add_event_counter(store, times->event, OP_COUNTER_TIME_ENABLED, times->enabled);
    op_store_add_event_counter(store, times->event, OP_COUNTER_TIME_RUNNING, times->running);
    op_store_add_counter(store, OP_COUNTER_CPU_TIME_USED, times->cpu_time);
    op_store_add_counter(store, OP_COUNTER_CPU_TIME_SAMPLED, times->cpu_time_sampled);
}

static void handle_record(void *context, const struct op_record *record)
{
    struct op_collector *collector = context;
    advance_to(collector, record->time);
    if (record->type == OP_RECORD_SAMPLE) {
        handle_sample(collector, record);
    } else if (record->type == OP_RECORD_WAIT) {
        handle_wait(collector, record);
    } else if (record->type == OP_RECORD_LOST) {
        handle_loss(collector, record);
    } else if (record->type == OP_RECORD_TIMES) {
        handle_times(&collector->store, &record->times);
    } else if (record->type == OP_RECORD_THROTTLE) {
        op_store_add_counter(&collector->store, OP_COUNTER_THROTTLED, 1);
    } else {
        collector->pace.changes++;
        op_count_held(&collector->counting);
        op_model_handle(&collector->model, record);
    }
    if (++collector->records_since_check >= RECORDS_BETWEEN_CHECKS) {
        collector->records_since_check = 0;
        op_opener_wake(op_loader_opener(collector->loader));
        end_slice_if_full(collector);
    }
}

static int drain(struct op_collector *collector, uint64_t horizon, struct op_error *error)
{
    struct op_record_source *source = collector->options.source;
    int status = 0;
    collector->horizon = source->live ? horizon : 0;
    op_scan_poll(&collector->model.scan, false);
    if (!collector->source_has_ended) {
        status = source->drain(source, horizon, handle_record, collector);
        if (status > 0)
            stop_waits(collector, true);
        collector->source_has_ended = status > 0;
    }
    if (source->live)
        advance_to(collector, horizon);
    op_scan_poll(&collector->model.scan, false);
    if (collector->runtimes)
        op_runtimes_receive(collector->runtimes);
    if (collector->stacks)
        op_stacks_poll(collector->stacks, now(collector));
    op_count_held(&collector->counting);
    op_opener_wake(op_loader_opener(collector->loader));
    return status < 0 ? op_fail(error, status, "cannot read the samples: %m") : 0;
}

static int set_sampling(struct op_collector *collector, bool on)
{
    if (!on)
        stop_waits(collector, false);
    uint64_t before = op_now();
    int status = collector->options.source->set_sampling(collector->options.source, on);
    if (!status)
        collector->sampling = on;
    if (!status && collector->options.source->live)
        op_store_set_sampling(&collector->store, on, on ? before : op_now());
    publish_counters(collector);
    return status;
}

static void carry_out(struct op_collector *collector, const struct op_message *message)
{
    /* The sender may mean a process whose records were lost. */
    op_scan_poll(&collector->model.scan, true);
    collector->pace.last_activity = now(collector);
    if (message->batch) {
        op_model_apply(&collector->model, message->batch);
        op_range_batch_destroy(message->batch);
        end_slice_if_full(collector);
    } else if (message->request == OP_REQUEST_START || message->request == OP_REQUEST_STOP) {
        bool was_sampling = collector->sampling;
        int status = set_sampling(collector, message->request == OP_REQUEST_START);
        if (collector->heap && collector->sampling != was_sampling)
            op_heap_note_stop(collector->heap, now(collector));
        op_complete(message->completion, status);
    } else if (message->request == OP_REQUEST_QUIT) {
        collector->quitting = true;
        collector->after_quit = message->completion;
    } else if (message->request == OP_REQUEST_CATCH_UP) {
        op_complete(message->completion, 0);
    } else {
        end_slice(collector, message->request == OP_REQUEST_REOPEN ? OP_END_SEGMENT : OP_END_SLICE,
                  message->completion);
    }
}

/* A recording has no clock to compare a message with, so there the source decides where to pause.
 */
static int run_round(struct op_collector *collector, struct op_error *error)
{
    bool live = collector->options.source->live;
    if (collector->new_programs)
        op_new_programs_clear(collector->new_programs);
    uint64_t horizon = op_now();
    int status = live ? 0 : drain(collector, UINT64_MAX, error);
    struct op_message message;
    for (int i = 0; i < OP_INBOX_LIMIT && !status && !collector->quitting; i++) {
        if (!op_inbox_take(collector->inbox, &message))
            break;
        status = live ? drain(collector, message.time, error) : 0;
        carry_out(collector, &message);
    }
    if (!status && live && horizon > now(collector))
        status = drain(collector, horizon, error);
    publish_counters(collector);
    return status;
}

/* What the collector waits for. The first entries are the runtimes'. */
enum {
    WATCH_ALARM = OP_RUNTIMES_FD_COUNT,
    WATCH_INBOX,
    WATCH_SCAN,
    WATCH_TABLES,
    WATCH_CHANGES,
    WATCH_SAMPLES,
    WATCH_COUNT
};

static void wait_for_work(struct op_collector *collector)
{
    const struct op_record_source *source = collector->options.source;
    bool listening = source->live && !collector->source_has_ended;
    uint64_t time = op_now();
    struct op_wait_plan plan = op_pace_plan_wait(&collector->pace, time, collector->store.slice_end,
                                                 collector->model.images.last_urgent);
    struct pollfd watched[WATCH_COUNT] = {
        [WATCH_ALARM] = {plan.wakes_for_alarm ? op_new_programs_fd(collector->new_programs) : -1,
                         POLLIN, 0},
        [WATCH_INBOX] = {op_inbox_fd(collector->inbox), POLLIN, 0},
        [WATCH_SCAN] = {op_scan_fd(&collector->model.scan), POLLIN, 0},
        [WATCH_TABLES] = {collector->stacks ? op_stacks_fd(collector->stacks) : -1, POLLIN, 0},
        [WATCH_CHANGES] = {listening && plan.wakes_for_changes ? source->changes_fd : -1, POLLIN,
                           0},
        [WATCH_SAMPLES] = {listening ? source->samples_fd : -1, POLLIN, 0}};
    uint64_t deadline = collector->source_has_ended ? UINT64_MAX : 0;
    if (source->live)
        deadline = plan.deadline;
    watched[0].fd = watched[1].fd = -1;
    if (collector->runtimes) {
        op_runtimes_send(collector->runtimes);
        deadline = OP_MIN(deadline, op_runtimes_prepare_wait(collector->runtimes, watched));
    }
    if (plan.wakes_for_changes) {
        uint64_t next_call = op_images_hold_mapped(&collector->model.images, now(collector));
        deadline = OP_MIN(deadline, next_call);
    }
    op_opener_wake(op_loader_opener(collector->loader));
    /* The source wants a pause between the drains that its samples cause. So the first poll leaves
     * out their descriptor, which is the last one. */
    uint64_t pause_end = OP_MIN(now(collector) + source->least_interval, deadline);
    if (!source->least_interval || time >= pause_end ||
        poll(watched, WATCH_SAMPLES, op_milliseconds_until(pause_end)) <= 0)
        poll(watched, WATCH_COUNT, op_milliseconds_until(deadline));
    if (watched[WATCH_ALARM].revents)
        op_pace_note_alarm(&collector->pace, op_now());
}

/* Whatever holds an image goes before the loader does, and the loader before the writer. */
static int stop_parts(struct op_collector *collector, struct op_error *error)
{
    op_new_programs_close(collector->new_programs);
    collector->new_programs = NULL;
    op_store_free(&collector->store);
    op_range_store_free(&collector->range_store);
    op_counting_free(&collector->counting);
    op_heap_destroy(collector->heap);
    collector->heap = NULL;
    op_waits_free(&collector->waits);
    op_stacks_release(collector->stacks);
    op_runtimes_release(collector->runtimes);
    op_model_stop(&collector->model);
    op_loader_stop(collector->loader);
    collector->loader = NULL;
    int status = op_writer_stop(collector->writer, error);
    collector->writer = NULL;
    return status;
}

int op_collector_run(struct op_collector *collector, void (*source_ended)(void *context),
                     void *context, struct op_error *error)
{
    int status = 0;
    bool told = false;
    while (!(status = run_round(collector, error)) && !collector->quitting) {
        if (collector->source_has_ended && !source_ended)
            break;
        if (collector->source_has_ended && !told)
            source_ended(context);
        told = collector->source_has_ended;
        wait_for_work(collector);
    }
    op_inbox_close(collector->inbox);
    collector->sampling = false;
    end_slice(collector, OP_END_RECORDING, (struct op_completion){0});
    publish_counters(collector);
    int written = stop_parts(collector, status ? NULL : error);
    status = status ? status : written;
    op_complete(collector->after_quit, status);
    return status;
}

struct op_inbox *op_collector_inbox(struct op_collector *collector)
{
    return collector->inbox;
}

struct op_observers *op_collector_observers(struct op_collector *collector)
{
    return &collector->observers;
}

int op_collector_start(struct op_collector *collector, bool sampling, struct op_error *error)
{
    int status = op_scan_all(&collector->model.scan);
    if (status)
        return op_fail(error, status, "cannot list the processes in /proc: %m");
    uint64_t deadline = op_now() + RUNTIMES_PATIENCE;
    while (collector->runtimes && op_runtimes_await(collector->runtimes, deadline))
        continue;
    if (sampling && (status = set_sampling(collector, true)))
        return op_fail(error, status, "cannot start sampling: %m");
    publish_counters(collector);
    return 0;
}

static int start_parts(struct op_collector *collector, struct op_error *error)
{
    const struct op_collector_options *options = &collector->options;
    const struct op_kernel_text *kernel = options->kernel ? op_kernel_text(options->kernel) : NULL;
    bool live = options->source->live;
    collector->writing = (struct op_writer_options){.open_folder = options->open_folder,
                                                    .folder_context = options->folder_context,
                                                    .max_size = options->max_size,
                                                    .max_age = options->max_age,
                                                    .thin_after = options->thin_after,
                                                    .has_upkeep = options->has_upkeep,
                                                    .log = options->log};
    int status = op_writer_start(&collector->writing, &collector->writer, error);
    struct op_loader_options loader = {options->root, options->callgraph != OP_CALLGRAPH_NONE,
                                       kernel, options->log};
    if (status || (status = op_loader_start(&loader, &collector->loader, error)))
        return status;

    if (options->watches_for_new_programs)
        collector->new_programs = op_new_programs_open(OP_FILE_NEW_TIME);
    collector->pace.has_alarm = collector->new_programs;

    struct op_store_options store = {.run = &options->run,
                                     .writing = &collector->writing,
                                     .writer = collector->writer,
                                     .loader = collector->loader,
                                     .live = live,
                                     .root = options->root,
                                     .has_kernel_names = kernel,
                                     .has_vdso_names = live || options->is_this_kernel,
                                     .wall_offset = options->wall_offset};
    if (!(collector->inbox = op_inbox_create()) ||
        op_store_start(&collector->store, &store, live ? op_now() : 0))
        return op_fail_memory(error);

    options->source->group_before = &collector->store.slice_end;

    struct op_model_options model = {
        .root = options->root,
        .images = {.live = live,
                   .kernel = kernel,
                   .loader = collector->loader,
                   .chosen = options->images,
                   .chosen_count = options->image_count},
        .source = options->source,
        .pids = options->pids,
        .pid_count = options->pid_count,
        .cgroup = options->cgroup,
        .observers = &collector->observers,
        .process_listener = op_store_process_listener(&collector->store),
        .range_listener = op_range_store_init(&collector->range_store, &collector->store),
        .log = options->log};
    if ((status = op_model_start(&collector->model, &model)))
        return op_fail(error, status, "cannot prepare to follow processes: %m");
    collector->counting = (struct op_counting){
        .model = &collector->model, .store = &collector->store, .ranges = &collector->range_store};
    collector->waits.counting = &collector->counting;
    struct op_heap_options heap = {&collector->counting, options->pids, options->pid_count,
                                   options->keeps_ended_heaps};
    if (op_heap_create(&heap, &collector->heap))
        return op_fail_memory(error);

    struct op_runtimes_options runtimes = {.languages = options->languages,
                                           .bpf = options->bpf,
                                           .has_chosen_processes = options->pid_count,
                                           .processes = &collector->model.processes,
                                           .observers = &collector->observers,
                                           .loader = collector->loader,
                                           .store = &collector->store,
                                           .log = options->log,
                                           .root = options->root};
    if (options->languages && (status = op_runtimes_start(&runtimes, &collector->runtimes, error)))
        return status;

    struct op_stacks_options stacks = {.runtimes = collector->runtimes,
                                       .leaf_only = options->callgraph == OP_CALLGRAPH_NONE,
                                       .ranges = &collector->model.ranges,
                                       .truncated = collector->model.images.truncated,
                                       .loader = collector->loader,
                                       .log = options->log,
                                       .root = options->root,
                                       .live = live,
                                       .max_depth = options->max_depth,
                                       .count = count_walked,
                                       .context = collector};
    if ((!stacks.leaf_only || stacks.runtimes) && !(collector->stacks = op_stacks_create(&stacks)))
        return op_fail_memory(error);
    return 0;
}

int op_collector_create(const struct op_collector_options *options, struct op_collector **result,
                        struct op_error *error)
{
    struct op_collector *collector = malloc(sizeof *collector);
    if (!collector)
        return op_fail_memory(error);
    *collector =
        (struct op_collector){.options = *options, .published_lock = PTHREAD_MUTEX_INITIALIZER};
    int status = start_parts(collector, error);
    if (status)
        op_collector_destroy(collector);
    else
        *result = collector;
    return status;
}

void op_collector_destroy(struct op_collector *collector)
{
    if (!collector)
        return;
    op_inbox_destroy(collector->inbox);
    stop_parts(collector, NULL);
    op_stacks_destroy(collector->stacks);
    op_runtimes_destroy(collector->runtimes);
    OP_ARRAY_FREE(&collector->observers.list);
    free(collector);
}
