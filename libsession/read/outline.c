#include "libsession/read/outline.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "libsession/format/summary.h"
#include "libsession/read/derived_file.h"
#include "libutil/clock.h"
#include "libutil/io.h"

#define INDEX_SUFFIX ".opidx"

enum {
    SMALL_FOLDER = 16 << 20,    /* bytes of segments that are read in a fraction of a second */
    SEGMENT_OVERHEAD = 16 << 10 /* bytes that take as long to read as a segment takes to open */
};

struct outliner {
    struct op_outline *outline;
    struct op_frame_file file;
    struct op_table indexed;  /* (identity, 0) -> its entry in the index */
    struct op_cursor entries; /* of the index */
    size_t index_place;       /* of the segment after which the index is named, plus one */
    bool index_lacks_some;
    struct op_table wanted_pids; /* the processes of the wanted segments so far */
    bool has_wanted, wants_every_pid;
};

int op_outline_fail(const struct op_outline *outline, const struct op_outlined_segment *segment,
                    int failure, struct op_error *error)
{
    if (failure == -ENOMEM)
        return op_fail_memory(error);
    if (failure == -ESTALE)
        return op_fail(error, failure, "%s was thinned while it was read; run the report again",
                       outline->path);
    if (segment->version <= OP_FORMAT_VERSION)
        return op_fail(error, failure, "cannot read %s/%s: %m", outline->path, segment->name.text);
    return op_fail(error, failure,
                   "%s/%s has format version %" PRIu32
                   ", and this release reads up to %d: upgrade " PACKAGE,
                   outline->path, segment->name.text, segment->version, OP_FORMAT_VERSION);
}

void op_outline_warn_of_failure(const struct op_outline *outline,
                                const struct op_profile_visitor *visitor,
                                const struct op_outlined_segment *segment, int failure)
{
    struct op_error warning;
    op_outline_fail(outline, segment, failure, &warning);
    op_error_format(&warning, 0, "%s; that segment is left out", warning.text);
    if (visitor->warning)
        visitor->warning(visitor->context, warning.text);
}

void op_outline_warn_of_damage(const struct op_outline *outline,
                               const struct op_profile_visitor *visitor,
                               const struct op_outlined_segment *segment, const char *what,
                               uint64_t offset)
{
    struct op_error warning;
    op_error_format(&warning, 0, "%s/%s %s at byte %" PRIu64 "; its intact frames were read",
                    outline->path, segment->name.text, what, offset);
    if (visitor->warning)
        visitor->warning(visitor->context, warning.text);
}

int op_outline_visit_ranges(const struct op_outline *outline,
                            const struct op_outlined_segment *segment, struct op_frame_file *file,
                            uint64_t from,
                            int (*visit)(void *context, const struct op_stored_range *range),
                            void *context)
{
    file->size = segment->size;
    file->fd = op_segment_open(outline->folder, &segment->name);
    if (file->fd == -ENOENT)
        return op_segment_was_replaced(outline->folder, &segment->name) ? -ESTALE : 0;
    int status =
        file->fd < 0 ? file->fd : op_reach_visit(segment->reach, file, from, visit, context);
    op_close(&file->fd);
    return status;
}

/* Decides whether to decode the segment. `summary` is NULL if it has none, or it was not read. */
static void decide(struct outliner *outliner, struct op_outlined_segment *segment,
                   const struct op_cursor *summary)
{
    const struct op_profile_visitor *visitor = outliner->outline->visitor;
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
    outliner->has_wanted = true;
    outliner->wants_every_pid |= !summary;
    struct op_cursor entries = summary ? *summary : op_cursor_over(NULL, 0);
    for (struct op_summary_entry entry; op_summary_next(&entries, &entry);) {
        if (entry.kind == OP_SUMMARY_PROCESS &&
            op_table_put(&outliner->wanted_pids, entry.pid, 0, 1))
            outliner->wants_every_pid = true;
    }
}

/* Returns whether a segment may have names for an earlier, wanted one. */
static bool may_name_wanted_samples(const struct outliner *outliner,
                                    const struct op_cursor *summary)
{
    if (!outliner->has_wanted || !summary || outliner->wants_every_pid)
        return outliner->has_wanted;
    struct op_cursor entries = *summary;
    for (struct op_summary_entry entry; op_summary_next(&entries, &entry);) {
        if (entry.kind == OP_SUMMARY_RANGES &&
            (!entry.pid || op_table_get(&outliner->wanted_pids, entry.pid, 0)))
            return true;
    }
    return false;
}

static int keep_reach(struct op_outline *outline, struct op_outlined_segment *segment,
                      struct op_reach_builder *builder, int status)
{
    struct op_buffer reach = {0};
    op_reach_finish(builder, &reach);
    if (!status && !reach.failed)
        segment->reach = (struct op_bytes){
            op_intern_bytes(&outline->reaches, reach.data, reach.size), reach.size};
    op_buffer_free(&reach);
    return status || segment->reach.data ? status : -ENOMEM;
}

/* Damage in a wanted segment is left for the second pass to report. */
static int find_reach(struct outliner *outliner, struct op_outlined_segment *segment,
                      struct op_cursor offsets)
{
    struct op_outline *outline = outliner->outline;
    struct op_reach_builder builder = {0};
    int status = 0;
    while (!status && op_cursor_left(&offsets)) {
        uint64_t offset = op_cursor_uleb(&offsets);
        struct op_frame frame;
        status = op_frame_file_read(&outliner->file, offset, OP_FRAME_RANGES, &frame)
                     ?: op_reach_add(&builder, &frame, offset);
        if (status != -EBADMSG)
            continue;
        if (!segment->wanted && outliner->has_wanted)
            op_outline_warn_of_damage(outline, outline->visitor, segment, "is damaged", offset);
        segment->is_indexable = false;
        status = 0;
    }
    return keep_reach(outline, segment, &builder, status);
}

/* Returns -EBADMSG if the segment does not end with an index frame. */
static int outline_closed(struct outliner *outliner, struct op_outlined_segment *segment)
{
    struct op_frame_file *file = &outliner->file;
    struct op_cursor tail;
    struct op_frame index, frame;
    int status =
        segment->size < 8 ? -EBADMSG : op_frame_file_bytes(file, segment->size - 8, 8, &tail);
    if (status || (status = op_frame_file_read(file, op_cursor_u64(&tail), OP_FRAME_INDEX, &index)))
        return status;
    segment->span.first = op_cursor_u64(&index.payload);
    segment->span.last = op_cursor_u64(&index.payload);
    struct op_cursor listed = op_frame_block(&index.payload);
    op_frame_block(&index.payload);
    uint64_t summary_offset = index.version > 1 ? op_cursor_uleb(&index.payload) : 0;
    struct op_buffer ranges = {0};
    op_buffer_put(&ranges, listed.next, op_cursor_left(&listed));

    /* A segment that ends before the time bounds is skipped whatever its summary says. */
    bool has_summary = summary_offset && segment->span.last >= outliner->outline->visitor->since &&
                       !op_frame_file_read(file, summary_offset, OP_FRAME_SUMMARY, &frame);
    const struct op_cursor *summary = has_summary ? &frame.payload : NULL;
    bool needs_reach =
        outliner->outline->writes_derived || may_name_wanted_samples(outliner, summary);
    decide(outliner, segment, summary);
    if (needs_reach)
        status = ranges.failed
                     ? -ENOMEM
                     : find_reach(outliner, segment, op_cursor_over(ranges.data, ranges.size));
    op_buffer_free(&ranges);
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

static int outline_from_frames(struct outliner *outliner, struct op_outlined_segment *segment)
{
    struct op_frame_file *file = &outliner->file;
    struct op_reach_builder builder = {0};
    struct op_cursor bytes;
    int status = op_frame_file_bytes(file, 0, segment->size, &bytes);
    const uint8_t *start = bytes.next;
    op_cursor_bytes(&bytes, OP_SEGMENT_HEADER_SIZE);
    bool needs_reach = outliner->outline->writes_derived || outliner->has_wanted;
    uint64_t intact_size = bytes.failed ? 0 : OP_SEGMENT_HEADER_SIZE;
    while (!status && op_cursor_left(&bytes)) {
        uint64_t offset = (uint64_t)(bytes.next - start);
        struct op_frame frame;
        enum op_frame_result result = op_frame_next(&bytes, &frame);
        if (result != OP_FRAME_TORN)
            intact_size = (uint64_t)(bytes.next - start);
        if (result != OP_FRAME_FOUND)
            continue;
        if (frame.type == OP_FRAME_RANGES && needs_reach)
            status = op_frame_file_unpack(file, &frame) ?: op_reach_add(&builder, &frame, offset);
        if (frame.type == OP_FRAME_SAMPLES && !(status = op_frame_file_unpack(file, &frame)))
            op_time_span_add_slice(&segment->span, &frame);
        if (status == -EBADMSG)
            status = 0;
    }
    /* A frame that its writer has not finished is no damage, so the second pass stops before it. */
    if (!status && is_being_written(file->fd, segment->size)) {
        segment->size = intact_size;
        segment->identity = 0;
        segment->is_indexable = false;
    }
    decide(outliner, segment, NULL);
    return keep_reach(outliner->outline, segment, &builder, status);
}

static void identify(struct op_outlined_segment *segment, const struct stat *file)
{
    uint64_t name = XXH3_64bits_withSeed(segment->name.text, strlen(segment->name.text),
                                         (uint64_t)file->st_mode);
    segment->size = (uint64_t)file->st_size;
    segment->identity = op_hash_pair(segment->size, op_nanoseconds(file->st_mtim), name) | 1;
}

static int outline_file(struct outliner *outliner, struct op_outlined_segment *segment)
{
    struct op_frame_file *file = &outliner->file;
    struct stat facts;
    struct op_cursor header;
    uint32_t version;
    int status = fstat(file->fd, &facts)
                     ? -EIO
                     : op_frame_file_bytes(file, 0, OP_SEGMENT_HEADER_SIZE, &header);
    if (status)
        return status;
    segment->version = op_segment_header_is_intact(&header, &version) ? version : 0;
    if (segment->version > OP_FORMAT_VERSION)
        return -ENOTSUP;
    identify(segment, &facts);
    file->size = segment->size;
    segment->is_indexable = true;
    status = outline_closed(outliner, segment);
    return status == -EBADMSG ? outline_from_frames(outliner, segment) : status;
}

/* Reads an entry of the index, after its identity. */
static void read_entry(struct op_cursor *entries, struct op_outlined_segment *segment)
{
    segment->span.first = op_cursor_u64(entries);
    segment->span.last = op_cursor_u64(entries);
    struct op_cursor reach = op_frame_block(entries);
    segment->reach = (struct op_bytes){reach.next, op_cursor_left(&reach)};
}

/* Finds the newest index, and notes where its entries are. Without one, it notes nothing. */
static void load_index(struct outliner *outliner)
{
    struct op_outline *outline = outliner->outline;
    for (size_t place = outline->segments.count; place && !outliner->index_place; place--) {
        struct op_derived_name name =
            op_derived_name(&outline->segments.items[place - 1].name, INDEX_SUFFIX);
        if (!op_derived_open(outline->folder, &name, O_RDONLY, &outline->index))
            outliner->index_place = place;
    }
    if (!outliner->index_place)
        return;
    struct op_frame frame;
    int status = op_frame_file_read(&outline->index, 0, OP_DERIVED_INDEX, &frame);
    op_close(&outline->index.fd);
    if (status || op_cursor_uleb(&frame.payload) != OP_DERIVED_VERSION)
        return;
    outliner->entries = frame.payload;
    for (struct op_cursor in = frame.payload; op_cursor_left(&in);) {
        uint64_t identity = op_cursor_u64(&in);
        const uint8_t *entry = in.next;
        read_entry(&in, &(struct op_outlined_segment){0});
        if (!in.failed)
            (void)op_table_put(&outliner->indexed, identity, 0, (uintptr_t)entry);
    }
}

/* A failure is passed over, because the next reader can do without an index too. */
static void save_index(const struct outliner *outliner)
{
    const struct op_outline *outline = outliner->outline;
    const struct op_outlined_segment *segments = outline->segments.items;
    struct op_buffer index = {0};
    op_buffer_uleb(&index, OP_DERIVED_VERSION);
    size_t newest = 0;
    for (size_t i = 0; i < outline->segments.count; i++) {
        if (!segments[i].is_indexable)
            continue;
        op_buffer_u64(&index, segments[i].identity);
        op_buffer_u64(&index, segments[i].span.first);
        op_buffer_u64(&index, segments[i].span.last);
        op_buffer_uleb(&index, segments[i].reach.size);
        op_buffer_put(&index, segments[i].reach.data, segments[i].reach.size);
        newest = i;
    }
    struct op_derived_writer writer;
    op_derived_start(&writer, outline->folder,
                     op_derived_name(&segments[newest].name, INDEX_SUFFIX), 0);
    op_derived_put(&writer, OP_DERIVED_INDEX, &index);
    op_buffer_free(&index);
    size_t old = outliner->index_place;
    if (!op_derived_finish(&writer) && old && old - 1 != newest)
        unlinkat(outline->folder, op_derived_name(&segments[old - 1].name, INDEX_SUFFIX).text, 0);
}

static bool outline_from_index(struct outliner *outliner, struct op_outlined_segment *segment)
{
    struct op_cursor entry = outliner->entries;
    entry.next = op_table_get_pointer(&outliner->indexed, segment->identity, 0);
    if (!entry.next || !segment->identity)
        return false;
    read_entry(&entry, segment);
    segment->is_indexable = true;
    decide(outliner, segment, NULL);
    return true;
}

/* Decides whether derived files pay, which they do not in a folder that is read at once anyway. */
static void weigh_folder(struct op_outline *outline)
{
    const struct op_profile_visitor *visitor = outline->visitor;
    if (visitor->method.derived == OP_DERIVED_IGNORE || visitor->wants_segment)
        return;
    uint64_t bytes = 0;
    for (size_t i = 0; i < outline->segments.count; i++) {
        struct op_outlined_segment *segment = &outline->segments.items[i];
        struct stat file;
        if (!fstatat(outline->folder, segment->name.text, &file, 0))
            identify(segment, &file);
        bytes += segment->size + SEGMENT_OVERHEAD;
    }
    outline->uses_derived =
        outline->segments.count && (bytes >= SMALL_FOLDER || visitor->method.is_eager);
    outline->writes_derived = outline->uses_derived &&
                              visitor->method.derived == OP_DERIVED_UPDATE &&
                              op_derived_may_write(outline->folder);
}

static int outline_segments(struct outliner *outliner, struct op_error *error)
{
    struct op_outline *outline = outliner->outline;
    size_t failures = 0;
    for (size_t i = 0; i < outline->segments.count; i++) {
        struct op_outlined_segment *segment = &outline->segments.items[i];
        if (outline_from_index(outliner, segment))
            continue;
        int *fd = &outliner->file.fd;
        *fd = op_segment_open(outline->folder, &segment->name);
        if (*fd == -ENOENT && !op_segment_was_replaced(outline->folder, &segment->name))
            continue; /* Retention has just deleted it. */
        segment->failure = *fd == -ENOENT ? -ESTALE
                           : *fd < 0      ? *fd
                                          : outline_file(outliner, segment);
        op_close(fd);
        segment->wanted &= !segment->failure;
        segment->is_indexable &= !segment->failure;
        outliner->index_lacks_some |= segment->is_indexable;
        failures += segment->failure != 0;
        if (segment->failure == -ENOMEM || segment->failure == -ESTALE ||
            failures == outline->segments.count)
            return op_outline_fail(outline, segment, segment->failure, error);
    }
    return 0;
}

static int list_segments(struct op_outline *outline, struct op_error *error)
{
    struct op_segment_names names = {0};
    int status = op_segments_list(outline->folder, &names);
    if (!status)
        status = OP_ARRAY_RESERVE(&outline->segments, names.count);
    for (size_t i = 0; !status && i < names.count; i++)
        outline->segments.items[outline->segments.count++] =
            (struct op_outlined_segment){.name = names.items[i]};
    OP_ARRAY_FREE(&names);
    return status ? op_fail(error, status, "cannot read %s: %m", outline->path) : 0;
}

int op_outline_folder(struct op_outline *outline, struct op_error *error)
{
    int status = list_segments(outline, error);
    if (status)
        return status;
    struct outliner outliner = {.outline = outline};
    weigh_folder(outline);
    if (outline->uses_derived)
        load_index(&outliner);
    status = outline_segments(&outliner, error);
    if (!status && outline->writes_derived && outliner.index_lacks_some)
        save_index(&outliner);
    op_table_free(&outliner.indexed);
    op_table_free(&outliner.wanted_pids);
    op_frame_file_free(&outliner.file);

    /* A segment repeats the blocks that are still allocated, so the last one has the whole heap. */
    bool has_later = false;
    bool needs_one = outline->visitor->live_heap && !op_follows_heap_over_time(outline->visitor);
    for (size_t i = outline->segments.count; needs_one && i--;) {
        struct op_outlined_segment *segment = &outline->segments.items[i];
        segment->wanted &= !has_later;
        has_later |= segment->wanted && segment->span.last;
    }
    return status;
}

void op_outline_free(struct op_outline *outline)
{
    OP_ARRAY_FREE(&outline->segments);
    op_frame_file_free(&outline->index);
    op_intern_free(&outline->reaches);
}
