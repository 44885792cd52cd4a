/* Repairs the tasks that were being created while per-task events were opened or switched. */
#ifndef LIBKERNEL_PERF_FORK_RACES_H
#define LIBKERNEL_PERF_FORK_RACES_H

#include "libkernel/perf/streams.h"

/* All zeroes is the state before any attach or switch. */
struct op_fork_races {
    uint64_t attached_at;
    struct op_id_list suspects;   /* new tasks that may lack events */
    uint64_t repeat_switch_until; /* 0 once the last switch has reached every task */
    bool forked;
};

/* Call it once the streams are attached to running processes. */
void op_fork_races_after_attach(struct op_fork_races *races);
void op_fork_races_after_switch(struct op_fork_races *races);
/* Call it for each fork that a per-task stream reports. The parent is then no longer busy. */
void op_fork_races_note_fork(struct op_fork_races *races, struct op_streams *streams,
                             const struct op_record *fork);
/*
 * Call it after a drain, never during one. A task that cannot be sampled gets a notice. Returns
 * whether one was attached only now, so that its first records may be missing.
 */
bool op_fork_races_repair(struct op_fork_races *races, struct op_streams *streams,
                          struct op_log *notices);
void op_fork_races_free(struct op_fork_races *races);

#endif
