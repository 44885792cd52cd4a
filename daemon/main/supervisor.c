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
#include "libsession/control/status.h"
#include "libutil/clock.h"
#include "libutil/io.h"
#include "libutil/queue.h"

#define TICK OP_SECOND
/* Replacing the status file costs as much as a thousand samples, so if only the counts of samples
 * have changed it is done at this interval. */
#define STATUS_INTERVAL (5 * OP_SECOND)
#define TRIM_INTERVAL (30 * OP_SECOND) /* how often freed memory is returned to the system */
#define STATISTICS_INTERVAL (600 * OP_SECOND)

enum {
    DUMPS_IN_ONE_BLOCK = 48 /* the dump ids that the status file has room for on a full disk */
};

struct op_supervisor {
    struct op_recorder *recorder;
    pthread_t thread;
    int signal_fd, wake_fd;
    atomic_bool ending;

    pthread_mutex_t lock; /* guards the next two fields */
    bool dump_wanted;
    struct op_status wanted; /* only its list of dumps */

    int current; /* the profile's folder as the writer last opened it */
    bool lock_was_missing, disk_fails;
    struct op_status status;
    uint64_t next_status, next_statistics, next_trim;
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

/* Returns whether anything has changed that is worth publishing at once. */
static bool refresh_status(struct op_supervisor *supervisor)
{
    struct op_status *status = &supervisor->status;
    struct op_collector_counters counters;
    uint64_t accepted, rejected;
    op_collector_counters(supervisor->recorder->collector, &counters);
    op_ipc_counters(supervisor->recorder->ipc, &accepted, &rejected);
    bool news = status->sampling != counters.sampling || status->mappings != counters.mappings ||
                status->commands_accepted != accepted || status->commands_rejected != rejected;
    status->pid = (uint64_t)getpid();
    status->sampling = counters.sampling;
    status->samples = counters.samples;
    status->unknown = counters.unknown;
    status->lost = op_samples_lost(counters.totals);
    status->processes = counters.processes;
    status->mappings = counters.mappings;
    status->mappings_refused = counters.mappings_refused;
    status->files_refused = counters.totals[OP_COUNTER_FILES_REFUSED];
    status->commands_accepted = accepted;
    status->commands_rejected = rejected;
    return news;
}

/* The file lists what is followed now, so a recorder that ends removes it. */
static void publish_runtimes(const struct op_recorder *recorder, bool is_ending)
{
    struct op_runtimes_status runtimes = {0};
    if (!is_ending)
        op_collector_runtimes(recorder->collector, &runtimes);
    int samples = op_session_dir_samples(&recorder->dir);
    errno = samples < 0 ? -samples : -op_runtime_list_write(samples, &runtimes);
    if (errno)
        op_log(recorder->journal.log, "cannot write %s: %m", OP_RUNTIMES_NAME);
    op_close(&samples);
}

static void publish_status(struct op_supervisor *supervisor)
{
    struct op_recorder *recorder = supervisor->recorder;
    supervisor->next_status = op_now() + STATUS_INTERVAL;
    if (!op_session_dir_is_locked(&recorder->dir))
        return;
    /* On a full disk the file cannot grow past its block, so older dumps are left out. */
    if (supervisor->disk_fails)
        op_status_keep_dumps(&supervisor->status, DUMPS_IN_ONE_BLOCK);
    if (!supervisor->disk_fails || supervisor->ending)
        publish_runtimes(recorder, supervisor->ending);
    errno = -op_status_write(recorder->dir.fd, &supervisor->status);
    if (errno)
        op_log(recorder->journal.log, "cannot write %s: %m", OP_STATUS_NAME);
}

static void log_statistics(struct op_supervisor *supervisor)
{
    struct op_recorder *recorder = supervisor->recorder;
    struct op_collector_counters counters;
    uint64_t accepted, rejected;
    op_collector_counters(recorder->collector, &counters);
    op_ipc_counters(recorder->ipc, &accepted, &rejected);
    op_journal_statistics(&recorder->journal, &counters, accepted, rejected);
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
    supervisor->next_status = 0;
    return true;
}

static void tick(struct op_supervisor *supervisor)
{
    if (!keep_directory(supervisor))
        return;
    if (profile_was_moved(supervisor))
        flush(supervisor, true);
    uint64_t now = op_now();
    if (refresh_status(supervisor) || now >= supervisor->next_status)
        publish_status(supervisor);
    if (now >= supervisor->next_statistics)
        log_statistics(supervisor);
    /* Memory that a burst has freed lies in the middle of the heap, where free() keeps it. */
    if (now >= supervisor->next_trim) {
        malloc_trim(0);
        supervisor->next_trim = now + TRIM_INTERVAL;
    }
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
    /* On a kernel without pidfds, the child's end is noticed at the next tick. */
    int child_fd = options->ends_with ? (int)syscall(SYS_pidfd_open, options->ends_with, 0) : -1;
    for (uint64_t next_tick = op_now() + TICK; !supervisor->ending;) {
        struct pollfd waits[] = {{supervisor->signal_fd, POLLIN, 0},
                                 {supervisor->wake_fd, POLLIN, 0},
                                 {child_fd, POLLIN, 0}};
        poll(waits, OP_COUNT_OF(waits), op_milliseconds_until(OP_MIN(next_tick, deadline)));
        supervisor->outcome.timed_out = op_now() >= deadline;
        if (supervisor->outcome.timed_out || child_has_ended(options->ends_with))
            supervisor->ending = true;
        eventfd_t ignored;
        if (waits[0].revents)
            handle_signals(supervisor);
        if (waits[1].revents && !eventfd_read(supervisor->wake_fd, &ignored))
            answer_dumps(supervisor);
        if (op_now() >= next_tick) {
            tick(supervisor);
            next_tick = op_now() + TICK;
        }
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
    op_close(&supervisor->current);
    free(supervisor);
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
