#include "libproc/launch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libutil/io.h"

char *op_search_folders(const char *folders, const char *name,
                        char *(*find_in)(const char *folder, const char *name))
{
    char *copy = folders ? strdup(folders) : NULL, *found = NULL;
    for (char *rest = copy; rest && !found;) {
        const char *folder = strsep(&rest, ":");
        found = find_in(*folder ? folder : ".", name);
    }
    free(copy);
    return found;
}

int op_check_executable(const char *path)
{
    struct stat status;
    if (stat(path, &status))
        return -errno;
    if (!S_ISREG(status.st_mode))
        return S_ISDIR(status.st_mode) ? -EISDIR : -EACCES;
    return eaccess(path, X_OK) ? -errno : 0;
}

static char *find_file_in(const char *folder, const char *name)
{
    char *path;
    struct stat status;
    if (asprintf(&path, "%s/%s", folder, name) < 0)
        return NULL;
    if (!stat(path, &status) && S_ISREG(status.st_mode))
        return path;
    free(path);
    return NULL;
}

static char *find_executable_in(const char *folder, const char *name)
{
    char *path = find_file_in(folder, name);
    if (!path || !op_check_executable(path))
        return path;
    free(path);
    return NULL;
}

int op_find_program(const char *command, char **path, struct op_error *error)
{
    const char *folders = getenv("PATH") ?: "/bin:/usr/bin";
    if (strchr(command, '/')) {
        if (!(*path = strdup(command)))
            return op_fail_memory(error);
    } else {
        /* The second search only serves the message: the file is there, but cannot be run. */
        *path = op_search_folders(folders, command, find_executable_in)
                    ?: op_search_folders(folders, command, find_file_in);
    }
    if (!*path)
        return op_fail(error, -ENOENT,
                       "cannot run %s: command not found; it is not in PATH, so check its name or "
                       "give its path",
                       command);
    int status = op_check_executable(*path);
    if (!status)
        return 0;
    free(*path);
    *path = NULL;
    return op_fail(error, status, "cannot run %s: %m; check its %s", command,
                   status == -ENOENT ? "name" : "type and permissions");
}

int op_cannot_run_status(int failure)
{
    return failure == -ENOENT ? 127 : 126;
}

static _Noreturn void exec_when_released(const struct op_child *child, int channel)
{
    char go;
    if (TEMP_FAILURE_RETRY(read(channel, &go, 1)) != 1)
        _exit(EXIT_FAILURE);
    if (child->signal_mask)
        sigprocmask(SIG_SETMASK, child->signal_mask, NULL);
    /* Unlike execve(), this hands a script without a "#!" line to the shell. */
    execvp(child->path, (char *const *)child->arguments);
    int failure = -errno;
    send(channel, &failure, sizeof failure, MSG_NOSIGNAL);
    _exit(op_cannot_run_status(failure));
}

int op_child_fork(struct op_child *child, struct op_error *error)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return op_fail(error, -errno, "cannot start %s: %m", child->path);
    sighandler_t inherited = signal(SIGCHLD, SIG_DFL);
    pid_t pid = child->cgroup ? op_private_cgroup_fork(child->cgroup) : fork();
    if (!pid) {
        signal(SIGCHLD, inherited);
        close(ends[0]);
        exec_when_released(child, ends[1]);
    }
    op_close(&ends[1]);
    if (pid < 0) {
        op_close(&ends[0]);
        return op_fail(error, -errno, "cannot start %s: %m", child->path);
    }
    child->pid = pid;
    child->channel = ends[0];
    return 0;
}

void op_child_release(const struct op_child *child)
{
    send(child->channel, "", 1, MSG_NOSIGNAL);
}

int op_child_await_exec(struct op_child *child, struct op_error *error)
{
    int failure;
    ssize_t size = TEMP_FAILURE_RETRY(read(child->channel, &failure, sizeof failure));
    op_close(&child->channel);
    if (size != sizeof failure)
        return 0;
    return op_fail(error, failure, "cannot run %s: %m%s", child->path,
                   failure == -ENOENT ? "; its interpreter is not installed" : "");
}
