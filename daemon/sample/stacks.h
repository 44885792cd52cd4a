/* Turns a sample's chain, registers and stack into frames. It belongs to the collector's thread. */
#ifndef DAEMON_SAMPLE_STACKS_H
#define DAEMON_SAMPLE_STACKS_H

#include "daemon/model/ranges.h"
#include "daemon/runtimes/runtimes.h"
#include "daemon/sample/sample.h"

/* All that these point to is borrowed. */
struct op_stacks_options {
    const struct op_ranges *ranges;
    struct op_mapping *truncated; /* for the marker that ends an incomplete stack */
    struct op_loader *loader;
    struct op_runtimes *runtimes; /* NULL if none is followed */
    bool leaf_only;               /* no call stacks are recorded, but runtimes name the leaf */
    struct op_log *log;
    int root;           /* a descriptor of "/", or -1 */
    bool live;          /* false for a recording */
    uint32_t max_depth; /* 0 for the default */
    /* Gets each sample once, with its frames, which last for the call. */
    void (*count)(void *context, const struct op_walked_sample *sample);
    void *context;
};

struct op_stacks;

struct op_stacks *op_stacks_create(const struct op_stacks_options *options);
/* Drops every reference into the model, before the loader stops. It takes NULL, and may be called
 * again. */
void op_stacks_release(struct op_stacks *stacks);
/* Call it after the loader has stopped. It takes NULL. */
void op_stacks_destroy(struct op_stacks *stacks);

/* Has the sample counted, now or later. `leaf` is the sample with its first frame alone. */
void op_stacks_add(struct op_stacks *stacks, const struct op_walked_sample *leaf,
                   const struct op_sample *sample, uint64_t now);
/* Tries the waiting samples again. Call it after every drain, and so at least once a second. */
void op_stacks_poll(struct op_stacks *stacks, uint64_t now);
/* Returns a descriptor that is readable when a poll is due. Waiting samples hold files open. */
int op_stacks_fd(const struct op_stacks *stacks);
/* Counts all waiting samples. Before a dump it waits a moment for tables, and at the end longer. */
void op_stacks_flush(struct op_stacks *stacks, uint64_t now, bool at_end);

#endif
