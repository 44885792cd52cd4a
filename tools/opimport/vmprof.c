/*
 * A function that the profile names has no address, so it is given one in a made-up image, with a
 * slot for each line. Samples have no times either: they are laid out one period apart.
 */
#include "tools/opimport/vmprof.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/cli.h"
#include "libimage/elf/demangle.h"
#include "libruntime/vmprof/append.h"
#include "libsession/write/encoder.h"
#include "libsession/write/segment.h"
#include "libutil/clock.h"

enum {
    THREAD_LIMIT = 1 << 16 /* bounds the import's tables; further threads are counted as one */
};

struct place {
    uint32_t mapping;
    uint64_t address;
};

struct made_up_image {
    uint32_t image, mapping;
};

struct import {
    const struct op_vmprof *profile;
    struct op_memory_map *map;
    struct op_encoder *encoder;
    struct op_segment *segment;
    uint32_t process, anon_image, truncated_mapping;
    struct made_up_image code, native;
    struct op_table threads, functions; /* the profile's ids -> ours */
    struct op_table written;            /* (image, address) of each stored symbol */
    struct op_buffer text;
};

/* Ends the program if an id from the encoder, or a condition, is 0. */
static uint32_t checked(uint32_t id)
{
    if (!id)
        op_die("out of memory, or too many distinct stacks for one segment");
    return id;
}

static uint64_t put(struct op_table *table, uint64_t a, uint64_t b, uint64_t value)
{
    checked(!op_table_put(table, a, b, value));
    return value;
}

static struct made_up_image make_up_image(struct import *import, const char *path)
{
    uint32_t image = checked(op_encoder_image(import->encoder, OP_IMAGE_IMPORTED, path));
    return (struct made_up_image){
        image, checked(op_encoder_mapping(import->encoder, image, 0, UINT64_MAX, 0))};
}

static struct op_vmprof_name describe(struct import *import, const struct op_vmprof_frame *frame)
{
    struct op_vmprof_name name;
    if (op_vmprof_name(import->profile, frame, &import->text, &name) && *name.function)
        return name;
    op_buffer_clear(&import->text);
    if (frame->kind == OP_VMPROF_FRAME_STATE)
        op_buffer_printf(&import->text, "%s",
                         frame->id == 2   ? "[blackhole]"
                         : frame->id == 4 ? "[tracing]"
                                          : "[gc]");
    else
        op_buffer_printf(&import->text, "<%s 0x%" PRIx64 ">",
                         frame->kind == OP_VMPROF_FRAME_CODE    ? "unknown code"
                         : frame->kind == OP_VMPROF_FRAME_TRACE ? "jit trace"
                                                                : "native symbol",
                         frame->id);
    return (struct op_vmprof_name){.function = op_buffer_text(&import->text)};
}

static struct place place_by_name(struct import *import, const struct op_vmprof_frame *frame)
{
    const struct made_up_image *image =
        frame->kind == OP_VMPROF_FRAME_NATIVE ? &import->native : &import->code;
    uint64_t function = op_table_get(&import->functions, frame->id, frame->kind);
    if (!function)
        function = put(&import->functions, frame->id, frame->kind, import->functions.count + 1);
    uint64_t address = op_function_address(function, frame->line);
    if (!op_table_get(&import->written, image->image, address)) {
        put(&import->written, image->image, address, 1);
        struct op_vmprof_name name = describe(import, frame);
        op_names_symbol(op_encoder_names(import->encoder), image->image,
                        &(struct op_symbol_def){address, 1, address, name.function, name.file,
                                                frame->line ? frame->line : name.line});
    }
    return (struct place){image->mapping, address};
}

static void define_file(struct import *import, struct op_map_file *file)
{
    file->stored_image = checked(op_encoder_image(import->encoder, OP_IMAGE_FILE, file->path));
    if (!file->elf)
        return;
    size_t count;
    const struct op_elf_segment *loaded = op_elf_segments(file->elf, &count);
    struct op_image_segment *segments = op_must(calloc(count + 1, sizeof *segments));
    struct op_image_facts facts = {.build_id = op_elf_build_id(file->elf), .segments = segments};
    for (size_t i = 0; i < count; i++) {
        if (loaded[i].executable)
            segments[facts.segment_count++] =
                (struct op_image_segment){loaded[i].offset, loaded[i].file_size, loaded[i].address};
    }
    struct stat status;
    if (!stat(file->path, &status) && (!file->inode || status.st_ino == file->inode)) {
        facts.file_size = (uint64_t)status.st_size;
        facts.modified = op_nanoseconds(status.st_mtim);
    }
    op_names_image(op_encoder_names(import->encoder), file->stored_image, &facts);
    free(segments);
}

static struct place place_in_region(struct import *import, struct op_map_region *region,
                                    uint64_t address)
{
    struct op_map_file *file = region->file;
    if (file && !file->stored_image)
        define_file(import, file);
    if (!region->stored_mapping)
        region->stored_mapping = checked(
            op_encoder_mapping(import->encoder, file ? file->stored_image : import->anon_image,
                               region->start, region->end, region->offset));
    uint64_t link;
    struct op_elf_function function;
    if (file && op_map_region_link_address(region, address, &link) &&
        !op_source_function_at(file->source, link, &function)) {
        uint64_t shift = address - region->start + region->offset - link;
        if (!op_table_get(&import->written, file->stored_image, function.start)) {
            put(&import->written, file->stored_image, function.start, 1);
            op_names_symbol(
                op_encoder_names(import->encoder), file->stored_image,
                &(struct op_symbol_def){function.start + shift, function.end - function.start,
                                        function.entry + shift, function.name, NULL, 0});
        }
    }
    return (struct place){region->stored_mapping, address};
}

static struct place place_frame(struct import *import, const struct op_vmprof_frame *frame,
                                bool is_leaf)
{
    if (frame->kind != OP_VMPROF_FRAME_NATIVE)
        return place_by_name(import, frame);
    /* Only version 0 has return addresses; later ones have the function's start. */
    uint64_t address = frame->id - (!import->profile->version && !is_leaf);
    struct op_map_region *region = op_memory_map_find(import->map, address);
    struct op_vmprof_name name;
    bool is_named = op_vmprof_name(import->profile, frame, &import->text, &name);
    if (region && (!is_named || (region->file && region->file->elf)))
        return place_in_region(import, region, address);
    return place_by_name(import, frame);
}

/* Threads are known by pointers, so they are numbered as they appear. */
static uint32_t thread_for(struct import *import, uint64_t key)
{
    if (import->threads.count >= THREAD_LIMIT && !op_table_get(&import->threads, key, 0))
        key = 0;
    uint64_t id = op_table_get(&import->threads, key, 0);
    if (!id)
        id = put(&import->threads, key, 0,
                 checked(op_encoder_thread(import->encoder, import->process,
                                           (uint32_t)import->threads.count + 1,
                                           import->profile->interpreter, "")));
    return (uint32_t)id;
}

static void count_sample(struct import *import, const struct op_vmprof_sample *sample,
                         uint64_t count)
{
    struct op_encoder_sample counted = {.thread = thread_for(import, sample->thread),
                                        .count = count};
    bool is_new;
    for (size_t i = sample->frames.count; i--;) {
        struct place place = place_frame(import, &sample->frames.items[i], !i);
        counted.stack = checked(op_encoder_stack(import->encoder, counted.stack, place.mapping,
                                                 place.address, &is_new));
    }
    if (!counted.stack)
        counted.stack =
            checked(op_encoder_stack(import->encoder, 0, import->truncated_mapping, 0, &is_new));
    checked(!op_encoder_sample(import->encoder, &counted));
}

static void end_slice(struct import *import, uint64_t start, uint64_t end)
{
    struct op_buffer frames = {0};
    struct op_error error;
    checked(!op_encoder_end_slice(import->encoder, start, end, &frames));
    if (op_segment_append(import->segment, &frames, &error))
        op_die("%s", error.text);
    op_buffer_free(&frames);
}

static void begin(struct import *import, uint64_t period, uint64_t start_time, int folder)
{
    const struct op_vmprof *profile = import->profile;
    bool real_time = profile->flags & OP_VMPROF_REAL_TIME;
    struct op_event_info event = {.name = real_time ? "wall-clock" : "cpu-clock",
                                  .description = real_time ? "Elapsed time, by vmprof's timer"
                                                           : "Time on a CPU, by vmprof's timer",
                                  .unit = "nanoseconds",
                                  .period = period,
                                  .frequency = OP_SECOND / period};
    struct op_run_info run = {
        "", "", "", "", "unknown", .has_stacks = true, .events = &event, .event_count = 1};
    struct op_error error;
    import->encoder = op_must(op_encoder_create(&run, (int64_t)start_time));
    if (op_segment_create(folder, &import->segment, &error))
        op_die("%s", error.text);
    const char *interpreter = *profile->interpreter ? profile->interpreter : "python";
    struct op_process_def process = {.key.pid = import->map->pid,
                                     .app =
                                         import->map->program ? import->map->program : interpreter};
    import->process = checked(op_encoder_process(import->encoder, &process));
    import->anon_image = checked(op_encoder_image(import->encoder, OP_IMAGE_ANON, "anon"));
    uint32_t truncated =
        checked(op_encoder_image(import->encoder, OP_IMAGE_TRUNCATED, "[truncated]"));
    import->truncated_mapping = checked(op_encoder_mapping(import->encoder, truncated, 0, 1, 0));
    op_buffer_printf(&import->text, "[%s]", interpreter);
    import->code = make_up_image(import, op_buffer_text(&import->text));
    import->native = make_up_image(import, "[native]");
}

uint64_t op_import_vmprof(const struct op_vmprof *profile, struct op_memory_map *map,
                          uint64_t end_time, int folder)
{
    struct import import = {.profile = profile, .map = map};
    uint64_t period =
        profile->period && profile->period <= 60 * OP_SECOND ? profile->period : OP_MILLISECOND;
    begin(&import, period,
          profile->start_time ? profile->start_time
                              : end_time - OP_MIN(end_time, period * profile->samples.count),
          folder);

    struct op_vmprof_sample sample = {0};
    uint64_t total = 0, slice_start = 0, peak_kb = 0;
    for (size_t i = 0; i < profile->samples.count; i++) {
        checked(!op_vmprof_sample(profile, i, &sample));
        uint64_t count = sample.count >= 1 && sample.count <= UINT32_MAX ? sample.count : 1;
        count_sample(&import, &sample, count);
        total += count;
        peak_kb = OP_MAX(peak_kb, sample.resident_kb);
        if (total * period - slice_start >= OP_SECOND) {
            end_slice(&import, slice_start, total * period);
            slice_start = total * period;
        }
    }
    end_slice(&import, slice_start, total * period);
    struct op_error error;
    if (op_segment_close(import.segment, &error))
        op_die("%s", error.text);
    if (peak_kb)
        op_notice("the program's resident memory peaked at %" PRIu64 " KB", peak_kb);

    op_table_free(&import.threads);
    op_table_free(&import.functions);
    op_table_free(&import.written);
    OP_ARRAY_FREE(&sample.frames);
    op_buffer_free(&import.text);
    op_encoder_destroy(import.encoder);
    return total;
}

struct lookup {
    struct op_memory_map *map;
    char *demangled;
};

static int resolve(void *context, uint64_t address, struct op_vmprof_name *name)
{
    struct lookup *lookup = context;
    const struct op_map_region *region = op_memory_map_find(lookup->map, address);
    const struct op_source_frame *frames;
    uint64_t link;
    name->file = region && region->file ? region->file->path : NULL;
    int count = name->file && op_map_region_link_address(region, address, &link)
                    ? op_source_frames(region->file->source, link, &frames)
                    : 0;
    if (count <= 0)
        return count;
    const struct op_source_frame *called = &frames[count - 1];
    free(lookup->demangled);
    lookup->demangled = called->function ? op_demangle(called->function, OP_DEMANGLE_PLAIN) : NULL;
    *name = (struct op_vmprof_name){lookup->demangled ? lookup->demangled : called->function,
                                    called->file ? called->file : name->file, called->line};
    return 0;
}

int op_import_append_symbols(const char *path, struct op_memory_map *map)
{
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0)
        op_die("cannot append to %s: %m", path);
    struct lookup lookup = {.map = map};
    struct op_error error;
    int added = op_vmprof_append_symbols(fd, resolve, &lookup, NULL, &error);
    if (added < 0)
        op_die("%s: %s", path, error.text);
    free(lookup.demangled);
    close(fd);
    return added;
}
