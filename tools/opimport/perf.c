/*
 * perf copies its rings one after another, so the file is in time order only by rounds: when a
 * round ends, nothing can follow that is older than the newest record of the round before. Records
 * wait until then, which keeps memory to two rounds.
 */
#include "tools/opimport/perf.h"

#include <inttypes.h>
#include <unistd.h>

#include "cli/cli.h"
#include "libkernel/perf/abi.h"
#include "tools/opimport/perf_events.h"
#include "tools/opimport/perf_kernel.h"
#include "tools/opimport/perf_samples.h"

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
    struct op_perf_samples samples;
    OP_ARRAY(uint64_t) moved_chain;
    op_record_handler *handle;
    void *handler_context;
    uint64_t malformed;
    uint64_t lost_in_rings, lost_in_all;
    bool has_read_ahead; /* the records that describe the machine's state are all queued */
    bool has_samples, has_kernel_samples, has_late_kernel, ended, started;
};

static void enqueue(struct import *import, const struct perf_event_header *header)
{
    const struct op_decoder *decoder = &op_perf_file_event(import->file, header)->decoder;
    uint64_t time = op_decode_time(decoder, header);
    struct op_record record;
    import->has_samples |= header->type == PERF_RECORD_SAMPLE;
    bool is_mapping = header->type == PERF_RECORD_MMAP || header->type == PERF_RECORD_MMAP2;
    if (is_mapping && op_decode(decoder, header, &record) > 0 && record.pid == KERNEL_PID) {
        import->has_late_kernel |= import->started;
        if (!import->started)
            op_perf_kernel_map(&import->kernel, import->file, &record.mmap);
    }
    struct queued_record *queued = op_must(OP_ARRAY_PUSH(&import->queue));
    *queued = (struct queued_record){time, import->records++,
                                     memcpy(op_must(malloc(header->size)), header, header->size)};
    import->newest = OP_MAX(import->newest, time);
}

/* perf makes up records for the kernel and for running processes, and gives them no time. */
static bool describes_state(const struct op_perf_file *file, const struct perf_event_header *header)
{
    return (header->type == PERF_RECORD_MMAP || header->type == PERF_RECORD_MMAP2 ||
            header->type == PERF_RECORD_COMM || header->type == PERF_RECORD_FORK) &&
           op_perf_file_event(file, header)->decoder.trailer_time &&
           !op_decode_time(&op_perf_file_event(file, header)->decoder, header);
}

/* With --overwrite or --tail-synthesize those records come last, though the first sample needs
 * them. A stream that cannot be read twice is left as it is. */
static void read_ahead(struct import *import)
{
    FILE *stream = import->file->stream;
    off_t position = ftello(stream);
    char magic[OP_PERF_MAGIC_SIZE];
    if (position < 0 || fseeko(stream, 0, SEEK_SET))
        return;
    struct op_perf_file *again = op_must(calloc(1, sizeof *again));
    const struct perf_event_header *header;
    if (fread(magic, sizeof magic, 1, stream) && op_perf_file_recognize(magic, sizeof magic) &&
        !op_perf_file_open(again, stream, magic, NULL)) {
        size_t queued = 0;
        for (size_t i = 0; i < import->queue.count; i++)
            queued += describes_state(import->file, import->queue.items[i].record);
        for (size_t seen = 0; op_perf_file_next(again, &header, NULL) > 0;)
            if (describes_state(import->file, header) && seen++ >= queued)
                enqueue(import, header);
        import->has_read_ahead = true;
    }
    op_perf_file_close(again);
    free(again);
    if (fseeko(stream, position, SEEK_SET))
        op_die("cannot read %s: %m", import->path);
}

static void read_round(struct import *import)
{
    const struct perf_event_header *header;
    struct op_error error;
    int status;
    while ((status = op_perf_file_next(import->file, &header, &error)) > 0 &&
           header->type != OP_PERF_ROUND_END)
        if (!import->has_read_ahead || !describes_state(import->file, header))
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

/* Moves a sample's kernel addresses to where this boot has the same code. */
static void deliver_sample(void *context, const struct op_record *recorded)
{
    struct import *import = context;
    struct op_record record = *recorded;
    struct op_sample *sample = &record.sample;
    import->has_kernel_samples |= sample->in_kernel;
    if (import->kernel.shift) {
        if (OP_ARRAY_RESERVE(&import->moved_chain, sample->chain_length))
            op_die("out of memory");
        sample->ip = op_perf_kernel_address(&import->kernel, sample->ip);
        for (uint32_t i = 0; i < sample->chain_length; i++)
            import->moved_chain.items[i] =
                op_perf_kernel_address(&import->kernel, sample->chain[i]);
        sample->chain = import->moved_chain.items;
    }
    import->handle(import->handler_context, &record);
}

static void deliver_other(struct import *import, const struct perf_event_header *header)
{
    struct op_record record;
    int decoded = op_decode(&op_perf_file_event(import->file, header)->decoder, header, &record);
    import->malformed += decoded < 0;
    if (decoded <= 0)
        return;
    if (header->type == PERF_RECORD_LOST_SAMPLES) {
        /* perf ends a file with each event's total, which includes what the rings reported. */
        import->lost_in_all += record.lost.count;
        return;
    }
    if (record.type == OP_RECORD_LOST) {
        import->lost_in_rings += record.lost.count;
    } else if (record.type == OP_RECORD_EXIT) {
        op_perf_samples_end_thread(&import->samples, record.tid);
    } else if (record.type == OP_RECORD_FORK && !record.time && record.pid == record.tid) {
        record.fork.parent_pid = 0; /* perf made it up for a running process, whose maps follow. */
    } else if (record.type == OP_RECORD_MMAP && !record.mmap.build_id_size) {
        const struct op_perf_build_id *id = op_perf_file_build_id(import->file, record.mmap.path);
        record.mmap.build_id = id ? id->bytes : NULL;
        record.mmap.build_id_size = id ? id->size : 0;
    }
    import->handle(import->handler_context, &record);
}

static void deliver_at_end(struct import *import)
{
    op_perf_samples_finish(&import->samples);
    struct op_record loss = {.type = OP_RECORD_LOST, .time = import->newest};
    loss.lost.count = import->lost_in_all - import->lost_in_rings;
    loss.lost.samples = true;
    if (import->lost_in_all > import->lost_in_rings)
        import->handle(import->handler_context, &loss);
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
    import->handle = handle;
    import->handler_context = context;
    if (!import->ended)
        read_round(import);
    OP_ARRAY_SORT(&import->queue, compare_queued);
    size_t done = 0;
    for (; done < import->queue.count && import->queue.items[done].time <= import->safe_time;
         done++) {
        struct perf_event_header *header = import->queue.items[done].record;
        if (header->type == PERF_RECORD_SAMPLE ||
            header->type == OP_PERF_RECORD_CALLCHAIN_DEFERRED) {
            import->malformed += !op_perf_samples_take(&import->samples, header);
        } else {
            deliver_other(import, header);
            free(header);
        }
    }
    if (import->ended)
        deliver_at_end(import);
    import->queue.count -= done;
    if (done)
        memmove(import->queue.items, import->queue.items + done,
                import->queue.count * sizeof *import->queue.items);
    return import->ended;
}

static int duplicate_folder(void *context)
{
    int folder = dup(*(int *)context);
    return folder < 0 ? -errno : folder;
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

static void print_notices(const struct import *import)
{
    const struct {
        uint64_t count;
        const char *text;
    } gaps[] = {
        {import->malformed, "malformed records were left out"},
        {import->file->unknown_records,
         "records of types that opimport does not know were left out"},
        {import->file->trace_bytes,
         "bytes of hardware trace were left out; perf inject --itrace turns them into samples"},
        {import->samples.of_unknown_event,
         "samples were left out, because the file does not say of which event they are"},
        {import->samples.incomplete_stacks,
         "stacks are marked as truncated, because the file lacks their outer callers"},
    };
    for (size_t i = 0; i < OP_COUNT_OF(gaps); i++)
        if (gaps[i].count)
            op_notice("%s: %" PRIu64 " %s", import->path, gaps[i].count, gaps[i].text);
    if (!import->has_kernel_samples || import->kernel.running)
        return;
    if (import->kernel.is_recorded)
        op_notice("kernel samples go to /no-vmlinux: import it as root, under the kernel that "
                  "recorded it, to name them");
    else if (import->has_late_kernel)
        op_notice("kernel samples go to /no-vmlinux, because the kernel's address comes after them "
                  "in the stream: save it to a file, and import that");
    else
        op_notice(
            "kernel samples go to /no-vmlinux, because the file does not say where the kernel lay");
}

uint64_t op_import_perf(struct op_perf_file *file, const char *path, uint64_t end_time, int folder)
{
    struct import import = {
        .source = {.drain = drain, .samples_fd = -1, .changes_fd = -1}, .file = file, .path = path};
    while (!import.has_samples && !import.ended)
        read_round(&import);
    if (!import.has_samples)
        op_die("%s holds no samples", path);
    if (!import.kernel.is_recorded && !import.ended)
        read_ahead(&import);
    if (!import.kernel.is_recorded)
        import.kernel.is_running = op_perf_kernel_is_running(file, &(struct op_mmap){0});
    import.samples = (struct op_perf_samples){.file = file,
                                              .event_count = file->events.count,
                                              .deliver = deliver_sample,
                                              .context = &import};

    struct op_event_info *events = op_perf_describe_events(file);
    struct op_collector_options options = {.source = &import.source,
                                           .kernel = import.kernel.running,
                                           .log = op_must(op_log_create(op_notice_sink, NULL)),
                                           .open_folder = duplicate_folder,
                                           .folder_context = &folder,
                                           .root = -1,
                                           .wall_offset = file->wall_offset,
                                           .is_this_kernel = import.kernel.is_running};
    if (!options.wall_offset)
        options.wall_offset = (int64_t)(end_time - OP_MAX(file->last_sample_time, import.newest));
    for (size_t i = 0; i < file->events.count; i++) {
        uint64_t fields = file->events.items[i].attr.sample_type;
        if (fields & PERF_SAMPLE_STACK_USER && fields & PERF_SAMPLE_REGS_USER)
            options.callgraph = OP_CALLGRAPH_DWARF;
        else if ((fields & PERF_SAMPLE_CALLCHAIN ||
                  op_perf_event_has_call_branches(&file->events.items[i])) &&
                 options.callgraph == OP_CALLGRAPH_NONE)
            options.callgraph = OP_CALLGRAPH_FP;
    }
    options.run = (struct op_run_info){.host = file->host ?: "",
                                       .boot_id = "",
                                       .kernel_release = file->kernel_release ?: "",
                                       .architecture = file->architecture ?: "",
                                       .cpu_model = file->cpu_model ?: "unknown",
                                       .has_stacks = options.callgraph != OP_CALLGRAPH_NONE,
                                       .events = events,
                                       .event_count = file->events.count};

    uint64_t samples = collect(&import, &options);
    print_notices(&import);
    op_log_destroy(options.log);
    op_perf_kernel_free(&import.kernel);
    OP_ARRAY_FREE(&import.queue);
    OP_ARRAY_FREE(&import.moved_chain);
    free(events);
    return samples;
}
