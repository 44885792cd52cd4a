/*
 * The collector's loop. A round drains the records up to a horizon that is read from the clock
 * before the rings are: whatever caused a sample before it (a fork, an mmap) was committed earlier
 * still, and so is visible on its own ring. No delay has to be guessed. A message waits only for
 * the records up to the time at which it was sent, so that it meets the processes as its sender saw
 * them.
 */
#include "daemon/collector.h"

#include <inttypes.h>
#include <poll.h>

#include "daemon/feeds/kernel/kernel.h"
#include "daemon/model/pickup.h"
#include "daemon/sample/count.h"
#include "daemon/sample/stacks.h"
#include "daemon/state.h"
#include "libutil/clock.h"

enum {
    RECORDS_BETWEEN_CHECKS = 4096
};
/* Short programs are opened within this time, and a storm of them wakes us no more often. */
#define CHANGES_INTERVAL_MS 8

static void publish_counters(struct op_collector *collector)
{
    collector->counters.mappings = collector->ranges.announced;
    collector->counters.processes = collector->processes.running;
    pthread_mutex_lock(&collector->published_lock);
    collector->published = collector->counters;
    pthread_mutex_unlock(&collector->published_lock);
}

void op_collector_counters(struct op_collector *collector, struct op_collector_counters *counters)
{
    pthread_mutex_lock(&collector->published_lock);
    *counters = collector->published;
    pthread_mutex_unlock(&collector->published_lock);
}

static void end_slice(struct op_collector *collector, enum op_slice_ending ending,
                      struct op_completion written)
{
    op_count_held(collector);
    if (collector->stacks && (ending != OP_END_SLICE || written.done))
        op_stacks_settle(collector->stacks);
    op_processes_sweep(collector, collector->now);
    publish_counters(collector);
    op_output_end_slice(&collector->output, collector->now, ending, written);
}

static void advance_to(struct op_collector *collector, uint64_t time)
{
    collector->now = OP_MAX(collector->now, time);
    if (time >= collector->output.slice_end)
        end_slice(collector, OP_END_SLICE, (struct op_completion){0});
}

static void handle_sample(struct op_collector *collector, const struct op_record *record)
{
    const struct op_sample *sample = &record->sample;
    struct op_task *task = op_processes_task(collector, record->pid, record->tid, record->time);
    if (!task) {
        op_output_add_counter(&collector->output, OP_COUNTER_LOST_MEMORY, 1);
        return;
    }
    struct op_walked_sample leaf = {.task = task,
                                    .space = &task->process->space,
                                    .cpu = record->cpu,
                                    .event = sample->event,
                                    .time = record->time,
                                    .weight = sample->weight,
                                    .frames = &sample->ip,
                                    .frame_count = 1,
                                    .kernel_frame_count = sample->in_kernel};
    if (collector->stacks)
        op_stacks_count(collector->stacks, &leaf, sample);
    else
        op_count_sample(collector, &leaf);
}

static void handle_loss(struct op_collector *collector, const struct op_record *record)
{
    uint64_t count = record->lost.count;
    if (record->lost.samples) {
        op_output_add_counter(&collector->output, OP_COUNTER_LOST_RING, count);
        op_log(collector->options.log, "the kernel had no room for %" PRIu64 " samples", count);
        return;
    }
    op_output_add_counter(&collector->output, OP_COUNTER_LOST_RECORDS, count);
    if (!collector->lost_since)
        collector->lost_since = OP_MAX(record->time, UINT64_C(1));
    if (count)
        op_log(collector->options.log,
               "the kernel had no room for %" PRIu64
               " records of processes, which are read again from /proc",
               count);
}

/* The rings fill meanwhile. Held to a fifth of the time, this does not cause the next loss. */
static void make_up_for_loss(struct op_collector *collector)
{
    uint64_t start = op_now();
    op_pickup_all(collector);
    uint64_t rest = collector->options.source->live ? 5 * (op_now() - start) : 0;
    collector->lost_since = 0;
    collector->next_pickup = collector->now + OP_MAX(rest, OP_SECOND);
}

static void handle_change(struct op_collector *collector, const struct op_record *record)
{
    collector->saw_changes = true;
    op_count_held(collector);
    op_processes_handle(collector, record);
}

static void handle_record(void *context, const struct op_record *record)
{
    struct op_collector *collector = context;
    advance_to(collector, record->time);
    if (record->type == OP_RECORD_SAMPLE)
        handle_sample(collector, record);
    else if (record->type == OP_RECORD_LOST)
        handle_loss(collector, record);
    else if (record->type == OP_RECORD_THROTTLE)
        op_output_add_counter(&collector->output, OP_COUNTER_THROTTLED, 1);
    else if (record->type == OP_RECORD_KSYMBOL)
        op_ranges_handle_ksymbol(collector, record);
    else
        handle_change(collector, record);

    if (++collector->records_since_check % RECORDS_BETWEEN_CHECKS == 0 &&
        op_output_is_full(&collector->output))
        end_slice(collector, OP_END_SLICE, (struct op_completion){0});
}

static int drain(struct op_collector *collector, uint64_t horizon, struct op_error *error)
{
    struct op_record_source *source = collector->options.source;
    if (!collector->source_has_ended) {
        int status = source->drain(source, horizon, handle_record, collector);
        op_count_held(collector);
        if (status < 0)
            return op_fail(error, status, "cannot read the samples: %m");
        collector->source_has_ended = status;
    }
    if (source->live)
        advance_to(collector, horizon);
    if (collector->lost_since && collector->now >= collector->next_pickup)
        make_up_for_loss(collector);
    if (collector->stacks)
        op_stacks_tend(collector->stacks, collector->now);
    return 0;
}

static int set_sampling(struct op_collector *collector, bool on)
{
    int status = collector->options.source->set_sampling(collector->options.source, on);
    if (!status)
        collector->counters.sampling = on;
    publish_counters(collector);
    return status;
}

static void carry_out(struct op_collector *collector, const struct op_message *message)
{
    if (message->batch) {
        op_ranges_apply(collector, message->batch);
        if (op_output_is_full(&collector->output))
            end_slice(collector, OP_END_SLICE, (struct op_completion){0});
    } else if (message->request == OP_REQUEST_START || message->request == OP_REQUEST_STOP) {
        op_complete(message->completion,
                    set_sampling(collector, message->request == OP_REQUEST_START));
    } else if (message->request == OP_REQUEST_QUIT) {
        collector->quitting = true;
        collector->after_quit = message->completion;
    } else {
        end_slice(collector, message->request == OP_REQUEST_REOPEN ? OP_END_SEGMENT : OP_END_SLICE,
                  message->completion);
    }
}

static int run_round(struct op_collector *collector, struct op_error *error)
{
    bool live = collector->options.source->live;
    uint64_t horizon = op_now();
    int status = live ? 0 : drain(collector, UINT64_MAX, error);
    struct op_message message;
    for (int i = 0; i < OP_INBOX_LIMIT && !status && !collector->quitting &&
                    op_inbox_take(collector->inbox, &message);
         i++) {
        status = live ? drain(collector, message.time, error) : 0;
        horizon = OP_MAX(horizon, message.time);
        carry_out(collector, &message);
        op_range_batch_destroy(message.batch);
    }
    if (!status && live && horizon > collector->now)
        status = drain(collector, horizon, error);
    publish_counters(collector);
    return status;
}

/* The first change wakes the collector at once. While more follow, it looks at fixed intervals. */
static void wait_for_work(struct op_collector *collector)
{
    const struct op_record_source *source = collector->options.source;
    bool listening = source->live && !collector->source_has_ended;
    bool resting = collector->saw_changes;
    struct pollfd watched[] = {{op_inbox_fd(collector->inbox), POLLIN, 0},
                               {listening ? source->samples_fd : -1, POLLIN, 0},
                               {listening && !resting ? source->changes_fd : -1, POLLIN, 0}};
    int timeout = collector->source_has_ended ? -1 : 0;
    if (source->live)
        timeout =
            resting ? CHANGES_INTERVAL_MS : op_milliseconds_until(collector->output.slice_end);
    poll(watched, OP_COUNT_OF(watched), timeout);
    collector->saw_changes = false;
}

/* Stops the threads. Everything that holds an image goes first, because the loader is told of each.
 */
static int wind_up(struct op_collector *collector, struct op_error *error)
{
    op_output_free(&collector->output);
    op_stacks_release(collector->stacks);
    op_processes_free(&collector->processes);
    op_ranges_free(&collector->ranges);
    for (size_t i = 0; i < OP_COUNT_OF(collector->strays); i++) {
        op_shared_release(collector->strays[i]);
        collector->strays[i] = NULL;
    }
    op_images_stop(&collector->images);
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
    collector->counters.sampling = false;
    end_slice(collector, OP_END_RECORDING, (struct op_completion){0});
    publish_counters(collector);
    int written = wind_up(collector, status ? NULL : error);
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
    int status = op_pickup_all(collector);
    if (status)
        return op_fail(error, status, "cannot list the processes in /proc: %m");
    if (sampling && (status = set_sampling(collector, true)))
        return op_fail(error, status, "cannot start sampling: %m");
    publish_counters(collector);
    return 0;
}

static int start_parts(struct op_collector *collector, struct op_error *error)
{
    const struct op_collector_options *options = &collector->options;
    const struct op_kernel_text *kernel = options->kernel ? op_kernel_text(options->kernel) : NULL;
    int status = op_writer_start(options, &collector->writer, error);
    if (status || (status = op_loader_start(kernel, options->log, &collector->loader, error)))
        return status;
    struct op_images_options images = {.root = options->root,
                                       .live = options->source->live,
                                       .kernel = kernel,
                                       .loader = collector->loader,
                                       .chosen = options->images,
                                       .chosen_count = options->image_count};
    if ((status = op_images_start(&collector->images, &images)))
        return op_fail(error, status, "cannot prepare to open files: %m");
    collector->output = (struct op_output){.options = options,
                                           .writer = collector->writer,
                                           .loader = collector->loader,
                                           .counters = &collector->counters};
    if (!(collector->inbox = op_inbox_create()) ||
        op_output_start(&collector->output, collector->now) ||
        (options->callgraph != OP_CALLGRAPH_NONE &&
         !(collector->stacks = op_stacks_create(collector))))
        return op_fail_memory(error);
    return 0;
}

int op_collector_create(const struct op_collector_options *options, struct op_collector **result,
                        struct op_error *error)
{
    struct op_collector *collector = malloc(sizeof *collector);
    if (!collector)
        return op_fail_memory(error);
    /* Serials start at the time, so that those of a later run are higher. */
    *collector = (struct op_collector){.options = *options,
                                       .now = options->source->live ? op_now() : 0,
                                       .ranges.next_serial = op_now(),
                                       .published_lock = PTHREAD_MUTEX_INITIALIZER};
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
    if (collector->inbox)
        op_inbox_close(collector->inbox);
    wind_up(collector, NULL);
    op_stacks_destroy(collector->stacks);
    op_inbox_destroy(collector->inbox);
    OP_ARRAY_FREE(&collector->observers.list);
    free(collector);
}
