#include "libproc/cgroup.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <mntent.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/statfs.h>

#include "libutil/io.h"

/* A version 1 mount of the controller takes it away from the unified hierarchy. */
static bool find_hierarchy(char *folder, size_t size)
{
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    struct mntent mount;
    char text[2 * PATH_MAX];
    *folder = '\0';
    while (mounts && getmntent_r(mounts, &mount, text, sizeof text)) {
        bool legacy = !strcmp(mount.mnt_type, "cgroup") && hasmntopt(&mount, "perf_event");
        if (legacy || (!*folder && !strcmp(mount.mnt_type, "cgroup2")))
            snprintf(folder, size, "%s", mount.mnt_dir);
        if (legacy)
            break;
    }
    if (mounts)
        endmntent(mounts);
    return *folder;
}

static int open_if_cgroup(const char *path)
{
    struct statfs system;
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return -errno;
    if (!fstatfs(fd, &system) &&
        (system.f_type == CGROUP2_SUPER_MAGIC || system.f_type == CGROUP_SUPER_MAGIC))
        return fd;
    op_close(&fd);
    return -ENOENT;
}

int op_cgroup_open(const char *name, struct op_error *error)
{
    int fd = open_if_cgroup(name);
    if (fd >= 0)
        return fd;
    char hierarchy[PATH_MAX], path[2 * PATH_MAX];
    if (!find_hierarchy(hierarchy, sizeof hierarchy))
        return op_fail(error, -ENOENT, "cannot sample cgroup %s: mount a cgroup2 file system first",
                       name);
    snprintf(path, sizeof path, "%s/%s", hierarchy, name);
    fd = open_if_cgroup(path);
    if (fd < 0)
        return op_fail(error, fd, "cannot open cgroup %s: %m; name a folder under %s", name,
                       hierarchy);
    return fd;
}
