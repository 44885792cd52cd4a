/*
 * Causes 1% of its page faults slowly and 99% in a burst, so the kernel varies the period. It first
 * stops itself. A recording must begin there: the quick faults of a program's start can make the
 * kernel choose a period of thousands, which the slow ones would inherit.
 */
#include <signal.h>
#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    PAGE = 4096,
    FEW = 400,
    MANY = 99 * FEW
};

__attribute__((noinline)) static void touch_few(volatile char *pages)
{
    for (size_t i = 0; i < FEW; i++) {
        pages[i * PAGE] = 1;
        usleep(1000);
    }
}

__attribute__((noinline)) static void touch_many(volatile char *pages)
{
    for (size_t i = 0; i < MANY; i++)
        pages[i * PAGE] = 1;
}

int main(void)
{
    size_t size = (size_t)(FEW + MANY) * PAGE;
    char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return 1;
    madvise(pages, size, MADV_NOHUGEPAGE);
    usleep(1); /* The first call has page faults of its own. */
    raise(SIGSTOP);
    touch_few(pages);
    touch_many(pages + (size_t)FEW * PAGE);
    return 0;
}
