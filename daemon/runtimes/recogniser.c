#include "daemon/runtimes/recogniser.h"

#include "libruntime/inspectors.h"

enum {
    /* The loader gets this many files at a time, so that names and unwind tables get their turn. */
    SENT_LIMIT = 16,
    /* A file that could not be opened this often is left until another process maps it. */
    ATTEMPT_LIMIT = 5,
    /* A file with less code than this is not looked at. The smallest runtime has six times as much.
     */
    LEAST_CODE_BYTES = 256 << 10,
};

struct waiter {
    struct op_process *process; /* both are references */
    struct op_mapping *mapping;
};

/* It hangs from an image's `runtime`. While it is in a list or with the loader, that holds a
 * reference to it, and it has at least one waiter, whose mapping keeps the image. */
struct op_verdict {
    struct op_shared shared;
    STAILQ_ENTRY(op_verdict) link;
    bool is_known;
    unsigned attempts;
    struct op_runtime_image *runtime; /* NULL for any other file */
    OP_ARRAY(struct waiter) waiters;

    /* The loader's thread uses these while it has the question. */
    struct op_queue *done;
    int status;
    struct op_runtime_image *answer;
};

static void destroy_verdict(struct op_shared *shared)
{
    struct op_verdict *verdict = (struct op_verdict *)shared;
    op_shared_release(verdict->runtime);
    op_shared_release(verdict->answer);
    free(verdict);
}

/* Tells of the waiters if the file is a runtime's, and drops them. */
static void release_waiters(const struct op_recogniser *recogniser, struct op_verdict *verdict)
{
    for (size_t i = 0; i < verdict->waiters.count; i++) {
        struct waiter waiter = verdict->waiters.items[i];
        if (verdict->runtime && !waiter.process->end)
            recogniser->found(recogniser->context, waiter.process, waiter.mapping,
                              verdict->runtime);
        op_shared_release(waiter.process);
        op_shared_release(waiter.mapping);
    }
    OP_ARRAY_FREE(&verdict->waiters);
}

void op_recogniser_add(struct op_recogniser *recogniser, struct op_process *process,
                       struct op_mapping *mapping)
{
    struct op_image *image = mapping->image;
    bool is_small = mapping->is_from_record && mapping->end - mapping->start < LEAST_CODE_BYTES;
    if (image->file && !image->runtime && !is_small)
        image->runtime = op_shared_create(sizeof(struct op_verdict), destroy_verdict);
    struct op_verdict *verdict = (struct op_verdict *)image->runtime;
    if (verdict && verdict->runtime)
        recogniser->found(recogniser->context, process, mapping, verdict->runtime);
    struct waiter *waiter = verdict && !verdict->is_known ? OP_ARRAY_PUSH(&verdict->waiters) : NULL;
    if (!waiter)
        return;
    *waiter = (struct waiter){op_shared_retain(process), op_shared_retain(mapping)};
    if (verdict->waiters.count == 1) {
        verdict->attempts = 0;
        op_shared_retain(verdict);
        STAILQ_INSERT_TAIL(&recogniser->unsent, verdict, link);
    }
}

/* Runs on the loader's thread. */
static void receive(void *context, int status, const void *bytes, size_t size)
{
    struct op_verdict *verdict = context;
    struct op_runtime_image *runtime = NULL;
    if (!status && size == sizeof runtime->found) {
        runtime = op_shared_create(sizeof *runtime, NULL);
        status = runtime ? 0 : -ENOMEM;
    }
    if (runtime) {
        struct op_recognition *found = memcpy(&runtime->found, bytes, size);
        found->file.version[sizeof found->file.version - 1] = 0;
        found->reason.text[sizeof found->reason.text - 1] = 0;
        if (found->language < OP_LANGUAGE_COUNT && op_languages[found->language].inspector)
            verdict->answer = runtime;
        else
            op_shared_release(runtime);
    }
    verdict->status = status;
    op_queue_push(verdict->done, verdict, true);
}

static bool is_still_wanted(const struct op_verdict *verdict)
{
    for (size_t i = 0; i < verdict->waiters.count; i++) {
        if (!verdict->waiters.items[i].process->end)
            return true;
    }
    return false;
}

static void finish(const struct op_recogniser *recogniser, struct op_verdict *verdict)
{
    release_waiters(recogniser, verdict);
    op_shared_release(verdict);
}

static void take_answer(struct op_recogniser *recogniser, struct op_verdict *verdict)
{
    verdict->runtime = verdict->answer;
    verdict->answer = NULL;
    verdict->is_known = !verdict->status || verdict->status == -ENOEXEC;
    if (verdict->is_known || ++verdict->attempts == ATTEMPT_LIMIT)
        finish(recogniser, verdict);
    else
        STAILQ_INSERT_TAIL(&recogniser->failed, verdict, link);
}

void op_recogniser_poll(struct op_recogniser *recogniser)
{
    struct op_verdict *verdict;
    while (recogniser->sent && (verdict = op_queue_pop(recogniser->done, false))) {
        recogniser->sent--;
        STAILQ_REMOVE(&recogniser->at_loader, verdict, op_verdict, link);
        take_answer(recogniser, verdict);
    }
    while (recogniser->sent < SENT_LIMIT && (verdict = STAILQ_FIRST(&recogniser->unsent))) {
        STAILQ_REMOVE_HEAD(&recogniser->unsent, link);
        verdict->done = recogniser->done;
        struct op_file *file = verdict->waiters.items[0].mapping->image->file;
        if (!is_still_wanted(verdict)) {
            finish(recogniser, verdict);
        } else if (op_loader_order_recognition(recogniser->loader, file, receive, verdict)) {
            STAILQ_INSERT_TAIL(&recogniser->failed, verdict, link);
        } else {
            STAILQ_INSERT_TAIL(&recogniser->at_loader, verdict, link);
            recogniser->sent++;
        }
    }
}

void op_recogniser_retry(struct op_recogniser *recogniser)
{
    STAILQ_CONCAT(&recogniser->unsent, &recogniser->failed);
}

int op_recogniser_start(struct op_recogniser *recogniser)
{
    STAILQ_INIT(&recogniser->unsent);
    STAILQ_INIT(&recogniser->at_loader);
    STAILQ_INIT(&recogniser->failed);
    recogniser->done = op_queue_create(SENT_LIMIT);
    return recogniser->done ? 0 : -ENOMEM;
}

void op_recogniser_release(struct op_recogniser *recogniser)
{
    struct op_verdict *verdict;
    op_recogniser_retry(recogniser);
    while ((verdict = STAILQ_FIRST(&recogniser->unsent))) {
        STAILQ_REMOVE_HEAD(&recogniser->unsent, link);
        finish(recogniser, verdict);
    }
    STAILQ_FOREACH(verdict, &recogniser->at_loader, link)
    release_waiters(recogniser, verdict);
}

void op_recogniser_free(struct op_recogniser *recogniser)
{
    for (; recogniser->sent; recogniser->sent--)
        op_shared_release(op_queue_pop(recogniser->done, false));
    STAILQ_INIT(&recogniser->at_loader);
    op_queue_destroy(recogniser->done);
    recogniser->done = NULL;
}
