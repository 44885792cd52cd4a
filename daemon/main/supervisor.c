#include "daemon/main/supervisor.h"

#include <malloc.h>
#include <poll.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/feeds/jit/follower.h"
#include "daemon/feeds/kernel/kernel.h"
#include "daemon/main/directory_watch.h"
#include "libsession/control/status.h"
#include "libutil/clock.h"
#include "libutil/io.h"
#include "libutil/queue.h"

/* The directory is checked this long after a change, and this often if it cannot be watched. */
#define TICK OP_SECOND
/* Replacing the status file costs as much as a thousand samples. If only the counts of samples have
 * changed, it is done at this interval, and only for this many. Fewer wait for the upkeep. */
#define STATUS_INTERVAL (5 * OP_SECOND)
#define STATUS_SAMPLES 100
#define UPKEEP_INTERVAL (30 * OP_SECOND)
#define STATISTICS_INTERVAL (600 * OP_SECOND)

enum {
    DUMPS_IN_ONE_BLOCK = 48 /* the dump ids that the status file has room for on a full disk */
};

/* A change of any of these is published at once. */
struct headlines {
    uint64_t sampling, mappings, accepted, rejected;
};

struct op_supervisor {
    struct op_recorder *recorder;
    pthread_t thread;
    int signal_fd, wake_fd, watch_fd;
    atomic_bool ending, has_news;

    /* The collector's thread owns these, which are as of the last news. */
    struct headlines headlines;
    uint64_t samples, lost, time_of_news;

    pthread_mutex_t lock; /* guards the next two fields */
    bool dump_wanted;
    struct op_status wanted; /* only its list of dumps */

    int current; /* the profile's folder as the writer last opened it */
    bool lock_was_missing, disk_fails;
    struct op_status status;
    bool status_is_stale;               /* the file lacks a change of `status` */
    bool log_is_stale;                  /* so do the statistics in the log */
    struct op_runtimes_status runtimes; /* as in their file */
    uint64_t next_check, next_upkeep, next_statistics;
    struct op_recorder_outcome outcome;
    int failure;
    struct op_error error;
};

static sigset_t handled_signals(void)
{
    static const int signals[] = {SIGTERM, SIGINT, SIGHUP, SIGALRM, SIGUSR1, SIGUSR2};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < OP_COUNT_OF(signals); i++)
        sigaddset(&set, signals[i]);
    return set;
}

void op_supervisor_block_signals(void)
{
    sigset_t set = handled_signals();
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    /* A closed stderr or a limit on file size must give an error, and not end the process. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

static void refresh_status(struct op_supervisor *supervisor)
{
    struct op_status *status = &supervisor->status;
    struct op_collector_counters counters;
    uint64_t accepted, rejected;
    op_collector_counters(supervisor->recorder->collector, &counters);
    op_ipc_counters(supervisor->recorder->ipc, &accepted, &rejected);
    const struct {
        uint64_t *field, value;
    } updates[] = {{&status->pid, (uint64_t)getpid()},
                   {&status->samples, counters.samples},
                   {&status->unknown, counters.unknown},
                   {&status->lost, op_samples_lost(counters.totals)},
                   {&status->processes, counters.processes},
                   {&status->mappings, counters.mappings},
                   {&status->mappings_refused, counters.mappings_refused},
                   {&status->files_refused, counters.totals[OP_COUNTER_FILES_REFUSED]},
                   {&status->commands_accepted, accepted},
                   {&status->commands_rejected, rejected}};
    bool has_changed = status->sampling != counters.sampling;
    status->sampling = counters.sampling;
    for (size_t i = 0; i < OP_COUNT_OF(updates); i++) {
        has_changed |= *updates[i].field != updates[i].value;
        *updates[i].field = updates[i].value;
    }
    supervisor->status_is_stale |= has_changed;
    supervisor->log_is_stale |= has_changed;
}

static bool is_missing(int folder, const char *name)
{
    return faccessat(folder, name, F_OK, 0) != 0;
}

/* The file lists what is followed now, so a recorder that ends removes it. */
static void publish_runtimes(struct op_supervisor *supervisor)
{
    const struct op_recorder *recorder = supervisor->recorder;
    struct op_runtimes_status runtimes = {0};
    if (!supervisor->ending)
        op_collector_runtimes(recorder->collector, &runtimes);
    if (runtimes.count && op_runtime_lists_are_equal(&runtimes, &supervisor->runtimes) &&
        !is_missing(recorder->dir.fd, OP_SAMPLES_NAME "/" OP_RUNTIMES_NAME))
        return;
    int samples = op_session_dir_samples(&recorder->dir);
    errno = samples < 0 ? -samples : -op_runtime_list_write(samples, &runtimes);
    if (errno)
        op_log(recorder->journal.log, "cannot write %s: %m", OP_RUNTIMES_NAME);
    else
        supervisor->runtimes = runtimes;
    op_close(&samples);
}

static void publish_status(struct op_supervisor *supervisor)
{
    struct op_recorder *recorder = supervisor->recorder;
    if (!op_session_dir_is_locked(&recorder->dir))
        return;
    /* On a full disk the file cannot grow past its block, so older dumps are left out. */
    if (supervisor->disk_fails)
        op_status_keep_dumps(&supervisor->status, DUMPS_IN_ONE_BLOCK);
    if (!supervisor->disk_fails || supervisor->ending)
        publish_runtimes(supervisor);
    errno = -op_status_write(recorder->dir.fd, &supervisor->status);
    supervisor->status_is_stale = errno;
    if (!supervisor->status_is_stale)
        return;
    op_log(recorder->journal.log, "cannot write %s: %m", OP_STATUS_NAME);
    supervisor->next_check = OP_MIN(supervisor->next_check, op_now() + STATUS_INTERVAL);
}

static void log_statistics(struct op_supervisor *supervisor)
{
    struct op_recorder *recorder = supervisor->recorder;
    struct op_collector_counters counters;
    uint64_t accepted, rejected;
    op_collector_counters(recorder->collector, &counters);
    op_ipc_counters(recorder->ipc, &accepted, &rejected);
    op_journal_statistics(&recorder->journal, &counters, accepted, rejected);
    supervisor->log_is_stale = false;
    supervisor->next_statistics = op_now() + STATISTICS_INTERVAL;
}

/* Saving and resetting are a rename of samples/current, by opcontrol or by hand. */
static bool profile_was_moved(const struct op_supervisor *supervisor)
{
    return !op_entry_is(supervisor->recorder->dir.fd, OP_SAMPLES_NAME "/" OP_CURRENT_PROFILE,
                        supervisor->current);
}

static void catch_up(struct op_recorder *recorder)
{
    op_kernel_catch_up(recorder->kernel);
    op_jit_follower_catch_up(recorder->follower);
}

static int flush(struct op_supervisor *supervisor, bool reopen)
{
    struct op_recorder *recorder = supervisor->recorder;
    catch_up(recorder);
    reopen |= profile_was_moved(supervisor);
    if (reopen) {
        op_close(&supervisor->current);
        supervisor->current = op_session_dir_current(&recorder->dir);
    }
    return op_inbox_request_and_wait(op_collector_inbox(recorder->collector),
                                     reopen ? OP_REQUEST_REOPEN : OP_REQUEST_FLUSH);
}

/* Moves the dumps that have been asked for into `asked`. Returns false if there was none. */
static bool take_wanted(struct op_supervisor *supervisor, struct op_status *asked)
{
    pthread_mutex_lock(&supervisor->lock);
    bool wanted = supervisor->dump_wanted;
    *asked = supervisor->wanted;
    supervisor->dump_wanted = false;
    supervisor->wanted.dump_count = 0;
    pthread_mutex_unlock(&supervisor->lock);
    return wanted;
}

static void mark_dump_complete(const struct op_supervisor *supervisor)
{
    const struct op_session_dir *dir = &supervisor->recorder->dir;
    if (op_session_dir_is_locked(dir))
        op_entry_publish(dir->fd, OP_COMPLETE_DUMP_NAME, "1\n", 2);
}

/* One flush answers every dump that has been asked for so far. */
static void answer_dumps(struct op_supervisor *supervisor)
{
    struct op_status asked;
    if (!take_wanted(supervisor, &asked))
        return;
    bool failed = flush(supervisor, false) || op_ipc_is_behind(supervisor->recorder->ipc);
    supervisor->disk_fails = failed;
    for (size_t i = 0; i < asked.dump_count; i++)
        op_status_add_dump(&supervisor->status, asked.dumps[i].id, failed);
    if (!failed)
        mark_dump_complete(supervisor);
    refresh_status(supervisor);
    publish_status(supervisor);
}

static bool is_ignored(int number)
{
    struct sigaction action;
    return !sigaction(number, NULL, &action) && action.sa_handler == SIG_IGN;
}

static void handle_signals(struct op_supervisor *supervisor)
{
    struct op_recorder *recorder = supervisor->recorder;
    struct signalfd_siginfo info;
    while (read(supervisor->signal_fd, &info, sizeof info) == sizeof info) {
        int number = (int)info.ssi_signo;
        bool hangup_ends_run = recorder->options.hangup_ends_run && !is_ignored(SIGHUP);
        if (number == SIGTERM || number == SIGINT || (number == SIGHUP && hangup_ends_run)) {
            supervisor->outcome.signal = number;
            supervisor->outcome.from_terminal = info.ssi_code == SI_KERNEL;
            supervisor->ending = true;
        } else if (number == SIGHUP) {
            op_log_file_reopen(recorder->journal.file);
            flush(supervisor, true);
        } else if (number == SIGALRM) {
            flush(supervisor, false);
            log_statistics(supervisor);
        }
    }
}

/* Recreates a removed session directory, and returns whether we hold its lock. It waits one tick
 * first, so that a running rm -r can finish. */
static bool keep_directory(struct op_supervisor *supervisor)
{
    struct op_recorder *recorder = supervisor->recorder;
    bool missing = !op_session_dir_is_locked(&recorder->dir);
    bool overdue = missing && supervisor->lock_was_missing;
    supervisor->lock_was_missing = missing;
    if (!overdue)
        return !missing;

    int status = op_session_dir_repair(&recorder->dir, &supervisor->error);
    if (status == -EBUSY) {
        supervisor->failure = op_fail(
            &supervisor->error, status,
            "the lock was removed, and another profiler has taken over %s", recorder->dir.path);
        supervisor->ending = true;
    }
    if (status < 0) {
        op_log(recorder->journal.log, "%s", supervisor->error.text);
        return false;
    }
    op_log(recorder->journal.log, "%s or its lock was removed; made it again", recorder->dir.path);
    supervisor->status_is_stale = true;
    return true;
}

static void check_directory(struct op_supervisor *supervisor)
{
    struct op_recorder *recorder = supervisor->recorder;
    supervisor->next_check = op_now() + TICK;
    if (!keep_directory(supervisor))
        return;
    bool is_watched = op_directory_watch_renew(supervisor->watch_fd, recorder->dir.fd);
    if (profile_was_moved(supervisor))
        flush(supervisor, true);
    else if (is_watched && op_session_dir_is_locked(&recorder->dir))
        supervisor->next_check = UINT64_MAX;
    if (supervisor->status_is_stale || is_missing(recorder->dir.fd, OP_STATUS_NAME))
        publish_status(supervisor);
    op_ipc_check_entries(recorder->ipc);
}

static void publish_news(struct op_supervisor *supervisor)
{
    refresh_status(supervisor);
    /* A status in a directory that is being removed would make "rm -r" fail. */
    if (supervisor->status_is_stale && supervisor->next_check == UINT64_MAX)
        publish_status(supervisor);
}

static void do_upkeep(struct op_supervisor *supervisor)
{
    supervisor->next_upkeep = op_now() + UPKEEP_INTERVAL;
    publish_news(supervisor);
    if (supervisor->log_is_stale && op_now() >= supervisor->next_statistics)
        log_statistics(supervisor);
    /* Memory that a burst has freed lies in the middle of the heap, where free() keeps it. */
    malloc_trim(0);
}

static bool child_has_ended(pid_t child)
{
    siginfo_t info = {0};
    return child && (waitid(P_PID, (id_t)child, &info, WEXITED | WNOHANG | WNOWAIT) || info.si_pid);
}

static void *run(void *context)
{
    struct op_supervisor *supervisor = context;
    struct op_recorder *recorder = supervisor->recorder;
    const struct op_recorder_options *options = &recorder->options;
    uint64_t deadline = UINT64_MAX;
    if (options->flags->duration)
        deadline = op_now() + OP_MIN(options->flags->duration, UINT64_MAX / 2);
    int child_fd = options->ends_with ? (int)syscall(SYS_pidfd_open, options->ends_with, 0) : -1;
    while (!supervisor->ending) {
        struct pollfd waits[] = {{supervisor->signal_fd, POLLIN, 0},
                                 {supervisor->wake_fd, POLLIN, 0},
                                 {supervisor->watch_fd, POLLIN, 0},
                                 {child_fd, POLLIN, 0}};
        uint64_t next = OP_MIN(supervisor->next_check, supervisor->next_upkeep);
        if (options->ends_with && child_fd < 0) /* the kernel has no pidfds */
            next = OP_MIN(next, op_now() + TICK);
        poll(waits, OP_COUNT_OF(waits), op_milliseconds_until(OP_MIN(next, deadline)));
        supervisor->outcome.timed_out = op_now() >= deadline;
        if (supervisor->outcome.timed_out || child_has_ended(options->ends_with))
            supervisor->ending = true;
        eventfd_t ignored;
        if (waits[0].revents)
            handle_signals(supervisor);
        if (waits[1].revents && !eventfd_read(supervisor->wake_fd, &ignored))
            answer_dumps(supervisor);
        if (waits[2].revents && op_directory_watch_take(supervisor->watch_fd))
            supervisor->next_check = OP_MIN(supervisor->next_check, op_now() + TICK);
        if (atomic_exchange(&supervisor->has_news, false))
            publish_news(supervisor);
        if (op_now() >= supervisor->next_check)
            check_directory(supervisor);
        if (op_now() >= supervisor->next_upkeep)
            do_upkeep(supervisor);
    }
    op_close(&child_fd);
    op_ipc_finish(recorder->ipc);
    answer_dumps(supervisor);
    catch_up(recorder);
    while (op_inbox_request(op_collector_inbox(recorder->collector), OP_REQUEST_QUIT, NULL, NULL) ==
           -ENOMEM)
        usleep(10000);
    return NULL;
}

int op_supervisor_create(struct op_recorder *recorder, struct op_supervisor **result,
                         struct op_error *error)
{
    struct op_supervisor *supervisor = calloc(1, sizeof *supervisor);
    if (!supervisor)
        return op_fail_memory(error);
    sigset_t signals = handled_signals();
    supervisor->recorder = recorder;
    supervisor->current = -1;
    supervisor->signal_fd = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    supervisor->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    supervisor->watch_fd = op_directory_watch_open();
    pthread_mutex_init(&supervisor->lock, NULL);
    if (supervisor->signal_fd < 0 || supervisor->wake_fd < 0) {
        int status = op_fail(error, -errno, "cannot wait for signals: %m");
        op_supervisor_destroy(supervisor);
        return status;
    }
    *result = supervisor;
    return 0;
}

int op_supervisor_start(struct op_supervisor *supervisor, struct op_error *error)
{
    struct op_recorder *recorder = supervisor->recorder;
    supervisor->current = op_session_dir_current(&recorder->dir);
    supervisor->next_check = op_now() + TICK;
    supervisor->next_upkeep = op_now() + UPKEEP_INTERVAL;
    supervisor->next_statistics = op_now() + STATISTICS_INTERVAL;
    snprintf(supervisor->status.boot_id, sizeof supervisor->status.boot_id, "%s",
             recorder->machine.boot_id);
    op_journal_milestone(&recorder->journal, "started");
    mark_dump_complete(supervisor);
    refresh_status(supervisor);
    supervisor->status.sampling = !recorder->options.paused;
    publish_status(supervisor);
    int status = op_thread_start(&supervisor->thread, "op-supervisor", run, supervisor);
    return status ? op_fail(error, status, "cannot start a thread: %m") : 0;
}

int op_supervisor_join(struct op_supervisor *supervisor, struct op_recorder_outcome *outcome,
                       struct op_error *error)
{
    struct op_recorder *recorder = supervisor->recorder;
    op_supervisor_want_end(supervisor);
    pthread_join(supervisor->thread, NULL);
    refresh_status(supervisor);
    supervisor->status.sampling = false;
    publish_status(supervisor);
    log_statistics(supervisor);
    op_journal_milestone(&recorder->journal, "stopped");

    *outcome = supervisor->outcome;
    struct op_collector_counters counters;
    op_collector_counters(recorder->collector, &counters);
    outcome->samples = counters.samples;
    memcpy(outcome->counters, counters.totals, sizeof outcome->counters);
    if (supervisor->failure && error)
        *error = supervisor->error;
    return supervisor->failure;
}

void op_supervisor_destroy(struct op_supervisor *supervisor)
{
    if (!supervisor)
        return;
    op_close(&supervisor->signal_fd);
    op_close(&supervisor->wake_fd);
    op_close(&supervisor->watch_fd);
    op_close(&supervisor->current);
    free(supervisor);
}

void op_supervisor_look_for_news(struct op_supervisor *supervisor)
{
    struct op_collector_counters counters;
    op_collector_counters(supervisor->recorder->collector, &counters);
    struct headlines headlines = {.sampling = counters.sampling, .mappings = counters.mappings};
    op_ipc_counters(supervisor->recorder->ipc, &headlines.accepted, &headlines.rejected);
    uint64_t now = op_now(), lost = op_samples_lost(counters.totals);
    bool has_counts =
        counters.samples >= supervisor->samples + STATUS_SAMPLES || lost != supervisor->lost;
    if (!memcmp(&headlines, &supervisor->headlines, sizeof headlines) &&
        (!has_counts || now < supervisor->time_of_news + STATUS_INTERVAL))
        return;
    supervisor->headlines = headlines;
    supervisor->samples = counters.samples;
    supervisor->lost = lost;
    supervisor->time_of_news = now;
    supervisor->has_news = true;
    eventfd_write(supervisor->wake_fd, 1);
}

void op_supervisor_want_dump(struct op_supervisor *supervisor, const char *id)
{
    pthread_mutex_lock(&supervisor->lock);
    supervisor->dump_wanted = true;
    if (id)
        op_status_add_dump(&supervisor->wanted, id, false);
    pthread_mutex_unlock(&supervisor->lock);
    eventfd_write(supervisor->wake_fd, 1);
}

void op_supervisor_want_end(struct op_supervisor *supervisor)
{
    supervisor->ending = true;
    eventfd_write(supervisor->wake_fd, 1);
}
