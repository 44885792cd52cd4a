/*
 * A path proves nothing: the file may have been replaced, or lie in another mount namespace. So the
 * ways to a file are tried from the surest down, each is first opened without access (O_PATH, which
 * a FIFO or device cannot turn against us), and only the inode that the kernel reported is then
 * read. One thread at a time works for a user, so that files which hang hold up their own user
 * only.
 */
#include "daemon/helper/opener.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "libutil/array.h"
#include "libutil/clock.h"
#include "libutil/io.h"
#include "libutil/queue.h"
#include "libutil/quota.h"

enum {
    THREADS = 4,
    QUEUE_LIMIT = 8192,
    AWAIT_SECONDS = 2
};

struct attempt {
    struct op_file *file;
    uint32_t pid;
    uint64_t start, end, time;
    STAILQ_ENTRY(attempt) link;
};

STAILQ_HEAD(attempts, attempt);

struct op_opener {
    _Atomic unsigned references; /* its owner, its threads and its files */
    int root;
    struct op_queue *queue;
    pthread_t threads[THREADS];
    size_t thread_count;

    pthread_mutex_t lock; /* over the rest, and each file's private part */
    pthread_cond_t attempted;
    size_t ended_threads;
    struct op_quota descriptors, attempts;
    struct op_table backlogs; /* by user: what the thread that works for them does next */
};

static void release_opener(struct op_opener *opener)
{
    if (--opener->references)
        return;
    op_queue_destroy(opener->queue);
    op_close(&opener->root);
    op_quota_free(&opener->descriptors);
    op_quota_free(&opener->attempts);
    op_table_free(&opener->backlogs);
    free(opener);
}

struct op_file *op_file_create(struct op_opener *opener, uint32_t user,
                               const struct op_mmap *mapping)
{
    size_t length = op_mapped_path_length(mapping->path);
    struct op_file *file = calloc(1, sizeof *file + length + 1 + mapping->build_id_size);
    if (!file)
        return NULL;
    char *path = memcpy(file + 1, mapping->path, length);
    file->seen = *mapping;
    file->seen.path = path;
    if (mapping->build_id_size)
        file->seen.build_id = memcpy(path + length + 1, mapping->build_id, mapping->build_id_size);
    file->references = 1;
    file->fd = -1;
    file->user = user;
    file->opener = opener;
    opener->references++;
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
    op_quota_return(&file->opener->descriptors, file->user, file->fd >= 0);
    pthread_mutex_unlock(&file->opener->lock);
    op_close(&file->fd);
    release_opener(file->opener);
    free(file);
}

enum way {
    THROUGH_MAPPING,
    THROUGH_EXE,
    THROUGH_ITS_ROOT,
    THROUGH_OUR_ROOT,
    WAYS
};

static int open_inside(int root, const char *path)
{
    struct open_how how = {.flags = O_PATH | O_CLOEXEC,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS};
    int fd = (int)syscall(SYS_openat2, root, path, &how, sizeof how);
    return fd < 0 && (errno == ENOSYS || errno == EPERM)
               ? openat(root, path + 1, O_PATH | O_CLOEXEC | O_NOFOLLOW)
               : fd;
}

static int find(const struct op_opener *opener, const struct attempt *attempt, enum way way)
{
    const char *path = attempt->file->seen.path;
    if (way == THROUGH_OUR_ROOT)
        return open(path, O_PATH | O_CLOEXEC);
    if (opener->root < 0)
        return -1;
    char link[96];
    if (way == THROUGH_MAPPING)
        snprintf(link, sizeof link, "proc/%" PRIu32 "/map_files/%" PRIx64 "-%" PRIx64, attempt->pid,
                 attempt->start, attempt->end);
    else
        snprintf(link, sizeof link, "proc/%" PRIu32 "/%s", attempt->pid,
                 way == THROUGH_EXE ? "exe" : "root");
    int fd = openat(opener->root, link, O_PATH | O_CLOEXEC);
    if (way != THROUGH_ITS_ROOT || fd < 0)
        return fd;
    int inside = open_inside(fd, path);
    close(fd);
    return inside;
}

static bool is_the_one(const struct attempt *attempt, enum way way, int found,
                       const struct stat *status)
{
    const struct op_mmap *seen = &attempt->file->seen;
    if (!S_ISREG(status->st_mode) || !status->st_size)
        return false;
    if (seen->build_id_size) /* compared once the file is parsed */
        return way >= THROUGH_ITS_ROOT;
    /* A file found by its path must not have been written since it was mapped. */
    uint64_t mapped = attempt->time + op_clock_read(CLOCK_REALTIME) - op_now();
    if (way >= THROUGH_ITS_ROOT && attempt->time &&
        op_nanoseconds(status->st_ctim) > mapped + OP_MILLISECOND)
        return false;
    if (status->st_ino == seen->inode && status->st_dev == makedev(seen->major, seen->minor))
        return true;
    /* These show stat() another device than they show in a mapping, and overlayfs at times another
     * inode. With the process gone, an equal inode number could be a stranger's. A process can
     * fake such a match, which is why users do not share images. */
    struct statfs system;
    if (fstatfs(found, &system) ||
        (system.f_type != OVERLAYFS_SUPER_MAGIC && system.f_type != BTRFS_SUPER_MAGIC))
        return false;
    return status->st_ino == seen->inode ||
           (way == THROUGH_MAPPING && system.f_type == OVERLAYFS_SUPER_MAGIC);
}

/* An inode's number is soon given to the next file, but its generation is not. */
static bool has_other_generation(const struct op_mmap *seen, int fd)
{
    long generation = 0;
    return seen->generation && !ioctl(fd, FS_IOC_GETVERSION, &generation) &&
           (uint32_t)generation != (uint32_t)seen->generation;
}

static int open_for_reading(const struct op_opener *opener, const struct attempt *attempt,
                            struct stat *status)
{
    int fd = -1;
    for (enum way way = 0; way < WAYS && fd < 0; way++) {
        int found = find(opener, attempt, way);
        if (found >= 0 && !fstat(found, status) && is_the_one(attempt, way, found, status)) {
            char link[40];
            snprintf(link, sizeof link, "/proc/self/fd/%d", found);
            fd = open(link, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
        }
        op_close(&found);
        if (fd >= 0 && has_other_generation(&attempt->file->seen, fd))
            op_close(&fd);
    }
    return fd;
}

static void carry_out(struct op_opener *opener, const struct attempt *attempt)
{
    struct op_file *file = attempt->file;
    struct stat status;
    int fd = -1;
    bool checked = file->is_open && !fstat(file->fd, &status);
    if (!file->is_open)
        fd = open_for_reading(opener, attempt, &status);

    pthread_mutex_lock(&opener->lock);
    bool opened = fd >= 0 && op_quota_take(&opener->descriptors, file->user, 1);
    file->over_share = fd >= 0 && !opened;
    /* Not by its change time, which a rename or an unlink moves too. */
    bool rewritten = checked && (op_nanoseconds(status.st_mtim) != file->modified ||
                                 (uint64_t)status.st_size != file->identity.size);
    if (opened || rewritten) {
        file->identity = (struct op_file_identity){
            status.st_dev, status.st_ino, op_nanoseconds(status.st_ctim), (uint64_t)status.st_size};
        file->modified = op_nanoseconds(status.st_mtim);
        file->version += rewritten;
    }
    if (opened) {
        file->fd = fd;
        file->is_open = true;
        fd = -1;
    }
    file->attempting = false;
    file->overdue = false;
    op_quota_return(&opener->attempts, file->user, 1);
    pthread_cond_broadcast(&opener->attempted);
    pthread_mutex_unlock(&opener->lock);
    op_close(&fd);
}

/* Carries out this attempt and those that come meanwhile, or leaves it to a thread that does. */
static void work_for_user(struct op_opener *opener, struct attempt *attempt)
{
    uint32_t user = attempt->file->user;
    struct attempts own = STAILQ_HEAD_INITIALIZER(own);
    pthread_mutex_lock(&opener->lock);
    struct attempts *backlog = op_table_get_pointer(&opener->backlogs, user, 0);
    bool listed = !backlog && user != OP_TRUSTED_USER &&
                  !op_table_put(&opener->backlogs, user, 0, (uintptr_t)&own);
    if (!backlog)
        backlog = &own;
    STAILQ_INSERT_TAIL(backlog, attempt, link);
    while ((attempt = STAILQ_FIRST(&own))) {
        STAILQ_REMOVE_HEAD(&own, link);
        pthread_mutex_unlock(&opener->lock);
        carry_out(opener, attempt);
        op_file_release(attempt->file);
        free(attempt);
        pthread_mutex_lock(&opener->lock);
    }
    if (listed)
        op_table_remove(&opener->backlogs, user, 0);
    pthread_mutex_unlock(&opener->lock);
}

static void *run(void *context)
{
    struct op_opener *opener = context;
    for (struct attempt *attempt; (attempt = op_queue_pop(opener->queue, true));)
        work_for_user(opener, attempt);
    pthread_mutex_lock(&opener->lock);
    opener->ended_threads++;
    pthread_cond_broadcast(&opener->attempted);
    pthread_mutex_unlock(&opener->lock);
    release_opener(opener);
    return NULL;
}

void op_file_open_soon(struct op_file *file, uint32_t pid, uint64_t start, uint64_t end,
                       uint64_t time)
{
    struct op_opener *opener = file->opener;
    struct attempt *attempt = malloc(sizeof *attempt);
    if (!attempt)
        return;
    *attempt = (struct attempt){.file = file, .pid = pid, .start = start, .end = end, .time = time};
    pthread_mutex_lock(&opener->lock);
    bool admitted = !file->attempting && op_quota_take(&opener->attempts, file->user, 1);
    bool queued = admitted && !op_queue_push(opener->queue, attempt, false);
    op_quota_return(&opener->attempts, file->user, admitted && !queued);
    if (queued) {
        file->attempting = true;
        file->references++; /* in time: the attempt cannot end without the lock */
    }
    pthread_mutex_unlock(&opener->lock);
    if (!queued)
        free(attempt);
}

/* With the lock held. False at the deadline. */
static bool await_progress(struct op_opener *opener, uint64_t deadline)
{
    struct timespec time = {(time_t)(deadline / OP_SECOND), (long)(deadline % OP_SECOND)};
    return !pthread_cond_clockwait(&opener->attempted, &opener->lock, CLOCK_MONOTONIC, &time);
}

bool op_file_await(struct op_file *file, struct op_open_file *open)
{
    struct op_opener *opener = file->opener;
    uint64_t deadline = op_now() + AWAIT_SECONDS * OP_SECOND;
    pthread_mutex_lock(&opener->lock);
    while (file->attempting && !file->overdue)
        file->overdue = !await_progress(opener, deadline);
    *open = (struct op_open_file){file->fd, file->identity, file->modified, file->version};
    pthread_mutex_unlock(&opener->lock);
    return open->fd >= 0;
}

int op_opener_start(int root, struct op_opener **result)
{
    struct op_opener *opener = malloc(sizeof *opener);
    if (!opener)
        return -ENOMEM;
    *opener = (struct op_opener){.references = 1,
                                 .root = root < 0 ? -1 : fcntl(root, F_DUPFD_CLOEXEC, 0),
                                 .queue = op_queue_create(QUEUE_LIMIT),
                                 .descriptors.limit = op_raise_descriptor_limit() / 2,
                                 .attempts.limit = QUEUE_LIMIT,
                                 .lock = PTHREAD_MUTEX_INITIALIZER,
                                 .attempted = PTHREAD_COND_INITIALIZER};
    int status = opener->queue ? 0 : -ENOMEM;
    while (!status && opener->thread_count < THREADS) {
        opener->references++;
        if ((status =
                 op_thread_start(&opener->threads[opener->thread_count], "op-opener", run, opener)))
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
    if (opener->queue)
        op_queue_close(opener->queue);
    uint64_t deadline = op_now() + AWAIT_SECONDS * OP_SECOND;
    pthread_mutex_lock(&opener->lock);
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
