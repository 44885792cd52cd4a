#include "libsession/control/entry.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "libutil/io.h"

enum {
    FOLDER_FLAGS = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC,
    DEPTH_LIMIT = 64, /* nested folders to remove; it bounds the recursion, which then fails */
    PASS_LIMIT = 100  /* to empty a folder to which a recorder or a report adds derived files */
};

int op_access_apply(int fd, struct op_access access)
{
    struct stat file;
    if (fstat(fd, &file))
        return -errno;
    bool new_owner = access.owner != (uid_t)-1 && access.owner != file.st_uid;
    bool new_group = access.group != (gid_t)-1 && access.group != file.st_gid;
    if ((new_owner || new_group) && fchown(fd, access.owner, access.group))
        return -errno;
    return (file.st_mode & 07777) != access.mode && fchmod(fd, access.mode) ? -errno : 0;
}

/* Takes the result of an open, and closes it if it cannot be given the access. */
static int with_access(int fd, struct op_access access)
{
    int status = fd < 0 ? fd : op_access_apply(fd, access);
    if (status)
        op_close(&fd);
    return status ? status : fd;
}

bool op_is_plain_file(const struct stat *file)
{
    return S_ISREG(file->st_mode) && file->st_nlink <= 1;
}

bool op_entry_is(int directory, const char *name, int fd)
{
    struct stat named, opened;
    return !fstatat(directory, name, &named, AT_SYMLINK_NOFOLLOW) && !fstat(fd, &opened) &&
           named.st_dev == opened.st_dev && named.st_ino == opened.st_ino;
}

int op_entry_open(int directory, const char *name, int flags)
{
    int fd = openat(directory, name, flags | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0600);
    if (fd < 0)
        return errno == ELOOP || errno == ENXIO ? -EINVAL : -errno;
    struct stat file;
    if (!fstat(fd, &file) && op_is_plain_file(&file))
        return fd;
    close(fd);
    return -EINVAL;
}

int op_entry_claim(int directory, const char *name, int flags, struct op_access access)
{
    int fd = op_entry_open(directory, name, flags | O_CREAT);
    bool in_the_way = fd == -EINVAL || fd == -EEXIST || fd == -EACCES;
    if (in_the_way && !unlinkat(directory, name, 0))
        fd = op_entry_open(directory, name, flags | O_CREAT | O_EXCL);
    return with_access(fd, access);
}

int op_entry_claim_folder(int directory, const char *name, struct op_access access)
{
    if (mkdirat(directory, name, 0700) && errno != EEXIST)
        return -errno;
    int fd = openat(directory, name, FOLDER_FLAGS);
    return with_access(fd < 0 ? -errno : fd, access);
}

static int write_and_rename(int directory, const char *name, const void *content, size_t size)
{
    char draft[NAME_MAX + 1];
    snprintf(draft, sizeof draft, ".%s.new", name);
    int fd = op_entry_claim(directory, draft, O_WRONLY | O_EXCL, (struct op_access){-1, -1, 0644});
    if (fd < 0)
        return fd;
    int status = op_write_all(fd, content, size);
    close(fd);
    if (!status && renameat(directory, draft, directory, name))
        status = -errno;
    if (status)
        unlinkat(directory, draft, 0);
    return status;
}

static int overwrite(int directory, const char *name, const void *content, size_t size)
{
    int fd = op_entry_open(directory, name, O_WRONLY);
    int status = fd < 0 ? fd : op_write_all(fd, content, size);
    if (!status && ftruncate(fd, (off_t)size))
        status = -errno;
    op_close(&fd);
    return status;
}

static bool lacks_room(int status)
{
    return status == -ENOSPC || status == -EDQUOT;
}

int op_entry_publish(int directory, const char *name, const void *content, size_t size)
{
    int status = write_and_rename(directory, name, content, size);
    /* The status must be able to say that the disk is full, so it is then overwritten in place.
     * Deleting it comes last, because whoever filled the disk may take the freed space. */
    if (lacks_room(status) && !overwrite(directory, name, content, size))
        return 0;
    if (lacks_room(status) && !unlinkat(directory, name, 0))
        status = write_and_rename(directory, name, content, size);
    return status;
}

int op_entry_each(int directory, int (*visit)(int directory, const char *name, void *context),
                  void *context)
{
    DIR *listing = op_open_listing(directory, ".");
    if (!listing)
        return -errno;
    int first_failure = 0;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, ".."))
            continue;
        int status = visit(directory, entry->d_name, context);
        if (!first_failure)
            first_failure = status;
    }
    closedir(listing);
    return first_failure;
}

static int remove_at_depth(int directory, const char *name, void *context)
{
    if (!unlinkat(directory, name, 0) || errno == ENOENT)
        return 0;
    if (errno != EISDIR)
        return -errno;
    int depth = *(int *)context + 1;
    if (depth > DEPTH_LIMIT)
        return -ELOOP;
    int folder = openat(directory, name, FOLDER_FLAGS);
    int status = folder < 0 ? -errno : -ENOTEMPTY;
    for (int pass = 0; status == -ENOTEMPTY && pass < PASS_LIMIT; pass++) {
        if ((status = op_entry_each(folder, remove_at_depth, &depth)))
            break;
        status = unlinkat(directory, name, AT_REMOVEDIR) ? -errno : 0;
    }
    op_close(&folder);
    return status;
}

int op_entry_remove(int directory, const char *name)
{
    int depth = 0;
    return remove_at_depth(directory, name, &depth);
}
