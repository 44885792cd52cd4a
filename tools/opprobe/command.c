#include "tools/opprobe/command.h"

#include <poll.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "cli/cli.h"
#include "libutil/io.h"

#define REAP_INTERVAL_MS 50

int command_release(struct command *command, bool pause_at_exit, struct op_error *error)
{
    if (pause_at_exit)
        ptrace(PTRACE_SEIZE, command->child.pid, NULL, (void *)PTRACE_O_TRACEEXIT);
    op_child_release(&command->child);
    /* A traced command that gets a signal stops, and reaches its exec only if we let it go on. */
    struct pollfd answer = {.fd = command->child.channel, .events = POLLIN};
    while (poll(&answer, 1, REAP_INTERVAL_MS) <= 0)
        command_reap(command, NULL, NULL);
    int status = op_child_await_exec(&command->child, error);
    if (status)
        command->status = op_cannot_run_status(status);
    return status;
}

void command_abandon(struct command *command)
{
    if (!command->child.pid || command->child.channel < 0)
        return;
    op_close(&command->child.channel);
    int status;
    while (waitpid(command->child.pid, &status, 0) > 0 && WIFSTOPPED(status))
        ptrace(PTRACE_DETACH, command->child.pid, NULL, NULL);
    command->child.pid = 0;
}

bool command_reap(struct command *command, void (*exiting)(void *context), void *context)
{
    int status;
    while (command->child.pid && waitpid(command->child.pid, &status, WNOHANG) > 0) {
        int event = status >> 16;
        if (!WIFSTOPPED(status)) {
            command->status = op_exit_status(status);
            command->child.pid = 0;
        } else if (event == PTRACE_EVENT_EXIT) {
            if (exiting)
                exiting(context);
            ptrace(PTRACE_DETACH, command->child.pid, NULL, NULL);
        } else if (event == PTRACE_EVENT_STOP && WSTOPSIG(status) != SIGTRAP) {
            ptrace(PTRACE_LISTEN, command->child.pid, NULL, NULL); /* job control */
        } else {
            ptrace(PTRACE_CONT, command->child.pid, NULL,
                   (void *)(uintptr_t)(event ? 0 : WSTOPSIG(status)));
        }
    }
    return !command->child.pid;
}
