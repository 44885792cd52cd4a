/* Turns the cgroup ids that samples carry into paths in the version 2 hierarchy. */
#ifndef LIBKERNEL_PERF_CGROUP_PATHS_H
#define LIBKERNEL_PERF_CGROUP_PATHS_H

#include <limits.h>
#include <stdbool.h>

#include "libutil/intern.h"

struct op_cgroup_paths {
    char mount[PATH_MAX]; /* of the hierarchy, or "" */
    bool sees_root;       /* false in a container that has only its own part of it mounted */
    struct op_cgroup_generation {
        struct op_table paths; /* by id; "" for an id that was searched for in vain */
        struct op_intern strings;
    } current, previous;
};

void op_cgroup_paths_init(struct op_cgroup_paths *paths);
void op_cgroup_paths_free(struct op_cgroup_paths *paths);
/* Remembers a cgroup that the kernel has announced, which may be gone before it is asked for. */
void op_cgroup_paths_add(struct op_cgroup_paths *paths, uint64_t id, const char *path);
/* Returns a path that lasts until the next call, or NULL. A new id costs a walk of the mount. */
const char *op_cgroup_paths_find(struct op_cgroup_paths *paths, uint64_t id);

#endif
