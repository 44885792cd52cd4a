/* One run of count or trace: it finds the probes, attaches, follows the processes and detaches. */
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/signalfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cli/cli.h"
#include "libproc/proc.h"
#include "libutil/clock.h"
#include "libutil/io.h"
#include "tools/opprobe/command.h"
#include "tools/opprobe/events.h"
#include "tools/opprobe/loader.h"
#include "tools/opprobe/request.h"

/* The longest that a record waits: a hit to be printed, or a new library to be attached to. */
#define TICK_MS 10
/* The first ticks last 1 ms, because a program loads most of its libraries as it starts. */
#define FAST_TICKS 100
/* How long we wait for the kernel to detach. A process that runs on is slowed until then. */
#define DETACH_WAIT_COMMAND (250 * OP_MILLISECOND)
#define DETACH_WAIT_PROCESS (3 * OP_SECOND)

struct session {
    struct request *request;
    struct view *view;
    struct catalog catalog;
    struct events *events;
    size_t sites_attached;
    bool incomplete; /* a site that came later could not be attached to */

    char *program;
    struct command command;
    struct op_private_cgroup cgroup;
    struct op_table traced; /* the traced processes; one stays until its number is used again */
    bool records_were_lost;

    sigset_t original_mask;
    int signal_fd, process_fd, loader_fd;
};

static bool is_traced(const struct session *session, uint32_t pid)
{
    return op_table_get(&session->traced, pid, 0);
}

static void add_traced(struct session *session, uint32_t pid)
{
    if (op_table_put(&session->traced, pid, 0, 1))
        op_die("out of memory");
}

/* Finds the children that are older than the events, and those whose fork record was lost. */
static void find_descendants(struct session *session)
{
    struct op_id_list pids = {0};
    size_t position = 0;
    for (const struct op_table_entry *entry; (entry = op_table_next(&session->traced, &position));)
        *(uint32_t *)op_must(OP_ARRAY_PUSH(&pids)) = (uint32_t)entry->a;
    op_proc_add_descendants(session->catalog.root, &pids);
    for (size_t i = 0; i < pids.count; i++) {
        add_traced(session, pids.items[i]);
        catalog_add_process(&session->catalog, pids.items[i], NULL);
    }
    OP_ARRAY_FREE(&pids);
}

static int attach_new_sites(struct session *session, struct op_error *error)
{
    int status = 0;
    while (!status && session->sites_attached < session->catalog.sites.count) {
        struct site *const *next = &session->catalog.sites.items[session->sites_attached];
        size_t count = events_attach_together(
            session->events, next, session->catalog.sites.count - session->sites_attached);
        if (!count)
            status = events_attach(session->events, *next, error);
        session->sites_attached += OP_MAX(count, 1);
    }
    return status;
}

/* While the program runs, a site that fails is no reason to give up on the others. */
static void attach_later_sites(struct session *session)
{
    struct op_error error;
    if (session->sites_attached < session->catalog.sites.count && session->loader_fd < 0)
        op_log(session->request->warnings,
               "attaching to %s, which was loaded later: its first hits may be missing; "
               "name it as FILE:PROVIDER:NAME to have them all",
               session->catalog.sites.items[session->sites_attached]->file->path);
    while (attach_new_sites(session, &error)) {
        op_log(session->request->warnings, "%s", error.text);
        session->incomplete = true;
    }
}

static void handle_record(void *context, const struct site *site, const struct op_record *record)
{
    struct session *session = context;
    bool in_cgroup = events_in_cgroup(session->events);
    if (site) {
        if (!in_cgroup && !is_traced(session, record->pid))
            return;
        site->probe->hits++;
        if (session->view->hit)
            session->view->hit(session->view, site, record);
    } else if (record->type == OP_RECORD_FORK && record->pid != record->fork.parent_pid) {
        if (in_cgroup || is_traced(session, record->fork.parent_pid))
            add_traced(session, record->pid);
        else if (record->pid != session->request->pid)
            op_table_remove(&session->traced, record->pid, 0);
    } else if (record->type == OP_RECORD_MMAP && is_traced(session, record->pid)) {
        catalog_add_mapping(&session->catalog, record->pid, &record->mmap);
    } else if (record->type == OP_RECORD_LOST) {
        session->records_were_lost = true;
    }
}

static void drain(void *context)
{
    struct session *session = context;
    uint64_t time = events_drain(session->events, handle_record, session);
    if (session->records_were_lost)
        find_descendants(session);
    session->records_were_lost = false;
    if (session->view->progress)
        session->view->progress(session->view, time);
}

/*
 * A BPF program follows the forks of the processes that it has been given. A child that was born
 * before it had the parent shows up in a fork record, so we go on until no process is new to it.
 */
static void hand_over_traced(struct session *session)
{
    do
        drain(session);
    while (events_add_processes(session->events, &session->traced));
}

/* A loader has mapped its files by the time it calls, so their records are in the rings. */
static void serve_loader(struct session *session)
{
    uint32_t pid;
    int waiting = loader_accept(session->loader_fd, &pid);
    if (waiting < 0)
        return;
    drain(session);
    if (is_traced(session, pid))
        catalog_add_process(&session->catalog, pid, NULL);
    attach_later_sites(session);
    close(waiting);
}

static int fail_unknown(const struct session *session, const struct selector *selector,
                        struct op_error *error)
{
    char where[256];
    if (selector->pattern.file && !selector->met_file)
        return op_fail(error, -ENOENT, "no program or library called %s was loaded; give its path",
                       selector->pattern.file);
    if (selector->pattern.file)
        snprintf(where, sizeof where, "%s", selector->pattern.file);
    else if (session->request->pid)
        snprintf(where, sizeof where, "process %u", session->request->pid);
    else
        snprintf(where, sizeof where, "%s or what it loads", session->request->command[0]);
    return op_sdt_fail_unknown(&selector->pattern, where, error);
}

/* Fails for a pattern that has matched nothing, unless a file that `may_come_later` is meant. */
static int check_patterns(const struct session *session, bool may_come_later,
                          struct op_error *error)
{
    for (size_t i = 0; i < session->catalog.selectors.count; i++) {
        const struct selector *selector = &session->catalog.selectors.items[i];
        if (selector->matched)
            continue;
        if (!may_come_later || (selector->pattern.file && selector->met_file) ||
            op_sdt_looks_mistyped(&selector->pattern))
            return fail_unknown(session, selector, error);
    }
    return 0;
}

static bool has_glob(const char *text)
{
    return strpbrk(text, "*?[");
}

/* The command's environment is changed to hear from its loader only if this holds. */
static bool expects_more_files(const struct session *session)
{
    for (size_t i = 0; i < session->catalog.selectors.count; i++) {
        const struct selector *selector = &session->catalog.selectors.items[i];
        const struct op_sdt_pattern *pattern = &selector->pattern;
        if (!selector->matched ||
            (pattern->file ? has_glob(pattern->file)
                           : has_glob(pattern->provider) || has_glob(pattern->name)))
            return true;
    }
    return false;
}

static int open_events(struct session *session, struct op_error *error)
{
    struct events_options options = {
        .root = session->catalog.root,
        .cgroup_fd = session->cgroup.fd,
        .wants_records = session->view->hit != NULL,
        .may_use_bpf = !session->request->no_bpf,
        .values = &session->request->values,
        .ring_size = session->request->ring_size,
    };
    op_raise_descriptor_limit();
    return events_open(&options, &session->events, error);
}

static bool reads_late(const struct session *session)
{
    for (size_t i = 0; i < session->catalog.sites.count; i++)
        if (plan_capture(session->catalog.sites.items[i], &session->request->values).reads_late)
            return true;
    return session->request->values.strings;
}

static int start_command(struct session *session, struct op_error *error)
{
    const struct request *request = session->request;
    struct command *command = &session->command;
    int status = op_find_program(request->command[0], &session->program, error);
    if (status) {
        command->status = op_cannot_run_status(status);
        return status;
    }
    struct startup startup = loader_add_startup_files(&session->catalog, session->program);
    status = catalog_open_pattern_files(&session->catalog, true, error);
    if (!status)
        status = check_patterns(session, true, error);
    if (status)
        return status;
    session->request->output = op_output_open(request->output_path);
    if (expects_more_files(session) && !startup.foreign) {
        session->loader_fd = loader_listen(&startup, error);
        if (session->loader_fd < 0)
            return session->loader_fd;
    }

    if (!request->no_cgroup)
        op_private_cgroup_create(&session->cgroup, "opprobe.");
    command->child = (struct op_child){.path = session->program,
                                       .arguments = request->command,
                                       .signal_mask = &session->original_mask,
                                       .cgroup = &session->cgroup};
    status = op_child_fork(&command->child, error);
    if (status)
        return status;
    add_traced(session, (uint32_t)command->child.pid);
    status = open_events(session, error);
    if (status)
        return status;
    hand_over_traced(session);
    status = attach_new_sites(session, error);
    if (!status)
        status = command_release(command, reads_late(session), error);
    return status;
}

static int start_on_process(struct session *session, struct op_error *error)
{
    uint32_t pid = session->request->pid;
    int status = catalog_add_process(&session->catalog, pid, error);
    if (status)
        return status;
    session->process_fd = (int)syscall(SYS_pidfd_open, pid, 0);
    if (session->process_fd < 0 && (errno == EINVAL || errno == ENOENT))
        return op_fail(error, -errno, "%u is a thread; give the id of its process", pid);
    add_traced(session, pid);
    status = open_events(session, error);
    if (status)
        return status;
    find_descendants(session);
    hand_over_traced(session);
    status = catalog_open_pattern_files(&session->catalog, false, error);
    if (!status)
        status = check_patterns(session, false, error);
    if (!status)
        status = attach_new_sites(session, error);
    if (status)
        return status;
    session->request->output = op_output_open(session->request->output_path);
    op_notice("attached to %zu site%s in process %u; Ctrl-C stops", session->sites_attached,
              session->sites_attached == 1 ? "" : "s", pid);
    return 0;
}

/* Returns true if it is time to stop. */
static bool handle_signals(struct session *session)
{
    struct signalfd_siginfo signal;
    bool stop = false;
    while (read(session->signal_fd, &signal, sizeof signal) == sizeof signal) {
        if (signal.ssi_signo == SIGCHLD)
            stop |= session->request->command && command_reap(&session->command, drain, session);
        else if (!session->command.child.pid)
            stop = true;
        else if (signal.ssi_code != SI_KERNEL) /* a signal from the terminal has reached it too */
            kill(session->command.child.pid, (int)signal.ssi_signo);
    }
    return stop;
}

static void follow(struct session *session)
{
    const struct request *request = session->request;
    uint64_t deadline = request->duration ? op_now() + request->duration : UINT64_MAX;
    bool stop = false;
    for (uint64_t tick = 0; !stop; tick++) {
        struct pollfd ready[] = {
            {.fd = session->signal_fd, .events = POLLIN},
            {.fd = session->process_fd, .events = POLLIN},
            {.fd = session->loader_fd, .events = POLLIN},
            {.fd = events_fd(session->events), .events = POLLIN},
        };
        poll(ready, OP_COUNT_OF(ready), tick < FAST_TICKS ? 1 : TICK_MS);
        drain(session);
        attach_later_sites(session);
        if (ready[2].revents)
            serve_loader(session);
        stop = (ready[0].revents && handle_signals(session)) || ready[1].revents ||
               op_now() >= deadline || (request->pid && session->view->write_error);
        if (request->pid && session->process_fd < 0) /* a kernel without pidfd_open() */
            stop |= kill((pid_t)request->pid, 0) && errno == ESRCH;
    }
}

static int finish(struct session *session, struct op_error *error)
{
    int status = events_stop(session->events, error);
    if (status)
        return status;
    drain(session);
    /* These files were loaded and unloaded between two drains. */
    for (size_t i = session->sites_attached; i < session->catalog.sites.count; i++) {
        const struct probe_file *file = session->catalog.sites.items[i]->file;
        if (i == session->sites_attached || file != session->catalog.sites.items[i - 1]->file)
            op_notice("%s was loaded too briefly to attach to, so its hits are missing; "
                      "name it as FILE:PROVIDER:NAME to have them all",
                      file->path);
    }
    uint64_t lost = events_read_counts(session->events);
    if (session->catalog.sites.count)
        session->view->finish(session->view, &session->catalog, lost);
    if (fflush(session->request->output))
        session->view->write_error = errno;
    if (lost)
        op_notice("%" PRIu64 " hits were lost because a buffer was full; raise --buffer-size",
                  lost);
    return check_patterns(session, false, error);
}

static int catch_signals(struct session *session, struct op_error *error)
{
    static const int caught[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE, SIGCHLD};
    sigset_t mask;
    sigemptyset(&mask);
    for (size_t i = 0; i < OP_COUNT_OF(caught); i++)
        sigaddset(&mask, caught[i]);
    signal(SIGCHLD, SIG_DFL); /* were it ignored, there would be no status to pass on */
    sigprocmask(SIG_BLOCK, &mask, &session->original_mask);
    session->signal_fd = signalfd(-1, &mask, SFD_CLOEXEC | SFD_NONBLOCK);
    return session->signal_fd < 0 ? op_fail(error, -errno, "cannot wait for signals: %m") : 0;
}

static void clean_up(struct session *session)
{
    command_abandon(&session->command);
    op_close(&session->loader_fd);
    op_close(&session->process_fd);
    op_close(&session->signal_fd);
    op_private_cgroup_remove(&session->cgroup);
    bool outlives_us = session->request->pid;
    if (!events_close(session->events, outlives_us ? DETACH_WAIT_PROCESS : DETACH_WAIT_COMMAND) &&
        outlives_us)
        op_notice("the kernel detaches from so many sites slowly; that goes on in the background");
    catalog_free(&session->catalog);
    op_table_free(&session->traced);
    free(session->program);
}

int run_session(struct request *request, struct view *view)
{
    struct session session = {
        .request = request,
        .view = view,
        .catalog = catalog_create(request->warnings),
        .cgroup = {.fd = -1, .parent_fd = -1},
        .process_fd = -1,
        .loader_fd = -1,
    };
    struct op_error error;
    int status = catch_signals(&session, &error);
    for (size_t i = 0; !status && i < request->word_count; i++)
        status = catalog_add_pattern(&session.catalog, request->words[i], &error);
    if (!status)
        status =
            request->pid ? start_on_process(&session, &error) : start_command(&session, &error);
    if (!status) {
        follow(&session);
        status = finish(&session, &error);
    }
    if (status)
        op_notice("%s", error.text);
    clean_up(&session);
    return session.command.status ? session.command.status : status || session.incomplete;
}
