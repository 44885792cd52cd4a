#include "daemon/store/upkeep.h"

#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include "libproc/user_file.h"
#include "libsession/control/layout.h"
#include "libsession/read/summarize.h"
#include "libsession/thin/thin.h"
#include "libsession/write/retention.h"
#include "libsession/write/segment.h"
#include "libutil/array.h"
#include "libutil/clock.h"
#include "libutil/queue.h"

/* Segments come of age without any event, so the thread also wakes by itself, within these. */
#define SHORTEST_SLEEP OP_SECOND
#define LONGEST_SLEEP (300 * OP_SECOND)
/* After a failure, such as a full disk, thinning rests for this long. */
#define RETRY_TIME (600 * OP_SECOND)
/* At the end of a recording, the work that is due gets this long. */
#define LAST_WORK_TIME (2 * OP_SECOND)
/* On a busy CPU this gets a tenth. With less, the end of a recording would wait too long for it. */
#define NICENESS 10

struct op_upkeep {
    const struct op_writer_options *options;
    struct op_thinner thinner;
    pthread_t thread;
    struct op_queue *wakes, *done; /* each holds one item at most */
    atomic_bool is_ending, stop;
    uint64_t next_try;
    bool has_replaced_files;
    bool has_new_segments; /* since the summaries were last brought up to date */
    int summary_failure;
};

static void tidy(struct op_upkeep *upkeep, int folder)
{
    struct op_error error;
    int left = op_segments_tidy(folder, &error);
    if (left < 0)
        op_log(upkeep->options->log, "%s", error.text);
    upkeep->has_replaced_files = left > 0;
}

/* Returns whether it has made a thinned segment. */
static bool thin(struct op_upkeep *upkeep, int folder)
{
    if (!upkeep->options->thin_after || op_now() < upkeep->next_try)
        return false;
    struct op_error error;
    int status = op_thin_next(&upkeep->thinner, folder, op_clock_read(CLOCK_REALTIME), &error);
    if (status < 0) {
        op_log(upkeep->options->log, "%s; thinning is tried again in ten minutes", error.text);
        upkeep->next_try = op_now() + RETRY_TIME;
    }
    return status > 0;
}

/* Under sudo, the folder's owner could link to others' segments, so this acts as that user. */
static void summarize(struct op_upkeep *upkeep, int folder)
{
    struct stat facts;
    if (fstat(folder, &facts))
        return;
    bool is_foreign = facts.st_uid != geteuid();
    struct op_proc_owner owner = {.uid = facts.st_uid, .gid = facts.st_gid};
    struct op_error error;
    int status = is_foreign && !op_user_take_credentials(&owner)
                     ? 0
                     : op_summarize_folder(folder, OP_SAMPLES_NAME "/" OP_CURRENT_PROFILE,
                                           &upkeep->is_ending, &error);
    if (is_foreign)
        op_user_restore_credentials();
    /* A reset deletes the folder, and with it a summary that is being written. */
    if (status && status != -ENOENT && status != upkeep->summary_failure)
        op_log(upkeep->options->log, "%s; reports on long times may be slow", error.text);
    upkeep->summary_failure = status;
}

/* The folder is opened anew each time, because the last one may be a saved profile by now. */
static void work(struct op_upkeep *upkeep)
{
    for (bool has_more = true; has_more;) {
        int folder = upkeep->options->open_folder(upkeep->options->folder_context);
        if (folder < 0)
            return;
        unlinkat(folder, OP_DRAFT_NAME, 0); /* A recorder that was killed leaves it. */
        has_more = !upkeep->stop && thin(upkeep, folder);
        tidy(upkeep, folder);
        upkeep->has_new_segments |= has_more;
        if (!has_more && upkeep->has_new_segments && !upkeep->is_ending) {
            upkeep->has_new_segments = false;
            summarize(upkeep, folder);
        }
        close(folder);
    }
    malloc_trim(0);
}

static uint64_t sleep_time(const struct op_upkeep *upkeep)
{
    if (!upkeep->options->thin_after)
        return upkeep->has_replaced_files ? LONGEST_SLEEP : 86400 * OP_SECOND;
    return OP_MIN(OP_MAX(upkeep->options->thin_after / 8, SHORTEST_SLEEP), LONGEST_SLEEP);
}

static void *run(void *context)
{
    struct op_upkeep *upkeep = context;
    /* On Linux this concerns one thread, and its priority at the disk follows. */
    setpriority(PRIO_PROCESS, (id_t)gettid(), NICENESS);
    op_user_drop_groups();
    upkeep->has_new_segments = true;
    while (!upkeep->is_ending) {
        work(upkeep);
        op_queue_await(upkeep->wakes, op_now() + sleep_time(upkeep));
        upkeep->has_new_segments |= op_queue_pop(upkeep->wakes, false) != NULL;
    }
    if (upkeep->options->thin_after || upkeep->has_replaced_files)
        work(upkeep);
    op_queue_push(upkeep->done, upkeep, false);
    return NULL;
}

static void destroy(struct op_upkeep *upkeep)
{
    op_queue_destroy(upkeep->wakes);
    op_queue_destroy(upkeep->done);
    op_thinner_free(&upkeep->thinner);
    free(upkeep);
}

int op_upkeep_start(const struct op_writer_options *options, struct op_upkeep **result)
{
    struct op_upkeep *upkeep = calloc(1, sizeof *upkeep);
    if (!upkeep)
        return -ENOMEM;
    upkeep->options = options;
    upkeep->thinner = (struct op_thinner){options->thin_after, options->max_size, options->max_age,
                                          &upkeep->stop, .log = options->log};
    upkeep->wakes = op_queue_create(1);
    upkeep->done = op_queue_create(1);
    int status = upkeep->wakes && upkeep->done
                     ? op_thread_start(&upkeep->thread, "op-upkeep", run, upkeep)
                     : -ENOMEM;
    if (status)
        destroy(upkeep);
    else
        *result = upkeep;
    return status;
}

void op_upkeep_wake(struct op_upkeep *upkeep)
{
    op_queue_push(upkeep->wakes, upkeep, false);
}

void op_upkeep_stop(struct op_upkeep *upkeep)
{
    if (!upkeep)
        return;
    upkeep->is_ending = true;
    op_upkeep_wake(upkeep);
    if (upkeep->options->thin_after)
        op_queue_await(upkeep->done, op_now() + LAST_WORK_TIME);
    upkeep->stop = true;
    pthread_join(upkeep->thread, NULL);
    destroy(upkeep);
}
