/*
 * oprofiled-loader parses other users' ELF files, perf maps and jitdumps for the daemon. It has no
 * privileges, and nothing open but what it is handed. If a file makes it crash or hang, the daemon
 * starts another.
 */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "libutil/clock.h"
#include "libutil/io.h"
#include "libutil/old_libc.h"
#include "sandbox/container_service.h"
#include "sandbox/file_service.h"
#include "sandbox/inspect_service.h"
#include "sandbox/parse_service.h"
#include "sandbox/sandbox.h"

struct loader {
    uint64_t offsets[OP_LOADER_OFFSET_LIMIT]; /* those of the current request */
    struct op_file_service files;
    struct op_parse_service parsers;
    struct op_inspect_service runtimes;
};

static bool receive_all(void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = recv(OP_LOADER_SOCKET, (char *)bytes + done, size - done, MSG_WAITALL);
        if (got <= 0)
            return false;
        done += (size_t)got;
    }
    return true;
}

static bool receive_request(struct loader *loader, struct op_loader_request *request, int *fd)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof *fd)];
    struct iovec part = {request, sizeof *request};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    if (recvmsg(OP_LOADER_SOCKET, &message, MSG_WAITALL) != sizeof *request ||
        request->offset_count > OP_LOADER_OFFSET_LIMIT)
        return false;
    struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    *fd = -1;
    if (rights)
        memcpy(fd, CMSG_DATA(rights), sizeof *fd);
    return receive_all(loader->offsets, request->offset_count * sizeof(uint64_t));
}

static bool send_answer(int status, struct op_buffer *body)
{
    if (!status && (body->failed || body->size > OP_LOADER_ANSWER_LIMIT - 4))
        status = -ENOMEM;
    if (status)
        body->size = 0;
    struct op_buffer header = {0};
    op_buffer_u32(&header, (uint32_t)body->size + 4);
    op_buffer_u32(&header, (uint32_t)-status);
    bool sent = !header.failed && !op_write_all(OP_LOADER_SOCKET, header.data, header.size) &&
                !op_write_all(OP_LOADER_SOCKET, body->data, body->size);
    op_buffer_free(&header);
    op_buffer_free(body);
    return sent;
}

/* Serves a request that is followed by bytes. It closes `fd`. */
static bool serve_bytes(struct loader *loader, const struct op_loader_request *request, int fd)
{
    struct op_buffer body = {0};
    uint8_t *bytes = malloc(request->parse.size + 1);
    if (!bytes || !receive_all(bytes, request->parse.size)) {
        free(bytes);
        return false;
    }
    struct op_cursor in = op_cursor_over(bytes, request->parse.size);
    int status;
    if (request->question == OP_LOADER_PARSE)
        status = op_parse_service_feed(&loader->parsers, request, loader->offsets, bytes, &body);
    else if (request->question == OP_LOADER_CONTAINER)
        status = op_container_service_answer(fd, in, &body);
    else
        status = op_inspect_service_answer(&loader->runtimes, request->question, in,
                                           op_memory_live(fd), &body);
    free(bytes);
    op_close(&fd);
    return send_answer(status, &body);
}

/* Returns false if the daemon has gone. */
static bool serve_next_request(struct loader *loader)
{
    struct op_loader_request request;
    int fd;
    if (!receive_request(loader, &request, &fd))
        return false;
    if (request.question == OP_LOADER_PARSE || request.question == OP_LOADER_ATTACH ||
        request.question == OP_LOADER_DESCRIBE || request.question == OP_LOADER_CONTAINER)
        return serve_bytes(loader, &request, fd);
    if (request.question == OP_LOADER_END_PARSE) {
        op_parse_service_end(&loader->parsers, request.parse.id);
        return true;
    }
    struct op_buffer body = {0};
    int status = op_file_service_answer(&loader->files, &request, fd, loader->offsets, &body);
    op_close(&fd);
    return send_answer(status, &body);
}

int main(void)
{
    op_close_from(STDERR_FILENO + 1);
    prctl(PR_SET_NAME, OP_LOADER_PROGRAM, 0, 0, 0);
    if (!op_enter_sandbox())
        return EXIT_FAILURE;
    struct loader loader = {0};
    struct pollfd socket = {.fd = OP_LOADER_SOCKET, .events = POLLIN};
    for (bool connected = true; connected;) {
        if (poll(&socket, 1, op_milliseconds_until(op_file_service_expire(&loader.files))) > 0)
            connected = serve_next_request(&loader);
    }
    _exit(EXIT_SUCCESS);
}
