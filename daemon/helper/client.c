#include "daemon/helper/client.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "libutil/array.h"
#include "libutil/clock.h"
#include "libutil/io.h"
#include "libutil/private_file.h"

/* A loader that takes longer over one question is killed, and the file goes unnamed. */
#define TIMEOUT (15 * OP_SECOND)
#define POLL_INTERVAL (100 * OP_MILLISECOND) /* that time is counted in steps of at most this */

static int spawn_on(struct op_loader_client *client, int socket)
{
    char path[40], name[] = OP_LOADER_PROGRAM;
    snprintf(path, sizeof path, "/proc/self/fd/%d", client->program);
    char *arguments[] = {name, NULL}, *environment[] = {NULL};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
    /* In a session of its own, Ctrl-C does not end it before the last names are found. */
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    int status = posix_spawn_file_actions_adddup2(&actions, socket, OP_LOADER_SOCKET);
    for (int fd = STDOUT_FILENO; !status && fd <= STDERR_FILENO; fd++)
        status = posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_WRONLY, 0);
    if (!status)
        status = posix_spawn(&client->pid, path, &actions, &attributes, arguments, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return -status;
}

static int start(struct op_loader_client *client)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends))
        return -errno;
    int status = spawn_on(client, ends[1]);
    close(ends[1]);
    client->socket = ends[0];
    if (status)
        op_close(&client->socket);
    return status;
}

static void stop(struct op_loader_client *client)
{
    if (client->socket < 0)
        return;
    op_close(&client->socket);
    kill(client->pid, SIGKILL);
    /* A loader that is stuck in a file system may never end, so we wait for a second at most. */
    for (int tries = 0; tries < 2000 && !waitpid(client->pid, NULL, WNOHANG); tries++)
        usleep(500);
}

int op_loader_client_open(struct op_loader_client *client, bool at_once, struct op_error *error)
{
    *client = (struct op_loader_client){.program = -1, .socket = -1};
    char *path = op_find_private_file(OP_LOADER_PROGRAM, error);
    if (!path)
        return -ENOENT;
    client->program = open(path, O_PATH | O_CLOEXEC);
    int status = client->program < 0 ? -errno : at_once ? start(client) : 0;
    if (status)
        op_error_format(error, status, "cannot start %s: %m", path);
    free(path);
    return status;
}

void op_loader_client_close(struct op_loader_client *client)
{
    stop(client);
    op_close(&client->program);
    op_buffer_free(&client->answer);
}

/* A long gap counts as one interval, because then we were suspended and the loader is not slow. */
static bool await(int socket, short event, uint64_t *time_left)
{
    for (bool ready = false; !ready;) {
        if (!*time_left)
            return false;
        uint64_t began = op_now();
        ready = poll(&(struct pollfd){.fd = socket, .events = event}, 1,
                     POLL_INTERVAL / OP_MILLISECOND) > 0;
        uint64_t waited = OP_MIN(op_now() - began, POLL_INTERVAL);
        *time_left -= OP_MIN(*time_left, waited);
    }
    return true;
}

struct question {
    const struct op_loader_request *request;
    int fd;
    const uint64_t *offsets;
    const void *bytes;
};

static void skip_sent(struct msghdr *message, size_t sent)
{
    for (; message->msg_iovlen && sent >= message->msg_iov->iov_len; message->msg_iovlen--)
        sent -= message->msg_iov++->iov_len;
    if (message->msg_iovlen)
        *message->msg_iov = (struct iovec){(char *)message->msg_iov->iov_base + sent,
                                           message->msg_iov->iov_len - sent};
    message->msg_controllen = 0;
}

static int send_request(int socket, const struct question *question, uint64_t *time_left)
{
    const struct op_loader_request *request = question->request;
    int fd = question->fd;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {0};
    struct iovec parts[] = {{(void *)request, sizeof *request},
                            {(void *)question->offsets, request->offset_count * sizeof(uint64_t)},
                            {(void *)question->bytes, request->parse.size}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 3};
    if (fd >= 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
        *rights = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    }
    while (message.msg_iovlen) {
        ssize_t sent = sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
        if (sent >= 0)
            skip_sent(&message, (size_t)sent);
        else if (errno != EAGAIN && errno != EINTR)
            return -EPIPE;
        else if (!await(socket, POLLOUT, time_left))
            return -ETIMEDOUT;
    }
    return 0;
}

static int receive(struct op_loader_client *client, size_t size, uint64_t *time_left,
                   struct op_cursor *received)
{
    op_buffer_clear(&client->answer);
    uint8_t *room = size <= OP_LOADER_ANSWER_LIMIT ? op_buffer_room(&client->answer, size) : NULL;
    if (!room)
        return -ENOMEM;
    for (size_t done = 0; done < size;) {
        if (!await(client->socket, POLLIN, time_left))
            return -ETIMEDOUT;
        ssize_t got = recv(client->socket, room + done, size - done, MSG_DONTWAIT);
        if (!got || (got < 0 && errno != EAGAIN && errno != EINTR))
            return -EPIPE;
        done += got > 0 ? (size_t)got : 0;
    }
    *received = op_cursor_over(room, size);
    return 0;
}

static int exchange(struct op_loader_client *client, const struct question *question,
                    struct op_cursor *answer)
{
    uint64_t time_left = TIMEOUT;
    int status = client->socket < 0 ? start(client) : 0;
    if (!status)
        status = send_request(client->socket, question, &time_left);
    if (!status && answer && !(status = receive(client, sizeof(uint32_t), &time_left, answer)))
        status = receive(client, op_cursor_u32(answer), &time_left, answer);
    if (status)
        stop(client);
    return status || !answer ? status : -(int)(op_cursor_u32(answer) & 0xfff);
}

void op_loader_client_tell(struct op_loader_client *client, const struct op_loader_request *request)
{
    if (client->socket >= 0)
        exchange(client, &(struct question){.request = request, .fd = -1}, NULL);
}

int op_loader_client_parse(struct op_loader_client *client, const struct op_loader_request *request,
                           const uint64_t *cuts, const void *bytes, struct op_cursor *answer)
{
    /* A loader that was killed while it was idle is replaced, so these bytes get no blame. */
    if (client->socket >= 0 && poll(&(struct pollfd){.fd = client->socket}, 1, 0) > 0)
        stop(client);
    if (client->socket < 0 && start(client))
        return -EAGAIN;
    return exchange(client, &(struct question){request, -1, cuts, bytes}, answer);
}

static int ask(struct op_loader_client *client, struct question question, struct op_cursor *answer)
{
    if (client->answer.capacity > 256 * 1024)
        op_buffer_free(&client->answer);
    int status = exchange(client, &question, answer);
    /* The loader may have been killed while it was idle, so only a second death blames the file. */
    return status == -EPIPE ? exchange(client, &question, answer) : status;
}

int op_loader_client_ask(struct op_loader_client *client, const struct op_loader_request *request,
                         int fd, const uint64_t *offsets, struct op_cursor *answer)
{
    return ask(client, (struct question){request, fd, offsets, NULL}, answer);
}

int op_loader_client_inspect(struct op_loader_client *client,
                             const struct op_loader_request *request, int fd, const void *bytes,
                             struct op_cursor *answer)
{
    return ask(client, (struct question){request, fd, NULL, bytes}, answer);
}
