/* Gives the operations from one process's files their times, and submits them in batches. */
#ifndef DAEMON_FEEDS_JIT_STREAM_H
#define DAEMON_FEEDS_JIT_STREAM_H

#include "daemon/feeds/jit/subject.h"
#include "daemon/feeds/jit/tail.h"

/* One of those files. */
struct op_jit_source {
    struct op_jit_tail *tail; /* NULL if it is not open */
    const struct op_jit_format *format;
    uint32_t uid;        /* the file's owner */
    uint64_t birth;      /* of the process that it was opened for */
    uint64_t sign;       /* the errand's, when it was opened */
    bool older_than_us;  /* what it held then was written before sampling began */
    bool inherited;      /* it is an ancestor's, so only what preceded the fork counts */
    uint32_t complaints; /* how many were logged */
};

/* Set the first two fields and zero the rest. */
struct op_jit_stream {
    struct op_jit_outlet *outlet;
    uint32_t pid;
    uint32_t uid; /* the process's */
    uint64_t death;
    bool has_map_and_dump;

    /* Private. */
    struct op_jit_source *source;
    struct op_range_batch *batch;
    size_t batch_bytes;
    struct op_table unpaired;
};

/* Returns whether the source has more. */
bool op_jit_stream_read(struct op_jit_stream *stream, struct op_jit_source *source);
void op_jit_stream_free(struct op_jit_stream *stream);

#endif
