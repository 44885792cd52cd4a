#include "libsession/control/lock.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libsession/control/entry.h"
#include "libsession/control/layout.h"
#include "libutil/io.h"
#include "libutil/text.h"

enum {
    OPEN_FLAGS = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY,
    ATTEMPTS = 20 /* to take a lock file that someone keeps replacing; then the start fails */
};

static bool has_holder(int fd, struct op_lock_holder *holder)
{
    struct flock probe = {.l_type = F_RDLCK};
    struct stat file;
    if (fcntl(fd, F_OFD_GETLK, &probe) || probe.l_type != F_WRLCK || fstat(fd, &file))
        return false;
    char text[16];
    ssize_t length = op_pread_all(fd, text, sizeof text, 0);
    uint64_t pid;
    if (length <= 0 || !op_parse_decimal(text, (size_t)length, &pid) || pid > INT_MAX)
        pid = 0;
    if (holder)
        *holder = (struct op_lock_holder){(pid_t)pid, file.st_uid};
    return true;
}

bool op_lock_is_held(int directory, struct op_lock_holder *holder)
{
    int fd = openat(directory, OP_LOCK_NAME, O_RDONLY | OPEN_FLAGS);
    bool held = fd >= 0 && has_holder(fd, holder);
    op_close(&fd);
    return held;
}

/* Returns -EAGAIN if the file was unusable or was replaced, and the caller should try again. */
static int try_to_take(int directory, struct op_lock_holder *holder)
{
    if (op_lock_is_held(directory, holder))
        return -EBUSY;
    int fd = openat(directory, OP_LOCK_NAME, O_RDWR | O_CREAT | OPEN_FLAGS, 0644);
    if (fd < 0) {
        int status = -errno;
        return unlinkat(directory, OP_LOCK_NAME, 0) ? status : -EAGAIN;
    }
    struct stat file;
    struct flock whole = {.l_type = F_WRLCK};
    int status = fstat(fd, &file) || fcntl(fd, F_OFD_SETLK, &whole) ? -errno : 0;
    if (status == -EAGAIN && has_holder(fd, holder)) {
        status = -EBUSY;
    } else if (!op_entry_is(directory, OP_LOCK_NAME, fd)) {
        status = -EAGAIN;
    } else if (status == -EAGAIN ||
               (!status && (!op_is_plain_file(&file) || file.st_uid != geteuid()))) {
        /* Anyone may put a read lock on a leftover file; that must not keep the daemon down. */
        status = unlinkat(directory, OP_LOCK_NAME, 0) ? -errno : -EAGAIN;
    }
    if (status)
        close(fd);
    return status ? status : fd;
}

int op_lock_take(int directory, const char *path, struct op_error *error)
{
    struct op_lock_holder holder = {0};
    int lock = -EAGAIN;
    for (int i = 0; i < ATTEMPTS && lock == -EAGAIN; i++)
        lock = try_to_take(directory, &holder);
    if (lock == -EBUSY)
        return op_fail(error, lock,
                       "a profiler is already running on %s (pid %d); end it with 'opcontrol "
                       "--session-dir %s --shutdown', or choose another --session-dir",
                       path, holder.pid, path);
    if (lock >= 0 &&
        (ftruncate(lock, 0) || fchmod(lock, 0644) || dprintf(lock, "%d", getpid()) < 0)) {
        int status = -errno;
        op_lock_release(directory, &lock);
        lock = status;
    }
    if (lock < 0)
        return op_fail(error, lock, "cannot write %s/%s: %m; choose another --session-dir", path,
                       OP_LOCK_NAME);
    return lock;
}

void op_lock_release(int directory, int *lock)
{
    if (*lock >= 0 && op_entry_is(directory, OP_LOCK_NAME, *lock))
        unlinkat(directory, OP_LOCK_NAME, 0);
    op_close(lock);
}
