/*
 * A profile's tables are not shared between threads: each job reads into a profile of its own, and
 * what it hands over is a digest. That takes no lock for a sample, and since the jobs are taken in
 * their order, the result does not depend on which thread was faster.
 */
#include "libsession/read/workers.h"

#include <stdatomic.h>

#include "libsession/read/decoder.h"
#include "libsession/read/digest_writer.h"
#include "libutil/queue.h"

struct op_workers {
    const struct op_outline *outline;
    const struct op_profile_visitor *form;
    enum op_profile_detail detail;
    struct op_job *jobs;
    size_t job_count;
    size_t lead; /* how many jobs may be started and not taken, which bounds their memory */
    OP_ARRAY(pthread_t) threads;
    atomic_bool is_stopping;

    pthread_mutex_t lock; /* guards these, and each job's `is_done` */
    pthread_cond_t changed;
    size_t started, taken;
};

static int digest(const struct op_workers *workers, struct op_job *job, struct op_decoder *decoder,
                  struct op_digest_writer *writer)
{
    for (size_t i = 0; i < job->count && !workers->is_stopping; i++) {
        int status = op_decode_segment(decoder, workers->outline, job->segments[i], NULL,
                                       op_digest_writer_sink(writer), &job->error);
        if (status)
            return status;
        job->footprints[i] = decoder->ranges.footprint;
        decoder->ranges.footprint = (struct op_footprint){0};
        op_digest_writer_cells(writer, &job->cells[i]);
        if (job->cells[i].failed)
            return op_fail_memory(&job->error);
    }
    op_digest_writer_dictionary(writer, &job->dictionary);
    return job->dictionary.failed ? op_fail_memory(&job->error) : 0;
}

/* Marks `done` as done, unless it is NULL. Returns the next job, or NULL at the end. */
static struct op_job *exchange(struct op_workers *workers, struct op_job *done)
{
    pthread_mutex_lock(&workers->lock);
    if (done) {
        done->is_done = true;
        pthread_cond_broadcast(&workers->changed);
    }
    while (!workers->is_stopping && workers->started < workers->job_count &&
           workers->started >= workers->taken + workers->lead)
        pthread_cond_wait(&workers->changed, &workers->lock);
    struct op_job *job = !workers->is_stopping && workers->started < workers->job_count
                             ? &workers->jobs[workers->started++]
                             : NULL;
    pthread_mutex_unlock(&workers->lock);
    return job;
}

static void *work(void *context)
{
    struct op_workers *workers = context;
    struct op_decoder decoder = {0};
    for (struct op_job *job = NULL; (job = exchange(workers, job));) {
        struct op_digest_writer *writer = op_digest_writer_create(workers->form, workers->detail);
        job->status = writer ? digest(workers, job, &decoder, writer) : op_fail_memory(&job->error);
        op_digest_writer_destroy(writer);
    }
    op_decoder_free(&decoder);
    return NULL;
}

struct op_workers *op_workers_start(const struct op_outline *outline,
                                    const struct op_profile_visitor *form,
                                    enum op_profile_detail detail, struct op_job *jobs,
                                    size_t job_count, size_t thread_count)
{
    struct op_workers *workers = calloc(1, sizeof *workers);
    if (!workers)
        return NULL;
    *workers =
        (struct op_workers){outline, form, detail, jobs, job_count, .lead = thread_count + 1};
    pthread_mutex_init(&workers->lock, NULL);
    pthread_cond_init(&workers->changed, NULL);
    size_t wanted = OP_MIN(thread_count, job_count);
    if (!OP_ARRAY_RESERVE(&workers->threads, wanted)) {
        while (workers->threads.count < wanted &&
               !op_thread_start(&workers->threads.items[workers->threads.count], "op-reader", work,
                                workers))
            workers->threads.count++;
    }
    if (workers->threads.count)
        return workers;
    op_workers_stop(workers);
    return NULL;
}

static void free_result(struct op_job *job)
{
    op_buffer_free(&job->dictionary);
    for (size_t i = 0; i < job->count; i++) {
        op_buffer_free(&job->cells[i]);
        op_footprint_free(&job->footprints[i]);
    }
}

struct op_job *op_workers_next(struct op_workers *workers)
{
    struct op_job *job = &workers->jobs[workers->taken];
    if (workers->taken)
        free_result(job - 1);
    pthread_mutex_lock(&workers->lock);
    while (!job->is_done)
        pthread_cond_wait(&workers->changed, &workers->lock);
    workers->taken++;
    pthread_cond_broadcast(&workers->changed);
    pthread_mutex_unlock(&workers->lock);
    return job;
}

void op_workers_stop(struct op_workers *workers)
{
    if (!workers)
        return;
    pthread_mutex_lock(&workers->lock);
    workers->is_stopping = true;
    pthread_cond_broadcast(&workers->changed);
    pthread_mutex_unlock(&workers->lock);
    for (size_t i = 0; i < workers->threads.count; i++)
        pthread_join(workers->threads.items[i], NULL);
    for (size_t i = 0; i < workers->started; i++)
        free_result(&workers->jobs[i]);
    pthread_cond_destroy(&workers->changed);
    pthread_mutex_destroy(&workers->lock);
    OP_ARRAY_FREE(&workers->threads);
    free(workers);
}
