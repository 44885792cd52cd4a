/* Counts the hits of uprobes in a BPF program, which costs a hit less than a perf event does. */
#ifndef LIBKERNEL_BPF_HITS_H
#define LIBKERNEL_BPF_HITS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "libkernel/bpf/hit_settings.h"

struct op_hit_counter;

struct op_counted_site {
    uint64_t offset, semaphore_offset; /* file offsets; 0 for no semaphore */
    size_t slot;                       /* the total that its hits are added to */
};

/*
 * The counter takes the hits in a version 2 cgroup and below it. If `cgroup_fd` is -1, it takes
 * those of the processes that are added, and of all that they start from then on. Returns a
 * negative errno if this build, kernel or user cannot have the programs.
 */
int op_hit_counter_open(int cgroup_fd, struct op_hit_counter **opened);
/* Takes NULL. Links stay attached until their descriptors are closed. */
void op_hit_counter_close(struct op_hit_counter *counter);

/* For a counter without a cgroup. Returns false if the process was counted already. */
bool op_hit_counter_add_process(struct op_hit_counter *counter, uint32_t pid);

/*
 * These two return the descriptor of a link, which counts on every CPU until the caller closes it,
 * or a negative errno: -E2BIG if a slot is not below OP_HIT_SLOTS.
 *
 * The first attaches to all of the sites or to none, and needs Linux 6.6. The second takes over a
 * uprobe's perf event, which then counts nothing itself; the caller may close `event_fd` at once.
 */
int op_hit_counter_link_file(struct op_hit_counter *counter, const char *path,
                             const struct op_counted_site *sites, size_t count);
int op_hit_counter_link_event(struct op_hit_counter *counter, int event_fd, size_t slot);

/* Adds the slot's hits so far to `*total`. Returns 0 or a negative errno. */
int op_hit_counter_read(struct op_hit_counter *counter, size_t slot, uint64_t *total);

#endif
