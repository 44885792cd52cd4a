#include "daemon/feeds/pipe/fifo.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "libsession/control/command.h"
#include "libutil/io.h"

/* This much can be written before a writer has to wait for us. It covers a compiler's burst. */
#define PIPE_CAPACITY (1 << 20)

static int open_reader(int directory, const char *name, struct stat *file)
{
    int fd = openat(directory, name, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    if (!fstat(fd, file) && S_ISFIFO(file->st_mode))
        return fd;
    close(fd);
    return -EINVAL;
}

/* Writers may be waiting at the FIFO of a killed daemon, and would wait for ever if it went. */
static int reuse(const struct op_session_dir *dir, const char *name, struct op_access access)
{
    struct stat file = {0};
    int fd = open_reader(dir->fd, name, &file);
    mode_t allowed = file.st_gid == access.group ? access.mode : access.mode & S_IRWXU;
    if (fd >= 0 && (file.st_uid != access.owner || file.st_nlink != 1 ||
                    file.st_mode & 0022 & ~allowed || op_access_apply(fd, access)))
        op_close(&fd);
    return fd;
}

/* The FIFO gets its name last, so that a writer never finds it without its mode or a reader. */
static int create(const struct op_session_dir *dir, const char *name, struct op_access access,
                  int *displaced)
{
    char draft[NAME_MAX + 1];
    snprintf(draft, sizeof draft, ".%s.new", name);
    unlinkat(dir->fd, draft, 0);
    struct stat file;
    int fd = mkfifoat(dir->fd, draft, 0600) ? -errno : open_reader(dir->fd, draft, &file);
    int status = fd < 0 ? fd : op_access_apply(fd, access);
    if (!status && renameat2(dir->fd, draft, dir->fd, name, RENAME_NOREPLACE)) {
        *displaced = op_entry_open(dir->fd, name, O_RDONLY);
        status = renameat(dir->fd, draft, dir->fd, name) ? -errno : 0;
    }
    if (status || *displaced < 0)
        op_close(displaced);
    if (!status)
        return fd;
    unlinkat(dir->fd, draft, 0);
    op_close(&fd);
    return status;
}

int op_fifo_open(struct op_fifo *fifo, const struct op_session_dir *dir, int *displaced)
{
    struct op_access access = op_session_dir_ipc_access(dir, S_IWGRP);
    *displaced = -1;
    int fd = reuse(dir, fifo->name, access);
    if (fd < 0)
        fd = create(dir, fifo->name, access, displaced);
    if (fd < 0)
        return fd;
    fcntl(fd, F_SETPIPE_SZ, PIPE_CAPACITY);
    op_fifo_close(fifo);
    fifo->fd = fd;
    fifo->lines.limit = OP_PIPE_LINE_LIMIT;
    return 0;
}

void op_fifo_close(struct op_fifo *fifo)
{
    op_close(&fifo->fd);
    op_line_reader_free(&fifo->lines);
    fifo->has_more = false;
}

void op_fifo_unlink(const struct op_fifo *fifo, const struct op_session_dir *dir)
{
    if (op_entry_is(dir->fd, fifo->name, fifo->fd))
        unlinkat(dir->fd, fifo->name, 0);
}

/*
 * poll() reports a hang-up for ever to a reader that has seen a writer, so it takes a new reader.
 * The old one stays until then: a writer must never find the pipe without one.
 */
static void await_next_writer(struct op_fifo *fifo, const struct op_session_dir *dir)
{
    struct stat file;
    int fd =
        op_entry_is(dir->fd, fifo->name, fifo->fd) ? open_reader(dir->fd, fifo->name, &file) : -1;
    op_close(&fifo->fd);
    fifo->fd = fd < 0 ? -1 : fd;
}

ssize_t op_fifo_read(struct op_fifo *fifo, const struct op_session_dir *dir, void *bytes,
                     size_t size)
{
    ssize_t got = fifo->fd < 0 ? -1 : read(fifo->fd, bytes, size);
    fifo->has_more = got > 0;
    if (!got)
        await_next_writer(fifo, dir);
    return got < 0 ? -EAGAIN : got;
}

size_t op_fifo_waiting(const struct op_fifo *fifo)
{
    int size = 0;
    return ioctl(fifo->fd, FIONREAD, &size) ? 0 : (size_t)size;
}
