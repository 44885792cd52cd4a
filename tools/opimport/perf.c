/*
 * perf copies its rings one after another, so the file is in time order only by rounds: when a
 * round ends, nothing can follow that is older than the newest record of the round before. Records
 * wait until then, which keeps memory to two rounds.
 */
#include "tools/opimport/perf.h"

#include <inttypes.h>
#include <unistd.h>

#include "cli/cli.h"
#include "libutil/clock.h"
#include "tools/opimport/perf_kernel.h"

#define KERNEL_PID UINT32_MAX

struct queued_record {
    uint64_t time, order;
    struct perf_event_header *record;
};

struct import {
    struct op_record_source source;
    struct op_perf_file *file;
    const char *path;
    struct op_perf_kernel kernel;
    OP_ARRAY(struct queued_record) queue;
    uint64_t records, newest, newest_of_last_round, safe_time;
    uint64_t malformed;
    bool has_samples, has_kernel_samples, ended, started;
};

static void enqueue(struct import *import, const struct perf_event_header *header)
{
    const struct op_decoder *decoder = &op_perf_file_event(import->file, header)->decoder;
    uint64_t time = op_decode_time(decoder, header);
    struct op_record record;
    import->has_samples |= header->type == PERF_RECORD_SAMPLE;
    bool is_mapping = header->type == PERF_RECORD_MMAP || header->type == PERF_RECORD_MMAP2;
    if (is_mapping && !import->started && op_decode(decoder, header, &record) > 0 &&
        record.pid == KERNEL_PID)
        op_perf_kernel_map(&import->kernel, import->file, &record.mmap);
    struct queued_record *queued = op_must(OP_ARRAY_PUSH(&import->queue));
    *queued = (struct queued_record){time, import->records++,
                                     memcpy(op_must(malloc(header->size)), header, header->size)};
    import->newest = OP_MAX(import->newest, time);
}

static void read_round(struct import *import)
{
    const struct perf_event_header *header;
    struct op_error error;
    int status;
    while ((status = op_perf_file_next(import->file, &header, &error)) > 0 &&
           header->type != OP_PERF_ROUND_END)
        enqueue(import, header);
    if (status == -ENOMEM || (status < 0 && !import->has_samples))
        op_die("%s: %s", import->path, error.text);
    if (status < 0)
        op_notice("%s: %s; what came before was imported", import->path, error.text);
    else if (!status && import->file->is_cut)
        op_notice("%s is cut short at byte %" PRIu64 "; what came before was imported",
                  import->path, import->file->offset);
    import->ended = status <= 0;
    import->safe_time = import->ended ? UINT64_MAX : import->newest_of_last_round;
    import->newest_of_last_round = import->newest;
}

/* Corrects what perf recorded to what the collector expects from a live kernel. */
static void adapt(struct import *import, struct op_record *record)
{
    if (record->type == OP_RECORD_SAMPLE) {
        import->has_kernel_samples |= record->sample.in_kernel;
        record->sample.ip = op_perf_kernel_address(&import->kernel, record->sample.ip);
        uint64_t *chain = (uint64_t *)record->sample.chain; /* safe: it points into our copy */
        for (uint32_t i = 0; import->kernel.shift && i < record->sample.chain_length; i++)
            chain[i] = op_perf_kernel_address(&import->kernel, chain[i]);
    } else if (record->type == OP_RECORD_FORK && !record->time && record->pid == record->tid) {
        record->fork.parent_pid = 0; /* perf made it up for a running process, whose maps follow */
    } else if (record->type == OP_RECORD_MMAP && !record->mmap.build_id_size) {
        const struct op_perf_build_id *id = op_perf_file_build_id(import->file, record->mmap.path);
        record->mmap.build_id = id ? id->bytes : NULL;
        record->mmap.build_id_size = id ? id->size : 0;
    }
}

static int compare_queued(const void *left, const void *right)
{
    const struct queued_record *a = left, *b = right;
    return a->time != b->time ? OP_COMPARE(a->time, b->time) : OP_COMPARE(a->order, b->order);
}

static int drain(struct op_record_source *source, uint64_t horizon, op_record_handler *handle,
                 void *context)
{
    (void)horizon;
    struct import *import = (struct import *)source;
    /* The first drain is empty, so that the collector reads the modules from its inbox first. */
    if (!import->started) {
        import->started = true;
        return 0;
    }
    if (!import->ended)
        read_round(import);
    OP_ARRAY_SORT(&import->queue, compare_queued);
    size_t done = 0;
    for (; done < import->queue.count && import->queue.items[done].time <= import->safe_time;
         done++) {
        struct perf_event_header *header = import->queue.items[done].record;
        struct op_record record;
        int decoded =
            header->type == PERF_RECORD_LOST_SAMPLES
                ? 0
                : op_decode(&op_perf_file_event(import->file, header)->decoder, header, &record);
        import->malformed += decoded < 0;
        if (decoded > 0) {
            adapt(import, &record);
            handle(context, &record);
        }
        free(header);
    }
    import->queue.count -= done;
    if (done)
        memmove(import->queue.items, import->queue.items + done,
                import->queue.count * sizeof *import->queue.items);
    return import->ended;
}

static struct op_event_info describe_event(const struct op_perf_event *event)
{
    const struct perf_event_attr *attr = &event->attr;
    bool is_clock = attr->type == PERF_TYPE_SOFTWARE && (attr->config == PERF_COUNT_SW_CPU_CLOCK ||
                                                         attr->config == PERF_COUNT_SW_TASK_CLOCK);
    bool is_cycles =
        attr->type == PERF_TYPE_HARDWARE && (uint32_t)attr->config == PERF_COUNT_HW_CPU_CYCLES;
    struct op_event_info info = {.name = event->name,
                                 .description = "Recorded by perf",
                                 .unit = is_clock    ? "nanoseconds"
                                         : is_cycles ? "cycles"
                                                     : "events"};
    if (!info.name)
        info.name = is_clock ? "cpu-clock" : is_cycles ? "cycles" : "unknown";
    info.frequency = attr->freq ? attr->sample_freq : 0;
    if (!attr->freq && !(attr->sample_type & PERF_SAMPLE_PERIOD))
        info.period = attr->sample_period;
    else if (is_clock)
        info.period = info.frequency ? OP_SECOND / info.frequency : attr->sample_period;
    return info;
}

static int duplicate_folder(void *context)
{
    int folder = dup(*(int *)context);
    return folder < 0 ? -errno : folder;
}

static void print_line(void *context, const char *line)
{
    (void)context;
    op_notice("%s", line);
}

static const char *or_else(const char *text, const char *fallback)
{
    return text ? text : fallback;
}

static uint64_t collect(struct import *import, struct op_collector_options *options)
{
    struct op_collector *collector;
    struct op_collector_counters counters;
    struct op_error error;
    if (op_collector_create(options, &collector, &error) ||
        op_collector_start(collector, false, &error))
        op_die("%s", error.text);
    if (import->kernel.modules)
        op_inbox_submit(op_collector_inbox(collector), import->kernel.modules);
    import->kernel.modules = NULL;
    if (op_collector_run(collector, NULL, NULL, &error))
        op_die("%s", error.text);
    op_collector_counters(collector, &counters);
    op_collector_destroy(collector);
    return counters.samples;
}

uint64_t op_import_perf(struct op_perf_file *file, const char *path, uint64_t end_time, int folder)
{
    struct import import = {
        .source = {.drain = drain, .samples_fd = -1, .changes_fd = -1}, .file = file, .path = path};
    while (!import.has_samples && !import.ended)
        read_round(&import);
    if (!import.has_samples)
        op_die("%s holds no samples", path);

    struct op_event_info *events = op_must(calloc(file->events.count, sizeof *events));
    struct op_collector_options options = {.source = &import.source,
                                           .kernel = import.kernel.running,
                                           .log = op_must(op_log_create(print_line, NULL)),
                                           .open_folder = duplicate_folder,
                                           .folder_context = &folder,
                                           .root = -1,
                                           .wall_offset = file->wall_offset};
    if (!options.wall_offset)
        options.wall_offset = (int64_t)(end_time - OP_MAX(file->last_sample_time, import.newest));
    for (size_t i = 0; i < file->events.count; i++) {
        uint64_t fields = file->events.items[i].attr.sample_type;
        events[i] = describe_event(&file->events.items[i]);
        if (fields & PERF_SAMPLE_STACK_USER && fields & PERF_SAMPLE_REGS_USER)
            options.callgraph = OP_CALLGRAPH_DWARF;
        else if (fields & PERF_SAMPLE_CALLCHAIN && options.callgraph == OP_CALLGRAPH_NONE)
            options.callgraph = OP_CALLGRAPH_FP;
    }
    options.run = (struct op_run_info){.host = or_else(file->host, ""),
                                       .boot_id = "",
                                       .kernel_release = or_else(file->kernel_release, ""),
                                       .architecture = or_else(file->architecture, ""),
                                       .cpu_model = or_else(file->cpu_model, "unknown"),
                                       .has_stacks = options.callgraph != OP_CALLGRAPH_NONE,
                                       .events = events,
                                       .event_count = file->events.count};

    uint64_t samples = collect(&import, &options);
    if (import.malformed)
        op_notice("%s: %" PRIu64 " malformed records were left out", path, import.malformed);
    if (import.has_kernel_samples && !import.kernel.running)
        op_notice("kernel samples go to /no-vmlinux: import it as root, under the kernel that "
                  "recorded it, to name them");
    op_log_destroy(options.log);
    op_perf_kernel_free(&import.kernel);
    OP_ARRAY_FREE(&import.queue);
    free(events);
    return samples;
}
