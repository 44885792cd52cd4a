#include "libproc/cgroup.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <linux/sched.h>
#include <mntent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "libproc/lines.h"
#include "libutil/io.h"
#include "libutil/text.h"

/* Processes may fork while they are moved out of a cgroup. If it is still not empty after this many
 * rounds, it is left behind, and a later run removes it. */
#define REMOVAL_ATTEMPTS 8

bool op_cgroup_find_hierarchy(bool for_perf, char folder[static PATH_MAX])
{
    FILE *mounts = setmntent("/proc/self/mounts", "re");
    struct mntent mount;
    char text[2 * PATH_MAX];
    *folder = '\0';
    while (mounts && getmntent_r(mounts, &mount, text, sizeof text)) {
        bool legacy =
            for_perf && !strcmp(mount.mnt_type, "cgroup") && hasmntopt(&mount, "perf_event");
        if (legacy || (!*folder && !strcmp(mount.mnt_type, "cgroup2")))
            snprintf(folder, PATH_MAX, "%s", mount.mnt_dir);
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
    if (!op_cgroup_find_hierarchy(true, hierarchy))
        return op_fail(error, -ENOENT, "cannot sample cgroup %s: mount a cgroup2 file system first",
                       name);
    snprintf(path, sizeof path, "%s/%s", hierarchy, name);
    fd = open_if_cgroup(path);
    if (fd < 0)
        return op_fail(error, fd, "cannot open cgroup %s: %m; name a folder under %s", name,
                       hierarchy);
    return fd;
}

/* Returns the rest of `path` if it is `folder` or lies below it, and otherwise NULL. */
static const char *path_below(const char *path, const char *folder)
{
    size_t length = strcmp(folder, "/") ? strlen(folder) : 0;
    bool is_below = !strncmp(path, folder, length) && (!path[length] || path[length] == '/');
    return is_below ? path + length : NULL;
}

/* In mountinfo, a blank or a backslash is written as a backslash and three octal digits. */
static char *unescape(char *text)
{
    for (char *at = text; (at = strchr(at, '\\')) && strspn(at + 1, "01234567") >= 3; at++) {
        *at = (char)((at[1] - '0') << 6 | (at[2] - '0') << 3 | (at[3] - '0'));
        memmove(at + 1, at + 4, strlen(at + 4) + 1);
    }
    return text;
}

struct mount_search {
    char folder[PATH_MAX];
    struct op_cgroup_path *path;
    bool found;
};

/* A container may have only a part of the hierarchy mounted. The last mount hides earlier ones. */
static int visit_mount(void *context, char *line)
{
    struct mount_search *search = context;
    bool is_version_1 = strstr(line, " - cgroup ");
    if (!is_version_1 && !strstr(line, " - cgroup2 "))
        return 0;
    for (int column = 0; column < 3; column++)
        op_take_word(&line);
    const char *mounted = unescape(op_take_word(&line));
    const char *rest = path_below(search->folder, unescape(op_take_word(&line)));
    if (rest) {
        search->found = true;
        search->path->is_version_1 = is_version_1;
        snprintf(search->path->text, sizeof search->path->text, "%s%s",
                 strcmp(mounted, "/") ? mounted : "", rest);
    }
    return 0;
}

int op_cgroup_find_path(const char *name, struct op_cgroup_path *path, struct op_error *error)
{
    int fd = op_cgroup_open(name, error);
    if (fd < 0)
        return fd;
    struct mount_search search = {.path = path};
    char link[32];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (realpath(link, search.folder))
        op_visit_lines(AT_FDCWD, "/proc/self/mountinfo", visit_mount, &search);
    op_close(&fd);
    return search.found
               ? 0
               : op_fail(error, -ENOENT,
                         "cannot find the mount of cgroup %s in /proc/self/mountinfo", name);
}

static int visit_membership(void *context, char *line)
{
    const struct op_cgroup_path *cgroup = context;
    strsep(&line, ":");
    const char *controllers = strsep(&line, ":");
    if (!line || (cgroup->is_version_1 ? !strstr(controllers, "perf_event") : *controllers))
        return 0;
    return path_below(line, cgroup->text) != NULL;
}

int op_cgroup_has_process(const struct op_cgroup_path *cgroup, int root, uint32_t pid)
{
    char file[32];
    snprintf(file, sizeof file, "proc/%u/cgroup", pid);
    return op_visit_lines(root, file, visit_membership, (void *)cgroup);
}

/* Visits a line of /proc/self/cgroup. The one that begins with "0::" is the unified hierarchy's. */
static int open_own_cgroup(void *context, char *line)
{
    int *fd = context;
    char hierarchy[PATH_MAX], path[2 * PATH_MAX];
    if (strncmp(line, "0::", 3) != 0 || !op_cgroup_find_hierarchy(false, hierarchy))
        return 0;
    snprintf(path, sizeof path, "%s%s", hierarchy, line + 3);
    *fd = open_if_cgroup(path);
    return 1;
}

/* A program that was killed leaves its cgroup behind. The kernel removes only an empty one. */
static void remove_abandoned(int parent_fd, const char *prefix)
{
    DIR *listing = op_open_listing(parent_fd, ".");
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
