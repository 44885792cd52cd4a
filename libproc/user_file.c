#include "libproc/user_file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/fsuid.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "libutil/io.h"

void op_user_drop_groups(void)
{
    /* glibc's wrapper would change every thread. */
    syscall(SYS_setgroups, 0, NULL);
}

bool op_user_take_credentials(const struct op_proc_owner *owner)
{
    setfsgid(owner->gid);
    setfsuid(owner->uid);
    return (uid_t)setfsuid((uid_t)-1) == owner->uid;
}

void op_user_restore_credentials(void)
{
    setfsuid(geteuid());
    setfsgid(getegid());
}

/* This stands in for openat2() on old kernels. It follows no link at all, and refuses "..". */
static int walk(int root, const char *path, int flags)
{
    int fd = openat(root, ".", O_PATH | O_CLOEXEC);
    while (fd >= 0 && *(path += strspn(path, "/"))) {
        char name[NAME_MAX + 1];
        size_t length = strcspn(path, "/");
        snprintf(name, sizeof name, "%.*s", (int)length, path);
        path += length;
        int next = -1;
        errno = ENOENT;
        if (length <= NAME_MAX && strcmp(name, "..") != 0)
            next = openat(fd, name, *path ? flags | O_NOFOLLOW | O_DIRECTORY : flags | O_NOFOLLOW);
        op_close(&fd);
        fd = next;
    }
    return fd;
}

int op_user_find(const struct op_proc_owner *owner, int root, const char *path, int flags)
{
    flags |= O_PATH | O_CLOEXEC;
    struct open_how how = {.flags = (uint64_t)flags,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    if (owner)
        op_user_take_credentials(owner);
    /* glibc has SYS_openat2 only from 2.32 on. */
    int fd = (int)syscall(__NR_openat2, root, path, &how, sizeof how);
    if (fd < 0 && (errno == ENOSYS || errno == EPERM || errno == EAGAIN))
        fd = walk(root, path, flags);
    int result = fd < 0 ? -errno : fd;
    if (owner)
        op_user_restore_credentials();
    return result;
}

int op_reopen_for_reading(int found)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", found);
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    return fd < 0 ? -errno : fd;
}

/* The files of these file systems look regular, but reading one can block or consume data. */
static bool is_kernel_interface(int fd)
{
    static const unsigned long kinds[] = {PROC_SUPER_MAGIC, SYSFS_MAGIC, DEBUGFS_MAGIC,
                                          TRACEFS_MAGIC};
    struct statfs system;
    if (fstatfs(fd, &system))
        return false;
    for (size_t i = 0; i < OP_COUNT_OF(kinds); i++) {
        if ((unsigned long)system.f_type == kinds[i])
            return true;
    }
    return false;
}

int op_user_open(const struct op_proc_owner *owner, int found, const struct stat *status,
                 const char **reason)
{
    *reason = "it is not a regular file";
    if (!S_ISREG(status->st_mode) || is_kernel_interface(found))
        return -EINVAL;
    *reason = "it belongs to neither the process's user nor root";
    if (status->st_uid != owner->uid && status->st_uid != 0)
        return -EPERM;

    int result = -EACCES;
    if (op_user_take_credentials(owner) || status->st_uid == owner->uid ||
        (status->st_mode & S_IROTH))
        result = op_reopen_for_reading(found);
    op_user_restore_credentials();
    *reason = result == -EACCES ? "the process's user may not read it" : "it cannot be opened";
    return result;
}

void op_user_remove(const struct op_proc_owner *owner, int folder, const char *name,
                    const struct stat *status)
{
    struct stat now;
    op_user_take_credentials(owner);
    if (!fstatat(folder, name, &now, AT_SYMLINK_NOFOLLOW) && op_same_file(&now, status))
        unlinkat(folder, name, 0);
    op_user_restore_credentials();
}
