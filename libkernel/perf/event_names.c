#include "libkernel/perf/event_names.h"

#include <limits.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <strings.h>

#include "libutil/array.h"
#include "libutil/nearest.h"

#define SOFTWARE(id, unit, description, ...)                                                       \
    {                                                                                              \
        {__VA_ARGS__}, description, unit, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##id                   \
    }
#define HARDWARE(id, unit, description, ...)                                                       \
    {                                                                                              \
        {__VA_ARGS__}, description, unit, PERF_TYPE_HARDWARE, PERF_COUNT_HW_##id                   \
    }
#define CACHE(cache, access, result, description, name)                                            \
    {                                                                                              \
        {name}, description, "events", PERF_TYPE_HW_CACHE,                                         \
            PERF_COUNT_HW_CACHE_##cache | PERF_COUNT_HW_CACHE_OP_##access << 8 |                   \
                PERF_COUNT_HW_CACHE_RESULT_##result << 16                                          \
    }
#define CACHE_PAIR(cache, access, what, name, plural)                                              \
    CACHE(cache, access, ACCESS, what, name plural),                                               \
        CACHE(cache, access, MISS, what " that missed", name "-misses")

static const struct op_generic_event events[] = {
    SOFTWARE(CPU_CLOCK, "nanoseconds", "Time on a CPU, by a timer", "cpu-clock", "TIMER"),
    SOFTWARE(TASK_CLOCK, "nanoseconds", "Time on a CPU, by each task's timer", "task-clock"),
    /* A BPF program writes the samples of waits. The list of events makes two of "wall". */
    SOFTWARE(BPF_OUTPUT, "nanoseconds", "Time that a thread did not run", "off-cpu", "offcpu"),
    SOFTWARE(BPF_OUTPUT, "nanoseconds", "All of a thread's time: cpu-clock and off-cpu", "wall",
             "wall-clock"),
    SOFTWARE(PAGE_FAULTS, "events", "Page faults", "page-faults", "faults"),
    SOFTWARE(PAGE_FAULTS_MIN, "events", "Page faults served from memory", "minor-faults"),
    SOFTWARE(PAGE_FAULTS_MAJ, "events", "Page faults that waited for I/O", "major-faults"),
    SOFTWARE(CONTEXT_SWITCHES, "events", "Switches away from a task", "context-switches", "cs"),
    SOFTWARE(CPU_MIGRATIONS, "events", "Moves of a task to another CPU", "cpu-migrations",
             "migrations"),
    SOFTWARE(ALIGNMENT_FAULTS, "events", "Unaligned accesses that the kernel fixed",
             "alignment-faults"),
    SOFTWARE(EMULATION_FAULTS, "events", "Instructions that the kernel emulated",
             "emulation-faults"),

    HARDWARE(CPU_CYCLES, "cycles", "Clock cycles when not halted", "cycles", "cpu-cycles",
             "CPU_CLK_UNHALTED", "CPU_CYCLES", "GLOBAL_POWER_EVENTS", "PM_RUN_CYC"),
    HARDWARE(REF_CPU_CYCLES, "cycles", "Cycles of a clock that does not scale", "ref-cycles",
             "UNHALTED_REFERENCE_CYCLES"),
    HARDWARE(BUS_CYCLES, "cycles", "Bus cycles", "bus-cycles"),
    HARDWARE(INSTRUCTIONS, "events", "Instructions retired", "instructions", "INST_RETIRED",
             "RETIRED_INSTRUCTIONS"),
    HARDWARE(CACHE_REFERENCES, "events", "Accesses to the last cache level", "cache-references",
             "LLC_REFS"),
    HARDWARE(CACHE_MISSES, "events", "Misses in the last cache level", "cache-misses",
             "LLC_MISSES"),
    HARDWARE(BRANCH_INSTRUCTIONS, "events", "Branches retired", "branches", "branch-instructions",
             "BR_INST_RETIRED", "RETIRED_BRANCH_INSTRUCTIONS"),
    HARDWARE(BRANCH_MISSES, "events", "Mispredicted branches", "branch-misses",
             "BR_MISS_PRED_RETIRED", "BR_MISP_RETIRED", "RETIRED_MISPREDICTED_BRANCH_INSTRUCTIONS"),
    HARDWARE(STALLED_CYCLES_FRONTEND, "cycles", "Cycles stalled in fetch and decode",
             "stalled-cycles-frontend", "idle-cycles-frontend"),
    HARDWARE(STALLED_CYCLES_BACKEND, "cycles", "Cycles stalled in execution",
             "stalled-cycles-backend", "idle-cycles-backend"),

    CACHE_PAIR(L1D, READ, "Level 1 data cache loads", "L1-dcache-load", "s"),
    CACHE_PAIR(L1D, WRITE, "Level 1 data cache stores", "L1-dcache-store", "s"),
    CACHE_PAIR(L1D, PREFETCH, "Level 1 data cache prefetches", "L1-dcache-prefetch", "es"),
    CACHE_PAIR(L1I, READ, "Level 1 instruction cache loads", "L1-icache-load", "s"),
    CACHE_PAIR(LL, READ, "Last level cache loads", "LLC-load", "s"),
    CACHE_PAIR(LL, WRITE, "Last level cache stores", "LLC-store", "s"),
    CACHE_PAIR(LL, PREFETCH, "Last level cache prefetches", "LLC-prefetch", "es"),
    CACHE_PAIR(DTLB, READ, "Data TLB loads", "dTLB-load", "s"),
    CACHE_PAIR(DTLB, WRITE, "Data TLB stores", "dTLB-store", "s"),
    CACHE_PAIR(ITLB, READ, "Instruction TLB loads", "iTLB-load", "s"),
    CACHE_PAIR(BPU, READ, "Branch predictor lookups", "branch-load", "s"),
    CACHE_PAIR(NODE, READ, "Loads from the local memory node", "node-load", "s"),
    CACHE_PAIR(NODE, WRITE, "Stores to the local memory node", "node-store", "s"),
};

const struct op_generic_event *op_generic_events(size_t *count)
{
    *count = OP_COUNT_OF(events);
    return events;
}

const struct op_generic_event *op_generic_event_find(const char *name, const char **spelling)
{
    for (size_t i = 0; i < OP_COUNT_OF(events); i++)
        for (const char *const *known = events[i].names; *known; known++)
            if (!strcasecmp(*known, name)) {
                *spelling = *known;
                return &events[i];
            }
    return NULL;
}

static const char *without_subsystem(const char *name)
{
    const char *colon = strchr(name, ':');
    return colon ? colon + 1 : name;
}

/* Returns the distance to the nearest word of the name, as from "futx" to "sys_enter_futex". */
static unsigned distance_to_word(const char *typed, const char *name)
{
    unsigned least = UINT_MAX;
    for (size_t length; *name; name += length + !!name[length]) {
        char word[32];
        length = strcspn(name, ":_");
        snprintf(word, sizeof word, "%.*s", (int)length, name);
        least = OP_MIN(least, op_name_distance(typed, word));
    }
    return least;
}

/* A name that needs more than a third of its letters changed is no help. */
static void consider(struct op_nearest *nearest, const char *typed, const char *name,
                     unsigned distance)
{
    if (distance <= OP_MAX(strlen(without_subsystem(typed)) / 3, OP_TYPO_DISTANCE) + 1)
        op_nearest_add(nearest, name, distance);
}

void op_suggest_events(const char *typed, const struct op_tracepoints *tracepoints,
                       struct op_buffer *names)
{
    struct op_nearest nearest = {0};
    for (size_t i = 0; i < OP_COUNT_OF(events); i++)
        for (const char *const *known = events[i].names; *known; known++)
            consider(&nearest, typed, *known, op_name_distance(typed, *known));
    consider(&nearest, typed, "heap", op_name_distance(typed, "heap"));
    for (size_t i = 0; i < tracepoints->names.count; i++) {
        const char *name = tracepoints->names.items[i];
        /* A subsystem that is wrong or missing counts as one slip. */
        unsigned alone = op_name_distance(without_subsystem(typed), without_subsystem(name)) + 1;
        bool has_pattern = strpbrk(without_subsystem(typed), "*?[");
        if (!strpbrk(typed, ":_") && distance_to_word(typed, name) <= 1)
            alone = OP_MIN(alone, OP_TYPO_DISTANCE + 1);
        consider(&nearest, typed, name,
                 OP_MIN(op_name_distance(typed, name), has_pattern ? UINT_MAX : alone));
    }
    op_nearest_list(&nearest, names);
}
