/* Time, in nanoseconds. Everything that is compared with a sample uses CLOCK_MONOTONIC. */
#ifndef LIBUTIL_CLOCK_H
#define LIBUTIL_CLOCK_H

#include <stdint.h>
#include <time.h>

#define OP_MILLISECOND UINT64_C(1000000)
#define OP_SECOND UINT64_C(1000000000)

static inline uint64_t op_nanoseconds(struct timespec time)
{
    return (uint64_t)time.tv_sec * OP_SECOND + (uint64_t)time.tv_nsec;
}

static inline uint64_t op_clock_read(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return op_nanoseconds(now);
}

static inline uint64_t op_now(void)
{
    return op_clock_read(CLOCK_MONOTONIC);
}

/* Returns a timeout for poll(): the milliseconds until `deadline`, rounded up, at most a day. */
static inline int op_milliseconds_until(uint64_t deadline)
{
    uint64_t now = op_now();
    uint64_t left = deadline > now ? (deadline - now - 1) / OP_MILLISECOND + 1 : 0;
    return left > 86400000 ? 86400000 : (int)left;
}

#endif
