#include "libsession/read/derived_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libsession/write/segment.h"
#include "libutil/io.h"

struct op_derived_name op_derived_name(const struct op_segment_name *segment, const char *suffix)
{
    struct op_derived_name name;
    snprintf(name.text, sizeof name.text, "%.*s%s", (int)strcspn(segment->text, "."), segment->text,
             suffix);
    return name;
}

bool op_derived_may_write(int folder)
{
    struct stat facts;
    /* This call changes nothing, and returns the user with whose rights the thread opens files. */
    uid_t user = (uid_t)setfsuid((uid_t)-1);
    return !fstat(folder, &facts) && facts.st_uid == user && (facts.st_mode & 0222) == S_IWUSR &&
           !faccessat(folder, ".", W_OK, AT_EACCESS);
}

int op_derived_open(int folder, const struct op_derived_name *name, int access,
                    struct op_frame_file *file)
{
    file->fd = openat(folder, name->text, access | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file->fd < 0)
        return -errno;
    struct stat facts;
    if (fstat(file->fd, &facts) || !S_ISREG(facts.st_mode)) {
        op_close(&file->fd);
        return -EINVAL;
    }
    file->size = (uint64_t)facts.st_size;
    return 0;
}

/* Returns the frame's size, or a negative errno. */
static int64_t write_frame(int fd, uint64_t offset, uint32_t type, const struct op_buffer *payload,
                           ZSTD_CCtx *zstd)
{
    if (payload->failed || payload->size > OP_FRAME_SIZE_LIMIT)
        return payload->failed ? -ENOMEM : -EFBIG;
    struct op_frame frame = {.type = type,
                             .version = OP_FORMAT_VERSION,
                             .payload = op_cursor_over(payload->data, payload->size)};
    struct op_buffer packed = {0};
    op_frame_pack(&packed, &frame, zstd);
    int status = packed.failed ? -ENOMEM
                 : lseek(fd, (off_t)offset, SEEK_SET) < 0
                     ? -errno
                     : op_write_all(fd, packed.data, packed.size);
    int64_t size = (int64_t)packed.size;
    op_buffer_free(&packed);
    return status ? status : size;
}

int op_derived_overwrite(int fd, uint64_t offset, uint32_t type, const struct op_buffer *payload)
{
    int64_t size = write_frame(fd, offset, type, payload, NULL);
    return size < 0 ? (int)size : 0;
}

static bool is_still_named(int folder, const char *name, int fd)
{
    struct stat named, held;
    return !fstatat(folder, name, &named, AT_SYMLINK_NOFOLLOW) && !fstat(fd, &held) &&
           named.st_ino == held.st_ino;
}

/* Only who holds the lock on the file that has the draft's name may rename or delete that name. */
static int lock_draft(int folder, const char *name, int flags)
{
    int fd = openat(folder, name, flags | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
    if (fd < 0)
        return -errno;
    if (!flock(fd, LOCK_EX | LOCK_NB) && is_still_named(folder, name, fd))
        return fd;
    close(fd);
    return -EWOULDBLOCK;
}

static int create_draft(int folder, const char *name)
{
    /* A draft that nobody has locked was left by a writer that was killed. */
    int left = lock_draft(folder, name, O_RDONLY);
    if (left >= 0)
        unlinkat(folder, name, 0);
    op_close(&left);
    int fd = lock_draft(folder, name, O_WRONLY | O_CREAT | O_EXCL);
    return fd == -EEXIST ? -EWOULDBLOCK : fd;
}

int op_derived_start(struct op_derived_writer *writer, int folder, struct op_derived_name name,
                     uint64_t skipped)
{
    *writer = (struct op_derived_writer){.folder = folder, .name = name, .size = skipped};
    snprintf(writer->draft.text, sizeof writer->draft.text, "%.70s.new", name.text);
    writer->fd = create_draft(folder, writer->draft.text);
    if (writer->fd < 0)
        return writer->status = writer->fd;
    op_segment_share(folder, writer->fd);
    writer->zstd = ZSTD_createCCtx();
    return writer->status = writer->zstd ? 0 : -ENOMEM;
}

uint64_t op_derived_put(struct op_derived_writer *writer, uint32_t type,
                        const struct op_buffer *payload)
{
    uint64_t offset = writer->size;
    int64_t size =
        writer->status ? 0 : write_frame(writer->fd, offset, type, payload, writer->zstd);
    if (size < 0)
        writer->status = (int)size;
    else
        writer->size += (uint64_t)size;
    return offset;
}

int op_derived_finish(struct op_derived_writer *writer)
{
    if (!writer->status &&
        renameat(writer->folder, writer->draft.text, writer->folder, writer->name.text))
        writer->status = -errno;
    if (writer->status && writer->fd >= 0)
        unlinkat(writer->folder, writer->draft.text, 0);
    op_close(&writer->fd);
    ZSTD_freeCCtx(writer->zstd);
    writer->zstd = NULL;
    return writer->status;
}
