/*
 * Preloaded into opserve. A query for the image "hang" never ends, as on a file system that hangs.
 * With $FROZEN_TIME the wall clock stands still, so that "the next seconds" are an exact session's.
 */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

char *realpath(const char *name, char *resolved)
{
    while (strcmp(name, "hang") == 0)
        pause();
    __typeof__(realpath) *real = dlsym(RTLD_NEXT, "realpath");
    return real(name, resolved);
}

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    const char *frozen = getenv("FROZEN_TIME");
    if (frozen && clock_id == CLOCK_REALTIME) {
        *tp = (struct timespec){.tv_sec = strtol(frozen, NULL, 10)};
        return 0;
    }
    __typeof__(clock_gettime) *real = dlsym(RTLD_NEXT, "clock_gettime");
    return real(clock_id, tp);
}
