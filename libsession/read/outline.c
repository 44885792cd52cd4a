#include "libsession/read/outline.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>

#include "libsession/format/summary.h"
#include "libsession/read/catalog.h"
#include "libutil/io.h"

enum {
    USUAL_FRAME_SIZE = 512 /* bytes; most ranges frames are shorter, and take only one read */
};

static int describe_failure(const struct op_outline *outline,
                            const struct op_outlined_segment *segment, struct op_error *error)
{
    if (segment->version <= OP_FORMAT_VERSION)
        return op_fail(error, segment->failure, "cannot read %s/%s: %m", outline->path,
                       segment->name.text);
    return op_fail(error, segment->failure,
                   "%s/%s has format version %" PRIu32
                   ", and this release reads up to %d: upgrade " PACKAGE,
                   outline->path, segment->name.text, segment->version, OP_FORMAT_VERSION);
}

void op_outline_warn_of_failure(const struct op_outline *outline,
                                const struct op_outlined_segment *segment)
{
    struct op_error warning;
    describe_failure(outline, segment, &warning);
    op_error_format(&warning, 0, "%s; that segment is left out", warning.text);
    if (outline->visitor->warning)
        outline->visitor->warning(outline->visitor->context, warning.text);
}

void op_outline_warn_of_damage(const struct op_outline *outline,
                               const struct op_outlined_segment *segment, const char *what,
                               uint64_t offset)
{
    struct op_error warning;
    op_error_format(&warning, 0, "%s/%s %s at byte %" PRIu64 "; its intact frames were read",
                    outline->path, segment->name.text, what, offset);
    if (outline->visitor->warning)
        outline->visitor->warning(outline->visitor->context, warning.text);
}

/* The cursor is valid until the next call. */
static int read_part(struct op_outline *outline, int fd, uint64_t offset, uint64_t size,
                     struct op_cursor *part)
{
    op_buffer_clear(&outline->file);
    uint8_t *room = op_buffer_room(&outline->file, size);
    ssize_t got = room ? op_pread_all(fd, room, size, offset) : -ENOMEM;
    *part = op_cursor_over(room, got < 0 ? 0 : (size_t)got);
    return got < 0 ? (int)got : 0;
}

/* Returns -EBADMSG if no intact frame of this type is there. */
static int read_frame_at(struct op_outline *outline, int fd,
                         const struct op_outlined_segment *segment, uint64_t offset,
                         enum op_frame_type type, struct op_frame *frame)
{
    struct op_cursor part;
    int status =
        offset < segment->size ? read_part(outline, fd, offset, USUAL_FRAME_SIZE, &part) : -EBADMSG;
    size_t size = status ? 0 : op_frame_stored_size(part);
    if (size > USUAL_FRAME_SIZE)
        status = read_part(outline, fd, offset, OP_MIN(size, segment->size), &part);
    if (!status && (op_frame_next(&part, frame) != OP_FRAME_FOUND || frame->type != type))
        status = -EBADMSG;
    return status;
}

struct op_range_history *op_outline_history(const struct op_outline *outline, const char *boot_id)
{
    return op_table_get_pointer(&outline->histories, (uintptr_t)boot_id, 0);
}

static int load_ranges(struct op_outline *outline, struct op_frame *frame)
{
    int status = op_frame_unpack(frame, outline->zstd, &outline->plain);
    if (status)
        return status;
    const char *boot_id = op_catalog_text(outline->profile, op_cursor_string(&frame->payload));
    struct op_range_history *history = op_outline_history(outline, boot_id);
    if (!history && (history = op_history_create(&outline->profile->index->strings)) &&
        op_table_put(&outline->histories, (uintptr_t)boot_id, 0, (uintptr_t)history)) {
        op_history_destroy(history);
        return -ENOMEM;
    }
    return history ? op_history_load(history, frame) : -ENOMEM;
}

/* Decides whether to decode the segment. `summary` is NULL if it has none. */
static void decide(struct op_outline *outline, struct op_outlined_segment *segment,
                   const struct op_cursor *summary)
{
    const struct op_profile_visitor *visitor = outline->visitor;
    if (!segment->span.last) {
        /* A segment without samples costs little, and may have damage to report. */
        segment->wanted = true;
        return;
    }
    segment->wanted =
        segment->span.last >= visitor->since &&
        (!visitor->until || segment->span.first < visitor->until) &&
        (!summary || !visitor->wants_segment || visitor->wants_segment(visitor->context, *summary));
    if (!segment->wanted)
        return;
    outline->has_wanted = true;
    outline->wants_every_pid |= !summary;
    struct op_cursor entries = summary ? *summary : op_cursor_over(NULL, 0);
    for (struct op_summary_entry entry; op_summary_next(&entries, &entry);) {
        if (entry.kind == OP_SUMMARY_PROCESS &&
            op_table_put(&outline->wanted_pids, entry.pid, 0, 1))
            outline->wants_every_pid = true;
    }
}

/* Returns whether a segment that is skipped may have names for an earlier, wanted one. */
static bool may_name_wanted_samples(const struct op_outline *outline,
                                    const struct op_cursor *summary)
{
    if (!outline->has_wanted || !summary || outline->wants_every_pid)
        return outline->has_wanted;
    struct op_cursor entries = *summary;
    for (struct op_summary_entry entry; op_summary_next(&entries, &entry);) {
        if (entry.kind == OP_SUMMARY_RANGES &&
            (!entry.pid || op_table_get(&outline->wanted_pids, entry.pid, 0)))
            return true;
    }
    return false;
}

/* Damage in a wanted segment is left for the second pass to report. */
static int load_listed(struct op_outline *outline, int fd,
                       const struct op_outlined_segment *segment, struct op_cursor offsets,
                       enum op_frame_type type)
{
    while (op_cursor_left(&offsets)) {
        uint64_t offset = op_cursor_uleb(&offsets);
        struct op_frame frame;
        int status = read_frame_at(outline, fd, segment, offset, type, &frame);
        if (!status)
            status = load_ranges(outline, &frame);
        if (status && status != -EBADMSG)
            return status;
        if (status && !segment->wanted)
            op_outline_warn_of_damage(outline, segment, "is damaged", offset);
    }
    return 0;
}

/* Returns -EBADMSG if the segment has no index. */
static int outline_from_index(struct op_outline *outline, int fd,
                              struct op_outlined_segment *segment)
{
    struct op_cursor tail;
    struct op_frame index, frame;
    int status = segment->size < 8 ? -EBADMSG : read_part(outline, fd, segment->size - 8, 8, &tail);
    if (status || (status = read_frame_at(outline, fd, segment, op_cursor_u64(&tail),
                                          OP_FRAME_INDEX, &index)))
        return status;
    struct op_buffer index_bytes = outline->file; /* The cursors below point into it. */
    outline->file = (struct op_buffer){0};
    segment->span.first = op_cursor_u64(&index.payload);
    segment->span.last = op_cursor_u64(&index.payload);
    struct op_cursor ranges = op_frame_block(&index.payload);
    struct op_cursor repeats = op_frame_block(&index.payload);
    uint64_t summary_offset = index.version > 1 ? op_cursor_uleb(&index.payload) : 0;

    /* A segment that ends before the time bounds is skipped whatever its summary says. */
    bool has_summary =
        summary_offset && segment->span.last >= outline->visitor->since &&
        !read_frame_at(outline, fd, segment, summary_offset, OP_FRAME_SUMMARY, &frame) &&
        !op_frame_unpack(&frame, outline->zstd, &outline->plain);
    const struct op_cursor *summary = has_summary ? &frame.payload : NULL;
    decide(outline, segment, summary);
    bool is_needed = segment->wanted && (segment->span.last || !outline->visitor->since);
    if (is_needed || may_name_wanted_samples(outline, summary))
        status = load_listed(outline, fd, segment, ranges, OP_FRAME_RANGES);
    if (!status && segment->wanted)
        status = load_listed(outline, fd, segment, repeats, OP_FRAME_REPEATS);
    op_buffer_free(&index_bytes);
    return status;
}

/* The writer may also have closed the file since its size was taken. */
static bool is_being_written(int fd, uint64_t size)
{
    struct flock lock = {.l_type = F_RDLCK};
    struct stat now;
    return (!fcntl(fd, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK) ||
           (!fstat(fd, &now) && (uint64_t)now.st_size != size);
}

static int outline_from_frames(struct op_outline *outline, int fd,
                               struct op_outlined_segment *segment)
{
    struct op_cursor file;
    int status = read_part(outline, fd, 0, segment->size, &file);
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
            status = load_ranges(outline, &frame);
        if (frame.type == OP_FRAME_SAMPLES &&
            !(status = op_frame_unpack(&frame, outline->zstd, &outline->plain)))
            op_time_span_add_slice(&segment->span, &frame);
        if (status == -EBADMSG)
            status = 0;
    }
    /* A frame that its writer has not finished is no damage, so the second pass stops before it. */
    if (!status && is_being_written(fd, segment->size))
        segment->size = file.failed ? 0 : (uint64_t)(intact_end - outline->file.data);
    decide(outline, segment, NULL);
    return status;
}

static int outline_file(struct op_outline *outline, int fd, struct op_outlined_segment *segment)
{
    struct stat file;
    struct op_cursor header;
    uint32_t version;
    int status =
        fstat(fd, &file) ? -EIO : read_part(outline, fd, 0, OP_SEGMENT_HEADER_SIZE, &header);
    if (status)
        return status;
    segment->version = op_segment_header_is_intact(&header, &version) ? version : 0;
    if (segment->version > OP_FORMAT_VERSION)
        return -ENOTSUP;
    segment->size = (uint64_t)file.st_size;
    status = outline_from_index(outline, fd, segment);
    return status == -EBADMSG ? outline_from_frames(outline, fd, segment) : status;
}

static int outline_segments(struct op_outline *outline, const struct op_segment_names *names,
                            struct op_error *error)
{
    if (OP_ARRAY_RESERVE(&outline->segments, names->count))
        return op_fail_memory(error);
    size_t failures = 0;
    for (size_t i = 0; i < names->count; i++) {
        struct op_outlined_segment *segment = &outline->segments.items[outline->segments.count++];
        *segment = (struct op_outlined_segment){.name = names->items[i]};
        int fd = op_segment_open(outline->folder, &segment->name);
        if (fd == -ENOENT)
            continue; /* Retention has just deleted it. */
        segment->failure = fd < 0 ? fd : outline_file(outline, fd, segment);
        op_close(&fd);
        segment->wanted &= !segment->failure;
        failures += segment->failure != 0;
        if (segment->failure == -ENOMEM || failures == names->count)
            return describe_failure(outline, segment, error);
    }
    return 0;
}

int op_outline_folder(struct op_outline *outline, struct op_error *error)
{
    struct op_segment_names names = {0};
    outline->folder = open(outline->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int status = outline->folder < 0 ? -errno : op_segments_list(outline->folder, &names);
    if (status)
        status = op_fail(error, status, "cannot read %s: %m", outline->path);
    else if (!(outline->zstd = ZSTD_createDCtx()))
        status = op_fail_memory(error);
    else
        status = outline_segments(outline, &names, error);
    OP_ARRAY_FREE(&names);
    if (status)
        return status;

    /* A segment repeats the blocks that are still allocated, so the last one has the whole heap. */
    bool has_later = false;
    for (size_t i = outline->segments.count; outline->visitor->live_heap && i--;) {
        struct op_outlined_segment *segment = &outline->segments.items[i];
        segment->wanted &= !has_later;
        has_later |= segment->wanted && segment->span.last;
    }
    size_t position = 0;
    for (struct op_range_history *history;
         (history = op_table_next_pointer(&outline->histories, &position));)
        op_history_seal(history);
    return 0;
}

void op_outline_free(struct op_outline *outline)
{
    size_t position = 0;
    for (struct op_range_history *history;
         (history = op_table_next_pointer(&outline->histories, &position));)
        op_history_destroy(history);
    op_table_free(&outline->histories);
    op_table_free(&outline->wanted_pids);
    OP_ARRAY_FREE(&outline->segments);
    op_buffer_free(&outline->file);
    op_buffer_free(&outline->plain);
    ZSTD_freeDCtx(outline->zstd);
    op_close(&outline->folder);
}
