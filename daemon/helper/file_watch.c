#include "daemon/helper/file_watch.h"

#include <linux/magic.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "libutil/array.h"
#include "libutil/clock.h"
#include "libutil/table.h"

/* A write through a mapping has no event of its own, but the closing of its descriptor has. */
#define CHANGES (IN_MODIFY | IN_CLOSE_WRITE | IN_ATTRIB | IN_MOVE_SELF)
/* The kernel's headers lack these two, or have them only lately. */
#define ZFS_MAGIC 0x2fc12fc1
#define EROFS_MAGIC 0xe0f5e1e2

/* inotify has one watch for each inode, so all who watch that inode share this. */
struct op_file_watch {
    struct op_file_watcher *watcher;
    int id;
    unsigned users;
    bool has_fired; /* it has then left inotify and the table */
};

struct op_file_watcher {
    int inotify;
    dev_t root_device;
    pthread_mutex_t lock; /* guards the rest, and the watches */
    struct op_table by_id;
    uint64_t read_at, removals;
};

struct op_file_watcher *op_file_watcher_create(dev_t root_device)
{
    struct op_file_watcher *watcher = malloc(sizeof *watcher);
    int inotify = watcher ? inotify_init1(IN_CLOEXEC | IN_NONBLOCK) : -1;
    if (inotify < 0) {
        free(watcher);
        return NULL;
    }
    *watcher = (struct op_file_watcher){
        .inotify = inotify, .root_device = root_device, .lock = PTHREAD_MUTEX_INITIALIZER};
    return watcher;
}

void op_file_watcher_destroy(struct op_file_watcher *watcher)
{
    if (!watcher)
        return;
    close(watcher->inotify);
    op_table_free(&watcher->by_id);
    free(watcher);
}

static bool can_be_watched(const struct op_file_watcher *watcher, int fd)
{
    static const uint32_t local[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                     F2FS_SUPER_MAGIC, ZFS_MAGIC,       TMPFS_MAGIC,
                                     SQUASHFS_MAGIC,   EROFS_MAGIC,     OVERLAYFS_SUPER_MAGIC};
    struct statfs system;
    struct stat status;
    if (fstatfs(fd, &system) || fstat(fd, &status))
        return false;
    /* In a mapping, the files of two btrfs snapshots look the same, though one may be rewritten. */
    if ((uint32_t)system.f_type == BTRFS_SUPER_MAGIC && status.st_dev != watcher->root_device)
        return false;
    for (size_t i = 0; i < OP_COUNT_OF(local); i++) {
        if ((uint32_t)system.f_type == local[i])
            return true;
    }
    return false;
}

static void remove_id(struct op_file_watcher *watcher, int id)
{
    inotify_rm_watch(watcher->inotify, id);
    watcher->removals++;
}

static struct op_file_watch *add(struct op_file_watcher *watcher, int id)
{
    struct op_file_watch *watch = malloc(sizeof *watch);
    if (!watch || op_table_put(&watcher->by_id, (uint64_t)id, 0, (uintptr_t)watch)) {
        free(watch);
        return NULL;
    }
    *watch = (struct op_file_watch){.watcher = watcher, .id = id};
    return watch;
}

struct op_file_watch *op_file_watch_begin(struct op_file_watcher *watcher, int fd)
{
    if (!watcher || !can_be_watched(watcher, fd))
        return NULL;
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    pthread_mutex_lock(&watcher->lock);
    uint64_t removals = watcher->removals;
    pthread_mutex_unlock(&watcher->lock);
    int id = inotify_add_watch(watcher->inotify, path, CHANGES);
    if (id < 0)
        return NULL;

    pthread_mutex_lock(&watcher->lock);
    struct op_file_watch *watch = op_table_get_pointer(&watcher->by_id, (uint64_t)id, 0);
    /* The id may be that of an earlier watch, which another thread has removed meanwhile. */
    if (!watch && removals == watcher->removals)
        watch = add(watcher, id);
    if (watch)
        watch->users++;
    else
        remove_id(watcher, id);
    pthread_mutex_unlock(&watcher->lock);
    return watch;
}

static void fire(struct op_file_watch *watch)
{
    if (!watch || watch->has_fired)
        return;
    watch->has_fired = true;
    op_table_remove(&watch->watcher->by_id, (uint64_t)watch->id, 0);
    remove_id(watch->watcher, watch->id);
}

void op_file_watch_end(struct op_file_watch *watch)
{
    if (!watch)
        return;
    struct op_file_watcher *watcher = watch->watcher;
    pthread_mutex_lock(&watcher->lock);
    if (!--watch->users) {
        fire(watch);
        free(watch);
    }
    pthread_mutex_unlock(&watcher->lock);
}

static void read_events(struct op_file_watcher *watcher)
{
    _Alignas(struct inotify_event) char events[4096];
    watcher->read_at = op_now();
    for (ssize_t size; (size = read(watcher->inotify, events, sizeof events)) > 0;) {
        for (ssize_t at = 0; at < size;) {
            const struct inotify_event *event = (const void *)(events + at);
            fire(op_table_get_pointer(&watcher->by_id, (uint64_t)event->wd, 0));
            while (event->mask & IN_Q_OVERFLOW && watcher->by_id.count)
                fire(op_table_next_pointer(&watcher->by_id, &(size_t){0}));
            at += (ssize_t)(sizeof *event + event->len);
        }
    }
}

bool op_file_watch_is_quiet(struct op_file_watch *watch, uint64_t time)
{
    if (!watch)
        return false;
    struct op_file_watcher *watcher = watch->watcher;
    pthread_mutex_lock(&watcher->lock);
    if (time > watcher->read_at && !watch->has_fired)
        read_events(watcher);
    bool is_quiet = !watch->has_fired;
    pthread_mutex_unlock(&watcher->lock);
    return is_quiet;
}
