/*
 * Counts the time that threads wait. Each part of a wait goes into the slice in which it passed, so
 * the stack of a wait that goes on is kept, and counted again at the end of every slice. It belongs
 * to the collector's thread.
 */
#ifndef DAEMON_SAMPLE_WAITS_H
#define DAEMON_SAMPLE_WAITS_H

#include "daemon/sample/count.h"

/* Set the first member, and zero the rest. */
struct op_waits {
    struct op_counting *counting;

    struct op_table open;               /* by task: the waits that go on */
    OP_ARRAY(struct op_late_time) late; /* time that belongs to slices which have ended */
};

/* Drops every reference into the model, before the loader stops. It may be called again. */
void op_waits_free(struct op_waits *waits);

/* Returns the thread whose stack is wanted for a record of a wait, or NULL if none is. */
struct op_task *op_waits_take_news(struct op_waits *waits, const struct op_record *record);
/* Completes the sample of such a record, before its stack is walked. */
void op_waits_describe(struct op_waits *waits, const struct op_record *record,
                       struct op_walked_sample *leaf);
/* Takes that sample once it has its frames, if its `wait` is set. */
void op_waits_count(struct op_waits *waits, const struct op_walked_sample *sample);

/* Counts the waits that go on, up to `time`. */
void op_waits_count_open(struct op_waits *waits, uint64_t time);
/* Stops counting them, because nothing will tell of their ends. */
void op_waits_forget_open(struct op_waits *waits);
/* Call it just before the store ends its slice at `time`, with no sample held back. */
void op_waits_store_late(struct op_waits *waits, uint64_t time);

#endif
