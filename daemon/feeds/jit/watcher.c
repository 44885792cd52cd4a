#include "daemon/feeds/jit/watcher.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "libutil/clock.h"
#include "libutil/io.h"
#include "libutil/queue.h"
#include "libutil/table.h"

/* The writes to one file that are timed between two reads. Further ones share the last time. */
#define MARK_LIMIT 4096
/* After BURST wake-ups in quick succession, the thread sleeps for PAUSE nanoseconds after each. */
#define BURST 32
#define PAUSE 500000
/* After BURST wake-ups for nothing of interest, there is at most one in this time. */
#define BATCH_TIME (40 * OP_MILLISECOND)

struct op_jit_watch {
    struct op_jit_watcher *watcher;
    struct op_jit_watch *next; /* of the same inode, since inotify gives those one id */
    int id, fd;
    uint32_t pid; /* 0 for a folder */
    struct op_jit_growth growth;
    uint64_t raw_mtime;
    uint64_t last_change; /* when we last saw the file change; no later mark goes before it */
};

struct op_jit_watcher {
    struct op_jit_watcher_calls calls;
    int inotify;
    int interrupt; /* an eventfd, written to stop the thread or to end a batch */
    atomic_bool stopping;
    atomic_uint file_watches;
    pthread_t thread;
    bool running;
    uint64_t tick;                /* of the clock that stamps files */
    pthread_mutex_t inotify_lock; /* orders the adding and removing of inotify's watches */
    pthread_mutex_t lock;         /* guards `watches` and all that they hold */
    struct op_table watches;      /* by id */
    OP_ARRAY(uint32_t) written;   /* the pids to report once the lock is released */
};

static void add_mark(struct op_jit_growth *growth, uint64_t size, uint64_t time)
{
    bool added = growth->marks.count < MARK_LIMIT &&
                 !OP_ARRAY_APPEND(&growth->marks, (struct op_jit_mark){size, time});
    if (!added && growth->marks.count)
        growth->marks.items[growth->marks.count - 1].size = size;
}

/*
 * Adds a mark if the file's size has changed. Its time is the earlier of two upper bounds, since
 * code is announced before it runs and early is safer: `latest`, and the file's own time stamp plus
 * the two ticks by which that may be early.
 */
static int note_change(struct op_jit_watch *watch, uint64_t latest)
{
    struct statx status;
    if (statx(watch->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_SIZE | STATX_MTIME, &status))
        return -errno;
    uint64_t mtime = (uint64_t)status.stx_mtime.tv_sec * OP_SECOND + status.stx_mtime.tv_nsec;
    struct op_jit_growth *growth = &watch->growth;
    if (mtime == watch->raw_mtime && status.stx_size == growth->size)
        return 0;

    uint64_t coarse = op_clock_read(CLOCK_REALTIME_COARSE);
    uint64_t wall = op_clock_read(CLOCK_REALTIME), now = op_now();
    uint64_t written = mtime >= coarse ? wall : mtime + 2 * watch->watcher->tick;
    uint64_t age = written < wall ? wall - written : 0;
    growth->modified = age < now ? now - age : 0;
    growth->touched = true;
    watch->raw_mtime = mtime;

    if (status.stx_size < growth->size) {
        growth->marks.count = 0;
        growth->least_size = OP_MIN(growth->least_size, status.stx_size);
    }
    latest = OP_MAX(OP_MIN(latest, now) - OP_JIT_WAKE_UP, watch->last_change);
    if (status.stx_size != growth->size)
        add_mark(growth, status.stx_size, OP_MIN(growth->modified, latest));
    watch->last_change = now - OP_JIT_WAKE_UP;
    growth->size = status.stx_size;
    return 0;
}

int op_jit_watch_take(struct op_jit_watch *watch, struct op_jit_growth *growth)
{
    pthread_mutex_lock(&watch->watcher->lock);
    int status = note_change(watch, UINT64_MAX);
    __auto_type spare = growth->marks;
    spare.count = 0;
    *growth = watch->growth;
    watch->growth.marks = spare;
    watch->growth.least_size = growth->size;
    watch->growth.touched = false;
    pthread_mutex_unlock(&watch->watcher->lock);
    return status;
}

static void note_changes(struct op_jit_watcher *watcher, struct op_jit_watch *watch,
                         uint64_t latest)
{
    for (; watch; watch = watch->next) {
        if (watch->pid && !note_change(watch, latest))
            OP_ARRAY_APPEND(&watcher->written, watch->pid);
    }
}

/* `latest` bounds the time of a write, and `time` is our best guess at that of a creation.
 * Returns whether the event was of interest. */
static bool handle_event(struct op_jit_watcher *watcher, const struct inotify_event *event,
                         uint64_t latest, uint64_t time)
{
    const struct op_jit_watcher_calls *calls = &watcher->calls;
    if (event->len)
        return calls->created(calls->context, event->wd, event->name, time);
    pthread_mutex_lock(&watcher->lock);
    if (event->mask & IN_Q_OVERFLOW) {
        struct op_jit_watch *watch;
        for (size_t position = 0; (watch = op_table_next_pointer(&watcher->watches, &position));)
            note_changes(watcher, watch, UINT64_MAX);
    } else {
        note_changes(watcher, op_table_get_pointer(&watcher->watches, (uint64_t)event->wd, 0),
                     latest);
    }
    pthread_mutex_unlock(&watcher->lock);

    if (event->mask & IN_Q_OVERFLOW)
        calls->overflowed(calls->context);
    while (watcher->written.count)
        calls->written(calls->context, watcher->written.items[--watcher->written.count]);
    return true;
}

/* Returns whether the thread got real-time priority. If not, it asks for a short time slice,
 * which newer kernels reward with an earlier wake-up. */
static bool ask_for_prompt_wakeups(void)
{
    if (!pthread_setschedparam(pthread_self(), SCHED_FIFO, &(struct sched_param){1}))
        return true;
    struct {
        uint32_t size, policy;
        uint64_t flags;
        int32_t nice;
        uint32_t priority;
        uint64_t runtime, deadline, period;
    } attributes = {.size = sizeof attributes, .policy = SCHED_OTHER, .runtime = 100000};
    syscall(SYS_sched_setattr, 0, &attributes, 0);
    return false;
}

/* How long this thread has waited for a CPU since the last call, if the kernel tells. */
static uint64_t take_delay(int schedstat, uint64_t *total)
{
    char text[80] = "";
    const char *field =
        schedstat >= 0 && pread(schedstat, text, sizeof text - 1, 0) > 0 ? strchr(text, ' ') : NULL;
    uint64_t before = *total;
    if (field)
        *total = strtoull(field, NULL, 10);
    return *total - before;
}

/* Counts a wake-up that may come once in `interval`. Returns whether there were BURST too many. */
static bool exceeds_burst(uint64_t *paid_until, uint64_t now, uint64_t interval)
{
    *paid_until = OP_MIN(OP_MAX(*paid_until, now) + interval, now + (BURST + 1) * interval);
    return *paid_until - now > BURST * interval;
}

static void *run(void *context)
{
    struct op_jit_watcher *watcher = context;
    struct pollfd fds[] = {{watcher->interrupt, POLLIN, 0}, {watcher->inotify, POLLIN, 0}};
    uint64_t busy_until = 0, useless_until = 0, pause_began = 0, batch_began = 0, waited = 0;
    int schedstat =
        ask_for_prompt_wakeups() ? -1 : open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);

    while (!watcher->stopping) {
        char events[4096] __attribute__((aligned(__alignof__(struct inotify_event))));
        int ready = poll(fds, OP_COUNT_OF(fds), pause_began || batch_began ? 0 : -1);
        if (ready > 0 && fds[0].revents)
            eventfd_read(watcher->interrupt, &(eventfd_t){0});
        if (ready <= 0 || !fds[1].revents) {
            pause_began = batch_began = 0;
            continue;
        }
        ssize_t size = read(watcher->inotify, events, sizeof events);
        /* The first write may have come as long ago as this thread paused or waited for a CPU. */
        uint64_t delay = take_delay(schedstat, &waited), now = op_now();
        uint64_t first_write =
            now - OP_MIN(pause_began ? now - pause_began : delay, OP_JIT_BACKDATING_LIMIT);
        bool is_useless = true;
        for (ssize_t at = 0; at < size;) {
            const struct inotify_event *event = (const void *)(events + at);
            uint64_t created = batch_began ?: at || pause_began ? now : first_write;
            is_useless &= !handle_event(watcher, event, first_write, created - OP_JIT_WAKE_UP);
            at += (ssize_t)(sizeof *event + event->len);
        }

        now = op_now();
        pause_began = exceeds_burst(&busy_until, now, PAUSE) ? now : 0;
        /* A read that has filled half of the buffer may have left more of the same batch. */
        bool is_drained = size < (ssize_t)sizeof events / 2;
        bool begins_batch = is_useless && is_drained && !watcher->file_watches &&
                            exceeds_burst(&useless_until, now, BATCH_TIME);
        if (is_drained)
            batch_began = begins_batch ? now : 0;
        if (begins_batch)
            poll(fds, 1, BATCH_TIME / OP_MILLISECOND);
        else if (pause_began)
            nanosleep(&(struct timespec){.tv_nsec = PAUSE}, NULL);
    }
    op_close(&schedstat);
    return NULL;
}

struct op_jit_watcher *op_jit_watcher_start(const struct op_jit_watcher_calls *calls)
{
    struct op_jit_watcher *watcher = malloc(sizeof *watcher);
    if (!watcher)
        return NULL;
    struct timespec tick = {0};
    clock_getres(CLOCK_REALTIME_COARSE, &tick);
    *watcher = (struct op_jit_watcher){
        .calls = *calls,
        .inotify = inotify_init1(IN_CLOEXEC | IN_NONBLOCK),
        .interrupt = eventfd(0, EFD_CLOEXEC),
        .tick = op_nanoseconds(tick),
        .inotify_lock = PTHREAD_MUTEX_INITIALIZER,
        .lock = PTHREAD_MUTEX_INITIALIZER,
    };
    watcher->running = watcher->inotify >= 0 && watcher->interrupt >= 0 &&
                       !op_thread_start(&watcher->thread, "op-jit-watch", run, watcher);
    if (!watcher->running)
        op_close(&watcher->inotify);
    return watcher;
}

void op_jit_watcher_stop(struct op_jit_watcher *watcher)
{
    if (watcher && watcher->running) {
        watcher->stopping = true;
        eventfd_write(watcher->interrupt, 1);
        pthread_join(watcher->thread, NULL);
        watcher->running = false;
    }
}

void op_jit_watcher_destroy(struct op_jit_watcher *watcher)
{
    if (!watcher)
        return;
    op_close(&watcher->inotify);
    op_close(&watcher->interrupt);
    op_table_free(&watcher->watches);
    OP_ARRAY_FREE(&watcher->written);
    free(watcher);
}

static struct op_jit_watch *add(struct op_jit_watcher *watcher, int fd, uint32_t pid, uint32_t mask)
{
    struct op_jit_watch *watch = malloc(sizeof *watch);
    if (!watch)
        return NULL;
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    pthread_mutex_lock(&watcher->inotify_lock);
    int id = inotify_add_watch(watcher->inotify, path, mask);
    *watch = (struct op_jit_watch){.watcher = watcher, .id = id, .fd = fd, .pid = pid};
    if (id >= 0) {
        pthread_mutex_lock(&watcher->lock);
        watch->next = op_table_get_pointer(&watcher->watches, (uint64_t)id, 0);
        if (op_table_put(&watcher->watches, (uint64_t)id, 0, (uintptr_t)watch))
            watch->id = -1;
        pthread_mutex_unlock(&watcher->lock);
    }
    pthread_mutex_unlock(&watcher->inotify_lock);
    return watch;
}

struct op_jit_watch *op_jit_watch_file(struct op_jit_watcher *watcher, int fd, uint32_t pid)
{
    struct op_jit_watch *watch = add(watcher, fd, pid, IN_MODIFY);
    if (watch && !watcher->file_watches++)
        eventfd_write(watcher->interrupt, 1);
    return watch;
}

struct op_jit_watch *op_jit_watch_folder(struct op_jit_watcher *watcher, int fd)
{
    return add(watcher, fd, 0, IN_CREATE | IN_MOVED_TO | IN_ONLYDIR);
}

/* Takes the watch out of the table, and returns whether it was the last one of its inode. */
static bool remove_watch(struct op_jit_watcher *watcher, const struct op_jit_watch *watch)
{
    struct op_table_entry *entry = op_table_probe(&watcher->watches, (uint64_t)watch->id, 0);
    struct op_jit_watch *other = (void *)(uintptr_t)entry->value;
    if (other == watch && !watch->next)
        return op_table_remove(&watcher->watches, (uint64_t)watch->id, 0);
    if (other == watch) {
        entry->value = (uintptr_t)watch->next;
        return false;
    }
    while (other->next != watch)
        other = other->next;
    other->next = watch->next;
    return false;
}

void op_jit_watch_end(struct op_jit_watch *watch)
{
    if (!watch)
        return;
    struct op_jit_watcher *watcher = watch->watcher;
    watcher->file_watches -= watch->pid != 0;
    if (watch->id >= 0) {
        pthread_mutex_lock(&watcher->inotify_lock);
        pthread_mutex_lock(&watcher->lock);
        bool last = remove_watch(watcher, watch);
        pthread_mutex_unlock(&watcher->lock);
        if (last)
            inotify_rm_watch(watcher->inotify, watch->id);
        pthread_mutex_unlock(&watcher->inotify_lock);
    }
    OP_ARRAY_FREE(&watch->growth.marks);
    free(watch);
}

int op_jit_watch_id(const struct op_jit_watch *watch)
{
    return watch ? watch->id : -1;
}
