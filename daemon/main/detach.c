#include "daemon/main/detach.h"

#include <errno.h>
#include <fcntl.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"
#include "libutil/io.h"
#include "libutil/old_libc.h"

/* Copies the daemon's messages to stderr, until it ends or sends a NUL to say that it is ready. */
static _Noreturn void relay_until_ready(int messages)
{
    bool said_why = false;
    char text[1024];
    for (ssize_t got; (got = TEMP_FAILURE_RETRY(read(messages, text, sizeof text))) > 0;) {
        size_t length = strnlen(text, (size_t)got);
        op_write_all(STDERR_FILENO, text, length);
        if (length < (size_t)got)
            _exit(EXIT_SUCCESS);
        said_why = true;
    }
    if (!said_why)
        op_notice("the daemon ended while starting; run it with --foreground to see how");
    _exit(EXIT_FAILURE);
}

static void silence(int fd)
{
    int null = open("/dev/null", O_RDWR);
    if (null < 0 || dup2(null, fd) < 0)
        op_die("cannot open /dev/null: %m");
    if (null != fd)
        close(null);
}

void op_detach(void)
{
    int messages[2];
    pid_t child = pipe(messages) ? -1 : fork();
    if (child < 0)
        op_die("cannot detach: %m");
    if (child) {
        close(messages[1]);
        waitpid(child, NULL, 0);
        relay_until_ready(messages[0]);
    }
    dup2(messages[1], STDERR_FILENO);
    op_close_from(STDERR_FILENO + 1);
    silence(STDIN_FILENO);
    silence(STDOUT_FILENO);
    /* The second fork leaves no session leader, which could acquire a terminal. */
    child = setsid() < 0 ? -1 : fork();
    if (child < 0)
        op_die("cannot detach: %m");
    if (child)
        _exit(EXIT_SUCCESS);
}

void op_detach_finish(void)
{
    op_write_all(STDERR_FILENO, "", 1);
    silence(STDERR_FILENO);
}

void op_notify_ready(void)
{
    const char *name = getenv("NOTIFY_SOCKET");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = name ? strlen(name) : 0;
    if (!length || length > sizeof address.sun_path || (*name != '/' && *name != '@'))
        return;
    memcpy(address.sun_path, name, length);
    if (*name == '@')
        address.sun_path[0] = '\0';

    char message[48];
    int size = snprintf(message, sizeof message, "READY=1\nMAINPID=%d\n", getpid());
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || sendto(fd, message, (size_t)size, MSG_NOSIGNAL, (struct sockaddr *)&address,
                         (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length)) < 0)
        op_notice("cannot tell the service manager that we are ready: %m");
    op_close(&fd);
}
