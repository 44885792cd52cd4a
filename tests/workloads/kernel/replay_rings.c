/*
 * Shows a real collector a larger machine than this one. It records the rings of a command, and
 * then plays the kernel's part for many CPUs, in real time: it fills rings of the sizes that such a
 * machine would get, and wakes the collector at their watermarks. Each process has eight busy
 * threads, whose samples are the command's. Besides, short programs start at a steady rate.
 *
 *     replay-rings FOLDER flat|dwarf CPUS FREQUENCY STARTS_A_SECOND COMMAND...
 *
 * It prints a line once the replay runs, which is on a thread named "replay". At the end of its
 * input it prints the samples and the programs that it has started a second, and the samples lost.
 */
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/collector.h"
#include "daemon/feeds/kernel/kernel.h"
#include "libimage/unwind/registers.h"
#include "libkernel/perf/attach.h"
#include "libproc/launch.h"
#include "libutil/clock.h"
#include "libutil/queue.h"

#define RECORDING_FREQUENCY 2000
#define THREADS_IN_A_PROCESS 8
/* The kernel gives out no ids as large as these, so /proc knows none of them. */
#define FIRST_SERVICE_ID 5000000
#define FIRST_SHORT_ID 6000000

struct saved {
    struct perf_event_header *record;
    size_t used; /* the kernel writes this much of a record, and its last two words */
};

struct recording {
    OP_ARRAY(struct saved) samples, changes;
};

struct fake_ring {
    struct op_ring_reader *reader;
    uint64_t watermark, next_wake_up;
    int wake_fd;
};

struct replay {
    struct op_record_source source;
    struct op_ring_merge merge;
    struct op_sampler_options options;
    struct op_perf_support support;
    struct op_event_plan plan;
    struct recording service, short_program;
    struct fake_ring *samples, *changes; /* one for each CPU */
    uint32_t cpus;
    uint64_t frequency, starts_a_second;
    struct op_collector *collector;
    int root, folder;
};

static void *must(void *memory)
{
    if (!memory)
        errx(1, "out of memory");
    return memory;
}

static void save_records(struct op_ring_reader *reader, struct recording *recording)
{
    op_ring_refresh(&reader->ring);
    for (const struct perf_event_header *header; (header = op_ring_peek(&reader->ring));
         op_ring_skip(&reader->ring, header)) {
        struct op_record record;
        if (op_decode(&reader->decoder, header, &record) <= 0 || record.type == OP_RECORD_LOST ||
            record.type == OP_RECORD_THROTTLE || record.type == OP_RECORD_KSYMBOL ||
            record.type == OP_RECORD_CGROUP)
            continue;
        struct saved saved = {memcpy(must(malloc(header->size)), header, header->size),
                              header->size};
        if (record.type != OP_RECORD_SAMPLE) {
            *(struct saved *)must(OP_ARRAY_PUSH(&recording->changes)) = saved;
            continue;
        }
        if (record.sample.stack)
            saved.used =
                (size_t)(record.sample.stack - (const uint8_t *)header) + record.sample.stack_size;
        *(struct saved *)must(OP_ARRAY_PUSH(&recording->samples)) = saved;
    }
    op_ring_release(&reader->ring);
}

static uint64_t *last_word(struct perf_event_header *record)
{
    return (uint64_t *)record + record->size / 8 - 1;
}

/* A record that is no sample ends with its time. */
static int compare_times(const void *a, const void *b)
{
    return OP_COMPARE(*last_word(((const struct saved *)a)->record),
                      *last_word(((const struct saved *)b)->record));
}

static void record(struct replay *replay, const char *const *command, struct recording *recording)
{
    struct op_error error;
    struct op_child child = {.path = command[0], .arguments = command};
    if (op_child_fork(&child, &error))
        errx(1, "%s", error.text);
    struct op_sampler_options options = replay->options;
    options.pids = &(uint32_t){(uint32_t)child.pid};
    options.pid_count = 1;
    options.from_exec = true;
    options.frequency = RECORDING_FREQUENCY;
    struct op_event_plan plan = {0};
    struct op_streams streams;
    if (op_event_plan_make(replay->root, &replay->support, &options, &plan, &error) ||
        op_streams_open(&streams, replay->root, &replay->support, &plan, &options, &error) ||
        op_attach_processes(&streams, replay->root, &options, &error))
        errx(1, "%s", error.text);
    op_child_release(&child);
    if (op_child_await_exec(&child, &error))
        errx(1, "%s", error.text);
    for (bool has_ended = false; !has_ended; usleep(5000)) {
        has_ended = waitpid(child.pid, NULL, WNOHANG);
        for (size_t i = 0; i < streams.merge.readers.count; i++)
            save_records(streams.merge.readers.items[i], recording);
    }
    OP_ARRAY_SORT(&recording->changes, compare_times);
    op_streams_close(&streams);
    op_event_plan_free(&plan);
}

static struct fake_ring *make_rings(struct replay *replay, const struct op_stream *stream,
                                    int wake_fd)
{
    struct fake_ring *rings = must(calloc(replay->cpus, sizeof *rings));
    for (uint32_t cpu = 0; cpu < replay->cpus; cpu++) {
        struct op_ring_reader *reader = must(op_ring_merge_add(&replay->merge));
        uint8_t *memory = must(aligned_alloc(4096, 4096 + stream->ring_size));
        explicit_bzero(memory, 4096 + stream->ring_size);
        reader->ring = (struct op_ring){.control = (void *)memory,
                                        .data = memory + 4096,
                                        .size = stream->ring_size,
                                        .joined = must(malloc(UINT16_MAX + 1))};
        reader->holds_samples = stream->event;
        reader->may_group = op_stream_may_group(stream);
        op_decoder_init(&reader->decoder, &stream->attr, 0);
        reader->decoder.cpu = cpu;
        rings[cpu] = (struct fake_ring){reader, op_stream_watermark(stream), .wake_fd = wake_fd};
    }
    return rings;
}

static void copy_in(const struct op_ring *ring, uint64_t position, const void *bytes, size_t size)
{
    size_t offset = position & (ring->size - 1), first = OP_MIN(size, ring->size - offset);
    memcpy((uint8_t *)ring->data + offset, bytes, first);
    memcpy((uint8_t *)ring->data, (const uint8_t *)bytes + first, size - first);
}

/* Returns false if the ring is full. */
static bool put(struct fake_ring *fake, struct saved saved)
{
    const struct op_ring *ring = &fake->reader->ring;
    uint64_t head = ring->control->data_head, end = head + saved.record->size;
    if (end - __atomic_load_n(&ring->control->data_tail, __ATOMIC_ACQUIRE) >= ring->size)
        return false;
    copy_in(ring, head, saved.record, saved.used);
    copy_in(ring, end - 16, last_word(saved.record) - 1, 16);
    __atomic_store_n(&ring->control->data_head, end, __ATOMIC_RELEASE);
    if (end >= fake->next_wake_up + fake->watermark) {
        fake->next_wake_up = end;
        eventfd_write(fake->wake_fd, 1);
    }
    return true;
}

static void set_ids(void *place, uint32_t pid, uint32_t tid)
{
    memcpy(place, (uint32_t[]){pid, tid}, 8);
}

static void start_process(struct fake_ring *ring, const struct recording *recording, uint32_t pid,
                          bool ends)
{
    for (size_t i = 0; i < recording->changes.count; i++) {
        struct perf_event_header *change = recording->changes.items[i].record;
        uint64_t *words = (uint64_t *)change;
        if (change->type == PERF_RECORD_EXIT && !ends)
            continue;
        set_ids(words + 1, pid, pid);
        if (change->type == PERF_RECORD_EXIT)
            set_ids(words + 2, pid, pid);
        *last_word(change) = op_now();
        put(ring, recording->changes.items[i]);
    }
}

static bool put_sample(struct replay *replay, uint64_t number, uint64_t time)
{
    const struct recording *service = &replay->service;
    uint32_t cpu = (uint32_t)(number % replay->cpus);
    /* Each thread goes through the recording from a place of its own. */
    struct saved saved =
        service->samples
            .items[(number / replay->cpus + cpu * UINT64_C(997)) % service->samples.count];
    uint64_t *words = (uint64_t *)saved.record;
    set_ids(words + 2, FIRST_SERVICE_ID + cpu - cpu % THREADS_IN_A_PROCESS, FIRST_SERVICE_ID + cpu);
    words[3] = time;
    return put(&replay->samples[cpu], saved);
}

static void *play(void *context)
{
    struct replay *replay = context;
    if (!replay->cpus || !replay->service.samples.count)
        errx(1, "there is no CPU, or the command gave no samples");
    for (uint32_t cpu = 0; cpu < replay->cpus; cpu += THREADS_IN_A_PROCESS)
        start_process(&replay->changes[cpu], &replay->service, FIRST_SERVICE_ID + cpu, false);
    /* On a real machine, the rings do not reach their watermarks together. */
    for (uint32_t cpu = 0; cpu < replay->cpus; cpu++)
        replay->samples[cpu].next_wake_up = -(replay->samples[cpu].watermark * cpu / replay->cpus);
    puts("replaying");
    fflush(stdout);

    uint64_t start = op_now(), last = start, samples = 0, starts = 0, lost = 0;
    struct pollfd input = {STDIN_FILENO, POLLIN, 0};
    while (!ppoll(&input, 1, &(struct timespec){.tv_nsec = 200000}, NULL)) {
        uint64_t now = op_now();
        double seconds = (double)(now - start) / OP_SECOND;
        uint64_t due = (uint64_t)(seconds * (double)(replay->cpus * replay->frequency)) - samples;
        for (uint64_t i = 1; i <= due; i++)
            lost += !put_sample(replay, samples++, last + (now - last) * i / due);
        for (; (double)starts < seconds * (double)replay->starts_a_second; starts++)
            start_process(&replay->changes[starts % replay->cpus], &replay->short_program,
                          (uint32_t)(FIRST_SHORT_ID + starts), true);
        last = now;
    }
    double seconds = (double)(op_now() - start) / OP_SECOND;
    printf("%f %f %llu\n", (double)samples / seconds, (double)starts / seconds,
           (unsigned long long)lost);
    op_inbox_request(op_collector_inbox(replay->collector), OP_REQUEST_QUIT, NULL, NULL);
    return NULL;
}

static int drain(struct op_record_source *source, uint64_t horizon, op_record_handler *handle,
                 void *context)
{
    struct replay *replay = (struct replay *)source;
    eventfd_read(source->samples_fd, &(eventfd_t){0});
    eventfd_read(source->changes_fd, &(eventfd_t){0});
    replay->merge.group_before = source->group_before;
    op_ring_merge_drain(&replay->merge, horizon, handle, context);
    return 0;
}

static int set_sampling(struct op_record_source *source, bool on)
{
    (void)source, (void)on;
    return 0;
}

static const char *cgroup_path(struct op_record_source *source, uint64_t id)
{
    (void)source, (void)id;
    return "/system.slice/replayed.service";
}

static int open_folder(void *replay)
{
    return dup(((struct replay *)replay)->folder);
}

static void make_source(struct replay *replay)
{
    struct op_error error;
    struct op_stream_layout layout = {.support = &replay->support};
    replay->options.frequency = OP_MAX(replay->frequency, UINT64_C(1));
    if (op_event_plan_make(replay->root, &replay->support, &replay->options, &replay->plan, &error))
        errx(1, "%s", error.text);
    op_streams_lay_out(&layout, &replay->plan, &replay->options, replay->cpus);
    replay->source = (struct op_record_source){.drain = drain,
                                               .set_sampling = set_sampling,
                                               .cgroup_path = cgroup_path,
                                               .samples_fd = eventfd(0, EFD_NONBLOCK),
                                               .changes_fd = eventfd(0, EFD_NONBLOCK),
                                               .live = true};
    replay->changes = make_rings(replay, &layout.items[0], replay->source.changes_fd);
    replay->samples = make_rings(replay, &layout.items[1], replay->source.samples_fd);
    replay->source.least_interval = op_ring_merge_least_interval(&replay->merge);
}

int main(int argc, char **argv)
{
    if (argc < 7)
        errx(2, "usage: replay-rings FOLDER flat|dwarf CPUS FREQUENCY STARTS_A_SECOND COMMAND...");
    static struct replay replay;
    bool has_stacks = !strcmp(argv[2], "dwarf");
    replay.root = open("/", O_PATH | O_CLOEXEC);
    replay.folder = open(argv[1], O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    replay.cpus = (uint32_t)strtoul(argv[3], NULL, 10);
    replay.frequency = strtoull(argv[4], NULL, 10);
    replay.starts_a_second = strtoull(argv[5], NULL, 10);
    replay.options = (struct op_sampler_options){.events = "cpu-clock",
                                                 .callgraph = has_stacks ? OP_CALLGRAPH_DWARF
                                                                         : OP_CALLGRAPH_NONE,
                                                 .stack_copy_size = OP_UNWIND_DEFAULT_STACK_COPY,
                                                 .register_mask = OP_UNWIND_REGISTER_MASK};
    struct op_error error;
    struct op_kernel *kernel;
    if (op_perf_support_probe(replay.root, &replay.support, &error) ||
        op_kernel_open(&(struct op_kernel_options){.root = replay.root}, &kernel, &error))
        errx(1, "%s", error.text);
    record(&replay, (const char *const *)argv + 6, &replay.service);
    record(&replay, (const char *[]){"/bin/true", NULL}, &replay.short_program);
    make_source(&replay);

    const struct op_sampler_event *event = replay.plan.shown;
    struct op_event_info info = {event->name, "", event->unit, event->period, event->frequency, 0};
    struct op_collector_options options = {
        .source = &replay.source,
        .run = {.has_stacks = has_stacks, .events = &info, .event_count = 1},
        .kernel = kernel,
        .open_folder = open_folder,
        .folder_context = &replay,
        .root = replay.root,
        .callgraph = replay.options.callgraph};
    pthread_t player;
    if (op_collector_create(&options, &replay.collector, &error) ||
        op_collector_start(replay.collector, true, &error))
        errx(1, "%s", error.text);
    if (op_thread_start(&player, "replay", play, &replay))
        errx(1, "cannot start a thread");
    if (op_collector_run(replay.collector, NULL, NULL, &error))
        errx(1, "%s", error.text);
    pthread_join(player, NULL);
    return 0;
}
