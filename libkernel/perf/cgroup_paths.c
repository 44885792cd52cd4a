/*
 * A cgroup's id is the inode number of its folder. The kernel announces new cgroups, but not those
 * that already exist, so an unknown id is searched for in the mounted hierarchy. Nor does it
 * announce removals, so the paths are kept in two generations, and the older one is dropped whole.
 */
#include "libkernel/perf/cgroup_paths.h"

#include <fts.h>
#include <sys/stat.h>

#include "libproc/cgroup.h"

/* The paths in one generation. One that is dropped while its cgroup exists is found again. */
#define GENERATION_SIZE 16384
#define ROOT_CGROUP_ID 1

void op_cgroup_paths_init(struct op_cgroup_paths *paths)
{
    *paths = (struct op_cgroup_paths){0};
    op_cgroup_find_hierarchy(false, paths->mount);
    struct stat top;
    paths->sees_root = stat(paths->mount, &top) || top.st_ino == ROOT_CGROUP_ID;
}

static void free_generation(struct op_cgroup_generation *generation)
{
    op_table_free(&generation->paths);
    op_intern_free(&generation->strings);
}

void op_cgroup_paths_free(struct op_cgroup_paths *paths)
{
    free_generation(&paths->current);
    free_generation(&paths->previous);
}

static void make_room(struct op_cgroup_paths *paths)
{
    if (paths->current.paths.count < GENERATION_SIZE)
        return;
    free_generation(&paths->previous);
    paths->previous = paths->current;
    paths->current = (struct op_cgroup_generation){0};
}

static void remember(struct op_cgroup_paths *paths, uint64_t id, const char *path)
{
    const char *copy = op_intern_string(&paths->current.strings, path);
    if (copy)
        op_table_put(&paths->current.paths, id, 0, (uintptr_t)copy);
}

static const char *recall(const struct op_cgroup_paths *paths, uint64_t id)
{
    const char *path = op_table_get_pointer(&paths->current.paths, id, 0);
    return path ? path : op_table_get_pointer(&paths->previous.paths, id, 0);
}

void op_cgroup_paths_add(struct op_cgroup_paths *paths, uint64_t id, const char *path)
{
    /* The kernel's path starts at the real root, and would not match those of a partial mount. */
    if (!paths->sees_root)
        return;
    make_room(paths);
    remember(paths, id, path);
}

static void remember_mounted(struct op_cgroup_paths *paths)
{
    char *tops[] = {paths->mount, NULL};
    FTS *walk = fts_open(tops, FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT | FTS_XDEV, NULL);
    if (!walk)
        return;
    for (const FTSENT *entry; (entry = fts_read(walk));)
        if (entry->fts_info == FTS_D)
            remember(paths, entry->fts_ino,
                     entry->fts_level ? entry->fts_path + strlen(paths->mount) : "/");
    fts_close(walk);
}

const char *op_cgroup_paths_find(struct op_cgroup_paths *paths, uint64_t id)
{
    if (id && !recall(paths, id)) {
        make_room(paths);
        remember(paths, id, "");
        remember_mounted(paths);
    }
    const char *path = recall(paths, id);
    return path && *path ? path : NULL;
}
