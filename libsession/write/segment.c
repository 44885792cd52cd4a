#include "libsession/write/segment.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libsession/format/frame.h"
#include "libutil/io.h"

struct op_segment {
    int fd;
    struct op_segment_name name;
    uint64_t size;
    bool is_finished; /* nothing more may be written, as after a failure */
    ZSTD_CCtx *zstd;
    struct op_buffer packed;
    /* These are written when the segment is closed. */
    struct op_time_span span;
    struct op_buffer range_offsets, repeat_offsets, summary;
};

static void destroy(struct op_segment *segment)
{
    op_close(&segment->fd);
    ZSTD_freeCCtx(segment->zstd);
    op_buffer_free(&segment->packed);
    op_buffer_free(&segment->range_offsets);
    op_buffer_free(&segment->repeat_offsets);
    op_buffer_free(&segment->summary);
    free(segment);
}

static int write_packed(struct op_segment *segment, struct op_error *error)
{
    struct op_buffer *packed = &segment->packed;
    int status = packed->failed ? -ENOMEM : op_write_all(segment->fd, packed->data, packed->size);
    if (status) {
        /* A partly written frame would be reported as damage, so it is cut off if possible. */
        segment->is_finished = true;
        (void)!ftruncate(segment->fd, (off_t)segment->size);
        return op_fail(error, status, "cannot write segment %s: %m", segment->name.text);
    }
    segment->size += packed->size;
    op_buffer_clear(packed);
    return 0;
}

void op_segment_share(int folder, int fd)
{
    struct stat owner;
    if (fstat(folder, &owner))
        return;
    if (!fchown(fd, (uid_t)-1, owner.st_gid))
        fchmod(fd, 0600 | (owner.st_mode & 0040));
    (void)!fchown(fd, owner.st_uid, (gid_t)-1); /* only root may give a file away */
}

static int create_file(int folder, struct op_segment *segment)
{
    struct op_segment_names names = {0};
    int status = op_segments_list(folder, &names);
    uint64_t number = names.count ? names.items[names.count - 1].last : 0;
    OP_ARRAY_FREE(&names);
    if (status)
        return status;
    do {
        segment->name = op_segment_name(++number);
        segment->fd = openat(folder, segment->name.text,
                             O_WRONLY | O_APPEND | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    } while (segment->fd < 0 && errno == EEXIST);
    if (segment->fd < 0)
        return -errno;

    /* Readers test this lock to tell a frame that is being written from a file that was cut. */
    struct flock writing = {.l_type = F_WRLCK};
    fcntl(segment->fd, F_OFD_SETLK, &writing);
    op_segment_share(folder, segment->fd);
    return 0;
}

static int create_draft(int folder, struct op_segment *segment)
{
    segment->name = (struct op_segment_name){.text = OP_DRAFT_NAME};
    unlinkat(folder, OP_DRAFT_NAME, 0);
    segment->fd = openat(folder, OP_DRAFT_NAME, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (segment->fd < 0)
        return -errno;
    op_segment_share(folder, segment->fd);
    return 0;
}

static int create(int folder, bool is_draft, struct op_segment **result, struct op_error *error)
{
    struct op_segment *segment = calloc(1, sizeof *segment);
    if (!segment)
        return op_fail_memory(error);
    segment->fd = -1;
    segment->zstd = ZSTD_createCCtx();
    int status = !segment->zstd ? -ENOMEM
                 : is_draft     ? create_draft(folder, segment)
                                : create_file(folder, segment);
    if (status) {
        destroy(segment);
        return op_fail(error, status, "cannot create a segment: %m");
    }
    op_buffer_put(&segment->packed, OP_SEGMENT_MAGIC, 8);
    op_buffer_u32(&segment->packed, OP_FORMAT_VERSION);
    op_buffer_u32(&segment->packed, ~(uint32_t)OP_FORMAT_VERSION);
    if ((status = write_packed(segment, error))) {
        unlinkat(folder, segment->name.text, 0);
        destroy(segment);
        return status;
    }
    *result = segment;
    return 0;
}

int op_segment_create(int folder, struct op_segment **result, struct op_error *error)
{
    return create(folder, false, result, error);
}

int op_segment_create_draft(int folder, struct op_segment **result, struct op_error *error)
{
    return create(folder, true, result, error);
}

int op_segment_append(struct op_segment *segment, const struct op_buffer *frames,
                      struct op_error *error)
{
    struct op_cursor staged = op_cursor_over(frames->data, frames->size);
    segment->packed.failed |= frames->failed;
    for (struct op_frame frame; op_frame_unstage(&staged, &frame);) {
        if (frame.type == OP_FRAME_RANGES)
            op_buffer_uleb(&segment->range_offsets, segment->size + segment->packed.size);
        if (frame.type == OP_FRAME_REPEATS)
            op_buffer_uleb(&segment->repeat_offsets, segment->size + segment->packed.size);
        if (frame.type == OP_FRAME_SAMPLES)
            op_time_span_add_slice(&segment->span, &frame);
        if (frame.type == OP_FRAME_SUMMARY)
            op_buffer_put(&segment->summary, frame.payload.next, op_cursor_left(&frame.payload));
        else
            op_frame_pack(&segment->packed, &frame, segment->zstd);
    }
    return write_packed(segment, error);
}

int op_segment_sync(struct op_segment *segment, struct op_error *error)
{
    if (fdatasync(segment->fd))
        return op_fail(error, -errno, "cannot write segment %s: %m", segment->name.text);
    return 0;
}

uint64_t op_segment_size(const struct op_segment *segment)
{
    return segment->size;
}

bool op_segment_is_gone(const struct op_segment *segment)
{
    struct stat file;
    return !fstat(segment->fd, &file) && (!file.st_nlink || (uint64_t)file.st_size < segment->size);
}

static void pack(struct op_segment *segment, enum op_frame_type type,
                 const struct op_buffer *payload, ZSTD_CCtx *zstd)
{
    struct op_frame frame = {.type = type,
                             .version = OP_FORMAT_VERSION,
                             .payload = op_cursor_over(payload->data, payload->size)};
    segment->packed.failed |= payload->failed;
    op_frame_pack(&segment->packed, &frame, zstd);
}

static int write_summary_and_index(struct op_segment *segment, struct op_error *error)
{
    bool has_summary = segment->summary.size && segment->summary.size <= OP_FRAME_SIZE_LIMIT;
    if (has_summary)
        pack(segment, OP_FRAME_SUMMARY, &segment->summary, segment->zstd);
    struct op_buffer index = {0};
    op_buffer_u64(&index, segment->span.first);
    op_buffer_u64(&index, segment->span.last);
    op_frame_put_block(&index, &segment->range_offsets);
    op_frame_put_block(&index, &segment->repeat_offsets);
    op_buffer_uleb(&index, has_summary ? segment->size : 0);
    op_buffer_u64(&index, segment->size + segment->packed.size);
    pack(segment, OP_FRAME_INDEX, &index, NULL);
    op_buffer_free(&index);
    return write_packed(segment, error);
}

int op_segment_close(struct op_segment *segment, struct op_error *error)
{
    if (!segment)
        return 0;
    int status = segment->is_finished || op_segment_is_gone(segment)
                     ? 0
                     : write_summary_and_index(segment, error);
    destroy(segment);
    return status;
}

int op_segment_finish_draft(struct op_segment *segment, struct timespec written,
                            struct op_error *error)
{
    int status = write_summary_and_index(segment, error);
    segment->is_finished = true;
    if (!status &&
        (futimens(segment->fd, (struct timespec[]){written, written}) || fsync(segment->fd)))
        return op_fail(error, -errno, "cannot write segment %s: %m", segment->name.text);
    return status;
}
