/* A bounded queue of pointers between threads, and the threads themselves. */
#ifndef LIBUTIL_QUEUE_H
#define LIBUTIL_QUEUE_H

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct op_queue;

/* Any number of threads may push and pop. */
struct op_queue *op_queue_create(size_t limit);
/* The queue does not own its items: empty it first. */
void op_queue_destroy(struct op_queue *queue);

/* Returns 0, -EAGAIN if it is full and `wait` is not set, or -EPIPE once it is closed. */
int op_queue_push(struct op_queue *queue, void *item, bool wait);
/* Returns the oldest item, or NULL if the queue is empty and is closed or `wait` is not set. */
void *op_queue_pop(struct op_queue *queue, bool wait);
/* Refuses further items and wakes everyone. What it holds can still be popped. */
void op_queue_close(struct op_queue *queue);
/* Returns a descriptor for poll(), which is readable while the queue holds something. */
int op_queue_fd(const struct op_queue *queue);
/* Waits until the queue holds something. Returns false if op_now() reaches `deadline` first. */
bool op_queue_await(const struct op_queue *queue, uint64_t deadline);

/* Starts a named thread with all signals blocked. Returns 0 or a negative errno. */
int op_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *context);

#endif
