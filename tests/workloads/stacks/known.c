/* Burns CPU time under known stacks. Each argument names one; see `scenes`. */
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>

#include "burn.h"

enum {
    MILLISECONDS = 80
};

FRAME static void leaf(void)
{
    burn(MILLISECONDS);
}

FRAME static void inner(void)
{
    leaf();
}

FRAME static void plain(void)
{
    inner();
}

FRAME static int compare(const void *a, const void *b)
{
    leaf();
    return *(const int *)a - *(const int *)b;
}

FRAME static void sorting(void)
{
    int numbers[] = {2, 1};
    qsort(numbers, 2, sizeof *numbers, compare);
}

FRAME static void handler(int number)
{
    (void)number;
    leaf(); /* NOLINT(bugprone-signal-handler) */
}

FRAME static void signalled(void)
{
    signal(SIGUSR1, handler);
    raise(SIGUSR1);
}

FRAME static void signalled_aside(void)
{
    static char stack[256 << 10];
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
    raise(SIGUSR1);
}

static volatile sig_atomic_t has_rung;

FRAME static void ringing(int number)
{
    handler(number);
    has_rung = 1;
}

FRAME static void interrupted(void)
{
    struct itimerval soon = {.it_value.tv_usec = 1000};
    has_rung = 0;
    setitimer(ITIMER_VIRTUAL, &soon, NULL);
    while (!has_rung)
        continue;
}

/* The alternate stack lies in this frame, and so above the frame that the signal interrupts. */
FRAME static void signalled_above(void)
{
    char stack[16 << 10] = "";
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    sigaction(SIGVTALRM,
              &(struct sigaction){.sa_handler = ringing, .sa_flags = SA_ONSTACK | SA_SIGINFO},
              NULL);
    interrupted();
    sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
}

/* The two plugins have frames of different sizes, and take turns at one address. */
FRAME static void loading(void)
{
    const char *const paths[] = {"./small.so", "./large.so"};
    for (int i = 0; i < 2; i++) {
        void *plugin = dlopen(paths[i], RTLD_NOW);
        if (!plugin)
            abort();
        ((void (*)(void (*)(void)))dlsym(plugin, i ? "large" : "small"))(leaf);
        dlclose(plugin);
    }
}

FRAME static void *worker(void *unused)
{
    leaf();
    return unused;
}

FRAME static void threaded(void)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, worker, NULL) == 0)
        pthread_join(thread, NULL);
}

FRAME static void asking_time(void)
{
    struct timespec now;
    for (clock_t start = clock(); clock() - start < MILLISECONDS * 1000;)
        for (int i = 0; i < 20000; i++)
            clock_gettime(CLOCK_MONOTONIC, &now);
}

FRAME static void reading(void)
{
    static char zeroes[1 << 20];
    int fd = open("/dev/zero", O_RDONLY);
    for (clock_t start = clock(); clock() - start < MILLISECONDS * 1000;)
        if (read(fd, zeroes, sizeof zeroes) < 0)
            abort();
    close(fd);
}

FRAME static void recurse(int depth)
{
    if (depth)
        recurse(depth - 1);
    else
        leaf();
}

FRAME static void deep(void)
{
    recurse(100);
}

FRAME static void wide(void)
{
    char room[40000] = ""; /* written, or the kernel would not copy past its pages */
    __asm__ volatile("" : : "r"(room) : "memory");
    inner();
}

FRAME static void *wider(void *unused)
{
    char room[60000] = "";
    __asm__ volatile("" : : "r"(room) : "memory");
    wide();
    return unused;
}

/* Both threads use more stack than the kernel can copy. */
FRAME static void deep_and_wide(void)
{
    pthread_t thread;
    wider(NULL);
    if (pthread_create(&thread, NULL, wider, NULL) == 0)
        pthread_join(thread, NULL);
}

FRAME static void *idler(void *unused)
{
    return unused;
}

FRAME static void starting_threads(void)
{
    pthread_t thread;
    for (clock_t start = clock(); clock() - start < 3 * MILLISECONDS * 1000;)
        if (pthread_create(&thread, NULL, idler, NULL) == 0)
            pthread_join(thread, NULL);
}

FRAME static void coroutine(void)
{
    leaf();
}

FRAME static void switching(void)
{
#ifdef __GLIBC__ /* musl has no such functions */
    static char stack[64 << 10];
    ucontext_t back, there;
    getcontext(&there);
    there.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    there.uc_link = &back;
    makecontext(&there, coroutine, 0);
    swapcontext(&back, &there);
#endif
}

static const struct {
    const char *name;
    void (*run)(void);
} scenes[] = {
    {"plain", plain},
    {"sorting", sorting},
    {"signalled", signalled},
    {"loading", loading},
    {"threaded", threaded},
    {"asking_time", asking_time},
    {"reading", reading},
    {"deep", deep},
    {"wide", wide},
    {"signalled_aside", signalled_aside},
    {"deep_and_wide", deep_and_wide},
    {"starting_threads", starting_threads},
    {"switching", switching},
    {"signalled_above", signalled_above},
};

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++)
        for (size_t j = 0; j < sizeof scenes / sizeof *scenes; j++)
            if (strcmp(argv[i], scenes[j].name) == 0)
                scenes[j].run();
    return 0;
}
