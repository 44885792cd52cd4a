#include "daemon/model/inbox.h"

#include <errno.h>
#include <semaphore.h>

#include "libutil/clock.h"
#include "libutil/queue.h"

struct op_inbox {
    struct op_queue *messages;
};

struct op_inbox *op_inbox_create(void)
{
    struct op_inbox *inbox = malloc(sizeof *inbox);
    if (inbox && (inbox->messages = op_queue_create(OP_INBOX_LIMIT)))
        return inbox;
    free(inbox);
    return NULL;
}

static int post(struct op_inbox *inbox, struct op_message message)
{
    struct op_message *copy = malloc(sizeof *copy);
    message.time = op_now();
    if (copy)
        *copy = message;
    int status = copy ? op_queue_push(inbox->messages, copy, true) : -ENOMEM;
    if (status) {
        op_range_batch_destroy(message.batch);
        free(copy);
    }
    return status;
}

int op_inbox_submit(struct op_inbox *inbox, struct op_range_batch *batch)
{
    return batch ? post(inbox, (struct op_message){.batch = batch}) : -ENOMEM;
}

int op_inbox_request(struct op_inbox *inbox, enum op_request request,
                     void (*done)(void *context, int status), void *context)
{
    return post(inbox, (struct op_message){.request = request, .completion = {done, context}});
}

struct reply {
    sem_t done;
    int status;
};

static void deliver(void *context, int status)
{
    struct reply *reply = context;
    reply->status = status;
    sem_post(&reply->done);
}

int op_inbox_request_and_wait(struct op_inbox *inbox, enum op_request request)
{
    struct reply reply;
    sem_init(&reply.done, 0, 0);
    int status = op_inbox_request(inbox, request, deliver, &reply);
    while (!status && sem_wait(&reply.done))
        continue;
    sem_destroy(&reply.done);
    return status ? status : reply.status;
}

int op_inbox_fd(const struct op_inbox *inbox)
{
    return op_queue_fd(inbox->messages);
}

bool op_inbox_take(struct op_inbox *inbox, struct op_message *message)
{
    struct op_message *queued = op_queue_pop(inbox->messages, false);
    if (!queued)
        return false;
    *message = *queued;
    free(queued);
    return true;
}

void op_inbox_close(struct op_inbox *inbox)
{
    op_queue_close(inbox->messages);
    for (struct op_message message; op_inbox_take(inbox, &message);) {
        op_complete(message.completion, -EPIPE);
        op_range_batch_destroy(message.batch);
    }
}

void op_inbox_destroy(struct op_inbox *inbox)
{
    if (!inbox)
        return;
    op_inbox_close(inbox);
    op_queue_destroy(inbox->messages);
    free(inbox);
}
