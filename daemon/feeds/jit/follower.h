/* Finds the perf maps and jitdumps of running programs, follows them, and submits their ranges. */
#ifndef DAEMON_FEEDS_JIT_FOLLOWER_H
#define DAEMON_FEEDS_JIT_FOLLOWER_H

#include "daemon/model/inbox.h"
#include "daemon/model/observer.h"
#include "libutil/error.h"
#include "libutil/log.h"

struct op_jit_follower;

/* Call it before the collector starts. `root` is a descriptor of "/", and is borrowed. */
int op_jit_follower_start(struct op_inbox *inbox, struct op_observers *observers, int root,
                          struct op_log *log, struct op_jit_follower **result,
                          struct op_error *error);
/*
 * Returns once all that the files hold now is submitted, except for those that have hung for some
 * seconds. Any thread but the collector's may call it.
 */
void op_jit_follower_catch_up(struct op_jit_follower *follower);
/*
 * Deletes the files of that process and its descendants once they have been read, the last of them
 * in op_jit_follower_stop(). Call it before the process runs its command.
 */
void op_jit_follower_delete_files_of(struct op_jit_follower *follower, uint32_t pid);
/* Call it after the collector's run and before its destruction. Takes NULL. */
void op_jit_follower_stop(struct op_jit_follower *follower);

#endif
