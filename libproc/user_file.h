/*
 * Opens what a profiled process wrote, on that process's terms: inside its root and with its
 * credentials. The credentials change for the calling thread alone, and only during a call.
 * Descriptors come back as results, and failures as a negative errno.
 */
#ifndef LIBPROC_USER_FILE_H
#define LIBPROC_USER_FILE_H

#include <sys/stat.h>

#include "libproc/proc.h"

/* Drops the thread's supplementary groups for good. Call it on each thread that opens files. */
void op_user_drop_groups(void);
/*
 * Between these two, the thread opens files as the owner. The first returns false if we lack the
 * privilege, and so keep our own credentials.
 */
bool op_user_take_credentials(const struct op_proc_owner *owner);
void op_user_restore_credentials(void);

/*
 * Returns an O_PATH descriptor of `path`, in which no link leads out of `root`. `flags` are
 * open()'s. With a NULL `owner`, it uses our own credentials.
 */
int op_user_find(const struct op_proc_owner *owner, int root, const char *path, int flags);
/* Opens the file that an O_PATH descriptor stands for, with the caller's credentials. */
int op_reopen_for_reading(int found);
/*
 * Opens for reading what the O_PATH descriptor `found`, of that `status`, stands for, if it is a
 * regular file of the owner's or root's. On failure `*reason` says why not.
 */
int op_user_open(const struct op_proc_owner *owner, int found, const struct stat *status,
                 const char **reason);
/* Removes `name` if it is still the file of that `status`. */
void op_user_remove(const struct op_proc_owner *owner, int folder, const char *name,
                    const struct stat *status);

static inline bool op_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

#endif
