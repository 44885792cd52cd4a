#include "tools/optrace/launch.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "libproc/launch.h"
#include "libutil/array.h"
#include "libutil/clock.h"
#include "libutil/private_file.h"

#define TRACER "liboptrace.so"

static sigset_t watched_signals(void)
{
    static const int numbers[] = {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < OP_COUNT_OF(numbers); i++)
        sigaddset(&set, numbers[i]);
    return set;
}

static int set_environment(const char *table_path, struct op_error *error)
{
    /* Ours goes last: a sanitizer's runtime, for one, insists on being first. */
    int result = op_preload_private_file(TRACER, false, error);
    if (!result && setenv(OP_TRACE_TABLE_VARIABLE, table_path, 1))
        result = op_fail_memory(error);
    return result;
}

pid_t op_launch_traced(const char *path, const char **words, const char *table_path,
                       struct op_error *error)
{
    int result = set_environment(table_path, error);
    if (result)
        return result;
    sigset_t watched = watched_signals(), old_mask;
    sigprocmask(SIG_BLOCK, &watched, &old_mask);
    struct op_child child = {.path = path, .arguments = words, .signal_mask = &old_mask};
    if ((result = op_child_fork(&child, error)))
        return result;
    signal(SIGPIPE, SIG_IGN);
    op_child_release(&child);
    if ((result = op_child_await_exec(&child, error)))
        waitpid(child.pid, NULL, 0);
    return result ?: child.pid;
}

int op_wait_traced(pid_t child, struct op_call_printer *printer)
{
    sigset_t watched = watched_signals();
    int status = 0;
    uint64_t pause = 0;
    while (!waitpid(child, &status, WNOHANG)) {
        if (printer)
            pause = op_call_printer_drain(printer)
                        ? 0
                        : OP_MIN(2 * pause + OP_MILLISECOND / 4, 20 * OP_MILLISECOND);
        siginfo_t sent;
        int number = sigtimedwait(&watched, &sent,
                                  printer ? &(struct timespec){.tv_nsec = (long)pause} : NULL);
        /* A signal from the terminal has reached the child too, so it is not passed on. */
        if (number > 0 && number != SIGCHLD && sent.si_code != SI_KERNEL && sent.si_pid != child)
            kill(child, number);
    }
    return status;
}
