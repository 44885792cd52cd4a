#include "libutil/queue.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "libutil/clock.h"

struct op_queue {
    pthread_mutex_t lock;
    pthread_cond_t filled, emptied;
    int fd;
    bool closed;
    size_t first, count, limit;
    void *items[];
};

struct op_queue *op_queue_create(size_t limit)
{
    struct op_queue *queue = malloc(sizeof *queue + limit * sizeof(void *));
    if (!queue)
        return NULL;
    *queue = (struct op_queue){.lock = PTHREAD_MUTEX_INITIALIZER,
                               .filled = PTHREAD_COND_INITIALIZER,
                               .emptied = PTHREAD_COND_INITIALIZER,
                               .fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                               .limit = limit};
    if (queue->fd >= 0)
        return queue;
    free(queue);
    return NULL;
}

void op_queue_destroy(struct op_queue *queue)
{
    if (queue)
        close(queue->fd);
    free(queue);
}

int op_queue_push(struct op_queue *queue, void *item, bool wait)
{
    pthread_mutex_lock(&queue->lock);
    while (wait && !queue->closed && queue->count == queue->limit)
        pthread_cond_wait(&queue->emptied, &queue->lock);
    int status = queue->closed ? -EPIPE : queue->count == queue->limit ? -EAGAIN : 0;
    if (!status) {
        queue->items[(queue->first + queue->count) % queue->limit] = item;
        if (!queue->count++)
            eventfd_write(queue->fd, 1);
        pthread_cond_signal(&queue->filled);
    }
    pthread_mutex_unlock(&queue->lock);
    return status;
}

void *op_queue_pop(struct op_queue *queue, bool wait)
{
    void *item = NULL;
    pthread_mutex_lock(&queue->lock);
    while (wait && !queue->closed && !queue->count)
        pthread_cond_wait(&queue->filled, &queue->lock);
    if (queue->count) {
        item = queue->items[queue->first];
        queue->first = (queue->first + 1) % queue->limit;
        eventfd_t ignored;
        if (!--queue->count)
            eventfd_read(queue->fd, &ignored);
        pthread_cond_signal(&queue->emptied);
    }
    pthread_mutex_unlock(&queue->lock);
    return item;
}

void op_queue_close(struct op_queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->closed = true;
    pthread_cond_broadcast(&queue->filled);
    pthread_cond_broadcast(&queue->emptied);
    pthread_mutex_unlock(&queue->lock);
}

int op_queue_fd(const struct op_queue *queue)
{
    return queue->fd;
}

bool op_queue_await(const struct op_queue *queue, uint64_t deadline)
{
    struct pollfd filled = {.fd = queue->fd, .events = POLLIN};
    while (poll(&filled, 1, op_milliseconds_until(deadline)) <= 0) {
        if (op_now() >= deadline)
            return false;
    }
    return true;
}

int op_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *context)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int status = pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!status)
        pthread_setname_np(*thread, name);
    return -status;
}
