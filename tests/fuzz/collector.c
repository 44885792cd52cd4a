/*
 * The collector, on records in any order and with any values, as a perf.data file can hold them,
 * and with a loader that answers anything. Every sample must be read back or counted as lost.
 */
#include "daemon/collector.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "daemon/helper/client.h"
#include "libimage/unwind/registers.h"
#include "libsession/format/frame.h"
#include "libsession/read/profile.h"
#include "libutil/clock.h"
#include "tests/fuzz/fuzz.h"

static struct op_cursor loader_answer;

__typeof__(op_loader_client_open) __wrap_op_loader_client_open;
int __wrap_op_loader_client_open(struct op_loader_client *client, bool at_once,
                                 struct op_error *error)
{
    (void)at_once, (void)error;
    *client = (struct op_loader_client){.program = -1, .socket = -1};
    return 0;
}

__typeof__(op_loader_client_ask) __wrap_op_loader_client_ask;
int __wrap_op_loader_client_ask(struct op_loader_client *client,
                                const struct op_loader_request *request, int fd,
                                const uint64_t *offsets, struct op_cursor *answer)
{
    (void)client, (void)request, (void)fd, (void)offsets;
    if (answer)
        *answer = loader_answer;
    return 0;
}

struct recording {
    struct op_record_source source;
    struct op_cursor input;
    struct op_collector *collector;
    uint64_t time, samples;
    char path[PATH_MAX];
    struct stat file;
};

/* Mostly one of a few, so that records meet. */
static uint64_t take_address(struct op_cursor *input)
{
    uint8_t choice = op_cursor_u8(input);
    return choice == 0xff ? op_cursor_u64(input) : choice * UINT64_C(0x400);
}

static void take_sample(struct op_cursor *input, struct op_sample *sample, uint64_t words[64])
{
    uint8_t form = op_cursor_u8(input);
    size_t count = op_cursor_u8(input) % 32;
    *sample = (struct op_sample){.ip = take_address(input), .in_kernel = form & 1, .weight = form};
    for (size_t i = 0; i < count; i++)
        words[i] = take_address(input);
    if (form & 2) {
        words[0] = sample->in_kernel ? PERF_CONTEXT_KERNEL : PERF_CONTEXT_USER;
        sample->chain = words;
        sample->chain_length = (uint32_t)count;
    }
    if (form & 4) {
        sample->register_abi = form >> 6;
        sample->register_mask = OP_UNWIND_REGISTER_MASK;
        sample->registers = words;
        sample->stack = (const uint8_t *)words;
        sample->stack_size = (uint32_t)(8 * count);
    }
}

static void take_mapping(struct recording *recording, struct op_mmap *mapping)
{
    const char *paths[] = {recording->path, "//anon", "[vdso]", ""};
    mapping->path = paths[op_cursor_u8(&recording->input) % OP_COUNT_OF(paths)];
    mapping->start = take_address(&recording->input) / 2;
    mapping->end = mapping->start + 1 + take_address(&recording->input) / 2;
    mapping->offset = take_address(&recording->input);
    if (mapping->path == recording->path) {
        mapping->major = major(recording->file.st_dev);
        mapping->minor = minor(recording->file.st_dev);
        mapping->inode = recording->file.st_ino;
    }
}

static int submit_range(struct recording *recording, const struct op_record *record)
{
    uint8_t form = op_cursor_u8(&recording->input);
    struct op_range_op op = {.verb = form % 3,
                             .scope = form / 3 % 3,
                             .pid = record->pid,
                             .on_demand = form & 0x40,
                             .time = record->time,
                             .start = take_address(&recording->input) / 2,
                             .label = {.name = "generated", .flags = form >> 7}};
    op.end = op.start + 1 + take_address(&recording->input) % OP_RANGE_SIZE_LIMIT;
    struct op_range_batch *batch = op_range_batch_create();
    REQUIRE(!op_range_batch_add(batch, &op));
    return op_inbox_submit(op_collector_inbox(recording->collector), batch);
}

/* Each step is a kind, a process and thread, and a change of the time. */
static int drain(struct op_record_source *source, uint64_t horizon, op_record_handler *handle,
                 void *context)
{
    (void)horizon;
    struct recording *recording = (struct recording *)source;
    struct op_cursor *input = &recording->input;
    while (op_cursor_left(input)) {
        uint8_t kind = op_cursor_u8(input), task = op_cursor_u8(input);
        uint64_t words[64] = {0};
        recording->time += kind & 0x80 ? op_cursor_u64(input)
                                       : (uint64_t)(int8_t)op_cursor_u8(input) * OP_SECOND / 64;
        struct op_record record = {.pid = task & 7, .tid = task >> 4, .time = recording->time};
        record.type = kind % 8;
        if (record.type == OP_RECORD_SAMPLE) {
            take_sample(input, &record.sample, words);
            recording->samples++;
        } else if (record.type == OP_RECORD_MMAP) {
            record.mmap = (struct op_mmap){0};
            take_mapping(recording, &record.mmap);
        } else if (record.type == OP_RECORD_COMM) {
            record.comm.name = "command";
            record.comm.exec = kind & 8;
        } else if (record.type == OP_RECORD_FORK || record.type == OP_RECORD_EXIT) {
            record.fork.parent_pid = record.fork.parent_tid = kind >> 3 & 7;
        } else if (record.type == OP_RECORD_KSYMBOL) {
            record.ksymbol.start = take_address(input) / 2;
            record.ksymbol.end = record.ksymbol.start + 0x400;
            record.ksymbol.name = "program";
            record.ksymbol.bpf = kind & 8;
            record.ksymbol.unload = kind & 16;
        } else if (record.type == OP_RECORD_LOST) {
            return submit_range(recording, &record);
        } else {
            return op_inbox_request(op_collector_inbox(recording->collector), OP_REQUEST_REOPEN,
                                    NULL, NULL);
        }
        handle(context, &record);
    }
    return 1;
}

static int open_folder(void *context)
{
    (void)context;
    return dup(fuzz_folder());
}

static int add_samples(void *context, const struct op_profile_group *group)
{
    for (size_t i = 0; i < group->count; i++)
        *(uint64_t *)context += group->counts[i].samples;
    return 0;
}

static void refuse_damage(void *context, const char *text)
{
    (void)context;
    fuzz_fail(__FILE__, __LINE__, text);
}

static uint64_t read_back_and_delete(void)
{
    uint64_t samples = 0;
    struct op_profile *profile = op_profile_create(OP_KEEP_MAPPINGS);
    struct op_profile_visitor visitor = {
        .context = &samples, .group = add_samples, .warning = refuse_damage};
    struct op_profile_summary summary;
    REQUIRE(!op_profile_read(profile, fuzz_folder_path(), &visitor, &summary, NULL));
    op_profile_destroy(profile);

    struct op_segment_names names = {0};
    REQUIRE(!op_segments_list(fuzz_folder(), &names));
    for (size_t i = 0; i < names.count; i++)
        unlinkat(fuzz_folder(), names.items[i].text, 0);
    OP_ARRAY_FREE(&names);
    return samples + op_samples_lost(summary.counters);
}

/* A kind of call graph, the steps, and after "ANSWER" what the loader says to every question. */
FUZZ_TARGET(collector)
{
    static const enum op_callgraph callgraphs[] = {OP_CALLGRAPH_NONE, OP_CALLGRAPH_FP,
                                                   OP_CALLGRAPH_DWARF};
    static const struct op_event_info event = {"cycles", "", "cycles", 0, 1000, 0};
    struct recording recording = {.source = {.drain = drain, .samples_fd = -1, .changes_fd = -1},
                                  .time = 10 * OP_SECOND};
    struct op_collector_options options = {
        .source = &recording.source,
        .run = {"host", "boot", "6.1", "x86_64", "model", 1000, true, false, &event, 1, NULL, 0},
        .open_folder = open_folder,
        .root = -1,
        .callgraph = callgraphs[op_cursor_u8(&input) % OP_COUNT_OF(callgraphs)],
        .wall_offset = 1700000000 * OP_SECOND};
    recording.input = fuzz_take_until(&input, "ANSWER");
    loader_answer = input;
    fuzz_put_file("image", op_cursor_over("\177ELF", 4));
    snprintf(recording.path, sizeof recording.path, "%s/image", fuzz_folder_path());
    REQUIRE(!stat(recording.path, &recording.file));

    REQUIRE(!op_collector_create(&options, &recording.collector, NULL));
    REQUIRE(!op_collector_start(recording.collector, false, NULL));
    REQUIRE(!op_collector_run(recording.collector, NULL, NULL, NULL));
    op_collector_destroy(recording.collector);
    REQUIRE(read_back_and_delete() == recording.samples);
}
