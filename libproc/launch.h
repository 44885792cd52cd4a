/*
 * Runs a command. The child is forked first and waits before its exec, so that the caller can
 * attach events to it that see the whole program. Failures are a negative errno.
 */
#ifndef LIBPROC_LAUNCH_H
#define LIBPROC_LAUNCH_H

#include <signal.h>

#include "libproc/cgroup.h"

/*
 * Calls `find_in` for each folder of a colon-separated list such as $PATH, and returns the first
 * result that is not NULL. An empty folder means ".", and a NULL list is empty.
 */
char *op_search_folders(const char *folders, const char *name,
                        char *(*find_in)(const char *folder, const char *name));
/*
 * Finds a command as a shell does. On success the caller frees `*path`, which contains a slash.
 * It fails with -ENOENT if there is no such file, and with -EACCES or -EISDIR if it cannot be run.
 */
int op_find_program(const char *command, char **path, struct op_error *error);
/* Returns 0 if `path` is a regular file that we may execute. */
int op_check_executable(const char *path);
/* Returns what a shell exits with when it cannot run a command for this reason: 127 or 126. */
int op_cannot_run_status(int failure);

/* The caller fills in the first part and zeroes the rest. All pointers are borrowed. */
struct op_child {
    const char *path; /* from op_find_program() */
    const char *const *arguments;
    const sigset_t *signal_mask;      /* NULL to inherit ours */
    struct op_private_cgroup *cgroup; /* NULL to stay in ours */

    pid_t pid;
    int channel; /* becomes readable once a released child has run its exec, or has failed to */
};

/*
 * Forks the child, which ends without running anything if `channel` is closed before the release.
 * An ignored SIGCHLD would discard its status, so the caller gets the default action from here on.
 */
int op_child_fork(struct op_child *child, struct op_error *error);
void op_child_release(const struct op_child *child);
/* Waits for a released child's exec, and closes `channel`. If the exec failed, the child exits. */
int op_child_await_exec(struct op_child *child, struct op_error *error);

#endif
