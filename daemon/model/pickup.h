/* Learns from /proc what no record told: at the start, and after records were lost. */
#ifndef DAEMON_MODEL_PICKUP_H
#define DAEMON_MODEL_PICKUP_H

#include "daemon/model/processes.h"

/* Brings one process up to date, or adds it. NULL if it is not there. */
struct op_process *op_pickup_process(struct op_collector *collector, uint32_t pid);
/* The same for all that the collector follows; those that are gone are ended. */
int op_pickup_all(struct op_collector *collector);
/* For an address that no mapping holds. Reads at most once a second. */
void op_pickup_mappings(struct op_collector *collector, struct op_process *process);
/* Reads at most once in a few seconds. */
void op_pickup_cgroup(struct op_collector *collector, struct op_process *process);

#endif
