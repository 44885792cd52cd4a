#include "libproc/cgroup.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <linux/sched.h>
#include <mntent.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "libproc/lines.h"
#include "libutil/io.h"
#include "libutil/text.h"

/* Processes may fork while they are moved out of a cgroup. After this many rounds, it is left. */
#define REMOVAL_ATTEMPTS 8

/*
 * Finds where the unified hierarchy is mounted. With `for_perf`, a version 1 mount of the
 * perf_event controller comes first, because it takes that controller away from the unified one.
 */
static bool find_hierarchy(bool for_perf, char *folder, size_t size)
{
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    struct mntent mount;
    char text[2 * PATH_MAX];
    *folder = '\0';
    while (mounts && getmntent_r(mounts, &mount, text, sizeof text)) {
        bool legacy =
            for_perf && !strcmp(mount.mnt_type, "cgroup") && hasmntopt(&mount, "perf_event");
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
    if (!find_hierarchy(true, hierarchy, sizeof hierarchy))
        return op_fail(error, -ENOENT, "cannot sample cgroup %s: mount a cgroup2 file system first",
                       name);
    snprintf(path, sizeof path, "%s/%s", hierarchy, name);
    fd = open_if_cgroup(path);
    if (fd < 0)
        return op_fail(error, fd, "cannot open cgroup %s: %m; name a folder under %s", name,
                       hierarchy);
    return fd;
}

/* Visits a line of /proc/self/cgroup. The one that begins with "0::" is the unified hierarchy's. */
static int open_own_cgroup(void *context, char *line)
{
    int *fd = context;
    char hierarchy[PATH_MAX], path[2 * PATH_MAX];
    if (strncmp(line, "0::", 3) != 0 || !find_hierarchy(false, hierarchy, sizeof hierarchy))
        return 0;
    snprintf(path, sizeof path, "%s%s", hierarchy, line + 3);
    *fd = open_if_cgroup(path);
    return 1;
}

/* A program that was killed leaves its cgroup behind. The kernel removes only an empty one. */
static void remove_abandoned(int parent_fd, const char *prefix)
{
    DIR *listing = fdopendir(openat(parent_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!listing)
        return;
    for (struct dirent *entry; (entry = readdir(listing));) {
        const char *number = entry->d_name + strlen(prefix);
        uint64_t pid;
        if (!strncmp(entry->d_name, prefix, strlen(prefix)) &&
            op_parse_decimal(number, strlen(number), &pid) &&
            ((pid_t)pid == getpid() || (kill((pid_t)pid, 0) && errno == ESRCH)))
            unlinkat(parent_fd, entry->d_name, AT_REMOVEDIR);
    }
    closedir(listing);
}

void op_private_cgroup_create(struct op_private_cgroup *cgroup, const char *prefix)
{
    *cgroup = (struct op_private_cgroup){.fd = -1, .parent_fd = -1};
    op_visit_lines(AT_FDCWD, "/proc/self/cgroup", open_own_cgroup, &cgroup->parent_fd);
    if (cgroup->parent_fd < 0)
        return;
    remove_abandoned(cgroup->parent_fd, prefix);
    snprintf(cgroup->name, sizeof cgroup->name, "%s%d", prefix, getpid());
    if (mkdirat(cgroup->parent_fd, cgroup->name, 0755))
        op_close(&cgroup->parent_fd);
    else
        cgroup->fd = openat(cgroup->parent_fd, cgroup->name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

pid_t op_private_cgroup_fork(struct op_private_cgroup *cgroup)
{
    /* Moving a process in afterwards would wait out an RCU grace period: tens of milliseconds. */
    struct clone_args arguments = {
        .flags = CLONE_INTO_CGROUP, .exit_signal = SIGCHLD, .cgroup = (uint64_t)cgroup->fd};
    pid_t pid = cgroup->fd < 0 ? -1 : (pid_t)syscall(SYS_clone3, &arguments, sizeof arguments);
    if (pid >= 0)
        return pid;
    op_private_cgroup_remove(cgroup);
    return fork();
}

static int move_to_parent(void *context, char *pid)
{
    const struct op_private_cgroup *cgroup = context;
    int members = openat(cgroup->parent_fd, "cgroup.procs", O_WRONLY | O_CLOEXEC);
    op_write_all(members, pid, strlen(pid));
    op_close(&members);
    return 0;
}

void op_private_cgroup_remove(struct op_private_cgroup *cgroup)
{
    for (int i = 0; cgroup->parent_fd >= 0 && i < REMOVAL_ATTEMPTS; i++) {
        if (!unlinkat(cgroup->parent_fd, cgroup->name, AT_REMOVEDIR) || errno != EBUSY)
            break;
        op_visit_lines(cgroup->fd, "cgroup.procs", move_to_parent, cgroup);
    }
    op_close(&cgroup->fd);
    op_close(&cgroup->parent_fd);
}
