/*
 * Decides which processes to visit, and when. Most processes never generate code and cost one table
 * entry. One is tracked once it maps executable memory that is no file's, maps a jitdump, has a
 * sample that nothing names, is forked by one that generates code, or has a map appear in /tmp.
 * Only a process that the collector has told us of is ever tracked, which keeps us in its scope.
 *
 * A visit touches other users' files, which may hang. So visits are made by reader threads, one at
 * a time, and when a visit takes too long, the next reader carries on with the other processes.
 */
#include "daemon/feeds/jit/follower.h"

#include <poll.h>
#include <sys/eventfd.h>

#include "daemon/feeds/jit/events.h"
#include "daemon/feeds/jit/process.h"
#include "libproc/user_file.h"
#include "libutil/clock.h"

/* The processes that are tracked at once. The files of further ones are not read. */
#define TRACKED_LIMIT 32768
/* With this many visits hung, no other file is read until one of them returns. */
#define READER_LIMIT 16

/* These two let a burst of events, or of writes to a file, cost one wake-up. */
#define EVENT_PAUSE (2 * OP_MILLISECOND)
#define BATCHING_DELAY (5 * OP_MILLISECOND)
/* A file is read this often if inotify cannot watch it. */
#define POLLING_PERIOD (20 * OP_MILLISECOND)
/* The visit of a process whose user has used up the time allowance is tried again after this. */
#define POSTPONEMENT (250 * OP_MILLISECOND)
/* The pause between two searches for a process's files doubles, from the first to the second. */
#define LEAST_SEARCH_PAUSE (10 * OP_MILLISECOND)
#define MOST_SEARCH_PAUSE OP_SECOND
/* A process stays tracked this long after its exit, for a map that a script writes or moves in. */
#define LINGER (2 * OP_SECOND)
/* After a visit has lasted this long, another reader starts on the other processes. */
#define SLOW_VISIT (250 * OP_MILLISECOND)
/* After a visit has lasted this long, neither a dump nor the daemon's end waits for it. */
#define HUNG_VISIT (5 * OP_SECOND)
/* A dump waits this long for files that are still being read, and then goes ahead. */
#define CATCH_UP_LIMIT (60 * OP_SECOND)
#define NEVER UINT64_MAX

struct tracked {
    uint32_t pid;
    struct op_jit_process *files;  /* belongs to the reader that is visiting */
    struct op_jit_request request; /* for the next visit */
    struct op_jit_result result;   /* of the last visit */
    bool generates_code;
    uint64_t last_search, search_pause;

    uint64_t due;                 /* NEVER unless it is in the list of scheduled visits */
    struct tracked *next, **link; /* in that list */
    uint64_t visit_began;         /* 0 between visits */
    uint64_t round_done;          /* the follower's round when it was last read to the end */
};

struct op_jit_follower {
    struct op_jit_context context;
    struct op_jit_events events;
    struct op_jit_watch *tmp_watch;

    pthread_mutex_t lock; /* guards the rest, and is never held while a file is touched */
    pthread_cond_t work, progress;
    struct op_table lifetimes; /* of every running process, by pid; see get_lifetime() */
    struct op_table tracked;   /* by pid */
    struct tracked *scheduled;
    uint64_t round; /* counts the calls of op_jit_follower_catch_up() */
    uint32_t launched_pid;
    uint64_t drops_began, drops_ended; /* the latest period of dropped events, or 0 */

    pthread_t threads[1 + READER_LIMIT]; /* the one that takes events, and the readers */
    unsigned thread_count, running_threads, idle_readers;
    struct tracked *current; /* whose visit the other readers wait for */
    bool stopping, abandoned;
};

static void wait_until(struct op_jit_follower *follower, pthread_cond_t *condition, uint64_t time)
{
    struct timespec deadline = {(time_t)(time / OP_SECOND), (long)(time % OP_SECOND)};
    if (time == NEVER)
        pthread_cond_wait(condition, &follower->lock);
    else
        pthread_cond_clockwait(condition, &follower->lock, CLOCK_MONOTONIC, &deadline);
}

/* A lifetime is packed into the table's value: the birth, two flags, and a bit that is always 1. */
static bool get_lifetime(const struct op_jit_follower *follower, uint32_t pid,
                         struct op_jit_lifetime *lifetime)
{
    uint64_t packed = op_table_get(&follower->lifetimes, pid, 0);
    *lifetime = (struct op_jit_lifetime){
        .birth = packed >> 3, .found = packed & 4, .delete_files = packed & 2};
    return packed != 0;
}

static void put_lifetime(struct op_jit_follower *follower, uint32_t pid,
                         struct op_jit_lifetime lifetime)
{
    op_table_put(&follower->lifetimes, pid, 0,
                 lifetime.birth << 3 | lifetime.found << 2 | lifetime.delete_files << 1 | 1);
}

static struct tracked *find(const struct op_jit_follower *follower, uint32_t pid)
{
    return op_table_get_pointer(&follower->tracked, pid, 0);
}

/* Returns NULL for a process that the collector has not told us of. */
static struct tracked *track(struct op_jit_follower *follower, uint32_t pid)
{
    struct tracked *process = find(follower, pid);
    struct op_jit_lifetime lifetime;
    if (process || follower->tracked.count >= TRACKED_LIMIT ||
        !get_lifetime(follower, pid, &lifetime) || !(process = malloc(sizeof *process)))
        return process;
    *process = (struct tracked){
        .pid = pid,
        .request = {lifetime, .missed_events = lifetime.birth < follower->drops_ended},
        .result.tmp_watch_id = -1,
        .due = NEVER,
        .round_done = follower->round,
    };
    if (op_table_put(&follower->tracked, pid, 0, (uintptr_t)process)) {
        free(process);
        return NULL;
    }
    op_jit_events_set_urgent(&follower->events, pid, true);
    return process;
}

static void schedule(struct op_jit_follower *follower, struct tracked *process, uint64_t due)
{
    if (due >= process->due)
        return;
    if (process->due == NEVER) {
        process->link = &follower->scheduled;
        if ((process->next = follower->scheduled))
            process->next->link = &process->next;
        follower->scheduled = process;
    }
    process->due = due;
    pthread_cond_signal(&follower->work);
}

static void unschedule(struct tracked *process)
{
    if ((*process->link = process->next))
        process->next->link = process->link;
    process->due = NEVER;
}

static void search_now(struct op_jit_follower *follower, struct tracked *process)
{
    process->request.search = true;
    schedule(follower, process, op_now());
}

static void search_all(struct op_jit_follower *follower, bool missed_events)
{
    struct tracked *process;
    for (size_t position = 0; (process = op_table_next_pointer(&follower->tracked, &position));) {
        process->request.missed_events |= missed_events;
        search_now(follower, process);
    }
}

static void handle_exit(struct op_jit_follower *follower, uint32_t pid, uint64_t time)
{
    /* A process whose files are to be deleted gets a visit even if nothing has pointed to any. */
    struct op_jit_lifetime lifetime;
    bool delete_files = get_lifetime(follower, pid, &lifetime) && lifetime.delete_files;
    struct tracked *process = delete_files ? track(follower, pid) : find(follower, pid);
    op_table_remove(&follower->lifetimes, pid, 0);
    if (process) {
        /* Its operations need a time strictly between its birth and its death. */
        process->request.lifetime.death = OP_MAX(time, process->request.lifetime.birth + 2);
        search_now(follower, process);
    }
}

static void handle_birth(struct op_jit_follower *follower, const struct op_process_news *news)
{
    bool forked = news->what == OP_PROCESS_FORK;
    struct op_jit_lifetime before;
    bool known = get_lifetime(follower, forked ? news->parent_pid : news->pid, &before);
    struct op_jit_lifetime lifetime = {
        .birth = news->time,
        .found = news->what == OP_PROCESS_FOUND,
        .delete_files = before.delete_files || news->pid == follower->launched_pid,
    };
    if (lifetime.found && known && before.birth + OP_SECOND >= lifetime.birth)
        return; /* the collector has found the same process again, after it lost records */
    put_lifetime(follower, news->pid, lifetime);

    const struct tracked *parent = forked ? find(follower, news->parent_pid) : NULL;
    bool inherits_code = parent && parent->generates_code;
    struct tracked *process =
        inherits_code ? track(follower, news->pid) : find(follower, news->pid);
    if (process) {
        process->request.lifetime = lifetime;
        process->generates_code = inherits_code;
        process->search_pause = 0;
        if (process->request.first_code_time <= lifetime.birth)
            process->request.first_code_time = 0;
        search_now(follower, process);
    }
}

static void add_dump(struct op_jit_request *request, struct op_mmap mapping)
{
    /* Twice the limit are passed on, so that the visit has some to refuse, and logs that. */
    char *path = request->new_dumps.count < 2 * OP_JIT_DUMP_LIMIT ? strdup(mapping.path) : NULL;
    mapping.path = path;
    if (path && OP_ARRAY_APPEND(&request->new_dumps,
                                (struct op_jit_dump_mapping){mapping, request->lifetime}))
        free(path);
}

static void free_dumps(struct op_jit_request *request)
{
    for (size_t i = 0; i < request->new_dumps.count; i++)
        free((char *)request->new_dumps.items[i].mapping.path);
    OP_ARRAY_FREE(&request->new_dumps);
}

/* Handles an event which shows that its process generates code. */
static void handle_code(struct op_jit_follower *follower, const struct op_jit_event *event)
{
    uint32_t pid = event->news.pid;
    /* A process that we do not know was forked while events were dropped. */
    if (follower->drops_began && !op_table_get(&follower->lifetimes, pid, 0))
        put_lifetime(follower, pid, (struct op_jit_lifetime){.birth = follower->drops_began});
    struct tracked *process = track(follower, pid);
    if (!process || (event->type == OP_JIT_ANONYMOUS_CODE && process->generates_code))
        return;
    process->generates_code = process->request.search = true;
    if (event->type == OP_JIT_ANONYMOUS_CODE && !process->request.first_code_time)
        process->request.first_code_time = event->news.time;
    /* A runtime that writes no file has misses by the hundred, so the searches get ever rarer. */
    uint64_t due = process->last_search + process->search_pause;
    if (event->type == OP_JIT_DUMP_MAPPED) {
        add_dump(&process->request, event->mapping);
        due = 0;
    }
    schedule(follower, process, OP_MAX(op_now(), due));
}

/*
 * Takes the lock, and handles the collector's events so far. Dropped events are made up for: each
 * tracked process is checked against /proc, and any other is tracked at its next miss.
 */
static void lock_and_take_events(struct op_jit_follower *follower)
{
    pthread_mutex_lock(&follower->lock);
    for (struct op_jit_event *event; (event = op_queue_pop(follower->events.queue, false));
         free(event)) {
        if (event->type != OP_JIT_PROCESS)
            handle_code(follower, event);
        else if (event->news.what == OP_PROCESS_EXIT)
            handle_exit(follower, event->news.pid, event->news.time);
        else
            handle_birth(follower, &event->news);
    }
    uint64_t first_drop = atomic_exchange(&follower->events.first_drop, 0);
    if (first_drop) {
        follower->drops_began = first_drop;
        follower->drops_ended = op_now();
        op_jit_log(&follower->context, 0,
                   "processes came and went faster than we could look for their perf maps and "
                   "jitdumps; the generated code of those that have ended may have no names");
        search_all(follower, true);
    }
}

static void on_written(void *context, uint32_t pid)
{
    struct op_jit_follower *follower = context;
    pthread_mutex_lock(&follower->lock);
    struct tracked *process = find(follower, pid);
    if (process && (!process->result.postponed || process->visit_began))
        schedule(follower, process, op_now() + BATCHING_DELAY);
    pthread_mutex_unlock(&follower->lock);
}

static bool on_created(void *context, int watch_id, const char *name, uint64_t time)
{
    struct op_jit_follower *follower = context;
    uint32_t pid = op_jit_pid_in_name(name);
    if (!pid)
        return false;
    lock_and_take_events(follower);
    bool in_our_tmp = watch_id == op_jit_watch_id(follower->tmp_watch);
    /* If its exit may have been dropped, the pid may be that of a process outside the scope. */
    struct op_jit_lifetime lifetime;
    if (in_our_tmp && get_lifetime(follower, pid, &lifetime) &&
        lifetime.birth >= follower->drops_ended && track(follower, pid))
        op_jit_events_wake(&follower->events); /* its exit may have come just now */
    struct tracked *process = in_our_tmp ? find(follower, pid) : NULL;
    if (process) {
        /* The file is new, and so its program may be too, because the event of an exec comes
         * later. */
        process->request.lifetime.found = false;
        process->request.first_code_time = time;
        search_now(follower, process);
    }
    /* A process in a container is known by the pid that it has there. */
    for (size_t position = 0; (process = op_table_next_pointer(&follower->tracked, &position));) {
        if (process->result.inner_pid == pid &&
            process->result.tmp_watch_id == (in_our_tmp ? -1 : watch_id)) {
            process->request.first_code_time = time;
            search_now(follower, process);
        }
    }
    pthread_mutex_unlock(&follower->lock);
    return true;
}

static void on_inotify_overflow(void *context)
{
    struct op_jit_follower *follower = context;
    pthread_mutex_lock(&follower->lock);
    search_all(follower, false);
    pthread_mutex_unlock(&follower->lock);
}

static void destroy_tracked(struct tracked *process)
{
    op_jit_process_destroy(process->files);
    free_dumps(&process->request);
    free(process);
}

/* Returns the time of its next visit, NEVER if that takes an event, or 0 to stop tracking it. */
static uint64_t next_visit(const struct tracked *process, uint64_t now)
{
    const struct op_jit_lifetime *lifetime = &process->request.lifetime;
    bool matters = process->generates_code || process->result.has_files;
    if (process->result.more)
        return now;
    if (process->result.postponed)
        return now + POSTPONEMENT;
    if (lifetime->death) {
        uint64_t end = lifetime->death + LINGER;
        return matters && !lifetime->delete_files && now < end ? end : 0;
    }
    if (process->result.needs_polling)
        return now + POLLING_PERIOD;
    return matters ? NEVER : 0;
}

/* Nothing in a map tells which process wrote a line, so we can only warn of one that is shared. */
static void warn_if_map_is_shared(struct op_jit_follower *follower, const struct tracked *process)
{
    const struct tracked *other;
    for (size_t position = 0; (other = op_table_next_pointer(&follower->tracked, &position));) {
        if (other != process && other->result.has_map && !other->request.lifetime.death &&
            other->result.inner_pid == process->result.inner_pid &&
            other->result.tmp_watch_id == process->result.tmp_watch_id)
            op_jit_log(
                &follower->context, process->pid,
                "process %u has the same /tmp and inner pid, so the two share a perf map and "
                "may get each other's names; give each container a /tmp of its own",
                other->pid);
    }
}

/* The caller holds the lock, which is released while the files are read. */
static void visit(struct op_jit_follower *follower, struct tracked *process)
{
    struct op_jit_request request = process->request;
    struct op_jit_result result = {.tmp_watch_id = -1};
    uint64_t round = follower->round;
    unschedule(process);
    process->request = (struct op_jit_request){.lifetime = request.lifetime,
                                               .first_code_time = request.first_code_time};
    process->visit_began = op_now();
    if (request.search) {
        process->last_search = process->visit_began;
        process->search_pause =
            OP_MIN(2 * process->search_pause + LEAST_SEARCH_PAUSE, MOST_SEARCH_PAUSE);
    }
    follower->current = process;
    if (follower->scheduled)
        pthread_cond_signal(&follower->work); /* another reader must notice if this one hangs */
    pthread_mutex_unlock(&follower->lock);

    if (!process->files)
        process->files = op_jit_process_create(&follower->context, process->pid);
    if (process->files)
        result = op_jit_process_visit(process->files, &request);
    free_dumps(&request);

    pthread_mutex_lock(&follower->lock);
    if (follower->current == process)
        follower->current = NULL;
    process->visit_began = 0;
    bool map_is_new = result.has_map && !process->result.has_map;
    process->result = result;
    if (map_is_new && !result.needs_polling && !process->request.lifetime.death)
        warn_if_map_is_shared(follower, process);
    /* The event of its exit was dropped, so the exit came no earlier than the first drop. */
    if (result.has_ended && !process->request.lifetime.death &&
        process->request.lifetime.birth == request.lifetime.birth)
        handle_exit(follower, process->pid, follower->drops_began);
    else if (!result.more)
        process->round_done = round;
    pthread_cond_broadcast(&follower->progress);

    uint64_t due = next_visit(process, op_now());
    if (due) {
        schedule(follower, process, due);
    } else if (process->due == NEVER) {
        op_table_remove(&follower->tracked, process->pid, 0);
        op_jit_events_set_urgent(&follower->events, process->pid, false);
        pthread_mutex_unlock(&follower->lock);
        destroy_tracked(process);
        pthread_mutex_lock(&follower->lock);
    }
}

static struct tracked *first_due(const struct op_jit_follower *follower)
{
    struct tracked *first = NULL;
    for (struct tracked *process = follower->scheduled; process; process = process->next) {
        if (!process->visit_began && (!first || process->due < first->due))
            first = process;
    }
    return first;
}

static void destroy(struct op_jit_follower *follower)
{
    struct tracked *process;
    for (size_t position = 0; (process = op_table_next_pointer(&follower->tracked, &position));)
        destroy_tracked(process);
    op_table_free(&follower->tracked);
    op_table_free(&follower->lifetimes);
    op_jit_events_free(&follower->events);
    op_jit_watch_end(follower->tmp_watch);
    op_jit_watcher_destroy(follower->context.watcher);
    op_jit_context_free(&follower->context);
    free(follower);
}

/* The caller holds the lock. */
static int start_thread(struct op_jit_follower *follower, const char *name, void *(*run)(void *))
{
    if (follower->thread_count == OP_COUNT_OF(follower->threads))
        return -EAGAIN;
    int status = op_thread_start(&follower->threads[follower->thread_count], name, run, follower);
    follower->thread_count += !status;
    follower->running_threads += !status;
    return status;
}

/* Releases the lock. If nobody waits for the threads any more, the last one frees everything. */
static void *end_thread(struct op_jit_follower *follower)
{
    bool must_destroy = !--follower->running_threads && follower->abandoned;
    pthread_cond_broadcast(&follower->progress);
    pthread_mutex_unlock(&follower->lock);
    if (must_destroy)
        destroy(follower);
    return NULL;
}

static void *run_events(void *context)
{
    struct op_jit_follower *follower = context;
    struct pollfd wake = {follower->events.wake_fd, POLLIN, 0};
    for (lock_and_take_events(follower); !follower->stopping; lock_and_take_events(follower)) {
        pthread_mutex_unlock(&follower->lock);
        nanosleep(&(struct timespec){.tv_nsec = EVENT_PAUSE}, NULL);
        poll(&wake, 1, -1);
        eventfd_read(wake.fd, &(eventfd_t){0});
    }
    return end_thread(follower);
}

static void *run_reader(void *context)
{
    struct op_jit_follower *follower = context;
    op_user_drop_groups();
    pthread_mutex_lock(&follower->lock);
    while (!follower->stopping) {
        struct tracked *process = first_due(follower);
        uint64_t time = process ? process->due : NEVER;
        if (follower->current)
            time = OP_MAX(time, follower->current->visit_began + SLOW_VISIT);
        if (!process || time > op_now()) {
            wait_until(follower, &follower->work, time);
            continue;
        }
        /* One reader always stands by, in case this visit hangs. */
        if (!--follower->idle_readers && !start_thread(follower, "op-jit-read", run_reader))
            follower->idle_readers++;
        visit(follower, process);
        follower->idle_readers++;
    }
    return end_thread(follower);
}

/* The caller holds the lock. */
static int start_threads(struct op_jit_follower *follower)
{
    struct op_jit_context *context = &follower->context;
    struct op_jit_watcher_calls calls = {follower, on_written, on_created, on_inotify_overflow};
    if (!(context->watcher = op_jit_watcher_start(&calls)))
        return -ENOMEM;
    if (context->tmp >= 0)
        follower->tmp_watch = op_jit_watch_folder(context->watcher, context->tmp);
    int status = start_thread(follower, "op-jit-events", run_events);
    return status ? status : start_thread(follower, "op-jit-read", run_reader);
}

int op_jit_follower_start(struct op_inbox *inbox, struct op_observers *observers, int root,
                          struct op_log *log, struct op_jit_follower **result,
                          struct op_error *error)
{
    struct op_jit_follower *follower = malloc(sizeof *follower);
    if (!follower)
        return op_fail_memory(error);
    *follower = (struct op_jit_follower){.lock = PTHREAD_MUTEX_INITIALIZER,
                                         .work = PTHREAD_COND_INITIALIZER,
                                         .progress = PTHREAD_COND_INITIALIZER,
                                         .idle_readers = 1};
    int status = op_jit_context_init(&follower->context, inbox, root, log, error);
    if (status) {
        free(follower);
        return status;
    }
    pthread_mutex_lock(&follower->lock);
    if (!(status = op_jit_events_init(&follower->events, observers)))
        status = start_threads(follower);
    pthread_mutex_unlock(&follower->lock);
    if (status) {
        op_jit_follower_stop(follower);
        return op_fail(error, status, "cannot follow generated code: %m");
    }
    if (follower->tmp_watch && op_jit_watch_id(follower->tmp_watch) < 0)
        op_log(log, "cannot watch /tmp, so perf maps are polled and reused addresses are named "
                    "less exactly: raise fs.inotify.max_user_instances and max_user_watches");
    *result = follower;
    return 0;
}

void op_jit_follower_delete_files_of(struct op_jit_follower *follower, uint32_t pid)
{
    struct op_jit_lifetime lifetime;
    lock_and_take_events(follower);
    follower->launched_pid = pid;
    if (get_lifetime(follower, pid, &lifetime)) {
        lifetime.delete_files = true;
        put_lifetime(follower, pid, lifetime);
    }
    pthread_mutex_unlock(&follower->lock);
}

/* Whether some process has not been read to the end since `round` began, and still can be. */
static bool is_behind(const struct op_jit_follower *follower, uint64_t round)
{
    uint64_t now = op_now();
    unsigned hung = 0, reader_count = follower->thread_count - 1;
    bool behind = false;
    struct tracked *process;
    for (size_t position = 0; (process = op_table_next_pointer(&follower->tracked, &position));) {
        if (process->visit_began && now - process->visit_began > HUNG_VISIT)
            hung++;
        else
            behind |= process->round_done < round;
    }
    return behind && hung < reader_count;
}

void op_jit_follower_catch_up(struct op_jit_follower *follower)
{
    uint64_t deadline = op_now() + CATCH_UP_LIMIT;
    lock_and_take_events(follower);
    uint64_t round = ++follower->round;
    search_all(follower, false);
    while (is_behind(follower, round) && op_now() < deadline)
        wait_until(follower, &follower->progress, op_now() + SLOW_VISIT);
    pthread_mutex_unlock(&follower->lock);
}

void op_jit_follower_stop(struct op_jit_follower *follower)
{
    if (!follower)
        return;
    op_jit_watcher_stop(follower->context.watcher);
    op_jit_context_disconnect(&follower->context);

    uint64_t deadline = op_now() + HUNG_VISIT;
    pthread_mutex_lock(&follower->lock);
    follower->stopping = true;
    pthread_cond_broadcast(&follower->work);
    if (follower->thread_count)
        op_jit_events_wake(&follower->events);
    while (follower->running_threads && op_now() < deadline)
        wait_until(follower, &follower->progress, deadline);
    /* If a reader is stuck in a file system, it is left to free everything, should it return. */
    bool abandoned = follower->abandoned = follower->running_threads != 0;
    for (unsigned i = 0; abandoned && i < follower->thread_count; i++)
        pthread_detach(follower->threads[i]);
    pthread_mutex_unlock(&follower->lock);
    if (abandoned)
        return;
    for (unsigned i = 0; i < follower->thread_count; i++)
        pthread_join(follower->threads[i], NULL);
    destroy(follower);
}
