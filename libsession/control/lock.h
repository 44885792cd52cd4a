/*
 * One recorder for each session directory. The file holds its pid, as OProfile's did, but what
 * counts is the kernel's lock on the file: that ends with its holder, so nothing is ever stale.
 */
#ifndef LIBSESSION_CONTROL_LOCK_H
#define LIBSESSION_CONTROL_LOCK_H

#include <stdbool.h>
#include <sys/types.h>

#include "libutil/error.h"

/* Returns the descriptor that holds the lock, or -EBUSY if someone has it. `path` is for errors. */
int op_lock_take(int directory, const char *path, struct op_error *error);
/* Removes the file and closes `*lock`, unless that is negative. */
void op_lock_release(int directory, int *lock);

struct op_lock_holder {
    pid_t pid; /* as the file has it; 0 in the instant before it is written */
    uid_t uid; /* the file's owner, who wrote that pid */
};

/* `holder` may be NULL. */
bool op_lock_is_held(int directory, struct op_lock_holder *holder);

#endif
