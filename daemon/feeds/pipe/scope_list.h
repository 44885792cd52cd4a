/*
 * The running processes in the scope of a recording with --pid or --cgroup. The collector keeps the
 * list, so that the pipe's thread can leave outsiders alone without waiting for it on each line.
 */
#ifndef DAEMON_FEEDS_PIPE_SCOPE_LIST_H
#define DAEMON_FEEDS_PIPE_SCOPE_LIST_H

#include <pthread.h>

#include "daemon/feeds/batcher.h"
#include "daemon/model/observer.h"
#include "libutil/table.h"

struct op_scope_list {
    pthread_mutex_t lock; /* guards `pids` */
    struct op_table pids;
};

/* Call it before the collector starts. Returns 0 or -ENOMEM. */
int op_scope_list_start(struct op_scope_list *list, struct op_observers *observers);
/* Call it after the collector has stopped. It takes a list that is all zeroes. */
void op_scope_list_free(struct op_scope_list *list);

/*
 * The collector may not know of a process yet, and looks for it when it gets a range for it. So if
 * the pid is not listed, this submits the batcher's ranges, waits for them, and looks again.
 */
bool op_scope_list_has(struct op_scope_list *list, struct op_batcher *batcher, uint32_t pid);

#endif
