#include "daemon/feeds/jit/outlet.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "libutil/clock.h"
#include "libutil/io.h"

enum {
    DESCRIPTOR_LIMIT = 16384,
};
/* For one user's files. */
#define TIME_BURST (5 * OP_SECOND)
#define TIME_PER_SECOND (100 * OP_MILLISECOND)

int op_jit_outlet_init(struct op_jit_outlet *outlet, struct op_inbox *inbox, int root,
                       struct op_log *log, struct op_error *error)
{
    struct rlimit descriptors = {1024, 1024};
    getrlimit(RLIMIT_NOFILE, &descriptors);
    *outlet = (struct op_jit_outlet){
        .root = fcntl(root, F_DUPFD_CLOEXEC, 3),
        .began = op_now(),
        .gate = PTHREAD_RWLOCK_INITIALIZER,
        .inbox = inbox,
        .log = log,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        /* Mapped files may take half, and the session needs some. */
        .descriptors.limit = OP_MIN(descriptors.rlim_cur / 4, (rlim_t)DESCRIPTOR_LIMIT),
        .time = {.burst = TIME_BURST, .per_second = TIME_PER_SECOND},
    };
    if (outlet->root < 0)
        return op_fail(error, -errno, "cannot follow generated code: %m");
    int status = op_parse_client_open(&outlet->parsers, error);
    if (status) {
        op_close(&outlet->root);
        return status;
    }
    outlet->tmp = openat(root, "tmp", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (outlet->tmp >= 0 && fstat(outlet->tmp, &outlet->tmp_status))
        op_close(&outlet->tmp);
    return 0;
}

void op_jit_outlet_shut(struct op_jit_outlet *outlet)
{
    pthread_rwlock_wrlock(&outlet->gate);
    outlet->inbox = NULL;
    outlet->log = NULL;
    pthread_rwlock_unlock(&outlet->gate);
}

void op_jit_outlet_free(struct op_jit_outlet *outlet)
{
    op_close(&outlet->root);
    op_close(&outlet->tmp);
    op_parse_client_close(&outlet->parsers);
    op_quota_free(&outlet->descriptors);
    op_allowance_free(&outlet->time);
}

void op_jit_outlet_submit(struct op_jit_outlet *outlet, struct op_range_batch *batch)
{
    pthread_rwlock_rdlock(&outlet->gate);
    if (outlet->inbox)
        op_inbox_submit(outlet->inbox, batch);
    else
        op_range_batch_destroy(batch);
    pthread_rwlock_unlock(&outlet->gate);
}

void op_jit_outlet_refuse(struct op_jit_outlet *outlet, uint32_t pid, const char *what,
                          const char *reason)
{
    pthread_rwlock_rdlock(&outlet->gate);
    op_log(outlet->log, "process %u: refused %s: %s", pid, what, reason);
    pthread_rwlock_unlock(&outlet->gate);
}

bool op_jit_outlet_hold(struct op_jit_outlet *outlet, uint32_t uid)
{
    pthread_mutex_lock(&outlet->lock);
    bool granted = op_quota_take(&outlet->descriptors, op_user_of(uid), 1);
    pthread_mutex_unlock(&outlet->lock);
    return granted;
}

void op_jit_outlet_release(struct op_jit_outlet *outlet, uint32_t uid)
{
    pthread_mutex_lock(&outlet->lock);
    op_quota_return(&outlet->descriptors, op_user_of(uid), 1);
    pthread_mutex_unlock(&outlet->lock);
}

bool op_jit_outlet_has_time(struct op_jit_outlet *outlet, uint32_t uid)
{
    pthread_mutex_lock(&outlet->lock);
    bool left = op_allowance_is_left(&outlet->time, op_user_of(uid), op_now());
    pthread_mutex_unlock(&outlet->lock);
    return left;
}

void op_jit_outlet_spend_time(struct op_jit_outlet *outlet, uint32_t uid, uint64_t began)
{
    pthread_mutex_lock(&outlet->lock);
    op_allowance_spend(&outlet->time, op_user_of(uid), op_now() - began, began);
    pthread_mutex_unlock(&outlet->lock);
}
