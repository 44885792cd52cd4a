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
 *     fork           does the remaining steps in a child, and exits
 *     storm          maps and unmaps code, many times
 */
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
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
