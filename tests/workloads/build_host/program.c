/* A build's test program, which computes for a millisecond. SEED makes each copy different. */
#include <stdio.h>
#include <time.h>

#ifndef SEED
#define SEED 1
#endif

__attribute__((noinline)) unsigned compute(unsigned value)
{
    for (int i = 0; i < 20000; i++)
        value = (value ^ value >> 7) * 2654435761U + SEED;
    return value;
}

int main(void)
{
    unsigned value = SEED;
    for (clock_t start = clock(); clock() - start < CLOCKS_PER_SEC / 1000;)
        value = compute(value);
    return printf("%u\n", value) < 0;
}
