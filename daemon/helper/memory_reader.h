/*
 * The thread that has runtimes' memory read. It opens /proc/PID/mem, read-only, for one request at
 * a time, and hands that to a sandbox of its own, which so never holds other users' files.
 */
#ifndef DAEMON_HELPER_MEMORY_READER_H
#define DAEMON_HELPER_MEMORY_READER_H

#include "libutil/buffer.h"
#include "libutil/error.h"
#include "libutil/queue.h"
#include "sandbox/protocol.h"

struct op_memory_reader;

struct op_memory_job {
    enum op_loader_question question; /* OP_LOADER_ATTACH or OP_LOADER_DESCRIBE */
    uint32_t pid, tid;                /* the thread is tried first, as the leader may have ended */
    bool has_ended;                   /* the pid may be another program's, so nothing is opened */
    uint32_t user;                    /* who pays for the time */
    struct op_buffer request;         /* what follows the sandbox's request */

    /* The reader sets these. */
    int status;     /* the sandbox's; -EBUSY if the user has had too much of its time */
    int open_error; /* why the memory could not be opened, or 0; the sandbox is asked all the same
                     */
    uint64_t time;  /* after the memory was opened, and before it was read */
    struct op_buffer answer;
};

/* Finished jobs are pushed to `done`, which must have room for all that are submitted. */
int op_memory_reader_start(int root, struct op_queue *done, size_t job_limit,
                           struct op_memory_reader **result, struct op_error *error);
/* Jobs that have not begun are finished with -ECANCELED. Takes NULL. */
void op_memory_reader_stop(struct op_memory_reader *reader);
/* Never waits. The job is the reader's until it appears in `done`. Returns 0 or -EAGAIN. */
int op_memory_reader_submit(struct op_memory_reader *reader, struct op_memory_job *job);

#endif
