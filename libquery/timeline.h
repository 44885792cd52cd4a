/* A timeline is a call tree over time, for the first event that has samples. Counts grouped by time
 * and stack would take 32 bytes each, and there are millions, so it packs each into about three. */
#ifndef LIBQUERY_TIMELINE_H
#define LIBQUERY_TIMELINE_H

#include "libquery/tree.h"

struct op_timeline {
    const struct op_selection *selection;
    struct op_tree tree;
    uint64_t start, step, steps; /* the first two in nanoseconds */
    /* Each run is LEB128 numbers: a step, a unit, a length, and that many pairs of the distance
     * from the previous node and a weight in the unit. The older side is the step after the last.
     */
    struct op_buffer runs;

    /* Private. */
    uint32_t event;
    uint64_t samples, sampled_nodes, grain, run_time;
    OP_ARRAY(struct op_node_bits) bits;
};

/* This is the visitor for an op_grouping. Its context is a zeroed timeline with `selection` and
 * `tree.query` set. Returns 0 or -ENOMEM. */
int op_timeline_add(void *context, const struct op_profile_group *samples,
                    const struct op_group *group, uint32_t event);
/* Call it after the pass. `old` is NULL or the older side of a difference. Returns 0 or -ENOMEM. */
int op_timeline_finish(struct op_timeline *timeline, const struct op_selection *old);
/* In place of those two, this makes one step of counts that are grouped by stack. 0 or -ENOMEM. */
int op_timeline_of_totals(struct op_timeline *timeline, const struct op_selection *old);
void op_timeline_free(struct op_timeline *timeline);

#endif
