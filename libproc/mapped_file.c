/*
 * Any user chooses these paths. Each is therefore first opened with O_PATH, which neither blocks on
 * a FIFO nor wakes a device, and is opened for reading only once it is known to be a regular file.
 */
#include "libproc/mapped_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "libproc/user_file.h"
#include "libutil/io.h"

bool op_lacks_resources(int status)
{
    return status == -ENOMEM || status == -EMFILE || status == -ENFILE;
}

static int find_in_its_root(const struct op_file_search *search, const char *path, int flags)
{
    if (search->process_root >= 0)
        return op_user_find(search->owner, search->process_root, path, flags);
    int root = op_proc_open(search->root, search->pid, "root", O_PATH);
    if (root < 0)
        return root;
    int found = op_user_find(search->owner, root, path, flags);
    op_close(&root);
    return found;
}

static int find_in_map_files(int root, uint32_t pid, const struct op_mmap *mapping, int flags)
{
    char name[48];
    snprintf(name, sizeof name, "map_files/%" PRIx64 "-%" PRIx64, mapping->start, mapping->end);
    return op_proc_open(root, pid, name, O_PATH | flags);
}

bool op_is_still_mapped(int root, uint32_t pid, const struct op_mmap *mapping)
{
    /* Only following the link takes privilege. */
    int link = find_in_map_files(root, pid, mapping, O_NOFOLLOW);
    bool exists = link >= 0;
    op_close(&link);
    return exists;
}

/* Only the links to memfds are followed, because any other file may lie where stat() hangs. */
static int find_among_descriptors(const struct op_file_search *search)
{
    struct op_id_list descriptors = {0};
    if (op_is_memfd(search->mapping))
        op_proc_descriptors(search->root, search->pid, &descriptors);
    int folder = descriptors.count ? op_proc_open(search->root, search->pid, "fd", O_PATH) : -1;
    int found = -1;
    for (size_t i = 0; folder >= 0 && found < 0 && i < descriptors.count; i++) {
        char name[16], target[sizeof "/memfd:"] = "";
        snprintf(name, sizeof name, "%" PRIu32, descriptors.items[i]);
        struct stat status;
        if (readlinkat(folder, name, target, sizeof target - 1) > 0 && !strcmp(target, "/memfd:") &&
            !fstatat(folder, name, &status, 0) && status.st_ino == search->mapping->inode)
            found = openat(folder, name, O_PATH | O_CLOEXEC);
    }
    op_close(&folder);
    OP_ARRAY_FREE(&descriptors);
    return found < 0 ? -ENOENT : found;
}

/* Returns an O_PATH descriptor of whatever the current route leads to, or a negative errno. */
static int follow_route(const struct op_file_search *search)
{
    const struct op_mmap *mapping = search->mapping;
    char path[PATH_MAX];
    if (search->route == OP_ROUTE_MAP_FILES)
        return find_in_map_files(search->root, search->pid, mapping, 0);
    if (search->route == OP_ROUTE_EXE)
        return op_proc_open(search->root, search->pid, "exe", O_PATH);
    if (search->route == OP_ROUTE_FD)
        return find_among_descriptors(search);

    snprintf(path, sizeof path, "%.*s", (int)op_mapped_path_length(mapping->path), mapping->path);
    if (search->route == OP_ROUTE_ITS_ROOT)
        return find_in_its_root(search, path, search->owner ? O_NOFOLLOW : 0);
    if (search->owner)
        return op_user_find(search->owner, search->root, path, O_NOFOLLOW);
    int found = open(path, O_PATH | O_CLOEXEC);
    return found < 0 ? -errno : found;
}

static bool has_mapped_inode(const struct op_file_search *search, int found)
{
    const struct op_mmap *mapping = search->mapping;
    dev_t device = makedev(mapping->major, mapping->minor);
    bool same_number = search->status.st_ino == mapping->inode;
    if (same_number && (!device || search->status.st_dev == device))
        return true;
    /* Overlayfs and btrfs show stat() another device than they show in a mapping, and overlayfs
     * sometimes another inode number too. A process can fake the weaker match that remains, so a
     * file that was found for one user must never be used for another. */
    struct statfs system;
    if (fstatfs(found, &system))
        return false;
    if (system.f_type == OVERLAYFS_SUPER_MAGIC)
        return same_number || search->route == OP_ROUTE_MAP_FILES;
    return same_number && system.f_type == BTRFS_SUPER_MAGIC;
}

int op_file_search_find(struct op_file_search *search)
{
    while (search->route < OP_ROUTE_OUR_ROOT) {
        search->route = search->root < 0 ? OP_ROUTE_OUR_ROOT : search->route + 1;
        int found = follow_route(search);
        if (op_lacks_resources(found))
            return found;
        bool any_will_do = search->any_inode && search->route >= OP_ROUTE_ITS_ROOT;
        if (found >= 0 && !fstat(found, &search->status) && S_ISREG(search->status.st_mode) &&
            (any_will_do || has_mapped_inode(search, found)))
            return found;
        op_close(&found);
    }
    return -ENOENT;
}

/* A deleted file's inode number is soon given to the next file, but its generation is not. */
static bool has_other_generation(const struct op_mmap *mapping, int fd)
{
    long generation = 0;
    return mapping->generation && !ioctl(fd, FS_IOC_GETVERSION, &generation) &&
           (uint32_t)generation != (uint32_t)mapping->generation;
}

int op_file_search_open(struct op_file_search *search)
{
    int found;
    while ((found = op_file_search_find(search)) >= 0) {
        int fd = op_reopen_for_reading(found);
        op_close(&found);
        if (op_lacks_resources(fd) || (fd >= 0 && !has_other_generation(search->mapping, fd)))
            return fd;
        op_close(&fd);
    }
    return found;
}
