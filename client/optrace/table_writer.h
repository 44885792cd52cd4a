/*
 * Writes a traced process's counts into the table. After op_trace_open_table(), these functions may
 * be called from any thread or signal handler.
 */
#ifndef CLIENT_OPTRACE_TABLE_WRITER_H
#define CLIENT_OPTRACE_TABLE_WRITER_H

#include "client/optrace/system.h"
#include "client/optrace/table.h"

#pragma GCC visibility push(hidden)

struct op_trace_thread {
    struct op_trace_area *area;
    uint32_t epoch; /* the area is this thread's while this equals the process's */
};

/* A page that the kernel clears in the child of any kind of fork. */
struct op_trace_process {
    _Alignas(OP_TRACE_PAGE) uint32_t epoch;
    uint32_t pid_namespace;
};

extern struct op_trace_table *op_trace_table;
extern struct op_trace_process op_trace_process;
extern __thread struct op_trace_thread op_trace_thread __attribute__((tls_model("initial-exec")));

bool op_trace_open_table(const char *path);
void op_trace_count_loss(enum op_trace_loss loss);
/* Returns the function's id, or 0 if the table is full. */
uint32_t op_trace_function_id(const char *name, const char *library, enum op_trace_hazard hazard);
/* Makes room for one more frame, or records the loss. */
bool op_trace_grow_frames(struct op_trace_area *area);
/* Queues a line of --trace. Waits for room while optrace is there to make it. */
void op_trace_send_event(enum op_trace_event_kind kind, uint32_t function, uint32_t depth,
                         uint64_t ticks);

/* These are the slow paths of the two functions below. */
struct op_trace_area *op_trace_claim_area(void);
uint32_t op_trace_claim_block(struct op_trace_area *area, uint32_t function);

#pragma GCC visibility pop

/* Returns the calling thread's area. If all are taken, it gets one without counters or frames. */
static inline struct op_trace_area *op_trace_own_area(void)
{
    return OP_LIKELY(op_trace_thread.epoch == op_trace_process.epoch) ? op_trace_thread.area
                                                                      : op_trace_claim_area();
}

/* Returns NULL if the table has no room for the counter. */
static inline struct op_trace_counter *op_trace_counter_of(struct op_trace_area *area,
                                                           uint32_t function)
{
    uint32_t block = area->blocks[function >> OP_TRACE_BLOCK_SHIFT];
    if (OP_UNLIKELY(!block))
        block = op_trace_claim_block(area, function);
    struct op_trace_counter *counters = (void *)((char *)op_trace_table + block);
    return block ? &counters[function % OP_TRACE_BLOCK_COUNTERS] : NULL;
}

#endif
