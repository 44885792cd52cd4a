/*
 * Decides which processes to visit, and when. Most processes never generate code and cost one table
 * entry. One is tracked once it maps executable memory that is no file's, maps a jitdump, has a
 * sample that nothing names, is forked by one with files, or has a map appear in /tmp.
 *
 * Visits touch other users' files, so they are made by readers, one at a time. When a visit takes
 * too long, the next reader carries on with the other processes.
 */
#include "daemon/feeds/jit/follower.h"

#include <string.h>

#include "daemon/feeds/jit/subject.h"
#include "libproc/user_file.h"
#include "libutil/clock.h"
#include "libutil/queue.h"

enum {
    TRACKED_LIMIT = 32768,
    LIFE_LIMIT = 1 << 22,
    READER_LIMIT = 16,
};

#define BATCHING_DELAY (5 * OP_MILLISECOND)
#define POLLING_PERIOD (20 * OP_MILLISECOND)
#define POSTPONEMENT (250 * OP_MILLISECOND)
#define LEAST_LOOK_PAUSE (10 * OP_MILLISECOND)
#define MOST_LOOK_PAUSE OP_SECOND
#define LINGER (2 * OP_SECOND) /* after an exit, for a map that a wrapper writes or moves in */
#define PATIENCE (250 * OP_MILLISECOND)
#define HUNG (5 * OP_SECOND)
#define CATCH_UP_LIMIT (60 * OP_SECOND)
#define NEVER UINT64_MAX

struct tracked {
    uint32_t pid;
    struct op_jit_subject *subject; /* belongs to the visiting reader */
    struct op_jit_life life;
    struct op_jit_findings findings;
    OP_ARRAY(struct op_jit_marker) markers;
    bool look;
    bool generates; /* since its birth, it has given a sign of generating code */
    uint64_t sign;
    uint64_t last_look, look_pause;

    uint64_t due;                 /* NEVER unless it is on the agenda */
    struct tracked *next, **link; /* in the agenda */
    uint64_t visit_began;         /* 0 between visits */
    uint64_t round_done;
};

struct op_jit_follower {
    struct op_jit_outlet outlet;
    struct op_jit_watch *tmp_watch;

    pthread_mutex_t lock; /* guards the rest, and is never held while a file is touched */
    pthread_cond_t work, progress;
    struct op_table lives;   /* by pid: the birth, and two flags below it */
    struct op_table tracked; /* by pid */
    struct tracked *agenda;
    uint64_t round; /* counts the calls to catch up */
    uint32_t tidy_pid;

    pthread_t readers[READER_LIMIT];
    unsigned reader_count, idle_readers, running_readers;
    struct tracked *current; /* whose visit the other readers wait for */
    bool stopping, abandoned;
};

static void wait_until(struct op_jit_follower *follower, pthread_cond_t *condition, uint64_t time)
{
    struct timespec deadline = {(time_t)(time / OP_SECOND), (long)(time % OP_SECOND)};
    if (time == NEVER)
        pthread_cond_wait(condition, &follower->lock);
    else
        pthread_cond_timedwait(condition, &follower->lock, &deadline);
}

static bool get_life(const struct op_jit_follower *follower, uint32_t pid, struct op_jit_life *life)
{
    uint64_t packed = op_table_get(&follower->lives, pid, 0);
    *life = (struct op_jit_life){.birth = packed >> 3, .found = packed & 4, .tidy = packed & 2};
    return packed != 0;
}

static void put_life(struct op_jit_follower *follower, uint32_t pid, const struct op_jit_life *life)
{
    if (follower->lives.count < LIFE_LIMIT)
        op_table_put(&follower->lives, pid, 0,
                     life->birth << 3 | life->found << 2 | life->tidy << 1 | 1);
}

static struct tracked *find(const struct op_jit_follower *follower, uint32_t pid)
{
    return op_table_get_pointer(&follower->tracked, pid, 0);
}

static struct tracked *next_tracked(const struct op_jit_follower *follower, size_t *position)
{
    struct op_table_entry *entry = op_table_next(&follower->tracked, position);
    return entry ? (void *)(uintptr_t)entry->value : NULL;
}

/* NULL if the collector does not know the process either. */
static struct tracked *track(struct op_jit_follower *follower, uint32_t pid)
{
    struct tracked *process = find(follower, pid);
    struct op_jit_life life;
    if (process || follower->tracked.count >= TRACKED_LIMIT || !get_life(follower, pid, &life))
        return process;
    if (!(process = malloc(sizeof *process)))
        return NULL;
    *process = (struct tracked){.pid = pid,
                                .life = life,
                                .findings.folder_id = -1,
                                .due = NEVER,
                                .round_done = follower->round};
    if (!op_table_put(&follower->tracked, pid, 0, (uintptr_t)process))
        return process;
    free(process);
    return NULL;
}

static void schedule(struct op_jit_follower *follower, struct tracked *process, uint64_t due)
{
    if (due >= process->due)
        return;
    if (process->due == NEVER) {
        process->link = &follower->agenda;
        if ((process->next = follower->agenda))
            process->next->link = &process->next;
        follower->agenda = process;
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

static void look_now(struct op_jit_follower *follower, struct tracked *process)
{
    process->look = true;
    schedule(follower, process, op_now());
}

/* Signs come by the hundred from a runtime that writes no file, so the looks get ever rarer. */
static void look_soon(struct op_jit_follower *follower, struct tracked *process)
{
    process->look = process->generates = true;
    schedule(follower, process, OP_MAX(op_now(), process->last_look + process->look_pause));
}

static void on_exit_of(struct op_jit_follower *follower, const struct op_process_news *news)
{
    struct op_jit_life life;
    bool tidy = get_life(follower, news->pid, &life) && life.tidy;
    struct tracked *process = tidy ? track(follower, news->pid) : find(follower, news->pid);
    op_table_remove(&follower->lives, news->pid, 0);
    if (process) {
        process->life.death = OP_MAX(news->time, process->life.birth + 2);
        look_now(follower, process);
    }
}

static void on_birth_of(struct op_jit_follower *follower, const struct op_process_news *news)
{
    bool forked = news->what == OP_PROCESS_FORK;
    struct op_jit_life before;
    bool known = get_life(follower, forked ? news->parent_pid : news->pid, &before);
    struct op_jit_life life = {
        .birth = news->time,
        .found = news->what == OP_PROCESS_FOUND,
        .tidy = before.tidy || news->pid == follower->tidy_pid,
    };
    if (life.found && known && before.birth + OP_SECOND >= life.birth)
        return; /* the same one, seen again after records were lost */
    put_life(follower, news->pid, &life);

    const struct tracked *parent = forked ? find(follower, news->parent_pid) : NULL;
    bool heir = parent && parent->generates;
    struct tracked *process = heir ? track(follower, news->pid) : find(follower, news->pid);
    if (process) {
        process->life = life;
        process->generates = heir;
        process->look_pause = 0;
        process->sign = process->sign > life.birth ? process->sign : 0;
        look_now(follower, process);
    }
}

static void on_process(void *context, const struct op_process_news *news)
{
    struct op_jit_follower *follower = context;
    pthread_mutex_lock(&follower->lock);
    if (news->what == OP_PROCESS_EXIT)
        on_exit_of(follower, news);
    else
        on_birth_of(follower, news);
    pthread_mutex_unlock(&follower->lock);
}

static bool may_hold_generated_code(const char *path)
{
    static const char *const prefixes[] = {"//anon",    "[anon", "[heap]",         "/memfd:",
                                           "/dev/zero", "/SYSV", "/anon_hugepage", "/dev/shm/"};
    for (size_t i = 0; i < OP_COUNT_OF(prefixes); i++) {
        if (!strncmp(path, prefixes[i], strlen(prefixes[i])))
            return true;
    }
    return !*path;
}

static void add_marker(struct tracked *process, const struct op_mmap *mapping)
{
    char *path = process->markers.count < 2 * OP_JIT_MARKER_LIMIT ? strdup(mapping->path) : NULL;
    struct op_jit_marker *marker = path ? OP_ARRAY_PUSH(&process->markers) : NULL;
    if (marker)
        *marker = (struct op_jit_marker){mapping->start, mapping->end, mapping->inode,
                                         process->life, path};
    else
        free(path);
}

static void on_mapping(void *context, uint32_t pid, uint64_t time, const struct op_mmap *mapping)
{
    struct op_jit_follower *follower = context;
    bool marker = op_jit_is_marker(mapping->path);
    if (!marker && !may_hold_generated_code(mapping->path))
        return;
    pthread_mutex_lock(&follower->lock);
    struct tracked *process = track(follower, pid);
    if (process && marker) {
        add_marker(process, mapping);
        process->generates = true;
        look_now(follower, process);
    } else if (process && !process->generates) {
        process->sign = process->sign ? process->sign : time;
        look_soon(follower, process);
    }
    pthread_mutex_unlock(&follower->lock);
}

static void on_miss(void *context, uint32_t pid, uint64_t address, uint64_t time)
{
    (void)address, (void)time;
    struct op_jit_follower *follower = context;
    pthread_mutex_lock(&follower->lock);
    struct tracked *process = track(follower, pid);
    if (process)
        look_soon(follower, process);
    pthread_mutex_unlock(&follower->lock);
}

static void on_written(void *context, uint32_t pid)
{
    struct op_jit_follower *follower = context;
    pthread_mutex_lock(&follower->lock);
    struct tracked *process = find(follower, pid);
    if (process && (!process->findings.postponed || process->visit_began))
        schedule(follower, process, op_now() + BATCHING_DELAY);
    pthread_mutex_unlock(&follower->lock);
}

static void on_created(void *context, int folder_id, const char *name, uint64_t time)
{
    struct op_jit_follower *follower = context;
    uint32_t pid = op_jit_pid_in_name(name);
    if (!pid)
        return;
    pthread_mutex_lock(&follower->lock);
    bool in_our_tmp = folder_id == op_jit_watch_id(follower->tmp_watch);
    struct tracked *process = in_our_tmp ? track(follower, pid) : NULL;
    if (process) {
        /* The file is new. So may the program be, since news of an exec takes longer than this. */
        process->life.found = false;
        process->sign = time;
        look_now(follower, process);
    }
    for (size_t position = 0; (process = next_tracked(follower, &position));) {
        if (process->findings.inner_pid == pid &&
            process->findings.folder_id == (in_our_tmp ? -1 : folder_id)) {
            process->sign = time;
            look_now(follower, process);
        }
    }
    pthread_mutex_unlock(&follower->lock);
}

static void look_at_all(struct op_jit_follower *follower)
{
    struct tracked *process;
    for (size_t position = 0; (process = next_tracked(follower, &position));)
        look_now(follower, process);
}

static void on_overflow(void *context)
{
    struct op_jit_follower *follower = context;
    pthread_mutex_lock(&follower->lock);
    look_at_all(follower);
    pthread_mutex_unlock(&follower->lock);
}

static void free_markers(struct op_jit_marker *markers, size_t count)
{
    for (size_t i = 0; i < count; i++)
        free(markers[i].path);
    free(markers);
}

static void destroy_tracked(struct tracked *process)
{
    op_jit_subject_destroy(process->subject);
    free_markers(process->markers.items, process->markers.count);
    free(process);
}

/* Returns when it needs its next visit: NEVER if that depends on news, 0 if it is done with. */
static uint64_t next_visit(const struct tracked *process, uint64_t now)
{
    const struct op_jit_life *life = &process->life;
    bool matters = process->generates || process->findings.has_files;
    if (process->findings.more)
        return now;
    if (process->findings.postponed)
        return now + POSTPONEMENT;
    if (life->death)
        return matters && !life->tidy && now < life->death + LINGER ? life->death + LINGER : 0;
    if (process->findings.needs_polling)
        return now + POLLING_PERIOD;
    return matters ? NEVER : 0;
}

static void visit(struct op_jit_follower *follower, struct tracked *process)
{
    struct op_jit_errand errand = {process->life, process->look || process->life.death,
                                   process->sign, process->markers.items, process->markers.count};
    struct op_jit_findings findings = {.folder_id = -1};
    uint64_t round = follower->round;
    unschedule(process);
    memset(&process->markers, 0, sizeof process->markers);
    process->visit_began = op_now();
    if (process->look) {
        process->look = false;
        process->last_look = process->visit_began;
        process->look_pause = OP_MIN(2 * process->look_pause + LEAST_LOOK_PAUSE, MOST_LOOK_PAUSE);
    }
    follower->current = process;
    if (follower->agenda)
        pthread_cond_signal(&follower->work); /* someone must notice if this one hangs */
    pthread_mutex_unlock(&follower->lock);

    if (!process->subject)
        process->subject = op_jit_subject_create(&follower->outlet, process->pid);
    if (process->subject)
        op_jit_subject_visit(process->subject, &errand, &findings);
    free_markers(errand.markers, errand.marker_count);

    pthread_mutex_lock(&follower->lock);
    if (follower->current == process)
        follower->current = NULL;
    process->visit_began = 0;
    process->findings = findings;
    if (!findings.more)
        process->round_done = round;
    pthread_cond_broadcast(&follower->progress);

    uint64_t due = next_visit(process, op_now());
    if (due) {
        schedule(follower, process, due);
    } else if (process->due == NEVER) {
        op_table_remove(&follower->tracked, process->pid, 0);
        pthread_mutex_unlock(&follower->lock);
        destroy_tracked(process);
        pthread_mutex_lock(&follower->lock);
    }
}

static struct tracked *first_due(const struct op_jit_follower *follower)
{
    struct tracked *first = NULL;
    for (struct tracked *process = follower->agenda; process; process = process->next) {
        if (!process->visit_began && (!first || process->due < first->due))
            first = process;
    }
    return first;
}

static void destroy(struct op_jit_follower *follower)
{
    struct tracked *process;
    for (size_t position = 0; (process = next_tracked(follower, &position));)
        destroy_tracked(process);
    op_table_free(&follower->tracked);
    op_table_free(&follower->lives);
    op_jit_watch_end(follower->tmp_watch);
    if (follower->outlet.watcher)
        op_jit_watcher_destroy(follower->outlet.watcher);
    op_jit_outlet_free(&follower->outlet);
    pthread_cond_destroy(&follower->work);
    pthread_cond_destroy(&follower->progress);
    free(follower);
}

static int add_reader(struct op_jit_follower *follower);

static void *run_reader(void *context)
{
    struct op_jit_follower *follower = context;
    op_user_drop_groups();
    pthread_mutex_lock(&follower->lock);
    while (!follower->stopping) {
        struct tracked *process = first_due(follower);
        uint64_t time = process ? process->due : NEVER;
        if (follower->current)
            time = OP_MAX(time, follower->current->visit_began + PATIENCE);
        if (!process || time > op_now()) {
            wait_until(follower, &follower->work, time);
            continue;
        }
        if (!--follower->idle_readers)
            add_reader(follower);
        visit(follower, process);
        follower->idle_readers++;
    }
    bool last_out = !--follower->running_readers && follower->abandoned;
    pthread_cond_broadcast(&follower->progress);
    pthread_mutex_unlock(&follower->lock);
    if (last_out)
        destroy(follower);
    return NULL;
}

static int add_reader(struct op_jit_follower *follower)
{
    if (follower->reader_count == READER_LIMIT)
        return -EAGAIN;
    int status = op_thread_start(&follower->readers[follower->reader_count], "op-jit-read",
                                 run_reader, follower);
    if (!status) {
        follower->reader_count++;
        follower->idle_readers++;
        follower->running_readers++;
    }
    return status;
}

int op_jit_follower_start(struct op_inbox *inbox, struct op_observers *observers, int root,
                          struct op_log *log, struct op_jit_follower **result,
                          struct op_error *error)
{
    struct op_jit_follower *follower = calloc(1, sizeof *follower);
    if (!follower)
        return op_fail_memory(error);
    int status = op_jit_outlet_init(&follower->outlet, inbox, root, log, error);
    if (status) {
        free(follower);
        return status;
    }
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&follower->work, &monotonic);
    pthread_cond_init(&follower->progress, &monotonic);
    pthread_mutex_init(&follower->lock, NULL);

    struct op_jit_watcher_calls calls = {follower, on_written, on_created, on_overflow};
    pthread_mutex_lock(&follower->lock);
    struct op_jit_watcher *watcher = follower->outlet.watcher = op_jit_watcher_start(&calls);
    if (watcher && follower->outlet.tmp >= 0)
        follower->tmp_watch = op_jit_watch_folder(watcher, follower->outlet.tmp);
    status = watcher ? add_reader(follower) : -ENOMEM;
    pthread_mutex_unlock(&follower->lock);
    if (!status)
        status = op_observers_add(observers,
                                  &(struct op_observer){follower, on_process, on_mapping, on_miss});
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

void op_jit_follower_tidy_after(struct op_jit_follower *follower, uint32_t pid)
{
    struct op_jit_life life;
    pthread_mutex_lock(&follower->lock);
    follower->tidy_pid = pid;
    if (get_life(follower, pid, &life)) {
        life.tidy = true;
        put_life(follower, pid, &life);
    }
    pthread_mutex_unlock(&follower->lock);
}

static bool is_behind(const struct op_jit_follower *follower, uint64_t round)
{
    uint64_t now = op_now();
    unsigned hung = 0;
    bool behind = false;
    struct tracked *process;
    for (size_t position = 0; (process = next_tracked(follower, &position));) {
        if (process->visit_began && now - process->visit_began > HUNG)
            hung++;
        else
            behind |= process->round_done < round;
    }
    return behind && hung < follower->reader_count;
}

void op_jit_follower_catch_up(struct op_jit_follower *follower)
{
    uint64_t deadline = op_now() + CATCH_UP_LIMIT;
    pthread_mutex_lock(&follower->lock);
    uint64_t round = ++follower->round;
    look_at_all(follower);
    while (is_behind(follower, round) && op_now() < deadline)
        wait_until(follower, &follower->progress, op_now() + PATIENCE);
    pthread_mutex_unlock(&follower->lock);
}

void op_jit_follower_stop(struct op_jit_follower *follower)
{
    if (!follower)
        return;
    if (follower->outlet.watcher)
        op_jit_watcher_stop(follower->outlet.watcher);
    op_jit_outlet_shut(&follower->outlet);

    uint64_t deadline = op_now() + HUNG;
    pthread_mutex_lock(&follower->lock);
    follower->stopping = true;
    pthread_cond_broadcast(&follower->work);
    while (follower->running_readers && op_now() < deadline)
        wait_until(follower, &follower->progress, deadline);
    /* If one is stuck in a file system, it is left to free everything, should it ever return. */
    bool abandoned = follower->abandoned = follower->running_readers != 0;
    for (unsigned i = 0; abandoned && i < follower->reader_count; i++)
        pthread_detach(follower->readers[i]);
    pthread_mutex_unlock(&follower->lock);
    if (abandoned)
        return;
    for (unsigned i = 0; i < follower->reader_count; i++)
        pthread_join(follower->readers[i], NULL);
    destroy(follower);
}
