/*
 * Tells when each byte of a file was written. A perf map has no time stamps, and which function an
 * address belonged to depends on them, so a thread of its own does nothing but note the size and
 * the time whenever inotify reports a write. It reads no content and waits for nobody, and so can
 * run at a priority that gets it the CPU at once. Every function is thread-safe.
 *
 * A build creates a hundred files a second in /tmp, and inotify cannot filter by name. So while no
 * file is watched, and many of no interest are being created, creations are read in batches.
 */
#ifndef DAEMON_FEEDS_JIT_WATCHER_H
#define DAEMON_FEEDS_JIT_WATCHER_H

#include <stdbool.h>
#include <stdint.h>

#include "libutil/array.h"

/* The most by which a write is dated back to make up for a late wake-up, in nanoseconds. */
#define OP_JIT_BACKDATING_LIMIT UINT64_C(12000000)
/* Each time is also set back by this, which is about how long a prompt wake-up takes. */
#define OP_JIT_WAKE_UP UINT64_C(100000)

struct op_jit_watcher;
struct op_jit_watch;

/* Called on the watcher's thread, with none of its locks held. */
struct op_jit_watcher_calls {
    void *context;
    void (*written)(void *context, uint32_t pid);
    /* In a batch, `time` is when that began. It returns whether the name is of interest. */
    bool (*created)(void *context, int watch_id, const char *name, uint64_t time);
    void (*overflowed)(void *context); /* some creations were missed */
};

/* Returns NULL when memory runs out. Without inotify it works, but files have to be polled. */
struct op_jit_watcher *op_jit_watcher_start(const struct op_jit_watcher_calls *calls);
/* Ends the calls. The watches can still be used. Takes NULL. */
void op_jit_watcher_stop(struct op_jit_watcher *watcher);
/* Call it once the watcher is stopped and has no watch left. Takes NULL. */
void op_jit_watcher_destroy(struct op_jit_watcher *watcher);

/* Both borrow `fd` until the watch ends, and return NULL when memory runs out. */
struct op_jit_watch *op_jit_watch_file(struct op_jit_watcher *watcher, int fd, uint32_t pid);
struct op_jit_watch *op_jit_watch_folder(struct op_jit_watcher *watcher, int fd);
/* Takes NULL. */
void op_jit_watch_end(struct op_jit_watch *watch);
/* All watches of one folder have the same id. It is negative for NULL, or if inotify refused. */
int op_jit_watch_id(const struct op_jit_watch *watch);

/* The bytes after the previous mark's, up to `size`, were written at `time`. */
struct op_jit_mark {
    uint64_t size, time;
};

/* What has happened to a file. */
struct op_jit_growth {
    OP_ARRAY(struct op_jit_mark) marks;
    uint64_t least_size; /* the smallest size that the file was seen to have */
    uint64_t size;       /* now */
    uint64_t modified;   /* when it was last written, at the latest; 0 if before this boot */
    bool touched;        /* it was written to */
};

/* Replaces `growth` with what happened since the last call. Returns 0 or a negative errno. */
int op_jit_watch_take(struct op_jit_watch *watch, struct op_jit_growth *growth);

#endif
