/* What the programs with known stacks share. Build them with -fno-optimize-sibling-calls. */
#ifndef BURN_H
#define BURN_H

#include <time.h>

/* Keeps a function whole and under its own name. */
#ifdef __clang__
#define FRAME __attribute__((noinline))
#else
#define FRAME __attribute__((noipa))
#endif

/* Spins in its caller for some of this thread's CPU time. An emulated guest counts the time that
 * its host gave to others as CPU time, so no round counts for more than 10 ms. */
static inline __attribute__((always_inline)) void burn(long milliseconds)
{
    struct timespec last, now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &last);
    for (long left = milliseconds * 1000; left > 0; last = now) {
        for (int i = 0; i < 1000000; i++)
            __asm__ volatile("");
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
        long round = (now.tv_sec - last.tv_sec) * 1000000 + (now.tv_nsec - last.tv_nsec) / 1000;
        left -= round < 10000 ? round : 10000;
    }
}

#endif
