/* What opimport reads. */
#include <fcntl.h>
#include <unistd.h>

#include "libkernel/perf/abi.h"
#include "libruntime/vmprof/append.h"
#include "tests/fuzz/fuzz.h"
#include "tools/opimport/memory_map.h"
#include "tools/opimport/perf_samples.h"

/* Every bad line of a memory map would be printed. */
void __wrap_op_notice(const char *format, ...);
void __wrap_op_notice(const char *format, ...)
{
    (void)format;
}

static void read_samples(const struct op_vmprof *profile)
{
    struct op_vmprof_sample sample = {0};
    struct op_buffer space = {0};
    for (size_t i = 0; i < profile->samples.count; i++) {
        REQUIRE(!op_vmprof_sample(profile, i, &sample));
        for (size_t j = 0; j < sample.frames.count; j++) {
            struct op_vmprof_name name;
            if (op_vmprof_name(profile, &sample.frames.items[j], &space, &name)) {
                fuzz_read_string(name.function);
                fuzz_read_string(name.file);
            }
        }
    }
    OP_ARRAY_FREE(&sample.frames);
    op_buffer_free(&space);
}

static int name_anything(void *context, uint64_t address, struct op_vmprof_name *name)
{
    (void)context;
    *name = (struct op_vmprof_name){address & 2 ? "f" : NULL, "f.c", 1};
    return 0;
}

/* Appending names must keep every sample, and leave no native address unnamed. */
FUZZ_TARGET(vmprof)
{
    fuzz_put_file("profile", input);
    int fd = openat(fuzz_folder(), "profile", O_RDWR | O_CLOEXEC);
    struct op_vmprof before, after;
    struct op_error error = {0};
    if (!fuzz_explained(op_vmprof_load(fd, &before, &error), &error)) {
        read_samples(&before);
        REQUIRE(op_vmprof_append_symbols(fd, name_anything, NULL, NULL, NULL) >= 0);
        struct op_vmprof_ids unnamed = {0};
        REQUIRE(!op_vmprof_load(fd, &after, NULL) && after.samples.count == before.samples.count);
        REQUIRE(!op_vmprof_unnamed(&after, OP_VMPROF_FRAME_NATIVE, &unnamed) && !unnamed.count);
        op_vmprof_free(&after);
    }
    op_vmprof_free(&before);
    close(fd);
}

FUZZ_TARGET(memory_map)
{
    struct op_memory_map map = {0};
    op_memory_map_from_text(&map, input.next, op_cursor_left(&input), "input");
    for (size_t i = 0; i < map.regions.count; i++)
        REQUIRE(!map.regions.items[i].file || map.regions.items[i].file->path[0] == '/');
    op_memory_map_free(&map);
}

static void read_sample(const struct op_sample *sample)
{
    fuzz_read(sample->chain, sample->chain_length * sizeof *sample->chain);
    fuzz_read(sample->registers,
              (size_t)__builtin_popcountll(sample->register_mask) * sizeof *sample->registers);
    fuzz_read(sample->stack, sample->stack_size);
}

static void check_delivered(void *context, const struct op_record *record)
{
    const struct op_perf_file *file = context;
    REQUIRE(record->sample.event < file->events.count);
    read_sample(&record->sample);
}

static void decode(struct op_perf_samples *samples, const struct perf_event_header *original)
{
    struct op_perf_file *file = samples->file;
    struct perf_event_header *header = fuzz_copy(op_cursor_over(original, original->size));
    const struct op_perf_event *event = op_perf_file_event(file, header);
    struct op_record record;
    fuzz_read_string(event->name);
    op_decode_time(&event->decoder, header);
    if (op_decode(&event->decoder, header, &record) > 0) {
        if (record.type == OP_RECORD_SAMPLE) {
            REQUIRE(record.sample.event < file->events.count);
            read_sample(&record.sample);
        } else if (record.type == OP_RECORD_MMAP) {
            REQUIRE(record.mmap.start <= record.mmap.end);
            fuzz_read(record.mmap.build_id, record.mmap.build_id_size);
            op_perf_file_build_id(file, record.mmap.path);
        } else if (record.type == OP_RECORD_COMM) {
            fuzz_read_string(record.comm.name);
        } else if (record.type == OP_RECORD_KSYMBOL) {
            fuzz_read_string(record.ksymbol.name);
        }
    }
    samples->event_count = file->events.count;
    if (header->type == PERF_RECORD_SAMPLE || header->type == OP_PERF_RECORD_CALLCHAIN_DEFERRED)
        op_perf_samples_take(samples, header);
    else
        free(header);
}

/* All that follows the magic. The decoder is also the one that reads the kernel's rings. */
FUZZ_TARGET(perf_data)
{
    static struct op_perf_file file;
    struct op_buffer bytes = {0};
    op_buffer_u64(&bytes, 0);
    op_buffer_put(&bytes, input.next, op_cursor_left(&input));
    FILE *stream = fmemopen(bytes.data, bytes.size, "r");
    REQUIRE(stream && !fseek(stream, OP_PERF_MAGIC_SIZE, SEEK_SET));
    struct op_error error = {0};
    if (!fuzz_explained(op_perf_file_open(&file, stream, "PERFILE2", &error), &error)) {
        const struct perf_event_header *header;
        struct op_perf_samples samples = {
            .file = &file, .deliver = check_delivered, .context = &file};
        while (fuzz_explained(op_perf_file_next(&file, &header, &error), &error) > 0)
            decode(&samples, header);
        op_perf_samples_finish(&samples);
    }
    op_perf_file_close(&file);
    fclose(stream);
    op_buffer_free(&bytes);
}
