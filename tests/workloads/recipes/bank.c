/* Two threads take two locks in opposite orders, beside an idle pool. It prints "stuck". */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#define KEPT __attribute__((noinline))

static pthread_mutex_t accounts = PTHREAD_MUTEX_INITIALIZER, ledger = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t queue = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_work = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t each_has_one;

static KEPT void *transfer(void *unused)
{
    pthread_mutex_lock(&accounts);
    pthread_barrier_wait(&each_has_one);
    pthread_mutex_lock(&ledger);
    return unused;
}

static KEPT void *audit(void *unused)
{
    pthread_mutex_lock(&ledger);
    pthread_barrier_wait(&each_has_one);
    pthread_mutex_lock(&accounts);
    return unused;
}

static KEPT void *await_work(void *unused)
{
    pthread_mutex_lock(&queue);
    while (!pthread_cond_wait(&has_work, &queue))
        continue;
    return unused;
}

int main(void)
{
    pthread_t thread;
    pthread_barrier_init(&each_has_one, NULL, 3);
    for (int i = 0; i < 8; i++)
        pthread_create(&thread, NULL, await_work, NULL);
    pthread_create(&thread, NULL, transfer, NULL);
    pthread_create(&thread, NULL, audit, NULL);
    pthread_barrier_wait(&each_has_one);
    puts("stuck");
    fflush(stdout);
    pause();
}
