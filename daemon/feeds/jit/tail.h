/* Follows one open file as it grows, shrinks or is written anew, and feeds it to its parser. */
#ifndef DAEMON_FEEDS_JIT_TAIL_H
#define DAEMON_FEEDS_JIT_TAIL_H

#include "daemon/feeds/jit/context.h"

struct op_jit_tail;

struct op_jit_format {
    const char *name; /* for the log */
    enum op_loader_format parser;
    uint64_t backlog_limit; /* a file with more than this unread is refused */
};

extern const struct op_jit_format op_perf_map_format, op_pypy_log_format, op_jitdump_format;

/* Tells whether the last write was the process's own. It is asked after each read of the file. */
typedef bool op_jit_write_check(void *context, const struct op_jit_format *format,
                                const struct stat *status);

/*
 * Takes `fd`, also when it fails for lack of memory and returns NULL. If the file was last written
 * before `stale_before`, only what is written from now on counts. While `is_own` says that the
 * last write may be another process's, nothing is passed on.
 */
struct op_jit_tail *op_jit_tail_open(struct op_jit_context *context, int fd, uint32_t pid,
                                     const struct op_jit_format *format, uint64_t stale_before,
                                     op_jit_write_check *is_own, void *check_context);
/* Takes NULL. */
void op_jit_tail_close(struct op_jit_tail *tail);

/* Passes on some megabytes of what is new. Returns whether more is waiting. */
bool op_jit_tail_read(struct op_jit_tail *tail, const struct op_range_sink *sink);
/* Call it when the writer has ended. Returns whether the file has to be read once more first. */
bool op_jit_tail_finish(struct op_jit_tail *tail, const struct op_range_sink *sink);

/* These tell the sink when the current bytes were written, and if that was before the open. */
uint64_t op_jit_tail_time(const struct op_jit_tail *tail);
bool op_jit_tail_in_backlog(const struct op_jit_tail *tail);
/* Returns the file's present time of modification. */
struct timespec op_jit_tail_last_write(const struct op_jit_tail *tail);
/* False if writes go unnoticed, so that the file has to be polled. */
bool op_jit_tail_is_watched(const struct op_jit_tail *tail);

#endif
