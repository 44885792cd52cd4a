/* A CPU model's own event names, from libpfm4. That library has global state: use one thread. */
#ifndef LIBKERNEL_PERF_NATIVE_EVENTS_H
#define LIBKERNEL_PERF_NATIVE_EVENTS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* What tells the kernel which event is meant: these fields of perf_event_attr. */
struct op_event_code {
    uint32_t type;
    uint64_t config, config1, config2;
};

/* The strings last until the next call. */
struct op_native_event {
    const char *pmu, *name, *description;
    const char *mask, *mask_description; /* only in a listing; NULL if the event has no masks */
    uint32_t type;                       /* these four are for perf_event_attr */
    uint64_t config, config1, config2;
};

struct op_native_events;

/* Returns NULL if libpfm4 is not installed, or was left out of the build. */
struct op_native_events *op_native_events_open(void);
/* Takes NULL. */
void op_native_events_close(struct op_native_events *library);

/*
 * `name` is "[PMU::]EVENT[.MASK...]". A mask is given by name, by number or not at all.
 * Returns 0, -ENOENT for an unknown event, or -EINVAL for a wrong or missing mask.
 */
int op_native_event_find(struct op_native_events *library, const char *name, const char *mask_name,
                         uint64_t mask, struct op_native_event *event);
/*
 * Finds the event as above on each kind of core that this machine has, unless `name` gives a PMU.
 * Returns how many codes it has stored, at most `limit`.
 */
size_t op_native_event_codes(struct op_native_events *library, const char *name,
                             const char *mask_name, uint64_t mask, struct op_event_code *codes,
                             size_t limit);
/* Visits each event of this machine's cores, once for each of its masks. */
void op_native_events_list(struct op_native_events *library,
                           void (*visit)(void *context, const struct op_native_event *event),
                           void *context);

/* Returns the config of a raw event, given the two numbers in the CPU's manual. */
uint64_t op_raw_event_config(uint64_t code, uint64_t mask);

#endif
