#include "libutil/io.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

int op_write_all(int fd, const void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = TEMP_FAILURE_RETRY(write(fd, (const char *)bytes + done, size - done));
        if (written <= 0)
            return written ? -errno : -EIO;
        done += (size_t)written;
    }
    return 0;
}

ssize_t op_pread_all(int fd, void *bytes, size_t size, uint64_t offset)
{
    size_t done = 0;
    while (done < size) {
        ssize_t got = TEMP_FAILURE_RETRY(
            pread(fd, (char *)bytes + done, size - done, (off_t)(offset + done)));
        if (got < 0)
            return -errno;
        if (!got)
            break;
        done += (size_t)got;
    }
    return (ssize_t)done;
}

int op_read_all(int fd, size_t limit, struct op_buffer *content)
{
    for (size_t start = content->size; content->size - start <= limit;) {
        uint8_t *room = op_buffer_room(content, 4096);
        if (!room)
            return -ENOMEM;
        ssize_t got = TEMP_FAILURE_RETRY(read(fd, room, content->capacity - content->size));
        if (got <= 0)
            return got ? -errno : 0;
        content->size += (size_t)got;
    }
    return -EFBIG;
}

int op_read_file(int directory, const char *path, size_t limit, struct op_buffer *content)
{
    op_buffer_clear(content);
    int fd = openat(directory, path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (fd < 0)
        return -errno;
    int status = op_read_all(fd, limit, content);
    close(fd);
    return status;
}

DIR *op_open_listing(int directory, const char *path)
{
    int fd = openat(directory, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (!listing)
        op_close(&fd);
    return listing;
}

void op_close(int *fd)
{
    int saved = errno;
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

uint64_t op_raise_descriptor_limit(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    struct rlimit raised = {limit.rlim_max, limit.rlim_max};
    return setrlimit(RLIMIT_NOFILE, &raised) ? limit.rlim_cur : raised.rlim_cur;
}
