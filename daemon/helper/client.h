/* Starts the sandboxed loader process and talks to it. One thread at a time may use a client. */
#ifndef DAEMON_HELPER_CLIENT_H
#define DAEMON_HELPER_CLIENT_H

#include <sys/types.h>

#include "libutil/buffer.h"
#include "libutil/cursor.h"
#include "libutil/error.h"
#include "sandbox/protocol.h"

struct op_loader_client {
    int program; /* held open, so that a restart runs this version even after an upgrade */
    int socket;  /* -1 while no loader runs */
    pid_t pid;
    struct op_buffer answer;
};

/* Without `at_once` the process starts with the first question. */
int op_loader_client_open(struct op_loader_client *client, bool at_once, struct op_error *error);
void op_loader_client_close(struct op_loader_client *client);

/*
 * Asks about a file, whose `fd` may be -1, starting a loader if none runs. The answer, from after
 * its status, lasts until the next call, and is not to be trusted. Returns 0, the loader's error,
 * -ETIMEDOUT if it hung or -EPIPE if it died.
 */
int op_loader_client_ask(struct op_loader_client *client, const struct op_loader_request *request,
                         int fd, const uint64_t *offsets, struct op_cursor *answer);
/* Does the same for a request about `fd`, such as a process's memory, which `bytes` follow. */
int op_loader_client_inspect(struct op_loader_client *client,
                             const struct op_loader_request *request, int fd, const void *bytes,
                             struct op_cursor *answer);
/* Does the same for OP_LOADER_PARSE, but does not retry, since a new loader lacks the parser. */
int op_loader_client_parse(struct op_loader_client *client, const struct op_loader_request *request,
                           const uint64_t *cuts, const void *bytes, struct op_cursor *answer);
/* Sends a request that gets no answer, unless no loader runs. */
void op_loader_client_tell(struct op_loader_client *client,
                           const struct op_loader_request *request);

#endif
