/* The machine's CPUs and their PMUs. `root` is a descriptor of "/", or of a test's stand-in. */
#ifndef LIBKERNEL_PERF_CPUS_H
#define LIBKERNEL_PERF_CPUS_H

#include "libproc/proc.h"

/* These replace the list. Return 0 or a negative errno. The text is like "0-3,8,10-11". */
int op_cpus_parse(const char *text, struct op_id_list *cpus);
int op_cpus_online(int root, struct op_id_list *cpus);
/* Lists the CPUs that are online or could be brought online. */
int op_cpus_present(int root, struct op_id_list *cpus);

/* Returns the first CPU's clock rate, or 0 if it is unknown. */
uint32_t op_cpu_mhz(int root);
/* Stores the first CPU's model name, or "unknown". */
void op_cpu_model(int root, char *model, size_t size);

/* The PMU of one kind of core. A hybrid machine has several, and any other at most one. */
struct op_core_pmu {
    uint32_t type; /* for perf_event_attr */
    struct op_id_list cpus;
};

struct op_core_pmus {
    struct op_core_pmu *items;
    size_t count, capacity;
};

/* Fills an empty list with the PMUs that serve only some CPUs. Returns 0 or -ENOMEM. */
int op_core_pmus_read(int root, struct op_core_pmus *pmus);
void op_core_pmus_free(struct op_core_pmus *pmus);

#endif
