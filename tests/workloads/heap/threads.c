/*
 * Threads swap blocks through a shared table, and resize or free what they get, so that an address
 * often passes from one to another. All is freed in the end, but for 1 MiB of each thread.
 */
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "site.h"

#define THREADS 4
#define SLOTS 64

static void *slots[SLOTS], *volatile leaked;

SITE static void leak(void)
{
    leaked = malloc(1 << 20);
}

SITE static void swap(unsigned *seed)
{
    void *block = __atomic_exchange_n(&slots[rand_r(seed) % SLOTS], NULL, __ATOMIC_ACQ_REL);
    size_t size = 1 + (size_t)rand_r(seed) % 20000;
    block = realloc(block, size);
    free(__atomic_exchange_n(&slots[rand_r(seed) % SLOTS], block, __ATOMIC_ACQ_REL));
}

static void *work(void *argument)
{
    unsigned seed = (unsigned)(size_t)argument;
    for (int i = 1; i <= 15000; i++) {
        swap(&seed);
        if (i % 5000 == 0 && fork() == 0) {
            for (int j = 0; j < SLOTS; j++)
                free(slots[j]);
            _exit(0);
        }
    }
    leak();
    return NULL;
}

int main(void)
{
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, work, (void *)i);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < SLOTS; i++)
        free(slots[i]);
    for (int status; wait(&status) > 0;)
        if (status)
            return 1;
    return 0;
}
