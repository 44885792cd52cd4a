/*
 * Threads that wait in known ways. The first argument chooses the way:
 *
 *   mixed SECONDS  six threads of different habits; prints each one's name and id, and the least
 *                  and the most seconds that it can have lived
 *   rare           one wait of a second among 100,000 short ones; prints the number of switches,
 *                  and the seconds that the long one took
 *   deadlock       two threads that wait for each other, deep in their stacks; prints "stuck"
 *   disk FILE      waits for the disk that holds FILE; prints for how many seconds
 *   idle COUNT     so many threads that sleep for ever; prints "stuck"
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noinline))

static double seconds_of(clockid_t clock)
{
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static double now(void)
{
    return seconds_of(CLOCK_MONOTONIC);
}

static void stay_on_this_cpu(void)
{
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
}

KEPT void burn(double seconds)
{
    for (double end = now() + seconds; now() < end;)
        continue;
}

KEPT void nap(void)
{
    usleep(50000);
}

KEPT void doze(void)
{
    usleep(300);
}

KEPT void work_and_doze(void)
{
    burn(0.0005);
    usleep(2000);
}

KEPT void compete(void)
{
    burn(0.01);
}

KEPT void long_wait(void)
{
    sleep(1);
}

struct habit {
    const char *name;
    void (*repeat)(void);
    double created, end, lived;
    pid_t tid;
    pthread_t thread;
};

static void *live(void *argument)
{
    struct habit *habit = argument;
    double start = now();
    habit->tid = gettid();
    prctl(PR_SET_NAME, habit->name);
    do
        habit->repeat();
    while (now() < habit->end);
    habit->lived = now() - start;
    return NULL;
}

/* All share one CPU, so the two that compete must wait for it. They are listed as they end. */
static void mixed(double seconds)
{
    struct habit habits[] = {{.name = "doze", .repeat = doze},
                             {.name = "work", .repeat = work_and_doze},
                             {.name = "compete1", .repeat = compete},
                             {.name = "compete2", .repeat = compete},
                             {.name = "nap", .repeat = nap},
                             {.name = "long", .repeat = long_wait},
                             {0}};
    stay_on_this_cpu();
    for (struct habit *habit = habits; habit->name; habit++) {
        habit->created = now();
        habit->end = habit->created + seconds;
        pthread_create(&habit->thread, NULL, live, habit);
    }
    for (struct habit *habit = habits; habit->name; habit++) {
        pthread_join(habit->thread, NULL);
        printf("%s %d %f %f\n", habit->name, habit->tid, habit->lived, now() - habit->created);
    }
}

static int there[2], back[2];

static void *echo(void *unused)
{
    for (char byte; read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1;)
        continue;
    return unused;
}

KEPT void short_waits(int count)
{
    for (char byte = 0; count-- && write(there[1], &byte, 1) == 1 && read(back[0], &byte, 1) == 1;)
        continue;
}

static void rare(void)
{
    pthread_t partner;
    struct rusage usage;
    stay_on_this_cpu();
    if (pipe(there) || pipe(back) || pthread_create(&partner, NULL, echo, NULL))
        exit(1);
    short_waits(50000);
    double start = now();
    long_wait();
    double waited = now() - start;
    short_waits(50000);
    getrusage(RUSAGE_THREAD, &usage);
    printf("%ld %f\n", usage.ru_nvcsw + usage.ru_nivcsw, waited);
}

static pthread_mutex_t locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_barrier_t barrier;

KEPT void take_both(int first)
{
    pthread_mutex_lock(&locks[first]);
    pthread_barrier_wait(&barrier);
    pthread_mutex_lock(&locks[!first]);
}

/* Its stack is deeper than the 16 KiB that a sample copies. */
KEPT void descend(int levels, void (*then)(int), int argument)
{
    volatile char room[4000];
    for (size_t i = 0; i < sizeof room; i += 1000)
        room[i] = 0;
    levels ? descend(levels - 1, then, argument) : then(argument);
}

KEPT void *forward(void *unused)
{
    take_both(0);
    return unused;
}

KEPT void *backward(void *unused)
{
    descend(10, take_both, 1);
    return unused;
}

KEPT void *idle(void *unused)
{
    pause();
    return unused;
}

static void stay_stuck(void)
{
    puts("stuck");
    fflush(stdout);
    pause();
}

KEPT void deadlock(void)
{
    pthread_t thread;
    pthread_barrier_init(&barrier, NULL, 3);
    pthread_create(&thread, NULL, forward, NULL);
    pthread_create(&thread, NULL, backward, NULL);
    pthread_barrier_wait(&barrier);
    stay_stuck();
}

KEPT void write_through(const char *path)
{
    static char block[65536] __attribute__((aligned(4096)));
    int file = open(path, O_WRONLY | O_CREAT | O_DIRECT | O_DSYNC, 0600);
    double start = now(), cpu = seconds_of(CLOCK_THREAD_CPUTIME_ID);
    while (now() < start + 0.5) {
        if (pwrite(file, block, sizeof block, 0) < 0) {
            perror(path);
            exit(1);
        }
    }
    printf("%f\n", now() - start - (seconds_of(CLOCK_THREAD_CPUTIME_ID) - cpu));
}

int main(int count, char **words)
{
    const char *way = count > 1 ? words[1] : "", *argument = count > 2 ? words[2] : "1";
    pthread_t thread;
    if (!strcmp(way, "mixed")) {
        mixed(strtod(argument, NULL));
    } else if (!strcmp(way, "rare")) {
        rare();
    } else if (!strcmp(way, "deadlock")) {
        deadlock();
    } else if (!strcmp(way, "disk")) {
        write_through(argument);
    } else if (!strcmp(way, "idle")) {
        for (long left = strtol(argument, NULL, 10); left > 0; left--)
            pthread_create(&thread, NULL, idle, NULL);
        stay_stuck();
    } else {
        return 2;
    }
    return 0;
}
