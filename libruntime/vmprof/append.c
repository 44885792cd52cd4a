#include "libruntime/vmprof/append.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "libutil/io.h"

/* A VM's descriptor is often write-only or appending, and its position is not ours to move. */
static int reopen(int fd, int mode, struct op_error *error)
{
    struct stat file;
    if (fstat(fd, &file))
        return op_fail(error, -errno, "%m");
    if (!S_ISREG(file.st_mode))
        return op_fail(error, -EINVAL, "it is not a regular file");
    char link[40];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    int own = open(link, mode | O_CLOEXEC);
    return own < 0 ? op_fail(error, -errno, "%m") : own;
}

static int read_bytes(int fd, struct op_buffer *bytes, struct op_error *error)
{
    int own = reopen(fd, O_RDONLY, error);
    if (own < 0)
        return own;
    int status = op_read_all(own, OP_VMPROF_SIZE_LIMIT, bytes);
    close(own);
    return status ? op_fail(error, status, "%m") : 0;
}

int op_vmprof_load(int fd, struct op_vmprof *profile, struct op_error *error)
{
    struct op_buffer bytes = {0};
    *profile = (struct op_vmprof){0};
    int status = read_bytes(fd, &bytes, error);
    if (!status)
        status = op_vmprof_parse(&bytes, profile, error);
    op_buffer_free(&bytes);
    return status;
}

static int build_records(const struct op_vmprof_ids *addresses, op_vmprof_resolver *resolve,
                         void *context, struct op_buffer *records)
{
    struct op_buffer text = {0};
    int status = 0;
    for (size_t i = 0; i < addresses->count; i++) {
        struct op_vmprof_name name = {0};
        if ((status = resolve(context, addresses->items[i], &name)) < 0)
            break;
        op_buffer_clear(&text);
        if (name.function && *name.function)
            op_buffer_printf(&text, "n:%s", name.function);
        else
            op_buffer_printf(&text, "n:<native symbol 0x%" PRIx64 ">", addresses->items[i]);
        op_buffer_printf(&text, ":%" PRIu32 ":%s", name.line,
                         name.file && *name.file ? name.file : "-");
        op_buffer_u8(records, OP_VMPROF_NATIVE_NAME);
        op_buffer_u64(records, addresses->items[i]);
        op_buffer_u64(records, text.size);
        op_buffer_put(records, text.data, text.size);
        records->failed |= text.failed;
    }
    op_buffer_free(&text);
    return status < 0 ? status : 0;
}

static void zip(struct op_buffer *bytes)
{
    struct op_buffer zipped = {0};
    z_stream stream = {.next_in = bytes->data, .avail_in = (uInt)bytes->size};
    bool done = !bytes->failed && deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED,
                                               MAX_WBITS + 16, 8, Z_DEFAULT_STRATEGY) == Z_OK;
    if (done) {
        stream.avail_out = (uInt)deflateBound(&stream, bytes->size);
        done = (stream.next_out = op_buffer_room(&zipped, stream.avail_out)) &&
               deflate(&stream, Z_FINISH) == Z_STREAM_END;
        zipped.size = stream.total_out;
        deflateEnd(&stream);
    }
    zipped.failed |= !done;
    op_buffer_free(bytes);
    *bytes = zipped;
}

static int write_at(int fd, const uint8_t *bytes, size_t size, size_t offset)
{
    return lseek(fd, (off_t)offset, SEEK_SET) < 0 ? -errno : op_write_all(fd, bytes, size);
}

/* The file grows before anything is overwritten, since a full disk refuses just that step. */
static int replace_tail(int fd, size_t offset, const struct op_buffer *old,
                        const struct op_buffer *new)
{
    struct rlimit limit;
    if (!getrlimit(RLIMIT_FSIZE, &limit) && offset + new->size > limit.rlim_cur)
        return -EFBIG; /* a write would send our host program SIGXFSZ */
    size_t common = OP_MIN(old->size, new->size);
    int status = write_at(fd, new->data + common, new->size - common, offset + common);
    if (!status && ((status = write_at(fd, new->data, common, offset)) ||
                    (ftruncate(fd, (off_t)(offset + new->size)) && (status = -errno))))
        write_at(fd, old->data, common, offset);
    if (status)
        (void)!ftruncate(fd, (off_t)(offset + old->size));
    return status;
}

static int insert(int fd, const struct op_vmprof *profile, const struct op_buffer *records,
                  struct op_error *error)
{
    int flags = fcntl(fd, F_GETFL);
    if (flags < 0 || (flags & O_ACCMODE) == O_RDONLY)
        return op_fail(error, -EBADF, "it is not open for writing");
    int own = reopen(fd, O_WRONLY, error);
    if (own < 0)
        return own;
    const struct op_buffer *bytes = &profile->bytes;
    size_t kept = profile->gzipped ? 0 : profile->records_end;
    struct op_buffer old = {0}, new = {.failed = records->failed};
    op_buffer_put(&new, bytes->data + kept, profile->records_end - kept);
    op_buffer_put(&new, records->data, records->size);
    op_buffer_put(&new, bytes->data + profile->records_end, bytes->size - profile->records_end);
    int status = 0;
    if (profile->gzipped) {
        zip(&new);
        status = read_bytes(fd, &old, error);
    } else {
        op_buffer_put(&old, bytes->data + kept, bytes->size - kept);
    }
    bool was_at_end = lseek(fd, 0, SEEK_CUR) == (off_t)(kept + old.size);
    if (!status &&
        (status = old.failed || new.failed ? -ENOMEM : replace_tail(own, kept, &old, &new)))
        op_error_format(error, status, "cannot write: %m; the profile is as it was");
    if (!status && was_at_end)
        lseek(fd, 0, SEEK_END);
    op_buffer_free(&old);
    op_buffer_free(&new);
    close(own);
    return status;
}

int op_vmprof_append_symbols(int fd, op_vmprof_resolver *resolve, void *context,
                             struct op_vmprof_ids *unnamed_code, struct op_error *error)
{
    struct op_vmprof profile;
    struct op_vmprof_ids addresses = {0};
    struct op_buffer records = {0};
    int status = op_vmprof_load(fd, &profile, error);
    if (!status &&
        (op_vmprof_unnamed(&profile, OP_VMPROF_FRAME_NATIVE, &addresses) ||
         (unnamed_code && op_vmprof_unnamed(&profile, OP_VMPROF_FRAME_CODE, unnamed_code))))
        status = op_fail_memory(error);
    if (!status && (status = build_records(&addresses, resolve, context, &records)))
        op_error_format(error, status, "cannot look up its addresses: %m");
    if (!status && addresses.count)
        status = insert(fd, &profile, &records, error);
    int added = (int)addresses.count;
    op_buffer_free(&records);
    OP_ARRAY_FREE(&addresses);
    op_vmprof_free(&profile);
    return status ? status : added;
}
