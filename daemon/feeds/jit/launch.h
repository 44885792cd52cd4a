/* `operf --jit`: switches on, through the environment, what each runtime needs to name its code. */
#ifndef DAEMON_FEEDS_JIT_LAUNCH_H
#define DAEMON_FEEDS_JIT_LAUNCH_H

#include "libutil/error.h"
#include "libutil/log.h"

struct op_jit_launch;

/*
 * Changes our own environment, for the command to inherit, so call it before any thread starts.
 * `notices` hears of a runtime that has to be left out.
 */
int op_jit_launch_prepare(struct op_log *notices, struct op_jit_launch **result,
                          struct op_error *error);
char **op_jit_launch_environment(const struct op_jit_launch *launch);
/* Deletes the folder that was made for jitdumps, once the follower has stopped. Takes NULL. */
void op_jit_launch_finish(struct op_jit_launch *launch);

#endif
