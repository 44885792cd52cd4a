/* The command that opprobe runs. It can be paused as it exits, so that its memory can be read. */
#ifndef TOOLS_OPPROBE_COMMAND_H
#define TOOLS_OPPROBE_COMMAND_H

#include <stdbool.h>

#include "libproc/launch.h"

struct command {
    struct op_child child; /* its pid is 0 before the fork, and once it has been waited for */
    int status;            /* as a shell would report it */
};

/*
 * Lets the forked command run, and returns once its exec has succeeded or failed. With
 * `pause_at_exit` it will stop as it exits, if ptrace is allowed.
 */
int command_release(struct command *command, bool pause_at_exit, struct op_error *error);
/* Ends a command that has not been released. */
void command_abandon(struct command *command);
/* Call it after SIGCHLD. It calls `exiting` during the pause, and returns true once the command has
 * ended. */
bool command_reap(struct command *command, void (*exiting)(void *context), void *context);

#endif
