#include "tools/opserve/jobs.h"

#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "libutil/clock.h"
#include "libutil/io.h"
#include "libutil/old_libc.h"

#define NARROW_IT "choose a shorter time, or fewer samples"

enum {
    CHANNEL = STDERR_FILENO + 1, /* a worker's descriptors */
    OUTPUT,
    NICENESS = 5, /* the recorder and the server itself come first */
};

#define FAIL(job, code, ...)                                                                       \
    do {                                                                                           \
        (job)->result.status = op_fail(&(job)->result.error, code, __VA_ARGS__);                   \
        (job)->output = -1;                                                                        \
        (job)->done = true;                                                                        \
    } while (0)

static void lower_limit(int resource, uint64_t most)
{
    struct rlimit limit;
    if (getrlimit(resource, &limit))
        _exit(EXIT_FAILURE);
    limit.rlim_cur = limit.rlim_max = OP_MIN(limit.rlim_cur, most);
    if (setrlimit(resource, &limit))
        _exit(EXIT_FAILURE);
}

static void confine(const struct job_limits *limits, pid_t server)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != server ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
        _exit(EXIT_FAILURE);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGXFSZ, SIG_IGN);
    lower_limit(RLIMIT_FSIZE, limits->output);
    lower_limit(RLIMIT_CORE, 0);
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) /* they reserve terabytes */
    lower_limit(RLIMIT_DATA, limits->memory);
#endif
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + NICENESS);
    /* When the machine runs out of memory, the kernel shall end a query before anything else. */
    int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
    if (score >= 0)
        (void)op_write_all(score, "1000", 4);
    op_close(&score);
}

_Noreturn static void run_worker(const struct job_limits *limits, const struct job *job,
                                 int channel, int output, pid_t server)
{
    /* A client's socket would stay open for as long as any worker had it. */
    output = fcntl(output, F_DUPFD, OUTPUT + 1);
    if (dup2(channel, CHANNEL) < 0 || dup2(output, OUTPUT) < 0)
        _exit(EXIT_FAILURE);
    op_close_from(OUTPUT + 1);
    confine(limits, server);

    struct job_result result = {0};
    FILE *stream = fdopen(OUTPUT, "w");
    if (!stream)
        _exit(EXIT_FAILURE);
    char buffer[64 * 1024];
    setvbuf(stream, buffer, _IOFBF, sizeof buffer);
    job->work(job->context, stream, &result);
    bool failed = fflush(stream) || ferror(stream);
    if (failed && (uint64_t)lseek(OUTPUT, 0, SEEK_END) >= limits->output)
        result.status = op_fail(&result.error, -EFBIG,
                                "the answer would have more than %" PRIu64 " MiB; " NARROW_IT,
                                limits->output >> 20);
    else if (failed || result.status == -ENOMEM)
        result.status =
            op_fail(&result.error, -ENOMEM,
                    "the query ran out of memory, of which it may have %" PRIu64 " MiB; " NARROW_IT,
                    limits->memory >> 20);
    _exit(send(CHANNEL, &result, sizeof result, MSG_NOSIGNAL) < 0);
}

static void start(const struct jobs *jobs, struct worker *worker, struct job *job)
{
    int ends[2] = {-1, -1}, output = memfd_create("answer", MFD_CLOEXEC);
    pid_t server = getpid(), pid = -1;
    if (output >= 0 && !socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends))
        pid = fork();
    if (!pid)
        run_worker(&jobs->limits, job, ends[1], output, server);
    op_close(&ends[1]);
    if (pid > 0) {
        *worker = (struct worker){pid, job, ends[0], output, op_now()};
        return;
    }
    const char *cause = strerror(errno);
    FAIL(job, -EBUSY, "cannot start a process for the query: %s; try again later", cause);
    op_close(&ends[0]);
    op_close(&output);
}

/* The place stays taken until the process has ended, which a hung file system can delay. */
static void dismiss(struct worker *worker)
{
    if (worker->pid)
        kill(worker->pid, SIGKILL);
    op_close(&worker->channel);
    op_close(&worker->output);
    worker->job = NULL;
}

static bool receive_result(struct worker *worker)
{
    struct job *job = worker->job;
    struct job_result *result = &job->result;
    ssize_t size = recv(worker->channel, result, sizeof *result, MSG_DONTWAIT);
    if (size != sizeof *result) {
        if (!size) /* The process is ending, and SIGCHLD will tell how. */
            op_close(&worker->channel);
        return false;
    }
    result->error.text[sizeof result->error.text - 1] = '\0';
    result->type[sizeof result->type - 1] = result->notices[sizeof result->notices - 1] = '\0';
    job->done = true;
    job->output = -1;
    if (!result->status) {
        job->output = worker->output;
        worker->output = -1;
    }
    return true;
}

static void check_worker(const struct job_limits *limits, struct worker *worker)
{
    int ending = 0;
    if (waitpid(worker->pid, &ending, WNOHANG))
        worker->pid = 0;
    struct job *job = worker->job;
    if (!job)
        return;
    if (receive_result(worker)) {
        dismiss(worker);
        return;
    }
    if (!worker->pid && WIFSIGNALED(ending) && WTERMSIG(ending) != SIGKILL)
        FAIL(job, -ECHILD, "the query crashed (%s); opreport can repeat it, for a bug report",
             strsignal(WTERMSIG(ending)));
    else if (!worker->pid)
        FAIL(job, -ENOMEM, "the query was ended, most likely for lack of memory; " NARROW_IT);
    else if (op_now() > job->due + limits->time)
        FAIL(job, -ETIMEDOUT, "the query took more than %g seconds; " NARROW_IT,
             (double)limits->time / OP_SECOND);
    if (job->done)
        dismiss(worker);
}

static void remove_waiting(struct jobs *jobs, size_t place)
{
    jobs->waiting.count--;
    memmove(&jobs->waiting.items[place], &jobs->waiting.items[place + 1],
            (jobs->waiting.count - place) * sizeof(struct job *));
}

struct places {
    struct worker *vacant, *newest_slow;
    size_t slow;
    bool one_is_ending;
};

static struct places survey(struct jobs *jobs)
{
    struct places places = {0};
    for (size_t i = 0; i < jobs->limits.running; i++) {
        struct worker *worker = &jobs->workers[i];
        if (!worker->pid) {
            places.vacant = worker;
        } else if (!worker->job) {
            places.one_is_ending = true;
        } else if (worker->job->slow || op_now() > worker->started + jobs->limits.slow_after) {
            places.slow++;
            if (!places.newest_slow || worker->started > places.newest_slow->started)
                places.newest_slow = worker;
        }
    }
    return places;
}

/* Returns false if the job has to go on waiting. */
static bool try_to_start(struct jobs *jobs, struct job *job)
{
    if (op_now() < job->due)
        return false;
    if (op_now() > job->due + jobs->limits.time) {
        FAIL(job, -EBUSY, "other queries have kept the server busy for %g seconds; try again later",
             (double)jobs->limits.time / OP_SECOND);
        return true;
    }
    struct places places = survey(jobs);
    if (places.vacant && (!job->slow || places.slow < jobs->limits.slow)) {
        start(jobs, places.vacant, job);
        return true;
    }
    if (!job->slow && !places.one_is_ending && places.newest_slow &&
        places.slow > jobs->limits.slow &&
        !OP_ARRAY_APPEND(&jobs->waiting, places.newest_slow->job)) {
        places.newest_slow->job->slow = true;
        dismiss(places.newest_slow);
    }
    return false;
}

void jobs_advance(struct jobs *jobs)
{
    for (size_t i = 0; i < jobs->limits.running; i++)
        if (jobs->workers[i].pid)
            check_worker(&jobs->limits, &jobs->workers[i]);
    for (size_t i = 0; i < jobs->waiting.count;)
        if (try_to_start(jobs, jobs->waiting.items[i]))
            remove_waiting(jobs, i);
        else
            i++;
}

void jobs_add(struct jobs *jobs, struct job *job)
{
    if (jobs->waiting.count >= jobs->limits.waiting || OP_ARRAY_APPEND(&jobs->waiting, job))
        FAIL(job, -EBUSY, "%zu requests are waiting already; try again later", jobs->waiting.count);
}

void jobs_cancel(struct jobs *jobs, struct job *job)
{
    for (size_t i = 0; i < jobs->waiting.count; i++)
        if (jobs->waiting.items[i] == job)
            remove_waiting(jobs, i);
    for (size_t i = 0; i < jobs->limits.running; i++)
        if (jobs->workers[i].job == job)
            dismiss(&jobs->workers[i]);
    FAIL(job, -ECANCELED, "the query was cancelled");
}

void jobs_free(struct jobs *jobs)
{
    OP_ARRAY_FREE(&jobs->waiting);
}
