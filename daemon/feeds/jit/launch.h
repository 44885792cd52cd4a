/*
 * `operf --jit`: switches on, through the environment, what each runtime needs to name its code.
 *
 *     op_jit_launch_prepare()         before the fork
 *     op_jit_launch_environment()     the command's environment
 *     op_jit_follower_delete_files_of()    with the child's pid, before it runs the command
 *     op_jit_launch_finish()          after op_jit_follower_stop(), and on every failure
 */
#ifndef DAEMON_FEEDS_JIT_LAUNCH_H
#define DAEMON_FEEDS_JIT_LAUNCH_H

#include "libutil/error.h"
#include "libutil/log.h"

struct op_jit_launch;

/* Leaves our own environment alone. `notices` hears of a runtime that has to be left out. */
int op_jit_launch_prepare(struct op_log *notices, struct op_jit_launch **result,
                          struct op_error *error);
/* For execvpe(), or to assign to `environ` in the child. It lasts until the finish. */
char **op_jit_launch_environment(const struct op_jit_launch *launch);
/* Deletes the folder that was made for jitdumps. Takes NULL. */
void op_jit_launch_finish(struct op_jit_launch *launch);

#endif
