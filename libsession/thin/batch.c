#include "libsession/thin/batch.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libsession/read/catalog.h"
#include "libsession/thin/minute.h"
#include "libsession/write/segment.h"
#include "libutil/clock.h"

/* No segment is added once the joined tables take this much memory. */
#define TABLE_LIMIT (56 << 20)
/* Changes are gathered for this long before and after the slices, to cover their whole minutes. */
#define MARGIN (120 * OP_SECOND)
/* Segments that do not say who recorded them are from one recorder if they are this close. */
#define SEAM_LIMIT (OP_SECOND / 10)

struct batch {
    const struct op_batch_request *request;
    struct op_error *error;
    struct op_thin_source source;
    struct op_joined joined;
    struct op_changes changes;
    struct op_minute minute;
    struct op_buffer frames;
    struct op_segment *draft;

    /* Of the sources so far. */
    OP_ARRAY(struct stat) files;
    uint32_t run;
    uint64_t recorder, start, end;
    bool has_slices, has_heap;
};

int op_batch_open(int folder, const struct op_segment_name *name)
{
    int fd = openat(folder, name->text, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    if (fd < 0)
        return errno == ELOOP || errno == EACCES ? -EPERM : -errno;
    struct stat file, owner;
    if (!fstat(fd, &file) && !fstat(folder, &owner) && S_ISREG(file.st_mode) &&
        (file.st_uid == owner.st_uid || file.st_nlink == 1))
        return fd;
    close(fd);
    return -EPERM;
}

static int load_source(struct batch *batch, const struct op_segment_name *name, struct stat *file)
{
    int fd = op_batch_open(batch->request->folder, name);
    if (fd < 0)
        return fd == -ENOENT ? -ECANCELED : fd;
    int status = fstat(fd, file) ? -EIO : op_source_load(&batch->source, fd);
    close(fd);
    return status;
}

/*
 * A segment's ranges name all of its samples, so those of two recorders must stay apart. So must
 * segments with a heap, because each states its own.
 */
static bool can_join(struct batch *batch)
{
    const struct op_thin_source *source = &batch->source;
    if (!batch->joined.encoder || !source->definitions.has_run)
        return true;
    if (op_catalog_run(source->texts, &source->definitions.run) != batch->run ||
        source->recorder != batch->recorder || batch->has_heap || source->carries_heap ||
        !op_joined_agrees_with(&batch->joined, source) ||
        op_joined_bytes(&batch->joined) > TABLE_LIMIT ||
        op_segment_size(batch->draft) > batch->request->size_limit)
        return false;
    if (!batch->has_slices || !source->slices.count)
        return batch->recorder;
    return source->start >= batch->start &&
           source->end - batch->start <= batch->request->span_limit &&
           source->end + MARGIN <= batch->changes.last &&
           (batch->recorder || source->start <= batch->end + SEAM_LIMIT);
}

static int gather_changes(struct batch *batch)
{
    const struct op_batch_request *request = batch->request;
    const struct op_thin_source *source = &batch->source;
    batch->changes = (struct op_changes){.boot_id = source->definitions.run.boot_id,
                                         .first = source->start - OP_MIN(source->start, MARGIN),
                                         .last = source->end + request->span_limit + MARGIN};
    for (size_t i = 0; i < request->count && !*request->stop; i++) {
        int fd = op_batch_open(request->folder, &request->names[i]);
        if (fd == -EPERM || fd == -ENOENT)
            continue;
        if (fd < 0)
            return fd;
        int status = op_changes_gather(&batch->changes, fd, i < request->candidates, source->zstd);
        close(fd);
        if (status)
            return status;
    }
    return *request->stop ? -ECANCELED : op_changes_seal(&batch->changes);
}

static int begin_run(struct batch *batch)
{
    const struct op_thin_source *source = &batch->source;
    batch->run = op_catalog_run(source->texts, &source->definitions.run);
    batch->recorder = source->recorder;
    batch->joined.encoder = op_encoder_create(&source->definitions.run, source->wall_offset);
    if (batch->joined.encoder && batch->recorder)
        op_names_recorder(op_encoder_names(batch->joined.encoder), batch->recorder);
    return batch->joined.encoder && !source->texts->index->failed ? 0 : -ENOMEM;
}

static int add_source(struct batch *batch)
{
    struct op_thin_source *source = &batch->source;
    if (!source->definitions.has_run)
        return 0;
    int status = batch->joined.encoder ? 0 : begin_run(batch);
    if (!status && source->slices.count && !batch->has_slices) {
        batch->has_slices = true;
        batch->start = source->start;
        status = gather_changes(batch);
    }
    batch->end = OP_MAX(batch->end, source->end);
    batch->has_heap |= source->has_heap;
    if (status || (status = op_joined_add(&batch->joined, source)))
        return status;
    status = op_minute_begin_source(&batch->minute);
    for (size_t i = 0; !status && i < source->slices.count; i++) {
        if (*batch->request->stop)
            return -ECANCELED;
        if (!(status = op_source_decode_slice(source, i)))
            status = op_minute_add_slice(&batch->minute);
    }
    return status;
}

static int write_frames(struct batch *batch)
{
    int status = op_segment_append(batch->draft, &batch->frames, batch->error);
    op_buffer_clear(&batch->frames);
    return status;
}

static int take_candidates(struct batch *batch, struct op_batch_result *result)
{
    const struct op_batch_request *request = batch->request;
    for (; result->taken < request->candidates; result->taken++) {
        const struct op_segment_name *name = &request->names[result->taken];
        struct stat file;
        int status = load_source(batch, name, &file);
        if (status == -EBADMSG || status == -ENOTSUP || status == -EFBIG || status == -EPERM) {
            result->refusal = status;
            return 0;
        }
        if (!status && !can_join(batch))
            return 0;
        if (status || (status = OP_ARRAY_APPEND(&batch->files, file)) ||
            (status = add_source(batch)))
            return op_fail(batch->error, status, "cannot read segment %s: %m", name->text);
        if ((status = write_frames(batch)))
            return status;
    }
    return 0;
}

/* Samples that retention or a user has deleted meanwhile must not come back. */
static bool are_sources_unchanged(const struct batch *batch)
{
    for (size_t i = 0; i < batch->files.count; i++) {
        const struct stat *read = &batch->files.items[i];
        struct stat now;
        if (fstatat(batch->request->folder, batch->request->names[i].text, &now, 0) ||
            now.st_ino != read->st_ino || now.st_size != read->st_size ||
            op_nanoseconds(now.st_mtim) != op_nanoseconds(read->st_mtim))
            return false;
    }
    return true;
}

static int publish(struct batch *batch)
{
    const struct op_batch_request *request = batch->request;
    size_t last = batch->files.count - 1;
    struct op_encoder *encoder = batch->joined.encoder;
    if (encoder &&
        (op_minute_end(&batch->minute) || op_encoder_end_slice(encoder, 0, 0, &batch->frames)))
        return op_fail_memory(batch->error);
    int status = write_frames(batch);
    /* --max-age goes by the time of the last write, so that stays as it was. */
    if (status || (status = op_segment_finish_draft(batch->draft, batch->files.items[last].st_mtim,
                                                    batch->error)))
        return status;
    if (!are_sources_unchanged(batch))
        return -ECANCELED;
    struct op_segment_name name =
        op_thinned_segment_name(request->names[0].first, request->names[last].last);
    if (renameat(request->folder, OP_DRAFT_NAME, request->folder, name.text))
        return op_fail(batch->error, -errno, "cannot create segment %s: %m", name.text);
    return 0;
}

int op_batch_thin(const struct op_batch_request *request, struct op_batch_result *result,
                  struct op_error *error)
{
    *result = (struct op_batch_result){0};
    struct batch batch = {
        request, error,
        .source = {.texts = op_profile_create(OP_KEEP_SYMBOLS), .zstd = ZSTD_createDCtx()}};
    batch.minute =
        (struct op_minute){&batch.source, &batch.joined, &batch.changes, .frames = &batch.frames};
    int status = batch.source.texts && batch.source.zstd
                     ? op_segment_create_draft(request->folder, &batch.draft, error)
                     : op_fail_memory(error);
    if (!status)
        status = take_candidates(&batch, result);
    bool has_recorded = false;
    for (size_t i = 0; i < result->taken; i++)
        has_recorded |= !request->names[i].thinned;
    if (!status && has_recorded)
        result->published = !(status = publish(&batch));
    if (!result->published)
        unlinkat(request->folder, OP_DRAFT_NAME, 0);

    op_segment_close(batch.draft, NULL);
    OP_ARRAY_FREE(&batch.files);
    op_buffer_free(&batch.frames);
    op_minute_free(&batch.minute);
    op_changes_free(&batch.changes);
    op_encoder_destroy(batch.joined.encoder);
    op_joined_free(&batch.joined);
    op_source_free(&batch.source);
    ZSTD_freeDCtx(batch.source.zstd);
    op_profile_destroy(batch.source.texts);
    return status;
}
