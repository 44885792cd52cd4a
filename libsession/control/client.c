#include "libsession/control/client.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libsession/control/lock.h"
#include "libsession/control/status.h"
#include "libutil/array.h"
#include "libutil/clock.h"
#include "libutil/io.h"

static int open_directory(const char *session_dir)
{
    return open(session_dir, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

bool op_daemon_is_running(const char *session_dir)
{
    int directory = open_directory(session_dir);
    bool running = directory >= 0 && op_lock_is_held(directory, NULL);
    op_close(&directory);
    return running;
}

static bool is_suspended(pid_t pid)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    struct op_buffer text = {0};
    bool suspended = !op_read_file(AT_FDCWD, path, 1 << 16, &text) &&
                     strstr(op_buffer_text(&text), "\nState:\tT");
    op_buffer_free(&text);
    return suspended;
}

/* SIGPIPE would end the calling program, so it is blocked and then discarded. */
static int write_without_signal(int fd, const char *text)
{
    sigset_t pipe_signal, before;
    sigemptyset(&pipe_signal);
    sigaddset(&pipe_signal, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe_signal, &before);
    int status = op_write_all(fd, text, strlen(text));
    if (status == -EPIPE)
        sigtimedwait(&pipe_signal, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status;
}

/* Returns -EAGAIN while the pipe is missing, unread or full, as when the daemon starts or ends. */
static int try_to_send(int directory, const char *lines)
{
    int fd = openat(directory, OP_CONTROL_PIPE_NAME,
                    O_WRONLY | O_NONBLOCK | O_NOFOLLOW | O_NOCTTY | O_CLOEXEC);
    int status = fd < 0 ? -errno : -EAGAIN;
    struct stat file;
    if (fd >= 0 && !fstat(fd, &file) && S_ISFIFO(file.st_mode))
        status = write_without_signal(fd, lines);
    op_close(&fd);
    if (status == -EPERM || status == -EROFS)
        return -EACCES;
    return status == -ENOENT || status == -ENXIO || status == -EPIPE ? -EAGAIN : status;
}

static int find_answer(int directory, const char *id)
{
    struct op_status status;
    const struct op_dump_answer *answer =
        op_status_read(directory, &status) ? NULL : op_status_find_dump(&status, id);
    return !answer ? -EAGAIN : answer->failed ? -EIO : 0;
}

bool op_daemon_is_sampling(const char *session_dir)
{
    struct op_status status;
    int directory = open_directory(session_dir);
    bool is_sampling = directory >= 0 && op_lock_is_held(directory, NULL) &&
                       !op_status_read(directory, &status) && status.sampling;
    op_close(&directory);
    return is_sampling;
}

static int send_and_wait(int directory, const char *command, uint64_t timeout)
{
    uint64_t start = op_now();
    char id[OP_DUMP_ID_LIMIT + 1], lines[128];
    snprintf(id, sizeof id, "%d.%" PRIx64, gettid(), start);
    snprintf(lines, sizeof lines, "%sdump id=%s\n", command, id);

    for (bool sent = false;;) {
        struct op_lock_holder holder;
        if (!op_lock_is_held(directory, &holder))
            return -ESRCH;
        int status = sent ? find_answer(directory, id) : try_to_send(directory, lines);
        if (status != -EAGAIN && (status || sent))
            return status;
        sent |= !status;

        uint64_t waited = op_now() - start;
        if (waited >= timeout)
            return -ETIMEDOUT;
        if (waited > OP_SECOND && is_suspended(holder.pid))
            return -EHOSTDOWN;
        /* The pause between looks grows with the wait, from half a millisecond to 20. */
        usleep(OP_MIN(500 + waited / 8000, 20000));
    }
}

static int ask(const char *session_dir, const char *command, uint64_t timeout,
               struct op_error *error)
{
    int directory = open_directory(session_dir);
    int status = directory >= 0    ? send_and_wait(directory, command, timeout)
                 : errno == EACCES ? -EACCES
                                   : -ESRCH;
    op_close(&directory);
    switch (status) {
    case 0:
        return 0;
    case -ESRCH:
        return op_fail(error, status,
                       "no daemon is running on %s; start one there with opcontrol's --start, "
                       "or name its directory with --session-dir",
                       session_dir);
    case -EACCES:
        return op_fail(error, status,
                       "no permission to command the daemon on %s; use sudo, or start it with "
                       "--ipc-group",
                       session_dir);
    case -EHOSTDOWN:
        return op_fail(error, -ETIMEDOUT, "the daemon on %s is suspended; send it SIGCONT",
                       session_dir);
    case -ETIMEDOUT:
        return op_fail(error, status, "the daemon on %s did not answer in time; see its log in %s/",
                       session_dir, OP_SAMPLES_NAME);
    case -EIO:
        return op_fail(error, status,
                       "the daemon on %s could not write its samples; check the free space there, "
                       "and see its log in %s/",
                       session_dir, OP_SAMPLES_NAME);
    default:
        return op_fail(error, status, "cannot write %s/%s: %m", session_dir, OP_CONTROL_PIPE_NAME);
    }
}

int op_daemon_flush(const char *session_dir, uint64_t timeout, struct op_error *error)
{
    return ask(session_dir, "", timeout, error);
}

int op_daemon_set_sampling(const char *session_dir, bool on, uint64_t timeout,
                           struct op_error *error)
{
    return ask(session_dir, on ? "start\n" : "stop\n", timeout, error);
}
