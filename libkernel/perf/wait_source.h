/*
 * The part of the sampler that makes the records of the event off-cpu. It times waits with BPF if
 * it can, and otherwise by the kernel's records of context switches. Both ways give the same
 * records, so nothing after it knows which was used.
 */
#ifndef LIBKERNEL_PERF_WAIT_SOURCE_H
#define LIBKERNEL_PERF_WAIT_SOURCE_H

#include "libkernel/perf/streams.h"

struct op_wait_source;

/*
 * Decides how waits are timed, and completes the plan's event for that. The result is NULL if the
 * plan has no such event. Call it before the streams are opened, and close it even on failure.
 */
int op_wait_source_open(int root, struct op_event_plan *plan,
                        const struct op_sampler_options *options, struct op_wait_source **result,
                        struct op_error *error);
/* Takes NULL. */
void op_wait_source_close(struct op_wait_source *waits);
/* Call it once the streams are attached to the chosen processes. If there are any, `tree` has the
 * threads that are being recorded, by tid. Both are borrowed. */
int op_wait_source_start(struct op_wait_source *waits, const struct op_streams *streams,
                         const struct op_table *tree, struct op_error *error);
/* Call it after the streams have been switched. Returns 0 or a negative errno. */
int op_wait_source_switch(struct op_wait_source *waits, bool on);
/* Returns a descriptor that is readable when op_wait_source_poll() has something to deliver. */
int op_wait_source_fd(const struct op_wait_source *waits);

/* Takes a record from the event's ring, and returns whether it has become one to deliver. */
bool op_wait_source_accept(struct op_wait_source *waits, const struct op_ring_reader *reader,
                           struct op_record *record);
void op_wait_source_note_exit(struct op_wait_source *waits, const struct op_record *exit);
/* Call it after each drain, whose horizon is `time`. It delivers what a sweep has found since. */
void op_wait_source_poll(struct op_wait_source *waits, uint64_t time, op_record_handler *handle,
                         void *context);
/* As find_waits() of struct op_record_source. */
void op_wait_source_find(struct op_wait_source *waits, uint64_t time, uint64_t deadline,
                         op_record_handler *handle, void *context);

#endif
