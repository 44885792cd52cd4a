/*
 * Finds out which mapped files are runtimes. The sandbox looks at each image once, and the mappings
 * that are made meanwhile wait for its answer. It belongs to the collector's thread.
 */
#ifndef DAEMON_RUNTIMES_RECOGNISER_H
#define DAEMON_RUNTIMES_RECOGNISER_H

#include "daemon/model/processes.h"
#include "libutil/queue.h"
#include "sandbox/protocol.h"

/* What the sandbox said of a runtime's file, shared by the processes that map it. */
struct op_runtime_image {
    struct op_shared shared;
    struct op_recognition found; /* its language has an inspector, and its strings have ends */
};

struct op_recogniser {
    /* Set these, zero the rest, and call op_recogniser_start(). */
    struct op_loader *loader;
    /* Gets each mapping of a runtime's file in a process that still runs. */
    void (*found)(void *context, struct op_process *process, const struct op_mapping *mapping,
                  struct op_runtime_image *runtime);
    void *context;

    struct op_queue *done;
    STAILQ_HEAD(op_verdict_list, op_verdict) unsent;
    struct op_verdict_list at_loader;
    struct op_verdict_list failed; /* their files could not be opened, and are tried again */
    size_t sent;                   /* how many are at the loader */
};

int op_recogniser_start(struct op_recogniser *recogniser);
/* Call it after the loader has stopped. Calling it twice is harmless. */
void op_recogniser_free(struct op_recogniser *recogniser);
/* Drops every reference into the model. Call it before the loader stops. */
void op_recogniser_release(struct op_recogniser *recogniser);

void op_recogniser_add(struct op_recogniser *recogniser, struct op_process *process,
                       struct op_mapping *mapping);
/* Takes the sandbox's answers, and sends it more questions. */
void op_recogniser_poll(struct op_recogniser *recogniser);
/* Call it once a second. */
void op_recogniser_retry(struct op_recogniser *recogniser);

static inline bool op_recogniser_is_busy(const struct op_recogniser *recogniser)
{
    return recogniser->sent || !STAILQ_EMPTY(&recogniser->unsent);
}

#endif
