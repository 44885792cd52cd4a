/*
 * Allocates known amounts in functions whose names say what becomes of them. Each block is large
 * enough to be sampled for certain at its own size, so a report must have exactly these bytes.
 * It also checks that the allocator's answers reach it unchanged.
 */
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "site.h"

#define MIB ((size_t)1 << 20)
#define CHECK(condition) ((condition) ? (void)0 : (printf("failed: %s\n", #condition), exit(1)))

static void *volatile block;
static volatile size_t too_much = SIZE_MAX - 100;

SITE static void leak_malloc(void)
{
    block = malloc(1 * MIB); /* the line of leak_malloc */
}

SITE static void leak_calloc(void)
{
    block = calloc(2, MIB);
    CHECK(((char *)block)[MIB] == 0);
}

SITE static void leak_posix_memalign(void)
{
    void *aligned;
    CHECK(!posix_memalign(&aligned, 4096, 3 * MIB) && (uintptr_t)aligned % 4096 == 0);
}

SITE static void leak_aligned_alloc(void)
{
    block = aligned_alloc(256, 4 * MIB);
}

SITE static void leak_memalign(void)
{
    block = memalign(256, 5 * MIB);
}

SITE static void leak_valloc(void)
{
    block = valloc(6 * MIB);
}

SITE static void gone_by_realloc(void)
{
    block = memcpy(malloc(MIB), "kept", sizeof "kept");
}

SITE static void leak_realloc(void)
{
    block = realloc(block, 7 * MIB);
    CHECK(!strcmp(block, "kept"));
}

SITE static void leak_reallocarray(void)
{
    block = reallocarray(block, 8, MIB);
}

SITE static void leak_despite_realloc(void)
{
    block = malloc(9 * MIB);
    CHECK(!realloc(block, too_much) && errno == ENOMEM);
}

SITE static void gone_by_free(void)
{
    block = malloc(MIB);
    errno = EXDEV;
    free(block);
    CHECK(errno == EXDEV);
}

static void *free_it(void *other)
{
    free(other);
    return NULL;
}

SITE static void gone_by_thread(void)
{
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, free_it, malloc(MIB)) && !pthread_join(thread, NULL));
}

SITE static void leak_despite_child(void)
{
    block = malloc(10 * MIB);
}

SITE static void leak_in_child(void)
{
    block = malloc(11 * MIB);
}

SITE static void gone_by_exec(void)
{
    block = malloc(MIB);
}

static void run_child(const char *program)
{
    pid_t child = fork();
    if (!child && program) {
        gone_by_exec();
        execl(program, program, "exit", NULL);
        _exit(1);
    } else if (!child) {
        free(block);
        leak_in_child();
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return 0;
    CHECK(!dlerror());
    CHECK(!malloc(too_much) && errno == ENOMEM);
    CHECK(!calloc(too_much, 2));
    leak_malloc();
    leak_calloc();
    leak_posix_memalign();
    leak_aligned_alloc();
    leak_memalign();
    leak_valloc();
    gone_by_realloc();
    leak_realloc();
    gone_by_realloc();
    leak_reallocarray();
    leak_despite_realloc();
    gone_by_free();
    gone_by_thread();
    leak_despite_child();
    run_child(NULL);
    run_child(argv[0]);
    /* This tells the allocators apart. */
    printf("%zu %zu\n", malloc_usable_size(malloc(1)), malloc_usable_size(malloc(1100)));
    return 0;
}
