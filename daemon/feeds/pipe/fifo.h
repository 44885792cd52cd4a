/* The reading end of a named pipe that writers come to and leave. */
#ifndef DAEMON_FEEDS_PIPE_FIFO_H
#define DAEMON_FEEDS_PIPE_FIFO_H

#include <sys/types.h>

#include "libsession/control/directory.h"
#include "libutil/line_reader.h"

/* Start with {.name = NAME, .fd = -1}. */
struct op_fifo {
    const char *name;
    int fd;
    struct op_line_reader lines;
    bool has_more; /* the last read found data, and only another can tell whether writers remain */
};

/*
 * Opens the FIFO, making it in place of whatever has its name. If that was a plain file,
 * `*displaced` is a descriptor of it, and else -1. Returns 0 or a negative errno.
 */
int op_fifo_open(struct op_fifo *fifo, const struct op_session_dir *dir, int *displaced);
void op_fifo_close(struct op_fifo *fifo);
/* Removes the name, so that no writer will wait for a reader that is gone. */
void op_fifo_unlink(const struct op_fifo *fifo, const struct op_session_dir *dir);

/*
 * Reads once, without waiting. Returns the number of bytes; -EAGAIN; or 0 if the last writer has
 * left, after which the FIFO waits for the next, or is closed if it has lost its name.
 */
ssize_t op_fifo_read(struct op_fifo *fifo, const struct op_session_dir *dir, void *bytes,
                     size_t size);
size_t op_fifo_waiting(const struct op_fifo *fifo);

#endif
