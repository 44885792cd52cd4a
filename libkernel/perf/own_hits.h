/*
 * Keeps the recorder's own hits of tracepoints and function probes out of a recording. Handling a
 * sample makes system calls and calls libc, so each of them would otherwise bring further samples.
 */
#ifndef LIBKERNEL_PERF_OWN_HITS_H
#define LIBKERNEL_PERF_OWN_HITS_H

#include "libkernel/perf/record.h"
#include "libutil/table.h"

struct op_own_hits {
    uint32_t pid;
    uint32_t filtered_tid;    /* whose hits of tracepoints the kernel drops, or 0 */
    struct op_table children; /* the processes that we have started since, which are sandboxes */
};

/* Call it on the thread that will drain the rings. */
void op_own_hits_init(struct op_own_hits *own);
void op_own_hits_free(struct op_own_hits *own);

/* Has the kernel drop that thread's hits of a tracepoint's event, before it copies their stacks. */
void op_own_hits_filter(struct op_own_hits *own, int event);
/* Takes each record of the whole system that is not a sample. */
void op_own_hits_note_change(struct op_own_hits *own, const struct op_record *record);
bool op_is_own_hit(const struct op_own_hits *own, const struct op_record *sample,
                   bool is_tracepoint);

#endif
