/* Prints the rate of the time stamp counter, which QEMU passes on to its guests. */
#include <stdio.h>
#include <time.h>
#include <unistd.h>
#include <x86intrin.h>

static double milliseconds(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

int main(void)
{
    double start = milliseconds();
    unsigned long long ticks = __rdtsc();
    usleep(300000);
    ticks = __rdtsc() - ticks;
    printf("%.0f\n", (double)ticks / (milliseconds() - start));
    return 0;
}
