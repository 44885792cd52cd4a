/* The processor's time stamp counter, which is read in less than half the time of clock_gettime. */
#ifndef TOOLS_OPTRACE_TSC_H
#define TOOLS_OPTRACE_TSC_H

#include <stdbool.h>
#include <stdint.h>

/* Tells whether it runs at one rate, and in step on all processors. */
bool op_tsc_is_stable(void);
/* Measures its ticks per second, which takes 2 ms. */
uint64_t op_tsc_calibrate(void);

#endif
