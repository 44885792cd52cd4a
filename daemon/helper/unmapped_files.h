/* Finds the two things that the sandbox reads besides mapped files. */
#ifndef DAEMON_HELPER_UNMAPPED_FILES_H
#define DAEMON_HELPER_UNMAPPED_FILES_H

#include <limits.h>

#include "libproc/mapping.h"

/*
 * These two return a descriptor, which the caller closes, or a negative errno. They may hang, so
 * only the opener's threads call them. `root` is a descriptor of "/", or -1 for a recording.
 */

/* Copies a process's vdso into a file in memory. */
int op_copy_vdso(int root, uint32_t pid, const struct op_mmap *mapping);
/* Opens a path in the process's root, or else in ours, with no more rights than `user` has. */
int op_open_debug_file(int root, uint32_t pid, uint32_t user, const char *path);

#define OP_DEBUG_FILE_PLACES 4

/*
 * Writes one of the paths at which the debug file of `image` may be. `build_id` and `link`, the
 * name in its .gnu_debuglink, are untrusted and may be empty. Returns false if they give no path.
 */
bool op_debug_file_path(unsigned place, const char *image, const char *build_id, const char *link,
                        char path[PATH_MAX]);

#endif
