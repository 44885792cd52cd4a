/* Turns a sample's chain, registers and stack into frames. It belongs to the collector's thread. */
#ifndef DAEMON_SAMPLE_STACKS_H
#define DAEMON_SAMPLE_STACKS_H

#include "daemon/sample/count.h"

struct op_stacks;

struct op_stacks *op_stacks_create(struct op_collector *collector);
/* Drops every reference to tasks, spaces and images, before the loader stops. Takes NULL, and may
 * be called again. */
void op_stacks_release(struct op_stacks *stacks);
/* After the loader has stopped. Takes NULL. */
void op_stacks_destroy(struct op_stacks *stacks);

/* Has the sample counted, now or later. `leaf` is the sample with its first frame alone. */
void op_stacks_count(struct op_stacks *stacks, const struct op_walked_sample *leaf,
                     const struct op_sample *sample);
/* Called after every drain, and so at least once a second. */
void op_stacks_tend(struct op_stacks *stacks, uint64_t now);
/* Counts whatever is still held back, before a dump and at the end. */
void op_stacks_settle(struct op_stacks *stacks);

#endif
