/*
 * The queue through which other threads reach the collector. Any thread may submit and request.
 * Messages are carried out in order, each once the records up to the time at which it was sent have
 * been handled, so a message finds the processes as its sender saw them.
 */
#ifndef DAEMON_MODEL_INBOX_H
#define DAEMON_MODEL_INBOX_H

#include "daemon/model/batch.h"

/* The number of messages that may wait. Past it, a sender waits for the collector. */
enum {
    OP_INBOX_LIMIT = 64
};

struct op_inbox;

/*
 * Takes the batch, which should hold some thousand operations at most. A pid in it means the
 * process that had the pid at the operation's time, even one that ended in the last ten minutes.
 * Returns 0, -ENOMEM (also for a NULL batch), or -EPIPE once the collector has stopped.
 */
int op_inbox_submit(struct op_inbox *inbox, struct op_range_batch *batch);

enum op_request {
    OP_REQUEST_FLUSH, /* done once all samples so far, with their names, are on disk */
    OP_REQUEST_START,
    OP_REQUEST_STOP,
    OP_REQUEST_REOPEN, /* a flush, after which a new segment begins, in a folder opened anew */
    OP_REQUEST_QUIT,
    OP_REQUEST_CATCH_UP, /* done once the records and messages before it have been handled */
};

/*
 * Returns as op_inbox_submit() does. If it returns 0, the optional `done` is called exactly once,
 * on any thread, with 0 or a negative errno. `done` must not wait for the collector.
 */
int op_inbox_request(struct op_inbox *inbox, enum op_request request,
                     void (*done)(void *context, int status), void *context);
/* Returns the request's result once it is done. */
int op_inbox_request_and_wait(struct op_inbox *inbox, enum op_request request);

/* The rest is for the collector. */

/* What to call once a request is done. All zeroes calls nothing. */
struct op_completion {
    void (*done)(void *context, int status);
    void *context;
};

static inline void op_complete(struct op_completion completion, int status)
{
    if (completion.done)
        completion.done(completion.context, status);
}

struct op_message {
    uint64_t time;
    struct op_range_batch *batch; /* NULL for a request */
    enum op_request request;
    struct op_completion completion;
};

struct op_inbox *op_inbox_create(void);
/* For poll(): the descriptor is readable while a message waits. */
int op_inbox_fd(const struct op_inbox *inbox);
/* Returns false if no message waits. The caller destroys the batch or completes the request. */
bool op_inbox_take(struct op_inbox *inbox, struct op_message *message);
/* Fails the waiting messages, and all later ones, with -EPIPE. */
void op_inbox_close(struct op_inbox *inbox);
/* Takes NULL. */
void op_inbox_destroy(struct op_inbox *inbox);

#endif
