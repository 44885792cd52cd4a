/*
 * hits MODE COUNT [FILE]: fires a known number of probes. Given a FILE, the first four modes print
 * "ready" and wait until it exists.
 *
 *     loop     hits:tick, with the arguments 0 to COUNT - 1
 *     timed    the same, and prints the nanoseconds that one hit took
 *     family   that loop in this thread, in three others, in a child and in a grandchild
 *     linger   that loop, and then a short sleep
 *     watch    keeps FILE in existence for as long as a tracer is attached to hits:watched
 *     spans    COUNT nested pairs of hits:begin and hits:end around a sleep, and one unpaired end
 *     strings  a literal, a local, one on the heap and one without a NUL, just before it exits
 *     plugin   opens the library FILE and has it fire COUNT times
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <opprobe.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long count;

/* Not inlined, so that hits:tick has one site. */
__attribute__((noinline)) static void *loop(void *unused)
{
    for (long i = 0; i < count; i++)
        OP_PROBE(hits, tick, i);
    return unused;
}

static void timed(void)
{
    struct timespec start, end;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    loop(NULL);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &end);
    printf("ns %.1f\n", ((end.tv_sec - start.tv_sec) * 1e9 + end.tv_nsec - start.tv_nsec) / count);
}

static void descend(int generations)
{
    pid_t child = generations ? fork() : 1;
    if (child < 0)
        abort();
    if (!child)
        descend(generations - 1);
    if (!child)
        _exit(0);
    loop(NULL);
    wait(NULL);
}

static void family(void)
{
    pthread_t threads[3];
    descend(2);
    for (int i = 0; i < 3; i++)
        if (pthread_create(&threads[i], NULL, loop, NULL))
            abort();
    for (int i = 0; i < 3; i++)
        pthread_join(threads[i], NULL);
}

static void wait_for(const char *file)
{
    puts("ready");
    fflush(stdout);
    while (access(file, F_OK))
        usleep(2000);
}

static void watch(const char *file)
{
    puts("ready");
    fflush(stdout);
    for (;; usleep(2000)) {
        if (OP_PROBE_LAZY(hits, watched))
            close(creat(file, 0644));
        else
            unlink(file);
    }
}

static void spans(void)
{
    OP_PROBE(hits, end, -1L);
    for (long i = 0; i < count; i++) {
        OP_PROBE(hits, begin, 2 * i);
        OP_PROBE(hits, begin, 2 * i + 1);
        usleep(2000);
        OP_PROBE(hits, end, 2 * i + 1);
        OP_PROBE(hits, end, 2 * i);
    }
}

static void strings(void)
{
    static char *heap;
    char local[32];
    snprintf(local, sizeof local, "local %ld", count);
    heap = strdup("a \"heap\"\n\033[31m\xff");
    OP_PROBE(hits, strings, "literal", local, heap, "counted, not ended", 7, (char *)8);
    local[0] = '-';
    OP_PROBE(hits, after, local);
}

static void plugin(const char *file)
{
    void *library = dlopen(file, RTLD_NOW);
    void (*fire)(long) = library ? (void (*)(long))dlsym(library, "plugin_fire") : NULL;
    if (!fire)
        abort();
    fire(count);
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    const char *mode = argv[1], *file = argc > 3 ? argv[3] : "";
    count = strtol(argv[2], NULL, 10);
    if (*file && strcmp(mode, "watch") != 0 && strcmp(mode, "plugin") != 0)
        wait_for(file);
    if (!strcmp(mode, "loop") || !strcmp(mode, "linger"))
        loop(NULL);
    else if (!strcmp(mode, "timed"))
        timed();
    else if (!strcmp(mode, "family"))
        family();
    else if (!strcmp(mode, "watch"))
        watch(file);
    else if (!strcmp(mode, "spans"))
        spans();
    else if (!strcmp(mode, "strings"))
        strings();
    else if (!strcmp(mode, "plugin"))
        plugin(file);
    else
        return 2;
    if (!strcmp(mode, "linger"))
        usleep(200000);
    return 0;
}
