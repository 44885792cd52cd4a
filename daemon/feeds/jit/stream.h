/* Gives the operations from one process's files their pid and their times, and submits them. */
#ifndef DAEMON_FEEDS_JIT_STREAM_H
#define DAEMON_FEEDS_JIT_STREAM_H

#include "daemon/feeds/jit/tail.h"

/* A perf map, a PyPy log or a jitdump. */
struct op_jit_file {
    struct op_jit_tail *tail; /* NULL if it is not open */
    const struct op_jit_format *format;
    struct stat status;       /* when it was opened, or refused */
    uint64_t birth;           /* of the program that it was opened for */
    uint64_t first_code_time; /* as in struct op_jit_request, when it was opened */
    bool older_than_us;       /* what it held then was written before sampling began */
    bool inherited;           /* it is an ancestor's, so only what preceded the fork counts */
    uint32_t logged_refusals;

    /* These are for whoever opens and closes it. */
    uint32_t charged_uid; /* whose quota its descriptor counts against */
    int folder;           /* that held a jitdump which we have deleted; otherwise -1 */
};

/* Keep the first five members up to date, zero the rest, and free `unpaired` at the end. */
struct op_jit_stream {
    struct op_jit_context *context;
    uint32_t pid, uid;
    uint64_t death;
    bool has_map_and_dump;

    struct op_jit_file *file; /* the one that is being read */
    struct op_batcher batcher;
    struct op_table unpaired; /* (start, end) to the time, doubled, plus 1 if from the jitdump */
};

/* Returns whether the file has more. */
bool op_jit_stream_read(struct op_jit_stream *stream, struct op_jit_file *file);

#endif
