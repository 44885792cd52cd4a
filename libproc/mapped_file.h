/*
 * Finds the file behind a mapping. Its path proves nothing, because the file may have been replaced
 * or deleted, or may lie in another mount namespace. So a search tries several routes, the surest
 * first, and yields only a regular file with the inode that the kernel reported.
 */
#ifndef LIBPROC_MAPPED_FILE_H
#define LIBPROC_MAPPED_FILE_H

#include <sys/stat.h>

#include "libproc/proc.h"

enum op_file_route {
    OP_ROUTE_NONE,
    OP_ROUTE_MAP_FILES, /* /proc/PID/map_files, which needs privilege and a mapping that is there */
    OP_ROUTE_EXE,       /* /proc/PID/exe */
    OP_ROUTE_FD,        /* /proc/PID/fd, for a memfd, which has no path */
    OP_ROUTE_ITS_ROOT,  /* the path, inside the process's root */
    OP_ROUTE_OUR_ROOT,  /* the path as we see it, which works after the process has ended */
};

struct op_file_search {
    int root; /* a descriptor of "/", or -1 to try nothing but the path as we see it */
    uint32_t pid;
    const struct op_mmap *mapping; /* the devices are not compared if it gives 0:0 */

    /* The caller may change these before the first step. */
    int process_root;                  /* if not -1, it is used in place of /proc/PID/root */
    const struct op_proc_owner *owner; /* if not NULL, paths are followed with these credentials */
    bool any_inode; /* yield whatever file is at the path, because the caller checks its content */

    /* These describe the last file that was yielded. */
    enum op_file_route route;
    struct stat status;
};

/* A search owns nothing, and borrows all that it is given. */
static inline struct op_file_search op_file_search(int root, uint32_t pid,
                                                   const struct op_mmap *mapping)
{
    return (struct op_file_search){
        .root = root, .pid = pid, .mapping = mapping, .process_root = -1};
}

/*
 * Returns a descriptor of the next candidate, open for reading, which the caller closes. A caller
 * that rejects it calls again. The error is -ENOENT when no route is left, or else one for which
 * op_lacks_resources() holds.
 */
int op_file_search_open(struct op_file_search *search);
/* Does the same, but returns an O_PATH descriptor, for a caller that must check more first. */
int op_file_search_find(struct op_file_search *search);

/* True if the process has some file mapped at exactly the addresses of `mapping`. */
bool op_is_still_mapped(int root, uint32_t pid, const struct op_mmap *mapping);

/* True if a negative errno means that memory or descriptors ran out, so that a retry may work. */
bool op_lacks_resources(int status);

#endif
