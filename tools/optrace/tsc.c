#include "tools/optrace/tsc.h"

#include <cpuid.h>
#include <fcntl.h>
#include <string.h>

#include "libutil/clock.h"
#include "libutil/io.h"

#define CLOCK_SOURCES "/sys/devices/system/clocksource/clocksource0/"
#define CPUID_POWER_MANAGEMENT 0x80000007
#define CPUID_INVARIANT_TSC (1u << 8)

static bool lists_tsc(const char *path)
{
    struct op_buffer text = {0};
    bool found = false;
    if (!op_read_file(AT_FDCWD, path, 4096, &text)) {
        const char *word = op_buffer_text(&text);
        for (; *word && !found; word += strspn(word, " \n")) {
            size_t length = strcspn(word, " \n");
            found = length == 3 && !memcmp(word, "tsc", 3);
            word += length;
        }
    }
    op_buffer_free(&text);
    return found;
}

bool op_tsc_is_stable(void)
{
    if (lists_tsc(CLOCK_SOURCES "current_clocksource"))
        return true;
    /* A guest may prefer its hypervisor's clock, but still lists a TSC that passed its checks. */
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(CPUID_POWER_MANAGEMENT, &eax, &ebx, &ecx, &edx) &&
           edx & CPUID_INVARIANT_TSC && lists_tsc(CLOCK_SOURCES "available_clocksource");
}

struct reading {
    uint64_t ticks, nanoseconds;
};

/* Reads both clocks at one moment. Of several tries it keeps the one that was disturbed least. */
static struct reading read_both(void)
{
    struct reading best = {0};
    uint64_t least = UINT64_MAX;
    for (int i = 0; i < 16; i++) {
        uint64_t before = __builtin_ia32_rdtsc();
        uint64_t nanoseconds = op_clock_read(CLOCK_MONOTONIC_RAW);
        uint64_t spread = __builtin_ia32_rdtsc() - before;
        if (spread < least) {
            least = spread;
            best = (struct reading){before + spread / 2, nanoseconds};
        }
    }
    return best;
}

uint64_t op_tsc_calibrate(void)
{
    struct reading first = read_both();
    struct timespec pause = {.tv_nsec = 2 * OP_MILLISECOND};
    while (nanosleep(&pause, &pause))
        continue;
    struct reading last = read_both();
    return (uint64_t)((double)(last.ticks - first.ticks) * OP_SECOND /
                      (double)(last.nanoseconds - first.nanoseconds));
}
