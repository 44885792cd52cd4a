#include <inttypes.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"
#include "daemon/feeds/jit/follower.h"
#include "daemon/feeds/jit/launch.h"
#include "daemon/main/recorder.h"
#include "libkernel/perf/heap_events.h"
#include "libproc/launch.h"
#include "libsession/format/heap.h"
#include "libsession/format/shortfall.h"
#include "libutil/clock.h"
#include "libutil/private_file.h"

/* A command that outlasts the signal that ended its recording by this long is sent SIGTERM. */
#define INTERRUPT_TIMEOUT (2 * OP_SECOND)

#define OLD_FLAG(name, letter)                                                                     \
    {                                                                                              \
        name, letter, POPT_ARG_NONE | POPT_ARGFLAG_DOC_HIDDEN, NULL, OP_FLAG_IGNORED, NULL, NULL   \
    }

enum {
    FLAG_SYSTEM_WIDE = OP_FLAG_FIRST_OWN,
    FLAG_APPEND,
    FLAG_JIT,
    FLAG_HEAP,
    FLAG_USAGE
};

static const struct poptOption options[] = {
    {"session-dir", 'd', POPT_ARG_STRING, NULL, OP_FLAG_SESSION_DIR,
     "where the profile goes (default ./" OP_OPERF_SESSION_DIR ")", "DIR"},
    {"system-wide", 's', POPT_ARG_NONE, NULL, FLAG_SYSTEM_WIDE,
     "profile everything, until Ctrl-C or the end of COMMAND", NULL},
    {"append", 'a', POPT_ARG_NONE, NULL, FLAG_APPEND,
     "add to the current profile, which otherwise becomes session:previous", NULL},
    {"jit", 0, POPT_ARG_NONE, NULL, FLAG_JIT,
     "make the command's runtimes (Node, Java, Python, PyPy) name their generated code", NULL},
    {"heap", 0, POPT_ARG_NONE, NULL, FLAG_HEAP,
     "sample the command's allocations, for opreport's event:heap and event:alloc", NULL},
    {NULL, 0, POPT_ARG_INCLUDE_TABLE, (void *)op_sampling_options, 0, "What to sample:", NULL},
    {NULL, 0, POPT_ARG_INCLUDE_TABLE, (void *)op_storage_options, 0, "The session:", NULL},
    {NULL, 'u', POPT_ARG_NONE | POPT_ARGFLAG_DOC_HIDDEN, NULL, FLAG_USAGE, NULL, NULL},
    /* Thread and CPU are always stored, and there is nothing to convert. */
    OLD_FLAG("separate-thread", 't'),
    OLD_FLAG("separate-cpu", 'c'),
    OLD_FLAG("lazy-conversion", 'l'),
    POPT_TABLEEND};

struct request {
    struct op_flags flags;
    bool system_wide, append, jit, heap;
    const char **command; /* or NULL */
};

/* If this is false, a command only decides how long the recording lasts. */
static bool profiles_command(const struct request *request)
{
    return !request->flags.pids.count && !request->system_wide && !request->flags.cgroup;
}

static void check_target(const struct request *request)
{
    const struct op_flags *flags = &request->flags;
    if (!request->command && profiles_command(request))
        op_die(
            "nothing to profile; give a command, -p PID, --cgroup PATH or -s (see operf --help)");
    if (flags->pids.count && (request->system_wide || flags->cgroup))
        op_die("-p, and -s or --cgroup, exclude each other; choose one");
    if (request->jit && (!request->command || flags->pids.count))
        op_die("--jit needs a command to profile, whose environment it sets; for a running JVM "
               "there is opcontrol --attach-jvm");
    if (request->heap && (!request->command || flags->pids.count))
        op_die("--heap needs a command to profile, into which it preloads " OP_HEAP_LIBRARY
               "; for a running process that has this library there is --events heap");
}

static void parse_flags(int argc, const char **argv, struct request *request)
{
    struct op_cli cli = {
        .arguments = "[FLAG...] (COMMAND... | -p PID [COMMAND...] | -s [COMMAND...])",
        .summary = "Profiles a command, running processes or the whole system. After -p or -s,\n"
                   "a command only sets how long to record.",
        .example = "  operf -g ./server --port 8080\n"
                   "  operf -p 4321 sleep 3\n"
                   "  opreport -l\n",
        .options = options,
        .runs_command = true};
    const char **arguments = op_flags_spell_out(argc, argv);
    op_cli_start(&cli, argc, arguments);
    char *value;
    for (int flag; (flag = op_cli_next(&cli, &value)); free(value)) {
        if (flag == FLAG_SYSTEM_WIDE) {
            request->system_wide = true;
        } else if (flag == FLAG_APPEND) {
            request->append = true;
        } else if (flag == FLAG_JIT) {
            request->jit = true;
        } else if (flag == FLAG_HEAP) {
            request->heap = true;
            op_flags_set(&request->flags, OP_FLAG_EVENTS, (char[]){"heap"});
        } else if (flag == FLAG_USAGE) {
            poptPrintUsage(cli.context, stdout, 0);
            exit(EXIT_SUCCESS);
        } else {
            op_flags_set(&request->flags, flag, value);
        }
    }
    /* The command is taken from argv, because op_flags_spell_out() may have changed its words. */
    size_t count;
    op_cli_words(&cli, &count);
    request->command = count ? argv + argc - count : NULL;
    op_cli_end(&cli);
    free(arguments);
    check_target(request);
}

/* A COUNT wins over --frequency, and neither has any effect on a probe. */
static const char *advice_for_rate(const struct op_recorder_outcome *outcome, bool fewer)
{
    if (outcome->has_every_switch && fewer)
        return "use BPF, or shrink them with --callgraph=fp or a smaller --stack-size";
    if (outcome->has_every_hit && fewer)
        return "keep one hit in 101 by ending the event's name with :101";
    if (outcome->has_heap && fewer)
        return OP_HEAP_LOSS_ADVICE;
    if (outcome->has_heap && !outcome->has_frequency && !outcome->has_count)
        return "check that the program is linked dynamically, and has " OP_HEAP_LIBRARY
               " preloaded, as --heap does";
    if (outcome->has_frequency && outcome->has_count)
        return fewer ? "lower --frequency and raise each event's COUNT"
                     : "raise --frequency and lower each event's COUNT";
    if (outcome->has_frequency)
        return fewer ? "lower --frequency" : "raise --frequency";
    if (outcome->has_count)
        return fewer ? "raise the event's COUNT" : "lower the event's COUNT";
    if (outcome->has_every_hit)
        return "use -s if the event may happen in another process, or in an interrupt";
    return fewer ? "choose a probe that is hit less often"
                 : "check with \"opprobe count\" that the probe is hit";
}

static void report_outcome(const struct op_flags *flags, const struct op_recorder_outcome *outcome)
{
    uint64_t no_room = outcome->counters[OP_COUNTER_LOST_RING];
    uint64_t lost = op_samples_lost(outcome->counters);
    if (no_room)
        op_notice("%" PRIu64 " samples were lost because they came too fast; %s", no_room,
                  advice_for_rate(outcome, true));
    if (lost > no_room)
        op_notice("%" PRIu64
                  " samples were lost for lack of memory or disk space; see %s/%s/operf.log",
                  lost - no_room, flags->session_dir, OP_SAMPLES_NAME);
    if (!lost && !outcome->samples && outcome->counters[OP_COUNTER_FILTERED] && flags->images.count)
        op_notice("no samples were in the files that --image names; check them, or leave it out");
    else if (!lost && !outcome->samples)
        op_notice("no samples were taken; run it for longer, or %s",
                  advice_for_rate(outcome, false));
    char shortfall[OP_SHORTFALL_SIZE];
    if (op_describe_multiplexing("each hardware event", outcome->counters[OP_COUNTER_TIME_ENABLED],
                                 outcome->counters[OP_COUNTER_TIME_RUNNING], shortfall))
        op_notice("%s", shortfall);
    if (op_describe_missed_cpu_time(outcome->counters, shortfall))
        op_notice("%s", shortfall);
    fputs("\nProfiling done.\n", stderr);
}

static void prepare_runtimes(struct op_jit_launch *launch)
{
    struct op_log *notices = op_must(op_log_create(op_notice_sink, NULL));
    if (!op_jit_launch_prepare(launch, notices)) {
        op_jit_launch_finish(launch);
        op_die("out of memory");
    }
    op_log_destroy(notices);
}

/* The library must come before any allocator that the user preloads. */
static void preload_heap_library(void)
{
#ifndef __x86_64__
    op_die("--heap works only on x86-64");
#endif
    struct op_error error;
    if (op_preload_private_file(OP_HEAP_LIBRARY, true, &error))
        op_die("%s", error.text);
}

static bool ends_soon(const struct op_child *child)
{
    for (uint64_t deadline = op_now() + INTERRUPT_TIMEOUT; op_now() < deadline; usleep(2000)) {
        siginfo_t info = {0};
        if (waitid(P_PID, (id_t)child->pid, &info, WEXITED | WNOHANG | WNOWAIT) || info.si_pid)
            return true;
    }
    return false;
}

/* Passes on the signal that ended the recording, and sends SIGTERM if the command outlasts it. */
static void interrupt_command(const struct op_child *child, int signal, bool has_had_it)
{
    if (!has_had_it)
        kill(child->pid, signal);
    if (ends_soon(child))
        return;
    /* The profile is safe by now, so one more signal may simply end us. */
    sigset_t ending;
    sigemptyset(&ending);
    sigaddset(&ending, SIGINT);
    sigaddset(&ending, SIGTERM);
    op_notice("the command is still running; sent it SIGTERM, and waiting for it");
    kill(child->pid, SIGTERM);
    sigprocmask(SIG_UNBLOCK, &ending, NULL);
}

/* Returns the command's exit status as a shell would. */
static int wait_for_command(struct op_child *child)
{
    int status;
    struct op_error error;
    if (TEMP_FAILURE_RETRY(waitpid(child->pid, &status, 0)) < 0)
        op_die("cannot wait for the command: %m");
    if (op_child_await_exec(child, &error))
        op_notice("%s", error.text);
    return op_exit_status(status);
}

/* Returns the exit status. `child` may be NULL, and with `only_times` it is not profiled. */
static int profile(const struct request *request, struct op_child *child, bool only_times)
{
    struct op_recorder_options run = {.program = "operf",
                                      .flags = &request->flags,
                                      .from_exec = child && !only_times,
                                      .keeps_ended_heaps = request->heap || (child && !only_times),
                                      .ends_with = only_times ? child->pid : 0,
                                      .keep_current = request->append,
                                      .hangup_ends_run = true};
    struct op_recorder recorder;
    struct op_error error;
    if (op_recorder_start(&recorder, &run, &error)) {
        op_notice("%s", error.text);
        return EXIT_FAILURE;
    }
    op_notice("Profiler started");
    if (child && request->jit)
        op_jit_follower_delete_files_of(recorder.follower, (uint32_t)child->pid);
    if (child)
        op_child_release(child);
    else if (!request->flags.duration)
        op_notice("Press Ctrl-C to stop profiling");

    struct op_recorder_outcome outcome;
    int failure = op_recorder_run(&recorder, &outcome, &error);
    if (failure)
        op_notice("%s", error.text);
    if (child && outcome.signal)
        interrupt_command(child, outcome.signal, outcome.from_terminal);
    else if (child && outcome.timed_out)
        interrupt_command(child, SIGTERM, false);
    else if (only_times && !ends_soon(child))
        op_notice("the recording has ended; waiting for %s", request->command[0]);
    int status = child ? wait_for_command(child) : EXIT_SUCCESS;
    if (outcome.timed_out && !outcome.signal && status == 128 + SIGTERM)
        status = EXIT_SUCCESS; /* the command ended as --duration asked */
    if (!failure)
        report_outcome(&request->flags, &outcome);
    return failure && !status ? EXIT_FAILURE : status;
}

static int profile_command(struct request *request)
{
    char *path;
    struct op_error error;
    int failure = op_find_program(request->command[0], &path, &error);
    if (failure) {
        op_notice("%s", error.text);
        return op_cannot_run_status(failure);
    }
    struct op_jit_launch launch = {""};
    if (request->jit)
        prepare_runtimes(&launch);
    if (request->heap)
        preload_heap_library();
    struct op_child child = {.path = path, .arguments = request->command};
    if (op_child_fork(&child, &error))
        op_die("%s", error.text);
    bool only_times = !profiles_command(request);
    if (!only_times)
        *(uint32_t *)op_must(OP_ARRAY_PUSH(&request->flags.pids)) = (uint32_t)child.pid;
    int status = profile(request, &child, only_times);
    op_jit_launch_finish(&launch);
    free(path);
    return status;
}

int main(int argc, const char **argv)
{
    struct request request = {0};
    op_flags_init(&request.flags, OP_OPERF_SESSION_DIR);
    parse_flags(argc, argv, &request);
    int status = request.command ? profile_command(&request) : profile(&request, NULL, false);
    op_flags_free(&request.flags);
    return status;
}
