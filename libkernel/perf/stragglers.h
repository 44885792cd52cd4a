/* Brings in the tasks that were being created while per-task events were opened or switched. */
#ifndef LIBKERNEL_PERF_STRAGGLERS_H
#define LIBKERNEL_PERF_STRAGGLERS_H

#include "libkernel/perf/streams.h"

/* All zeroes expects none. */
struct op_stragglers {
    uint64_t attached_at;
    struct op_id_list suspects; /* new tasks that may lack events */
    uint64_t unsettled_until;   /* 0 once the last switch has reached every task */
    bool forked;
};

/* Call it once the streams are attached to running processes. */
void op_stragglers_after_attach(struct op_stragglers *stragglers);
void op_stragglers_after_switch(struct op_stragglers *stragglers);
/* For each fork that a per-task stream reports. Its parent stops counting as busy. */
void op_stragglers_note_fork(struct op_stragglers *stragglers, struct op_streams *streams,
                             const struct op_record *fork);
/*
 * Call it after a drain, never during one. A task that cannot be sampled gets a notice. Returns
 * whether one was attached only now, so that its first records may be missing.
 */
bool op_stragglers_bring_in(struct op_stragglers *stragglers, struct op_streams *streams,
                            struct op_log *notices);
void op_stragglers_free(struct op_stragglers *stragglers);

#endif
