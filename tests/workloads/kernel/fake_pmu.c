/*
 * Preloaded, it stands in for the PMU, counting a nanosecond of a timer for each event. FAKE_PMU
 * is:
 *
 *   none      there is no hardware event
 *   mute      they open, but never interrupt
 *   working   they work
 *   shared    each has a counter for half of the time
 *   hybrid    CPU 0 belongs to the PMU of type 4, and the others to that of type 1000
 *   offline   the same, but the others are offline, and so belong to none
 */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <errno.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/types.h>

enum {
    SMALL_CORE_TYPE = 1000,
    DESCRIPTORS = 4096
};

long syscall(long number, ...);
ssize_t read(int fd, void *bytes, size_t size);
int close(int fd);

static bool is_shared[DESCRIPTORS];

static bool is(const char *kind)
{
    return !strcmp(getenv("FAKE_PMU") ?: "", kind);
}

static long refuse(int cause)
{
    errno = cause;
    return -1;
}

static bool serves(const struct perf_event_attr *attr, int cpu)
{
    uint64_t pmu = attr->type == PERF_TYPE_HARDWARE ? attr->config >> 32 : attr->type;
    if (cpu < 0 || !(is("hybrid") || is("offline")))
        return true;
    if (cpu == 0)
        return pmu != SMALL_CORE_TYPE;
    return is("hybrid") && pmu != PERF_TYPE_RAW;
}

long syscall(long number, ...)
{
    long words[6];
    va_list arguments;
    va_start(arguments, number);
    for (int i = 0; i < 6; i++)
        words[i] = va_arg(arguments, long);
    va_end(arguments);

    struct perf_event_attr attr;
    bool shared = false;
    if (number == SYS_perf_event_open) {
        attr = *(struct perf_event_attr *)words[0];
        words[0] = (long)&attr;
        if (attr.type == PERF_TYPE_HARDWARE || attr.type == PERF_TYPE_HW_CACHE ||
            attr.type == PERF_TYPE_RAW || attr.type == SMALL_CORE_TYPE) {
            if (is("none") || attr.type == PERF_TYPE_HW_CACHE || !serves(&attr, (int)words[2]))
                return refuse(ENOENT);
            attr.type = PERF_TYPE_SOFTWARE;
            attr.config = is("mute") ? PERF_COUNT_SW_DUMMY : PERF_COUNT_SW_CPU_CLOCK;
            shared = is("shared") && !attr.freq;
            attr.sample_period *= shared ? 2 : 1;
        }
    }
    long (*real)(long, ...) = (long (*)(long, ...))dlsym(RTLD_NEXT, "syscall");
    long result = real(number, words[0], words[1], words[2], words[3], words[4], words[5]);
    if (shared && result >= 0 && result < DESCRIPTORS)
        is_shared[result] = true;
    return result;
}

/* An event's totals are its count, its time enabled and its time running. */
ssize_t read(int fd, void *bytes, size_t size)
{
    ssize_t got = syscall(SYS_read, fd, bytes, size);
    if (got >= 24 && fd < DESCRIPTORS && is_shared[fd]) {
        uint64_t *totals = bytes;
        totals[0] /= 2;
        totals[2] /= 2;
    }
    return got;
}

int close(int fd)
{
    if (fd >= 0 && fd < DESCRIPTORS)
        is_shared[fd] = false;
    return (int)syscall(SYS_close, fd);
}
