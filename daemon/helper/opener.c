/*
 * A file's members say what is wanted of it, and update_file() makes it so. Requests that pile up
 * therefore merge, and a program that has come and gone unsampled is never opened at all. Only one
 * thread at a time works for a user, so files that hang hold up nobody but their own user.
 */
#include "daemon/helper/opener.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/helper/identity.h"
#include "libproc/mapped_file.h"
#include "libutil/clock.h"
#include "libutil/io.h"
#include "libutil/queue.h"

enum {
    /* If the files of this many users hang at once, no new file is opened. */
    THREADS = 4,
    /* The files that may wait for a thread. One past it is opened when it is sampled. */
    QUEUE_LIMIT = 8192,
};
/* How long we wait for a file system. After that, the file counts as not found. */
#define TIMEOUT (2 * OP_SECOND)
/* A copy is trusted to last for this long, which is half of what the sandbox keeps it for. */
#define COPY_TIME (5 * OP_SECOND)

enum request {
    EXAMINE = 1,
    CHECK_UNLOADED = 2,
};

STAILQ_HEAD(file_list, op_file);

struct op_opener {
    _Atomic unsigned references; /* held by its owner, its threads and its files */
    _Atomic uint64_t refusals;
    struct op_opener_options options;
    struct op_examiner examiner;
    pthread_t threads[THREADS];
    size_t thread_count;

    pthread_mutex_t lock; /* guards the rest, and each file's private part */
    pthread_cond_t work, progress;
    struct file_list waiting; /* the scheduled files that no thread has taken yet */
    bool stopped;
    size_t ended_threads;
    struct op_quota descriptors, scheduled;
    struct op_quota spare_descriptors; /* lent briefly to sampled files once the others run out */
    struct op_table backlogs; /* for each user, the files that wait for that user's thread */
};

static void release_opener(struct op_opener *opener)
{
    if (--opener->references)
        return;
    op_file_watcher_destroy(opener->examiner.watcher);
    op_close(&opener->options.root);
    op_quota_free(&opener->descriptors);
    op_quota_free(&opener->spare_descriptors);
    op_quota_free(&opener->scheduled);
    op_table_free(&opener->backlogs);
    free(opener);
}

/* The following functions decide what should happen to a file. They need the lock held. */

static bool is_held_for_mapping(const struct op_file *file)
{
    return file->state.mapped && !file->close_early && !file->hold_deferred;
}

static bool should_be_open(const struct op_file *file)
{
    return is_held_for_mapping(file) || file->borrowed || file->copied < file->needed;
}

static bool has_recent_copy(const struct op_file *file)
{
    return op_now() <= file->copied_at + COPY_TIME;
}

static void close_early(struct op_file *file)
{
    file->close_early = true;
    file->needed = OP_PART_CODE; /* Samples may yet come, and it will be too late to ask then. */
}

static bool must_examine(const struct op_file *file)
{
    return file->requests & EXAMINE && (file->state.mapped || should_be_open(file));
}

static bool has_work(const struct op_file *file)
{
    return must_examine(file) || file->requests & CHECK_UNLOADED ||
           (file->state.fd >= 0 && !should_be_open(file));
}

static void order_copy_if_due(struct op_file *file)
{
    const struct op_opener *opener = file->opener;
    if (file->state.fd < 0 || is_held_for_mapping(file) || file->copied >= file->needed ||
        file->copy_ordered || opener->stopped)
        return;
    file->copy_ordered = opener->options.order_copy(opener->options.context, file, file->needed);
    if (!file->copy_ordered)
        file->copied = file->needed;
}

/* Acts on a change to the file's members. */
static void schedule(struct op_file *file)
{
    struct op_opener *opener = file->opener;
    order_copy_if_due(file);
    if (file->scheduled || opener->stopped || !has_work(file) ||
        !op_quota_take(&opener->scheduled, file->user, 1))
        return;
    file->scheduled = true;
    file->references++;
    STAILQ_INSERT_TAIL(&opener->waiting, file, link);
}

/* It drops the lock meanwhile. */
static void unschedule(struct op_opener *opener, struct op_file *file)
{
    file->scheduled = file->overdue = false;
    op_quota_return(&opener->scheduled, file->user, 1);
    pthread_cond_broadcast(&opener->progress);
    pthread_mutex_unlock(&opener->lock);
    op_file_release(file);
    pthread_mutex_lock(&opener->lock);
}

static void note_refusal(struct op_file *file)
{
    struct op_opener *opener = file->opener;
    if (file->was_refused || opener->stopped)
        return;
    file->was_refused = true;
    opener->refusals++;
    op_log(opener->options.log,
           "%s may go unnamed: user %u has too many files mapped to hold it open; raise our "
           "ulimit -n",
           file->seen.path, file->user);
}

static bool take_descriptor(struct op_file *file)
{
    struct op_opener *opener = file->opener;
    file->quota = &opener->descriptors;
    if (op_quota_take(file->quota, file->user, 1))
        return true;
    note_refusal(file);
    file->quota = &opener->spare_descriptors;
    if ((!file->needed && !file->borrowed) || !op_quota_take(file->quota, file->user, 1))
        return false;
    close_early(file);
    return true;
}

/* Returns the descriptor, for the caller to close without the lock. */
static int give_up_descriptor(struct op_file *file)
{
    int fd = file->state.fd;
    if (fd >= 0)
        op_quota_return(file->quota, file->user, 1);
    file->state.fd = -1;
    return fd;
}

static void end_unwanted_watch(struct op_file *file)
{
    if (file->may_recur)
        return;
    op_file_watch_end(file->watch);
    file->watch = NULL;
}

static void adopt_identity(struct op_file *file, const struct op_file_identity *identity)
{
    struct op_file_state *state = &file->state;
    if (state->identity.size) {
        enum op_file_change change = op_identity_compare(&state->identity, identity);
        if (change == OP_FILE_UNCHANGED)
            return;
        /* Even a touch begins a version, in case the middle of the file was rewritten. */
        file->version = ++state->version;
        if (change == OP_FILE_REWRITTEN)
            state->oldest_equal_version = state->version;
    }
    state->identity = *identity;
    file->hold_deferred = false;
    file->copied = OP_PART_NOTHING;
}

/* Carries out the file's requests. It is called with the lock held, and drops it meanwhile. */
static void update_file(struct op_opener *opener, struct op_file *file)
{
    struct op_examination job = {.kind = file->kind,
                                 .user = file->user,
                                 .mapping = file->seen,
                                 .pid = file->place.pid,
                                 .first_mapped = file->first_mapped,
                                 .known = file->state.identity,
                                 .open_fd = file->state.fd,
                                 .must_open = should_be_open(file),
                                 .fd = -ENOENT};
    job.mapping.start = file->place.start;
    job.mapping.end = file->place.end;
    bool examine = must_examine(file);
    job.wants_watch = examine && file->may_recur && file->kind == OP_FILE_MAPPED &&
                      !op_file_watch_is_quiet(file->watch, UINT64_MAX);
    bool check_unloaded = file->requests & CHECK_UNLOADED && file->kind == OP_FILE_MAPPED;
    struct op_file_place checked = file->checked_place;
    file->requests = 0;

    pthread_mutex_unlock(&opener->lock);
    if (examine)
        op_examine(&opener->examiner, &job);
    struct op_mmap extent = {.start = checked.start, .end = checked.end};
    bool unloaded =
        check_unloaded && !op_is_still_mapped(opener->options.root, checked.pid, &extent);
    pthread_mutex_lock(&opener->lock);

    if (job.identity.size) {
        adopt_identity(file, &job.identity);
        file->is_installed = job.is_installed;
    }
    bool is_another_inode = job.identity.size && (job.identity.device != job.known.device ||
                                                  job.identity.inode != job.known.inode);
    if (job.wants_watch || is_another_inode) {
        op_file_watch_end(file->watch);
        file->watch = job.watch;
        file->is_at_its_path = job.is_at_its_path;
        end_unwanted_watch(file);
    }
    if (unloaded)
        file->unloaded = true;
    if (unloaded || job.blocks_unmount)
        close_early(file);
    if (op_lacks_resources(job.fd))
        note_refusal(file);
    if (job.fd >= 0 && job.identity.size && should_be_open(file) && take_descriptor(file)) {
        file->state.fd = job.fd;
        job.fd = -1;
    }
    order_copy_if_due(file);
    if (job.fd < 0 && !should_be_open(file))
        job.fd = give_up_descriptor(file);

    if (job.fd >= 0) {
        pthread_mutex_unlock(&opener->lock);
        op_close(&job.fd);
        pthread_mutex_lock(&opener->lock);
    }
}

/* Updates this file and those of its user that come meanwhile, unless another thread already is.
 * It is called with the lock held. */
static void work_for_user(struct op_opener *opener, struct op_file *file)
{
    uint32_t user = file->user;
    struct file_list own = STAILQ_HEAD_INITIALIZER(own);
    struct file_list *backlog = op_table_get_pointer(&opener->backlogs, user, 0);
    bool listed = !backlog && user != OP_TRUSTED_USER &&
                  !op_table_put(&opener->backlogs, user, 0, (uintptr_t)&own);
    if (!backlog)
        backlog = &own;
    STAILQ_INSERT_TAIL(backlog, file, link);
    while ((file = STAILQ_FIRST(&own))) {
        STAILQ_REMOVE_HEAD(&own, link);
        while (has_work(file))
            update_file(opener, file);
        unschedule(opener, file);
    }
    if (listed)
        op_table_remove(&opener->backlogs, user, 0);
}

static void *run(void *context)
{
    struct op_opener *opener = context;
    pthread_mutex_lock(&opener->lock);
    for (struct op_file *file; (file = STAILQ_FIRST(&opener->waiting)) || !opener->stopped;) {
        if (file) {
            STAILQ_REMOVE_HEAD(&opener->waiting, link);
            work_for_user(opener, file);
        } else {
            pthread_cond_wait(&opener->work, &opener->lock);
        }
    }
    opener->ended_threads++;
    pthread_cond_broadcast(&opener->progress);
    pthread_mutex_unlock(&opener->lock);
    release_opener(opener);
    return NULL;
}

/* The remaining functions are called by other threads. */

/* One thread does all the work. If it hangs, files go on waiting, and the next call wakes another.
 */
void op_opener_wake(struct op_opener *opener)
{
    pthread_mutex_lock(&opener->lock);
    struct op_file *file;
    while ((file = STAILQ_FIRST(&opener->waiting)) && !has_work(file)) {
        STAILQ_REMOVE_HEAD(&opener->waiting, link);
        unschedule(opener, file);
    }
    pthread_mutex_unlock(&opener->lock);
    if (file)
        pthread_cond_signal(&opener->work);
}

struct op_file *op_file_create(struct op_opener *opener, uint32_t user, uint32_t pid, uint64_t time,
                               const struct op_mmap *mapping)
{
    size_t length = op_mapped_path_length(mapping->path);
    struct op_file *file = calloc(1, sizeof *file + length + 1 + mapping->build_id_size);
    if (!file)
        return NULL;
    *file = (struct op_file){.references = 1,
                             .opener = opener,
                             .user = user,
                             .seen = *mapping,
                             .kind = strcmp(mapping->path, "[vdso]") != 0 ? OP_FILE_MAPPED
                                                                          : OP_FILE_VDSO,
                             .state = {.fd = -1, .mapped = true},
                             .place = {pid, mapping->start, mapping->end},
                             .first_mapped = time};
    char *path = memcpy(file + 1, mapping->path, length);
    file->seen.path = path;
    if (mapping->build_id_size)
        file->seen.build_id = memcpy(path + length + 1, mapping->build_id, mapping->build_id_size);
    opener->references++;
    return file;
}

struct op_file *op_file_create_debug(struct op_file *image, const char *path)
{
    pthread_mutex_lock(&image->opener->lock);
    uint32_t pid = image->place.pid;
    pthread_mutex_unlock(&image->opener->lock);
    struct op_file *file =
        op_file_create(image->opener, image->user, pid, 0, &(struct op_mmap){.path = path});
    if (file) {
        file->kind = OP_FILE_DEBUG;
        file->state.mapped = false;
    }
    return file;
}

struct op_file *op_file_retain(struct op_file *file)
{
    if (file)
        file->references++;
    return file;
}

void op_file_release(struct op_file *file)
{
    if (!file || --file->references)
        return;
    pthread_mutex_lock(&file->opener->lock);
    int fd = give_up_descriptor(file); /* It is still open only if the queue was full or closed. */
    pthread_mutex_unlock(&file->opener->lock);
    op_close(&fd);
    op_file_watch_end(file->watch);
    release_opener(file->opener);
    free(file);
}

static void begin_change(struct op_file *file)
{
    pthread_mutex_lock(&file->opener->lock);
}

static void end_change(struct op_file *file)
{
    schedule(file);
    pthread_mutex_unlock(&file->opener->lock);
}

void op_file_expect_again(struct op_file *file, bool may_recur)
{
    begin_change(file);
    file->may_recur = may_recur;
    if (!may_recur && file->hold_deferred) {
        file->hold_deferred = false;
        file->requests |= EXAMINE;
    }
    end_unwanted_watch(file);
    end_change(file);
}

enum op_file_watch_state op_file_watch_state(struct op_file *file, uint64_t time)
{
    pthread_mutex_lock(&file->opener->lock);
    enum op_file_watch_state state = !file->watch                                ? OP_WATCH_NONE
                                     : op_file_watch_is_quiet(file->watch, time) ? OP_WATCH_QUIET
                                                                                 : OP_WATCH_FIRED;
    pthread_mutex_unlock(&file->opener->lock);
    return state;
}

bool op_file_examine(struct op_file *file, struct op_file_place place, uint64_t time)
{
    begin_change(file);
    file->place = place;
    bool is_unchanged = op_file_watch_is_quiet(file->watch, time);
    /* A build runs the same tools thousands of times. Such a file is not held again until it is
     * sampled, has changed, or has stayed mapped for a while. One in a container is, because
     * it can be reached only while its process runs. */
    if (!file->state.mapped)
        file->hold_deferred = file->is_at_its_path && file->state.fd < 0;
    file->hold_deferred &= is_unchanged;
    if (!file->state.mapped && file->close_early && !has_recent_copy(file))
        file->copied = OP_PART_NOTHING;
    file->state.mapped = true;
    bool is_needed = !is_unchanged || (file->state.fd < 0 && should_be_open(file));
    if (is_needed)
        file->requests |= EXAMINE;
    bool is_urgent = is_needed && !file->hold_deferred;
    end_change(file);
    return is_urgent;
}

void op_file_need(struct op_file *file, enum op_file_part part, struct op_file_place place)
{
    begin_change(file);
    file->place = place;
    if (file->needed < part)
        file->needed = part;
    /* A tool that is sampled in run after run stays closed while the sandbox has its copy. */
    file->hold_deferred &= part != OP_PART_NOTHING && file->copied >= part && has_recent_copy(file);
    if (is_held_for_mapping(file))
        file->copied = OP_PART_NOTHING; /* A copy from an earlier run may have expired. */
    if (file->state.fd < 0 && should_be_open(file))
        file->requests |= EXAMINE;
    end_change(file);
}

void op_file_check_unloaded(struct op_file *file, struct op_file_place place)
{
    begin_change(file);
    file->place = file->checked_place = place;
    file->requests |= CHECK_UNLOADED;
    end_change(file);
}

void op_file_unmapped(struct op_file *file)
{
    begin_change(file);
    file->state.mapped = false;
    end_change(file);
}

void op_file_copied(struct op_file *file, enum op_file_part part)
{
    begin_change(file);
    file->copy_ordered = false;
    file->copied = part;
    file->copied_at = op_now();
    end_change(file);
    op_opener_wake(file->opener);
}

/* It is called with the lock held, and returns false at the deadline. */
static bool await_progress(struct op_opener *opener, uint64_t deadline)
{
    struct timespec time = {(time_t)(deadline / OP_SECOND), (long)(deadline % OP_SECOND)};
    return !pthread_cond_clockwait(&opener->progress, &opener->lock, CLOCK_MONOTONIC, &time);
}

bool op_file_borrow(struct op_file *file, enum op_borrowing how, struct op_file_state *state)
{
    uint64_t deadline = op_now() + TIMEOUT;
    begin_change(file);
    bool is_closed = file->state.fd < 0;
    bool fresh = how == OP_BORROW_FRESH || !file->state.identity.size;
    file->borrowed = fresh || !is_closed;
    if (fresh)
        file->copied = OP_PART_NOTHING;
    if (fresh || (is_closed && file->state.mapped && !file->unloaded &&
                  !op_file_watch_is_quiet(file->watch, UINT64_MAX)))
        file->requests |= EXAMINE;
    schedule(file);
    /* A file that is ahead of this one may hang the thread that takes it. */
    if (file == STAILQ_FIRST(&file->opener->waiting))
        pthread_cond_signal(&file->opener->work);
    else if (file->scheduled)
        pthread_cond_broadcast(&file->opener->work);
    while (file->scheduled && !file->overdue)
        file->overdue = !await_progress(file->opener, deadline);
    file->borrowed = true;
    *state = file->state;
    state->is_watched = file->watch;
    end_change(file);
    return state->identity.size;
}

void op_file_give_back(struct op_file *file)
{
    begin_change(file);
    file->borrowed = false;
    end_change(file);
    op_opener_wake(file->opener);
}

uint64_t op_opener_take_refusals(struct op_opener *opener)
{
    return atomic_exchange(&opener->refusals, 0);
}

int op_opener_start(const struct op_opener_options *options, struct op_opener **result)
{
    struct op_opener *opener = malloc(sizeof *opener);
    if (!opener)
        return -ENOMEM;
    struct stat root = {0};
    stat("/", &root);
    /* The other descriptors are left to the events, the feeds and the store. */
    uint64_t descriptors = op_raise_descriptor_limit() / 2;
    *opener = (struct op_opener){.references = 1,
                                 .options = *options,
                                 .examiner = {-1, root.st_dev, op_file_watcher_create(root.st_dev)},
                                 .waiting = STAILQ_HEAD_INITIALIZER(opener->waiting),
                                 .descriptors.limit = descriptors - descriptors / 8,
                                 .spare_descriptors.limit = descriptors / 8,
                                 .scheduled.limit = QUEUE_LIMIT,
                                 .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .work = PTHREAD_COND_INITIALIZER,
                                 .progress = PTHREAD_COND_INITIALIZER};
    if (options->root >= 0)
        opener->examiner.root = opener->options.root = fcntl(options->root, F_DUPFD_CLOEXEC, 0);
    int status = 0;
    while (!status && opener->thread_count < THREADS) {
        opener->references++;
        status = op_thread_start(&opener->threads[opener->thread_count], "op-opener", run, opener);
        if (status)
            opener->references--;
        else
            opener->thread_count++;
    }
    if (status)
        op_opener_stop(opener);
    else
        *result = opener;
    return status;
}

void op_opener_stop(struct op_opener *opener)
{
    if (!opener)
        return;
    uint64_t deadline = op_now() + TIMEOUT;
    pthread_mutex_lock(&opener->lock);
    opener->stopped = true;
    pthread_cond_broadcast(&opener->work);
    while (opener->ended_threads < opener->thread_count && await_progress(opener, deadline))
        continue;
    bool all_ended = opener->ended_threads == opener->thread_count;
    pthread_mutex_unlock(&opener->lock);
    for (size_t i = 0; i < opener->thread_count; i++) {
        if (all_ended)
            pthread_join(opener->threads[i], NULL);
        else
            pthread_detach(opener->threads[i]);
    }
    release_opener(opener);
}
