/*
 * A session directory that its one recorder has checked and locked, and from then on reaches
 * through a descriptor. When root runs through sudo, new files there belong to the invoking user.
 */
#ifndef LIBSESSION_CONTROL_DIRECTORY_H
#define LIBSESSION_CONTROL_DIRECTORY_H

#include <stdint.h>

#include "libsession/control/entry.h"
#include "libsession/control/layout.h"
#include "libutil/error.h"

#define OP_NO_GROUP ((gid_t)-1)

/* Callers only read these members. */
struct op_session_dir {
    char *path;   /* absolute */
    int fd, lock; /* they keep their numbers through a repair, so any thread may use them */
    uid_t owner;
    gid_t owner_group, ipc_group, read_group;
};

/*
 * Creates the directory if need be, refuses one that another user could have prepared, and takes
 * its lock (-EBUSY). The groups may be OP_NO_GROUP. After a failure there is nothing to close.
 * If the disk is too full for the lock, the current profile is cut to `max_size`, unless that is 0.
 */
int op_session_dir_open(struct op_session_dir *dir, const char *path, gid_t ipc_group,
                        gid_t read_group, uint64_t max_size, struct op_error *error);
void op_session_dir_close(struct op_session_dir *dir);
/* False once the lock file or the directory has been removed, until a repair. */
bool op_session_dir_is_locked(const struct op_session_dir *dir);
/*
 * Makes the lock or the directory anew if it was removed, and then returns 1; else 0. Fails with
 * -EBUSY if another recorder was faster. For one thread at a time.
 */
int op_session_dir_repair(const struct op_session_dir *dir, struct op_error *error);

/* Open, and create if need be, samples/ and samples/current/: a descriptor or a negative errno. */
int op_session_dir_samples(const struct op_session_dir *dir);
int op_session_dir_current(const struct op_session_dir *dir);
/* Turns the current profile, unless it is empty, into the previous one. */
int op_session_dir_retire_current(const struct op_session_dir *dir, struct op_error *error);

/* The access to give an entry: the owner's, and that of --ipc-group or --read-group if set. */
struct op_access op_session_dir_ipc_access(const struct op_session_dir *dir, mode_t group_bits);
struct op_access op_session_dir_read_access(const struct op_session_dir *dir, bool folder);
/* True for the directory's owner, root and the user of this process. */
bool op_session_dir_trusts(const struct op_session_dir *dir, uid_t user);

#endif
