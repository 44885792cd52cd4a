/*
 * All that the threads which read files share with the rest of the daemon. A thread may come back
 * from a hung file long after the collector and the log are gone, so it reaches them only here.
 */
#ifndef DAEMON_FEEDS_JIT_OUTLET_H
#define DAEMON_FEEDS_JIT_OUTLET_H

#include <pthread.h>
#include <sys/stat.h>

#include "daemon/feeds/jit/parse_client.h"
#include "daemon/feeds/jit/watcher.h"
#include "daemon/model/inbox.h"
#include "libutil/log.h"
#include "libutil/quota.h"

struct op_jit_outlet {
    /* These never change. */
    int root;
    int tmp; /* our own /tmp, or -1 */
    struct stat tmp_status;
    struct op_jit_watcher *watcher;
    uint64_t began;

    struct op_parse_client parsers;

    /* Private. */
    pthread_rwlock_t gate;
    struct op_inbox *inbox;
    struct op_log *log;
    pthread_mutex_t lock;
    struct op_quota descriptors;
    struct op_allowance time;
};

/* Leaves `watcher` to the caller. */
int op_jit_outlet_init(struct op_jit_outlet *outlet, struct op_inbox *inbox, int root,
                       struct op_log *log, struct op_error *error);
/* From now on, what is submitted or logged is discarded. */
void op_jit_outlet_shut(struct op_jit_outlet *outlet);
void op_jit_outlet_free(struct op_jit_outlet *outlet);

/* Takes the batch. */
void op_jit_outlet_submit(struct op_jit_outlet *outlet, struct op_range_batch *batch);
void op_jit_outlet_refuse(struct op_jit_outlet *outlet, uint32_t pid, const char *what,
                          const char *reason);

/* Counts a descriptor against a user's share. False if that is used up. */
bool op_jit_outlet_hold(struct op_jit_outlet *outlet, uint32_t uid);
void op_jit_outlet_release(struct op_jit_outlet *outlet, uint32_t uid);
/* Whether a user's files may take more of the readers' time now. */
bool op_jit_outlet_has_time(struct op_jit_outlet *outlet, uint32_t uid);
/* Counts the time from `began` until now. */
void op_jit_outlet_spend_time(struct op_jit_outlet *outlet, uint32_t uid, uint64_t began);

#endif
