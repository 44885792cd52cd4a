/* `operf --jit`: switches on, through the environment, what each runtime needs to name its code. */
#ifndef DAEMON_FEEDS_JIT_LAUNCH_H
#define DAEMON_FEEDS_JIT_LAUNCH_H

#include <stdbool.h>

#include "libutil/log.h"

struct op_jit_launch {
    char folder[32]; /* for jitdumps; "" if none was made */
};

/*
 * Changes our own environment, for the command to inherit, so call it before any thread starts.
 * `notices` hears of a runtime that has to be left out. Returns false if memory runs out.
 */
bool op_jit_launch_prepare(struct op_jit_launch *launch, struct op_log *notices);
/* Deletes the folder that was made for jitdumps, once the follower has stopped. */
void op_jit_launch_finish(const struct op_jit_launch *launch);

#endif
