/* Threads that turn segments into digests, a few ahead of the one thread that takes them. */
#ifndef LIBSESSION_READ_WORKERS_H
#define LIBSESSION_READ_WORKERS_H

#include "libsession/read/footprint.h"
#include "libsession/read/outline.h"

enum {
    OP_JOB_LIMIT = 4 /* segments that share a dictionary */
};

/* Set the first two members and zero the rest. */
struct op_job {
    const struct op_outlined_segment *segments[OP_JOB_LIMIT];
    size_t count;

    struct op_buffer dictionary, cells[OP_JOB_LIMIT];
    struct op_footprint footprints[OP_JOB_LIMIT];
    int status;
    struct op_error error;
    bool is_done; /* private */
};

struct op_workers;

/*
 * Starts on the jobs, in their order. `form` and `detail` are as for op_digest_writer_create().
 * Everything is borrowed. Returns NULL if not even one thread can be had.
 */
struct op_workers *op_workers_start(const struct op_outline *outline,
                                    const struct op_profile_visitor *form,
                                    enum op_profile_detail detail, struct op_job *jobs,
                                    size_t job_count, size_t thread_count);
/* Frees what the previous job made, and waits for the next one. */
struct op_job *op_workers_next(struct op_workers *workers);
/* Waits only for the segments that are being read. `workers` may be NULL. */
void op_workers_stop(struct op_workers *workers);

#endif
