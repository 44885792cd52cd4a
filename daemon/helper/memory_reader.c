#include "daemon/helper/memory_reader.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/helper/client.h"
#include "libproc/proc.h"
#include "libutil/clock.h"
#include "libutil/io.h"
#include "libutil/quota.h"

/* The time that one user's processes may take. While it is used up, their new code goes unnamed. */
#define TIME_BURST (10 * OP_SECOND)
#define TIME_PER_SECOND (500 * OP_MILLISECOND)

struct op_memory_reader {
    int root;
    struct op_queue *jobs, *done;
    pthread_t thread;
    _Atomic bool stopping;
    struct op_loader_client client;
    struct op_allowance time;
};

static int open_memory(int root, const struct op_memory_job *job)
{
    if (job->has_ended)
        return -ESRCH;
    char name[32];
    snprintf(name, sizeof name, "task/%" PRIu32 "/mem", job->tid);
    int fd = op_proc_open(root, job->pid, name, O_RDONLY);
    return fd >= 0 ? fd : op_proc_open(root, job->pid, "mem", O_RDONLY);
}

static int carry_out(struct op_memory_reader *reader, struct op_memory_job *job)
{
    job->time = op_now();
    if (reader->stopping)
        return -ECANCELED;
    if (!op_allowance_is_left(&reader->time, job->user, job->time))
        return -EBUSY;
    int fd = open_memory(reader->root, job);
    job->open_error = OP_MIN(fd, 0);
    job->time = op_now();

    struct op_loader_request request = {.question = job->question, .parse.size = job->request.size};
    struct op_cursor answer;
    int status =
        op_loader_client_inspect(&reader->client, &request, fd, job->request.data, &answer);
    op_close(&fd);
    op_allowance_spend(&reader->time, job->user, op_now() - job->time, job->time);
    if (!status)
        op_buffer_put(&job->answer, answer.next, op_cursor_left(&answer));
    return job->answer.failed ? -ENOMEM : status;
}

static void *run(void *context)
{
    struct op_memory_reader *reader = context;
    for (struct op_memory_job *job; (job = op_queue_pop(reader->jobs, true));) {
        job->status = carry_out(reader, job);
        op_queue_push(reader->done, job, true);
    }
    return NULL;
}

static void destroy(struct op_memory_reader *reader)
{
    op_loader_client_close(&reader->client);
    op_queue_destroy(reader->jobs);
    op_allowance_free(&reader->time);
    free(reader);
}

int op_memory_reader_start(int root, struct op_queue *done, size_t job_limit,
                           struct op_memory_reader **result, struct op_error *error)
{
    struct op_memory_reader *reader = calloc(1, sizeof *reader);
    if (!reader)
        return op_fail_memory(error);
    reader->root = root;
    reader->done = done;
    reader->time = (struct op_allowance){.burst = TIME_BURST, .per_second = TIME_PER_SECOND};
    int status = op_loader_client_open(&reader->client, false, error);
    if (!status && !(reader->jobs = op_queue_create(job_limit)))
        status = op_fail_memory(error);
    if (!status && (status = op_thread_start(&reader->thread, "op-memory", run, reader)))
        op_error_format(error, status, "cannot start a thread: %m");
    if (status)
        destroy(reader);
    else
        *result = reader;
    return status;
}

void op_memory_reader_stop(struct op_memory_reader *reader)
{
    if (!reader)
        return;
    reader->stopping = true;
    op_queue_close(reader->jobs);
    pthread_join(reader->thread, NULL);
    destroy(reader);
}

int op_memory_reader_submit(struct op_memory_reader *reader, struct op_memory_job *job)
{
    return op_queue_push(reader->jobs, job, false);
}
