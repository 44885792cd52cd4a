/*
 * The thread that compresses frames and writes segments. Segments are known by a rising number that
 * the store chooses. An old one stays open beside the new one until its last names have come.
 */
#ifndef DAEMON_STORE_WRITER_H
#define DAEMON_STORE_WRITER_H

#include "daemon/model/inbox.h"
#include "daemon/store/folder.h"
#include "libsession/format/model.h"
#include "libutil/error.h"

struct op_writer;

/* The samples and counters that some frames hold, to be accounted for if those are lost. */
struct op_account {
    uint64_t samples;
    uint64_t counters[OP_COUNTER_COUNT];
};

/* A job for the writer: append the frames, close the segment, report. Each part is optional. */
struct op_write {
    uint32_t segment;
    struct op_buffer frames;
    struct op_account account;
    bool close;
    struct op_completion synced;
};

/* Creates segment 1 before it returns. Borrows the options. */
int op_writer_start(const struct op_writer_options *options, struct op_writer **result,
                    struct op_error *error);
/* Finishes what is queued. Returns 0, or the failure that kept the newest segment from the disk. */
int op_writer_stop(struct op_writer *writer, struct op_error *error);

/* Takes the frames, and completes `synced`, whatever happens. For any thread. */
void op_writer_send(struct op_writer *writer, struct op_write *write, bool wait);

/* True if some of the segment's frames were not written, so that it cannot be continued. */
bool op_writer_has_broken(struct op_writer *writer, uint32_t segment);
uint64_t op_writer_segment_size(struct op_writer *writer, uint32_t segment);

struct op_unwritten {
    struct op_account account;
    uint64_t deleted; /* of its samples, those whose segment someone had deleted or emptied */
    struct op_buffer ranges; /* its range operations, as frames that any segment may hold */
};

/* Returns what was not written since the last call. The caller frees the buffer. */
struct op_unwritten op_writer_take_unwritten(struct op_writer *writer);

#endif
