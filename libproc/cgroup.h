/* Cgroups, as the descriptors of folders that perf_event_open() takes. */
#ifndef LIBPROC_CGROUP_H
#define LIBPROC_CGROUP_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "libutil/error.h"

/*
 * Finds where the unified hierarchy is mounted. With `for_perf`, a version 1 mount of the
 * perf_event controller comes first, because it takes that controller away from the unified one.
 * Returns false, and leaves `folder` empty, if there is no such mount.
 */
bool op_cgroup_find_hierarchy(bool for_perf, char folder[static PATH_MAX]);
/*
 * `name` is a folder of a cgroup file system, or a path within the hierarchy that has the
 * perf_event controller. Returns a descriptor or a negative errno.
 */
int op_cgroup_open(const char *name, struct op_error *error);

/* A cgroup as /proc/PID/cgroup spells it, except that the root is "". */
struct op_cgroup_path {
    bool is_version_1; /* it is in the hierarchy of the perf_event controller */
    char text[PATH_MAX];
};

/* `name` is as for op_cgroup_open(). Returns 0 or a negative errno. */
int op_cgroup_find_path(const char *name, struct op_cgroup_path *path, struct op_error *error);
/* Returns 1 if the process is in the cgroup or below it, 0 if not, or a negative errno. */
int op_cgroup_has_process(const struct op_cgroup_path *cgroup, int root, uint32_t pid);

/*
 * A cgroup for one command, which lets the kernel tell that command's events from all others. It
 * lies inside our own cgroup, so every limit still holds. Both descriptors are -1 if there is none.
 */
struct op_private_cgroup {
    int fd, parent_fd;
    char name[32];
};

/* Its name is `prefix` and our pid. There is none without a unified hierarchy that we may write. */
void op_private_cgroup_create(struct op_private_cgroup *cgroup, const char *prefix);
/* Works like fork(), with the child in the cgroup. If the kernel refuses, the cgroup is removed. */
pid_t op_private_cgroup_fork(struct op_private_cgroup *cgroup);
/* Processes that are still in it go back to our own cgroup. */
void op_private_cgroup_remove(struct op_private_cgroup *cgroup);

#endif
