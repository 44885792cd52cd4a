#include <fcntl.h>
#include <unistd.h>

#include "cli/cli.h"
#include "daemon/main/detach.h"
#include "daemon/main/recorder.h"

/* Without --max-size, the oldest segments are deleted past this, so that the disk cannot fill. */
#define DEFAULT_MAX_SIZE (UINT64_C(1) << 30)
#define OLD_FLAG(name, letter, value)                                                              \
    {                                                                                              \
        name, letter, POPT_ARG_STRING | POPT_ARGFLAG_DOC_HIDDEN, NULL, value, NULL, NULL           \
    }

enum {
    FLAG_FOREGROUND = OP_FLAG_FIRST_OWN,
    FLAG_PAUSED,
    FLAG_CHECK,
    FLAG_SEPARATE
};

static const struct poptOption options[] = {
    {"session-dir", 0, POPT_ARG_STRING, NULL, OP_FLAG_SESSION_DIR,
     "where the pipe and the profile are (default " OP_DAEMON_SESSION_DIR ")", "DIR"},
    {"foreground", 0, POPT_ARG_NONE, NULL, FLAG_FOREGROUND, "do not detach, and log to stderr too",
     NULL},
    {"paused", 0, POPT_ARG_NONE, NULL, FLAG_PAUSED, "take no samples until opcontrol --start",
     NULL},
    {"check-flags", 0, POPT_ARG_NONE, NULL, FLAG_CHECK, "only check the form of the flags", NULL},
    {NULL, 0, POPT_ARG_INCLUDE_TABLE, (void *)op_sampling_options, 0, "What to sample:", NULL},
    {NULL, 0, POPT_ARG_INCLUDE_TABLE, (void *)op_storage_options, 0, "The session:", NULL},
    /* Process, thread and CPU are always stored. */
    OLD_FLAG("separate-lib", 0, FLAG_SEPARATE),
    OLD_FLAG("separate-kernel", 0, FLAG_SEPARATE),
    OLD_FLAG("separate-thread", 0, FLAG_SEPARATE),
    OLD_FLAG("separate-cpu", 0, FLAG_SEPARATE),
    OLD_FLAG("xen-image", 0, OP_FLAG_IGNORED),
    OLD_FLAG("xen-range", 0, OP_FLAG_IGNORED),
    OLD_FLAG("ext-feature", 'x', OP_FLAG_IGNORED),
    POPT_TABLEEND};

/* Returns false if the flags were only to be checked. */
static bool parse_flags(int argc, const char **argv, struct op_flags *flags,
                        struct op_recorder_options *run)
{
    struct op_cli cli = {
        .arguments = "[FLAG...]",
        .summary = "Profiles the whole system in the background, and names generated code as it is "
                   "told over a pipe.",
        .example =
            "  oprofiled --session-dir /tmp/s\n"
            "  echo \"add_mapping jit 0x7f0000001000 0x7f0000002000\" > /tmp/s/oprofiled.ipc\n"
            "  opreport --session-dir /tmp/s -l\n"
            "  opcontrol --session-dir /tmp/s --shutdown\n",
        .options = options};
    const char **arguments = op_flags_spell_out(argc, argv);
    op_cli_start(&cli, argc, arguments);
    bool only_check = false;
    char *value;
    for (int flag; (flag = op_cli_next(&cli, &value)); free(value)) {
        if (flag == FLAG_FOREGROUND)
            run->keep_echoing = true;
        else if (flag == FLAG_PAUSED)
            run->paused = true;
        else if (flag == FLAG_CHECK)
            only_check = true;
        else if (flag == FLAG_SEPARATE)
            op_cli_number("each --separate flag", value, 0, 1);
        else
            op_flags_set(flags, flag, value);
    }
    size_t count;
    const char **words = op_cli_words(&cli, &count);
    if (count)
        op_die(
            "unexpected '%s': write --callgraph's value after =, and profile a command with operf",
            words[0]);
    if (flags->pids.count && flags->cgroup)
        op_die("--pid and --cgroup exclude each other; choose one");
    op_cli_end(&cli);
    free(arguments);
    return !only_check;
}

/* Opens /dev/null on any closed standard descriptor, so that no later file becomes stderr. */
static void fill_standard_descriptors(void)
{
    int fd;
    while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
        continue;
    close(fd);
}

static void serve(const struct op_recorder_options *run)
{
    bool detached = !run->keep_echoing;
    fill_standard_descriptors();
    if (detached)
        op_detach();
    struct op_recorder recorder;
    struct op_error error;
    if (op_recorder_start(&recorder, run, &error))
        op_die("%s", error.text);
    op_notify_ready();
    if (detached) {
        if (fchdir(recorder.dir.fd))
            op_notice("cannot enter %s: %m", recorder.dir.path);
        op_detach_finish();
    }

    struct op_recorder_outcome outcome;
    if (op_recorder_run(&recorder, &outcome, &error))
        op_die("%s", error.text);
}

int main(int argc, const char **argv)
{
    struct op_flags flags;
    op_flags_init(&flags, OP_DAEMON_SESSION_DIR);
    flags.max_size = DEFAULT_MAX_SIZE;
    struct op_recorder_options run = {
        .program = "oprofiled", .flags = &flags, .keep_current = true};
    if (parse_flags(argc, argv, &flags, &run))
        serve(&run);
    op_flags_free(&flags);
    return EXIT_SUCCESS;
}
