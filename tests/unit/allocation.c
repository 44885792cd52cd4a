#include "tests/unit/allocation.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <zstd.h>

enum {
    BLOCK_LIMIT = 1 << 16,
    DESCRIPTOR_LIMIT = 128,
    RUN_SECONDS = 60,
    /* Exit statuses that no sanitizer uses. */
    RUN_HAD_FAILURE = 40,
    RUN_HAD_NONE
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool watching, failed;
static size_t countdown; /* the allocation that takes it to 0 fails */
static size_t kept_blocks, kept_descriptors;
/* Complemented, or LeakSanitizer would take them for references. */
static uintptr_t blocks[BLOCK_LIMIT];
static size_t block_count;

static bool must_fail(void)
{
    pthread_mutex_lock(&lock);
    bool now = countdown && !--countdown;
    failed |= now;
    pthread_mutex_unlock(&lock);
    if (now)
        errno = ENOMEM;
    return now;
}

static void *remember(void *block)
{
    pthread_mutex_lock(&lock);
    if (watching && block) {
        if (block_count == BLOCK_LIMIT)
            abort();
        blocks[block_count++] = ~(uintptr_t)block;
    }
    pthread_mutex_unlock(&lock);
    return block;
}

static void forget(void *block)
{
    pthread_mutex_lock(&lock);
    for (size_t i = block ? block_count : 0; i--;) {
        if (blocks[i] == ~(uintptr_t)block) {
            blocks[i] = blocks[--block_count];
            break;
        }
    }
    pthread_mutex_unlock(&lock);
}

/*
 * GNU ld also renames what a shared library refers to, as libelf does to zstd, and then refuses a
 * hidden wrapper. At run time the library still calls the real function.
 */
#define WRAP(type, name, ...)                                                                      \
    __typeof__(type) __real_##name(__VA_ARGS__), __wrap_##name(__VA_ARGS__);                       \
    __attribute__((visibility("default"))) type __wrap_##name(__VA_ARGS__)

WRAP(void *, malloc, size_t size)
{
    return must_fail() ? NULL : remember(__real_malloc(size));
}

WRAP(void *, calloc, size_t count, size_t size)
{
    return must_fail() ? NULL : remember(__real_calloc(count, size));
}

WRAP(void *, aligned_alloc, size_t alignment, size_t size)
{
    return must_fail() ? NULL : remember(__real_aligned_alloc(alignment, size));
}

WRAP(void *, realloc, void *block, size_t size)
{
    if (must_fail())
        return NULL;
    forget(block);
    return remember(__real_realloc(block, size));
}

WRAP(void, free, void *block)
{
    forget(block);
    __real_free(block);
}

WRAP(char *, strdup, const char *text)
{
    return must_fail() ? NULL : remember(__real_strdup(text));
}

WRAP(char *, strndup, const char *text, size_t length)
{
    return must_fail() ? NULL : remember(__real_strndup(text, length));
}

WRAP(char *, realpath, const char *path, char *resolved)
{
    if (resolved)
        return __real_realpath(path, resolved);
    return must_fail() ? NULL : remember(__real_realpath(path, NULL));
}

__attribute__((format(printf, 2, 3))) int __wrap_asprintf(char **text, const char *format, ...);
int __wrap_asprintf(char **text, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = must_fail() ? -1 : vasprintf(text, format, arguments);
    va_end(arguments);
    if (length >= 0)
        remember(*text);
    return length;
}

WRAP(DIR *, fdopendir, int fd)
{
    return must_fail() ? NULL : __real_fdopendir(fd);
}

WRAP(ZSTD_CCtx *, ZSTD_createCCtx, void)
{
    return must_fail() ? NULL : __real_ZSTD_createCCtx();
}

WRAP(ZSTD_DCtx *, ZSTD_createDCtx, void)
{
    return must_fail() ? NULL : __real_ZSTD_createDCtx();
}

void allocations_stop_failing(void)
{
    pthread_mutex_lock(&lock);
    countdown = 0;
    pthread_mutex_unlock(&lock);
}

bool an_allocation_failed(void)
{
    return failed;
}

void allocations_may_keep(size_t block_limit, size_t descriptor_limit)
{
    kept_blocks = block_limit;
    kept_descriptors = descriptor_limit;
}

static size_t count_descriptors(void)
{
    size_t count = 0;
    for (int fd = 0; fd < DESCRIPTOR_LIMIT; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

static _Noreturn void run(allocation_scenario *scenario, void *context, const char *expected,
                          size_t failing)
{
    /* Otherwise cmocka would go on to the next test in this process. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++)
        signal(faults[i], SIG_DFL);
    alarm(RUN_SECONDS);

    static char text[1 << 16];
    FILE *result = fmemopen(text, sizeof text, "w");
    size_t descriptors = count_descriptors();
    watching = true;
    countdown = failing;
    int status = scenario(context, result);
    allocations_stop_failing();
    fclose(result);
    if (!failed || status != -ENOMEM) {
        assert_int_equal(status, 0);
        assert_string_equal(text, expected);
    }
    assert_in_range(block_count, 0, kept_blocks);
    assert_in_range(count_descriptors(), descriptors, descriptors + kept_descriptors);
    exit(failed ? RUN_HAD_FAILURE : RUN_HAD_NONE);
}

void fail_each_allocation(allocation_scenario *scenario, void *context, const char *expected)
{
    size_t wrong = 0;
    /* The first run fails nothing, and so does the last, whose number is never reached. */
    for (size_t failing = 0;; failing++) {
        fflush(NULL);
        pid_t child = fork();
        if (!child)
            run(scenario, context, expected, failing);
        int status;
        assert_int_equal(waitpid(child, &status, 0), child);
        int verdict = WIFEXITED(status) ? WEXITSTATUS(status) : 0;
        if (verdict == RUN_HAD_NONE && failing) {
            assert_true(failing > 1);
            print_message("# failed each of %zu allocations\n", failing - 1);
            break;
        }
        if (verdict != RUN_HAD_FAILURE && verdict != RUN_HAD_NONE) {
            print_error("\n# that was with allocation %zu failing (status %#x)\n", failing, status);
            if (!failing || ++wrong == 8)
                fail();
        }
    }
    assert_int_equal(wrong, 0);
}
