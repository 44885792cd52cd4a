/*
 * A read takes two passes over a folder. The first learns each segment's times and gathers the
 * range operations of every segment from the first wanted one on, because a later one may name
 * earlier samples; a closed segment's index spares it the rest of the file. The second decodes the
 * segments that are wanted, one at a time, and only as far as the first pass saw them, so that no
 * sample is newer than the ranges.
 */
#include "libsession/read/profile.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libsession/read/catalog.h"
#include "libsession/read/contents.h"
#include "libsession/read/samples.h"
#include "libutil/io.h"

enum {
    USUAL_FRAME_SIZE = 512,   /* of ranges: most take one read */
    WORTH_A_THREAD = 32 << 10 /* bytes of a segment */
};

struct outline {
    struct op_segment_name name;
    uint64_t size;
    uint64_t first_time, last_time;
    bool wanted;
};

struct boot {
    const char *id;
    struct op_range_history *history;
};

struct reading {
    struct op_profile *profile;
    const struct op_profile_visitor *visitor;
    struct op_profile_summary *summary;
    const char *path;
    int folder;
    struct op_error *error;
    bool past_first_wanted;
    OP_ARRAY(struct outline) segments;
    OP_ARRAY(struct boot) boots;
    ZSTD_DCtx *zstd;
    struct op_buffer file, plain;
    struct op_definitions definitions;
    struct op_resolver resolver;
    struct op_sample_reader samples;
};

static void warn(struct reading *reading, const struct outline *segment, const char *what,
                 uint64_t offset)
{
    struct op_error warning;
    op_error_format(&warning, 0, "%s/%s %s at byte %" PRIu64 "; its intact frames were read",
                    reading->path, segment->name.text, what, offset);
    if (reading->visitor->warning)
        reading->visitor->warning(reading->visitor->context, warning.text);
}

/* The cursor lasts until the next call. */
static int read_part(struct reading *reading, int fd, uint64_t offset, uint64_t size,
                     struct op_cursor *part)
{
    op_buffer_clear(&reading->file);
    uint8_t *room = op_buffer_room(&reading->file, size);
    ssize_t got = room ? op_pread_all(fd, room, size, offset) : -ENOMEM;
    *part = op_cursor_over(room, got < 0 ? 0 : (size_t)got);
    return got < 0 ? (int)got : 0;
}

/* -EBADMSG if no intact frame of this type is there. */
static int read_frame_at(struct reading *reading, int fd, const struct outline *segment,
                         uint64_t offset, enum op_frame_type type, struct op_frame *frame)
{
    struct op_cursor part;
    int status =
        offset < segment->size ? read_part(reading, fd, offset, USUAL_FRAME_SIZE, &part) : -EBADMSG;
    size_t size = status ? 0 : op_frame_stored_size(part);
    if (size > USUAL_FRAME_SIZE)
        status = read_part(reading, fd, offset, OP_MIN(size, segment->size), &part);
    if (!status && (op_frame_next(&part, frame) != OP_FRAME_FOUND || frame->type != type))
        status = -EBADMSG;
    return status;
}

static struct boot *find_boot(struct reading *reading, const char *id)
{
    for (size_t i = 0; i < reading->boots.count; i++) {
        if (!strcmp(reading->boots.items[i].id, id))
            return &reading->boots.items[i];
    }
    return NULL;
}

static int load_ranges(struct reading *reading, struct op_frame *frame)
{
    int status = op_frame_unpack(frame, reading->zstd, &reading->plain);
    if (status)
        return status;
    const char *id = op_cursor_string(&frame->payload);
    struct boot *boot = find_boot(reading, id);
    if (!boot && (boot = OP_ARRAY_PUSH(&reading->boots)))
        *boot = (struct boot){op_catalog_text(reading->profile, id),
                              op_history_create(&reading->profile->index->strings)};
    if (!boot || !boot->history)
        return -ENOMEM;
    return op_history_load(boot->history, &frame->payload, frame->type == OP_FRAME_REPEATS);
}

static bool within_bounds(const struct reading *reading, uint64_t first, uint64_t last)
{
    return last >= reading->visitor->since &&
           (!reading->visitor->until || first < reading->visitor->until);
}

static void decide(struct reading *reading, struct outline *segment)
{
    /* One without samples costs little, and may have damage to report. */
    segment->wanted =
        !segment->last_time || within_bounds(reading, segment->first_time, segment->last_time);
    reading->past_first_wanted |=
        segment->wanted && (segment->last_time || !reading->visitor->since);
}

/* Damage in a wanted segment is left for the second pass to report. */
static int load_listed(struct reading *reading, int fd, const struct outline *segment,
                       struct op_cursor offsets, enum op_frame_type type)
{
    while (op_cursor_left(&offsets)) {
        uint64_t offset = op_cursor_uleb(&offsets);
        struct op_frame frame;
        int status = read_frame_at(reading, fd, segment, offset, type, &frame);
        if (!status)
            status = load_ranges(reading, &frame);
        if (status && status != -EBADMSG)
            return status;
        if (status && !segment->wanted)
            warn(reading, segment, "is damaged", offset);
    }
    return 0;
}

/* -EBADMSG if the segment has no index. */
static int outline_from_index(struct reading *reading, int fd, struct outline *segment)
{
    struct op_cursor tail;
    struct op_frame frame;
    int status = segment->size < 8 ? -EBADMSG : read_part(reading, fd, segment->size - 8, 8, &tail);
    if (status || (status = read_frame_at(reading, fd, segment, op_cursor_u64(&tail),
                                          OP_FRAME_INDEX, &frame)))
        return status;
    segment->first_time = op_cursor_u64(&frame.payload);
    segment->last_time = op_cursor_u64(&frame.payload);
    struct op_cursor ranges = op_cursor_take(&frame.payload, op_cursor_uleb(&frame.payload));
    struct op_cursor repeats = op_cursor_take(&frame.payload, op_cursor_uleb(&frame.payload));
    decide(reading, segment);

    struct op_buffer index = reading->file; /* the offsets point into it */
    reading->file = (struct op_buffer){0};
    if (reading->past_first_wanted)
        status = load_listed(reading, fd, segment, ranges, OP_FRAME_RANGES);
    if (!status && segment->wanted)
        status = load_listed(reading, fd, segment, repeats, OP_FRAME_REPEATS);
    op_buffer_free(&index);
    return status;
}

static int outline_from_frames(struct reading *reading, int fd, struct outline *segment)
{
    struct op_cursor file;
    int status = read_part(reading, fd, 0, segment->size, &file);
    op_cursor_bytes(&file, OP_SEGMENT_HEADER_SIZE);
    struct op_frame frame;
    enum op_frame_result result;
    const uint8_t *intact_end = file.next;
    while (!status && (result = op_frame_next(&file, &frame)) != OP_FRAME_END) {
        if (result != OP_FRAME_TORN)
            intact_end = file.next;
        if (result != OP_FRAME_FOUND)
            continue;
        if (frame.type == OP_FRAME_RANGES || frame.type == OP_FRAME_REPEATS)
            status = load_ranges(reading, &frame);
        if (frame.type == OP_FRAME_SAMPLES &&
            !(status = op_frame_unpack(&frame, reading->zstd, &reading->plain))) {
            uint64_t duration = op_cursor_uleb(&frame.payload), start = frame.time - duration / 2;
            if (!segment->last_time || start < segment->first_time)
                segment->first_time = start;
            segment->last_time = OP_MAX(segment->last_time, start + duration);
        }
        if (status == -EBADMSG)
            status = 0;
    }
    /* A frame that its writer has not finished is no damage. It may have finished it by now. */
    struct flock lock = {.l_type = F_RDLCK};
    struct stat now;
    if (!status && ((!fcntl(fd, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK) ||
                    (!fstat(fd, &now) && (uint64_t)now.st_size != segment->size)))
        segment->size = file.failed ? 0 : (uint64_t)(intact_end - reading->file.data);
    decide(reading, segment);
    return status;
}

static int fail_on(struct reading *reading, const struct outline *segment, int status)
{
    return op_fail(reading->error, status, "cannot read %s/%s: %m", reading->path,
                   segment->name.text);
}

static int outline_segment(struct reading *reading, struct outline *segment)
{
    int fd = op_segment_open(reading->folder, &segment->name);
    if (fd < 0)
        return fd == -ENOENT ? 0 : fail_on(reading, segment, fd);
    struct stat file;
    struct op_cursor header;
    uint32_t version;
    int status =
        fstat(fd, &file) ? -EIO : read_part(reading, fd, 0, OP_SEGMENT_HEADER_SIZE, &header);
    if (!status && op_segment_header_is_intact(&header, &version) && version > OP_FORMAT_VERSION) {
        close(fd);
        return op_fail(reading->error, -ENOTSUP,
                       "%s/%s has format version %" PRIu32
                       ", and this release reads up to %d: upgrade " PACKAGE,
                       reading->path, segment->name.text, version, OP_FORMAT_VERSION);
    }
    if (!status) {
        segment->size = (uint64_t)file.st_size;
        if ((status = outline_from_index(reading, fd, segment)) == -EBADMSG)
            status = outline_from_frames(reading, fd, segment);
    }
    close(fd);
    return status ? fail_on(reading, segment, status) : 0;
}

static bool holds_samples(const struct op_listed_frame *listed)
{
    return listed->result == OP_FRAME_FOUND && listed->frame.type == OP_FRAME_SAMPLES;
}

/* Also reports the segment's first damage. Returns its number of sample frames, or -ENOMEM. */
static int64_t load_definitions(struct reading *reading, const struct outline *segment,
                                struct op_contents *contents)
{
    int64_t slices = 0;
    bool warned = false;
    int status = op_definitions_start(&reading->definitions);
    for (size_t i = 0; status != -ENOMEM && i < contents->frames.count; i++) {
        struct op_listed_frame *listed = &contents->frames.items[i];
        status = listed->result == OP_FRAME_FOUND ? 0 : -EBADMSG;
        if (holds_samples(listed))
            slices++;
        else if (!status &&
                 !(status = op_frame_unpack(&listed->frame, reading->zstd, &reading->plain)))
            status = op_definitions_load(&reading->definitions, reading->profile, &listed->frame);
        if (status == -EBADMSG && !warned) {
            warn(reading, segment, listed->result == OP_FRAME_TORN ? "is cut short" : "is damaged",
                 listed->offset);
            warned = true;
        }
    }
    if (status == -ENOMEM)
        return status;
    op_definitions_finish(&reading->definitions);
    return slices;
}

static int visit_segment(struct reading *reading, const struct outline *segment,
                         struct op_contents *contents)
{
    struct op_resolver *resolver = &reading->resolver;
    const struct op_profile_visitor *visitor = reading->visitor;
    struct op_definitions *definitions = resolver->definitions;
    for (size_t i = 0; visitor->process_mapping && i < definitions->process_mappings.count; i++) {
        const struct op_defined_pair *pair = &definitions->process_mappings.items[i];
        struct op_profile_mapping mapping =
            op_resolve_mapping(resolver, pair->process, pair->value);
        if (reading->profile->index->failed)
            return op_fail_memory(reading->error);
        visitor->process_mapping(visitor->context,
                                 OP_DEFINED(definitions->processes, pair->process)->def.key.pid,
                                 &mapping);
    }
    int status = op_samples_start(&reading->samples);
    for (size_t i = 0; !status && i < contents->frames.count; i++) {
        struct op_listed_frame *listed = &contents->frames.items[i];
        if (!holds_samples(listed))
            continue;
        struct op_frame *frame = &listed->frame;
        int unpacked = op_frame_unpack(frame, reading->zstd, &reading->plain);
        if (unpacked == -ENOMEM)
            return op_fail_memory(reading->error);
        status = unpacked ? 0 : op_samples_read(&reading->samples, frame);
        if (unpacked || frame->payload.failed)
            warn(reading, segment, "is damaged", listed->offset);
    }
    return status ? status : op_samples_finish(&reading->samples);
}

static int read_segment(struct reading *reading, const struct outline *segment,
                        struct op_contents *contents)
{
    int status = op_contents_wait(contents);
    if (status)
        return status == -ENOENT ? 0 : fail_on(reading, segment, status);
    const struct op_definitions *definitions = &reading->definitions;
    int64_t slices = load_definitions(reading, segment, contents);
    if (slices < 0)
        return op_fail_memory(reading->error);
    if (!definitions->has_run && !slices)
        return 0;
    struct boot *boot = definitions->has_run ? find_boot(reading, definitions->run.boot_id) : NULL;
    reading->resolver.history = boot ? boot->history : NULL;
    return op_resolver_start(&reading->resolver) ? op_fail_memory(reading->error)
                                                 : visit_segment(reading, segment, contents);
}

/* Orders the first wanted segment from `index` on, and returns its index or the segments' count. */
static size_t order_next(struct reading *reading, size_t index, struct op_contents *contents,
                         bool may_read_ahead)
{
    while (index < reading->segments.count && !reading->segments.items[index].wanted)
        index++;
    if (index < reading->segments.count) {
        const struct outline *segment = &reading->segments.items[index];
        struct op_contents_order order = {reading->folder, segment->name, segment->size,
                                          reading->visitor->since, reading->visitor->until};
        op_contents_load(contents, order, may_read_ahead && segment->size >= WORTH_A_THREAD);
    }
    return index;
}

static int read_wanted(struct reading *reading)
{
    const struct op_profile_visitor *visitor = reading->visitor;
    struct op_contents contents[2] = {0};
    int status = 0;
    size_t index = order_next(reading, 0, &contents[0], false);
    for (size_t turn = 0; !status && index < reading->segments.count; turn = !turn) {
        size_t next = order_next(reading, index + 1, &contents[!turn], true);
        status = read_segment(reading, &reading->segments.items[index], &contents[turn]);
        index = next;
        if (visitor->progress)
            visitor->progress(visitor->context, index, reading->segments.count);
    }
    op_contents_free(&contents[0]);
    op_contents_free(&contents[1]);
    return status;
}

static int outline_folder(struct reading *reading)
{
    struct op_segment_numbers numbers = {0};
    int status = op_segments_list(reading->folder, &numbers);
    if (status || (status = OP_ARRAY_RESERVE(&reading->segments, numbers.count)))
        status = op_fail(reading->error, status, "cannot read %s: %m", reading->path);
    struct op_profile_summary *summary = reading->summary;
    for (size_t i = 0; !status && i < numbers.count; i++) {
        struct outline *segment = &reading->segments.items[reading->segments.count++];
        *segment = (struct outline){.name = op_segment_name(numbers.items[i])};
        status = outline_segment(reading, segment);
        if (segment->last_time &&
            (!summary->last_time || segment->first_time < summary->first_time))
            summary->first_time = segment->first_time;
        summary->last_time = OP_MAX(summary->last_time, segment->last_time);
    }
    summary->segments = numbers.count;
    OP_ARRAY_FREE(&numbers);
    for (size_t i = 0; !status && i < reading->boots.count; i++)
        op_history_seal(reading->boots.items[i].history);
    return status;
}

int op_profile_read(struct op_profile *profile, const char *folder,
                    const struct op_profile_visitor *visitor, struct op_profile_summary *summary,
                    struct op_error *error)
{
    struct op_profile_summary unwanted;
    struct reading reading = {.profile = profile,
                              .visitor = visitor,
                              .summary = summary ? summary : &unwanted,
                              .path = folder,
                              .error = error};
    *reading.summary = (struct op_profile_summary){0};
    reading.resolver = (struct op_resolver){.profile = profile,
                                            .definitions = &reading.definitions,
                                            .leaves_only = visitor->leaves_only};
    reading.samples = (struct op_sample_reader){.visitor = visitor,
                                                .resolver = &reading.resolver,
                                                .counters = reading.summary->counters,
                                                .error = error};
    reading.folder = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (reading.folder < 0)
        return op_fail(error, -errno, "cannot read %s: %m", folder);
    reading.zstd = ZSTD_createDCtx();
    int status = reading.zstd ? outline_folder(&reading) : op_fail_memory(error);
    if (!status)
        status = read_wanted(&reading);
    if (!status && profile->index->failed)
        status = op_fail_memory(error);

    for (size_t i = 0; i < reading.boots.count; i++)
        op_history_destroy(reading.boots.items[i].history);
    OP_ARRAY_FREE(&reading.boots);
    OP_ARRAY_FREE(&reading.segments);
    op_samples_free(&reading.samples);
    op_resolver_free(&reading.resolver);
    op_definitions_free(&reading.definitions);
    op_buffer_free(&reading.file);
    op_buffer_free(&reading.plain);
    ZSTD_freeDCtx(reading.zstd);
    close(reading.folder);
    return status;
}
