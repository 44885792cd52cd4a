/* Works for 0.3 ms at a time: between empty threads or children that it starts, or inside them. */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "work.h"

void *job(void *unused);
__attribute__((noinline)) void *job(void *unused)
{
    for (long end = cpu_microseconds() + 300; cpu_microseconds() < end;)
        for (volatile int i = 0; i < 10000; i++)
            continue;
    return unused;
}

static void *nothing(void *unused)
{
    return unused;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return usage("(between-threads | between-children | in-threads) JOBS");
    /* The kernel swaps events only between tasks that follow each other on one CPU. */
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    must(sched_setaffinity(0, sizeof one, &one), "sched_setaffinity");
    bool in_threads = !strcmp(argv[1], "in-threads");
    for (long left = strtol(argv[2], NULL, 10); left > 0; left--) {
        pthread_t thread;
        if (!in_threads)
            job(NULL);
        if (strcmp(argv[1], "between-children") != 0) {
            pthread_create(&thread, NULL, in_threads ? job : nothing, NULL);
            pthread_join(thread, NULL);
        } else if (must(fork(), "fork")) {
            wait(NULL);
        } else {
            _exit(0);
        }
    }
    return 0;
}
