/*
 * What the reader threads share. A reader may return from a hung file system long after the
 * collector and the log are gone, so it reaches those two only through these functions.
 */
#ifndef DAEMON_FEEDS_JIT_CONTEXT_H
#define DAEMON_FEEDS_JIT_CONTEXT_H

#include <sys/stat.h>

#include "daemon/feeds/batcher.h"
#include "daemon/feeds/jit/parse_client.h"
#include "daemon/feeds/jit/watcher.h"
#include "libutil/log.h"
#include "libutil/quota.h"

struct op_jit_context {
    /* These do not change once the readers run. */
    int root;
    int tmp; /* our own /tmp, or -1 */
    struct stat tmp_status;
    struct op_jit_watcher *watcher;
    uint64_t start_time;

    struct op_parse_client parsers;

    /* The rest is private. */
    pthread_rwlock_t output_lock; /* held for reading while the next two are used */
    struct op_inbox *inbox;
    struct op_log *log;
    pthread_mutex_t quota_lock; /* guards the next two */
    struct op_quota descriptors;
    struct op_allowance time;
};

/* The caller sets `watcher` afterwards, and destroys it. */
int op_jit_context_init(struct op_jit_context *context, struct op_inbox *inbox, int root,
                        struct op_log *log, struct op_error *error);
/* Whatever is submitted or logged after this is discarded. */
void op_jit_context_disconnect(struct op_jit_context *context);
void op_jit_context_free(struct op_jit_context *context);

/* Calls op_batcher_put(), or op_batcher_flush() if `op` is NULL, with the collector's inbox. */
int op_jit_submit(struct op_jit_context *context, struct op_batcher *batcher,
                  const struct op_range_op *op);
/* Logs a message about a process, or about none if `pid` is 0. It must not quote a user's file. */
void op_jit_log(struct op_jit_context *context, uint32_t pid, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Counts a descriptor against a user's quota. Returns false if that is used up. */
bool op_jit_take_descriptor(struct op_jit_context *context, uint32_t uid);
void op_jit_return_descriptor(struct op_jit_context *context, uint32_t uid);
/* Whether a user's files may take more of the readers' time now. */
bool op_jit_has_time(struct op_jit_context *context, uint32_t uid);
/* Charges the user for the time from `began` until now. */
void op_jit_spend_time(struct op_jit_context *context, uint32_t uid, uint64_t began);

#endif
