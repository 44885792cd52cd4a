/* Spends CPU time in one function, whose name -DSPIN= chooses. -DHIDDEN makes it a static one that
 * follows an exported symbol of size 0. */
#include <time.h>

#ifndef SPIN
#define SPIN spin
#endif

void burn(double seconds);

#ifdef PADDED /* The functions lie on a page of their own, in the midst of the text. */
__asm__(".text\n.balign 4096\n.fill 4096\n.section .text.last,\"ax\"\n.fill 8192\n.text");
#endif

#ifdef HIDDEN
__asm__(".text\n.globl decoy\n.type decoy, @function\ndecoy: ret\n");
static
#else
void SPIN(void);
#endif
    __attribute__((noinline)) void
    SPIN(void)
{
    for (volatile int i = 0; i < 400000; i++)
        continue;
}

void burn(double seconds)
{
    struct timespec start, now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    do {
        SPIN();
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    } while ((double)(now.tv_sec - start.tv_sec) + (double)(now.tv_nsec - start.tv_nsec) / 1e9 <
             seconds);
}

int tiny(int x);
int tiny(int x)
{
    return x;
}
