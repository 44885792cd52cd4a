#include "daemon/feeds/jit/context.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/resource.h>

#include "libutil/clock.h"
#include "libutil/io.h"

/* The files and folders that are held open for all users. Past a user's quota of this, further
 * files are refused, and that is logged. */
#define DESCRIPTOR_LIMIT 16384
/* The reading time for one user's files. Past it they are read later, and that is logged. */
#define TIME_BURST (5 * OP_SECOND)
#define TIME_PER_SECOND (100 * OP_MILLISECOND)

int op_jit_context_init(struct op_jit_context *context, struct op_inbox *inbox, int root,
                        struct op_log *log, struct op_error *error)
{
    struct rlimit descriptors = {1024, 1024};
    getrlimit(RLIMIT_NOFILE, &descriptors);
    *context = (struct op_jit_context){
        .root = fcntl(root, F_DUPFD_CLOEXEC, 3),
        .start_time = op_now(),
        .output_lock = PTHREAD_RWLOCK_INITIALIZER,
        .inbox = inbox,
        .log = log,
        .quota_lock = PTHREAD_MUTEX_INITIALIZER,
        /* The rest of our descriptors are needed for mapped files and for the session. */
        .descriptors.limit = OP_MIN(descriptors.rlim_cur / 4, (rlim_t)DESCRIPTOR_LIMIT),
        .time = {.burst = TIME_BURST, .per_second = TIME_PER_SECOND},
    };
    if (context->root < 0)
        return op_fail(error, -errno, "cannot follow generated code: %m");
    int status = op_parse_client_open(&context->parsers, error);
    if (status) {
        op_close(&context->root);
        return status;
    }
    context->tmp = openat(root, "tmp", O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (context->tmp >= 0 && fstat(context->tmp, &context->tmp_status))
        op_close(&context->tmp);
    return 0;
}

void op_jit_context_disconnect(struct op_jit_context *context)
{
    pthread_rwlock_wrlock(&context->output_lock);
    context->inbox = NULL;
    context->log = NULL;
    pthread_rwlock_unlock(&context->output_lock);
}

void op_jit_context_free(struct op_jit_context *context)
{
    op_close(&context->root);
    op_close(&context->tmp);
    op_parse_client_close(&context->parsers);
    op_quota_free(&context->descriptors);
    op_allowance_free(&context->time);
}

int op_jit_submit(struct op_jit_context *context, struct op_batcher *batcher,
                  const struct op_range_op *op)
{
    int status = 0;
    pthread_rwlock_rdlock(&context->output_lock);
    batcher->inbox = context->inbox;
    if (op)
        status = op_batcher_put(batcher, op);
    else
        op_batcher_flush(batcher);
    pthread_rwlock_unlock(&context->output_lock);
    return status;
}

void op_jit_log(struct op_jit_context *context, uint32_t pid, const char *format, ...)
{
    char message[400];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    pthread_rwlock_rdlock(&context->output_lock);
    if (pid)
        op_log(context->log, "process %u: %s", pid, message);
    else
        op_log(context->log, "%s", message);
    pthread_rwlock_unlock(&context->output_lock);
}

bool op_jit_take_descriptor(struct op_jit_context *context, uint32_t uid)
{
    pthread_mutex_lock(&context->quota_lock);
    bool granted = op_quota_take(&context->descriptors, op_user_of(uid), 1);
    pthread_mutex_unlock(&context->quota_lock);
    return granted;
}

void op_jit_return_descriptor(struct op_jit_context *context, uint32_t uid)
{
    pthread_mutex_lock(&context->quota_lock);
    op_quota_return(&context->descriptors, op_user_of(uid), 1);
    pthread_mutex_unlock(&context->quota_lock);
}

bool op_jit_has_time(struct op_jit_context *context, uint32_t uid)
{
    pthread_mutex_lock(&context->quota_lock);
    bool left = op_allowance_is_left(&context->time, op_user_of(uid), op_now());
    pthread_mutex_unlock(&context->quota_lock);
    return left;
}

void op_jit_spend_time(struct op_jit_context *context, uint32_t uid, uint64_t began)
{
    pthread_mutex_lock(&context->quota_lock);
    op_allowance_spend(&context->time, op_user_of(uid), op_now() - began, began);
    pthread_mutex_unlock(&context->quota_lock);
}
