/*
 * main STEP...: does each step in turn.
 *
 *     SECONDS        burns that much CPU time
 *     thread         does the remaining steps in a second thread, and ends the first
 *     wait           prints "ready" and waits for a line or the end of input
 *     plt, vdso      loop through a PLT stub, or in the vdso
 *     LIBRARY        opens it and burns 0.3 s in it
 *     +LIBRARY       only opens it
 *     close          closes the last library again
 *     memfd:LIBRARY  opens a copy of it in a memfd, and burns 0.3 s in that
 *     move, move-part  copy all of the last library's text, or the pages of its loop, to anonymous
 *                    memory at the same address
 *     move-own       does the same for the pages of the program's loop
 *     again          burns 0.15 s in the last library
 *     reuse          closes the last library, and runs a loop of its own where that one's was
 *     fork           does the remaining steps in a child, and exits
 *     storm          maps and unmaps code, many times
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <time.h>
#include <unistd.h>

void burn(double seconds);
int tiny(int x);

static void *library;

static void open_library(const char *path, double seconds)
{
#ifndef STATIC
    library = dlopen(path, RTLD_NOW | RTLD_DEEPBIND);
    if (library) {
        if (seconds > 0)
            ((void (*)(double))dlsym(library, "burn"))(seconds);
        return;
    }
#endif
    (void)seconds;
    fprintf(stderr, "cannot open %s\n", path);
    exit(1);
}

#ifndef STATIC
static void open_in_memfd(const char *path)
{
    char link[32];
    int copy = memfd_create("plugin", 0);
    sendfile(copy, open(path, O_RDONLY), NULL, 1 << 30);
    snprintf(link, sizeof link, "/proc/self/fd/%d", copy);
    open_library(link, 0.3);
}

static char *page_of(void *address)
{
    return (char *)address - (uintptr_t)address % getpagesize();
}

static void map_code(char *start, const void *code, size_t size)
{
    if (mmap(start, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) ==
        MAP_FAILED)
        exit(1);
    memcpy(start, code, size);
    __builtin___clear_cache(start, start + size);
    mprotect(start, size, PROT_READ | PROT_EXEC);
}

/* Moves the page of `function`, or all of the mapping that holds it. */
static void move_text(void *function, int whole)
{
    char *start = page_of(function), *end = start + getpagesize(), line[512];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (whole && fgets(line, sizeof line, maps) && sscanf(line, "%p-%p", &start, &end) == 2 &&
           end <= (char *)function)
        continue;
    fclose(maps);
    void *copy = memcpy(malloc(end - start), start, end - start);
    map_code(start, copy, end - start);
    free(copy);
}

/* The loop needs no relocation, so a copy of it stands in for generated code. */
static void reuse_address(void)
{
    char *loop = dlsym(library, "first_version");
    void *copy = memcpy(malloc(getpagesize()), page_of(loop), getpagesize());
    dlclose(library);
    map_code(page_of(loop), copy, getpagesize());
    free(copy);
    for (clock_t end = clock() + CLOCKS_PER_SEC / 5; clock() < end;)
        ((void (*)(void))loop)();
}
#endif

static void *run(void *context)
{
    struct timespec now;
    for (char **step = context; *step; step++) {
        pthread_t thread;
        if (!strcmp(*step, "thread")) {
            pthread_create(&thread, NULL, run, step + 1);
            pthread_exit(NULL);
        } else if (!strcmp(*step, "wait")) {
            puts("ready");
            fflush(stdout);
            getchar();
        } else if (!strcmp(*step, "plt")) {
            for (int i = 0; i < 150000000; i++)
                tiny(i);
        } else if (!strcmp(*step, "vdso")) {
            for (int i = 0; i < 5000000; i++)
                clock_gettime(CLOCK_MONOTONIC, &now);
        } else if (!strcmp(*step, "storm")) {
            for (int i = 0; i < 60000; i++)
                munmap(mmap(NULL, 4096, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
        } else if (**step == '/') {
            open_library(*step, 0.3);
        } else if (**step == '+') {
            open_library(*step + 1, 0);
#ifndef STATIC
        } else if (!strcmp(*step, "close")) {
            dlclose(library);
        } else if (!strncmp(*step, "memfd:", 6)) {
            open_in_memfd(*step + 6);
        } else if (!strcmp(*step, "move") || !strcmp(*step, "move-part")) {
            move_text(dlsym(library, "burn"), !strcmp(*step, "move"));
        } else if (!strcmp(*step, "move-own")) {
            move_text((void *)burn, 0);
        } else if (!strcmp(*step, "again")) {
            ((void (*)(double))dlsym(library, "burn"))(0.15);
        } else if (!strcmp(*step, "reuse")) {
            reuse_address();
#endif
        } else if (!strcmp(*step, "fork")) {
            if (fork())
                exit(0);
        } else {
            burn(strtod(*step, NULL));
        }
    }
    exit(0);
}

int main(int argc, char **argv)
{
    (void)argc;
    run(argv + 1);
}
