/*
 * The live heap of the processes that have libopheap.so. It pairs their reports of frees with their
 * allocations, and stores both as doc/session-format.md describes. It belongs to the collector's
 * thread.
 */
#ifndef DAEMON_HEAP_HEAP_H
#define DAEMON_HEAP_HEAP_H

#include "daemon/sample/count.h"

/* All that these point to is borrowed. */
struct op_heap_options {
    struct op_counting *counting;
    /*
     * As a rule, a process's blocks end with it. The blocks of these processes stay, because their
     * end is the end of the recording, and what they never freed is the answer. With
     * `keeps_all_ended`, that goes for every process.
     */
    const uint32_t *pids;
    size_t pid_count;
    bool keeps_all_ended;
};

struct op_heap;

/* `*heap` is NULL if the store's run has no events of the heap. Returns 0 or -ENOMEM. */
int op_heap_create(const struct op_heap_options *options, struct op_heap **heap);
/* Call it before the model stops. It takes NULL. */
void op_heap_destroy(struct op_heap *heap);

/* Returns whether a sample or a loss is of the heap's events. */
bool op_heap_has_event(const struct op_heap *heap, uint32_t event);

/*
 * Takes such a sample, in the order of time. For an allocation it returns true, and completes
 * `leaf`, whose one frame is `frame`. That must come to op_heap_count(), with or without a stack.
 */
bool op_heap_take(struct op_heap *heap, const struct op_sample *sample,
                  struct op_walked_sample *leaf, struct op_sample_frame *frame);
void op_heap_count(struct op_heap *heap, const struct op_walked_sample *walked);
/* Takes the news that the kernel had no room for some samples of the event, before `until`. */
void op_heap_note_loss(struct op_heap *heap, uint32_t event, uint64_t until);
/* Call it when sampling stops, and again when it resumes. */
void op_heap_note_stop(struct op_heap *heap, uint64_t until);

/* Call these two just before the store ends a slice, and just after. */
void op_heap_end_slice(struct op_heap *heap);
void op_heap_begin_slice(struct op_heap *heap);

#endif
