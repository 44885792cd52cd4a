#include <limits.h>
#include <unistd.h>

#include "cli/cli.h"
#include "libsession/control/client.h"
#include "tools/opcontrol/actions.h"
#include "tools/opcontrol/attach_jvm.h"
#include "tools/opcontrol/sibling.h"

#define ACTION(name, letter, value, help)                                                          \
    {                                                                                              \
        name, letter, POPT_ARG_NONE, NULL, value, help, NULL                                       \
    }
#define SETTING(name, letter, setting, help, argument)                                             \
    {                                                                                              \
        name, letter, POPT_ARG_STRING, NULL, FLAG_SETTING + (setting), help, argument              \
    }
#define OLD_FLAG(name, kind)                                                                       \
    {                                                                                              \
        name, 0, (kind) | POPT_ARGFLAG_DOC_HIDDEN, NULL, FLAG_OLD, NULL, NULL                      \
    }

enum {
    /* Actions, in the order in which those of one call are carried out. */
    DO_SETUP = 1,
    DO_STOP,
    DO_DUMP,
    DO_SHUTDOWN,
    DO_SAVE,
    DO_RESET,
    DO_START_DAEMON,
    DO_START,
    DO_ATTACH_JVM,
    DO_STATUS,
    DO_LIST_EVENTS,
    ACTION_COUNT,

    FLAG_FORMAT,
    FLAG_NO_VMLINUX,
    FLAG_SEPARATE,
    FLAG_OLD,
    FLAG_SETTING
};

static const struct poptOption setting_options[] = {
    SETTING("session-dir", 0, OP_SETTING_SESSION_DIR,
            "where the pipe and the profile are (default " OP_DAEMON_SESSION_DIR ")", "DIR"),
    SETTING("event", 'e', OP_SETTING_EVENTS, "what to sample, or default; repeatable",
            "NAME[:COUNT[:MASK[:KERNEL[:USER]]]]"),
    SETTING("frequency", 0, OP_SETTING_FREQUENCY, "samples a second on each CPU", "HZ"),
    SETTING("callgraph", 'c', OP_SETTING_CALLGRAPH, "record call stacks; 0 for none",
            "dwarf|fp|DEPTH"),
    SETTING("image", 'i', OP_SETTING_IMAGES, "only these programs and libraries, or all", "LIST"),
    SETTING("vmlinux", 0, OP_SETTING_VMLINUX, "take the kernel's names from this file", "FILE"),
    ACTION("no-vmlinux", 0, FLAG_NO_VMLINUX, "count the whole kernel as /no-vmlinux"),
    SETTING("kernel-range", 0, OP_SETTING_KERNEL_RANGE, "where the kernel's text lies, in hex",
            "START,END"),
    SETTING("max-size", 0, OP_SETTING_MAX_SIZE, "delete the oldest samples past this size", "SIZE"),
    SETTING("max-age", 0, OP_SETTING_MAX_AGE, "delete samples older than this", "DURATION"),
    SETTING("thin-after", 0, OP_SETTING_THIN_AFTER,
            "merge samples older than this into slices of a minute", "DURATION"),
    SETTING("ipc-group", 0, OP_SETTING_IPC_GROUP, "let this group write to the pipe", "GROUP"),
    SETTING("read-group", 0, OP_SETTING_READ_GROUP, "let this group read the profile", "GROUP"),
    {"separate", 'p', POPT_ARG_STRING, NULL, FLAG_SEPARATE,
     "not needed: process, thread and CPU are always stored", "LIST"},
    POPT_TABLEEND};

static const struct poptOption options[] = {
    ACTION("start", 's', DO_START, "start sampling, and the daemon if need be"),
    ACTION("start-daemon", 0, DO_START_DAEMON, "start the daemon, but no sampling"),
    ACTION("stop", 't', DO_STOP, "stop sampling, and leave the daemon running"),
    ACTION("dump", 'd', DO_DUMP, "wait until all commands and samples so far are on disk"),
    ACTION("reset", 0, DO_RESET, "delete the current profile"),
    {"save", 0, POPT_ARG_STRING, NULL, DO_SAVE,
     "keep the current profile as session:NAME, and begin a new one", "NAME"},
    ACTION("shutdown", 'h', DO_SHUTDOWN, "write everything out and end the daemon"),
    ACTION("status", 0, DO_STATUS, "show the daemon's counters and the saved settings"),
    {"format", 0, POPT_ARG_STRING, NULL, FLAG_FORMAT, "of --status", "text|json"},
    {"attach-jvm", 0, POPT_ARG_STRING, NULL, DO_ATTACH_JVM,
     "make a running JVM name its compiled code", "PID"},
    ACTION("setup", 0, DO_SETUP, "only save the settings"),
    ACTION("list-events", 'l', DO_LIST_EVENTS, "list the events, as ophelp does"),
    SETTING("verbose", 'V', OP_SETTING_VERBOSE, "make the daemon log more; alone, it means all",
            "LIST"),
    {NULL, 0, POPT_ARG_INCLUDE_TABLE, (void *)setting_options, 0,
     "Settings, saved by --setup and by a start (an empty value restores the default):", NULL},
    OLD_FLAG("init", POPT_ARG_NONE),
    OLD_FLAG("deinit", POPT_ARG_NONE),
    OLD_FLAG("buffer-size", POPT_ARG_STRING),
    OLD_FLAG("buffer-watershed", POPT_ARG_STRING),
    OLD_FLAG("cpu-buffer-size", POPT_ARG_STRING),
    OLD_FLAG("xen", POPT_ARG_STRING),
    OLD_FLAG("active-domains", POPT_ARG_STRING),
    POPT_TABLEEND};

struct request {
    bool wanted[ACTION_COUNT];
    char *save_name;
    uint32_t jvm_pid;
    bool json;
    struct op_settings settings, saved;
    bool given[OP_SETTING_COUNT];
};

/* A saved path must mean the same from any directory. */
static void append_path(struct op_settings *settings, enum op_setting setting, const char *path)
{
    char here[PATH_MAX] = "", full[2 * PATH_MAX];
    if (*path != '/' && !getcwd(here, sizeof here))
        op_die("cannot find the current directory: %m; give %s as an absolute path", path);
    snprintf(full, sizeof full, "%s%s%s", here, *here ? "/" : "", path);
    op_settings_append(settings, setting, full);
}

static void take_setting(struct request *request, enum op_setting setting, char *value)
{
    struct op_settings *settings = &request->settings;
    if (strpbrk(value, "\r\n"))
        op_die("a setting cannot hold a line break: '%s'", value);
    if (setting != OP_SETTING_EVENTS || !request->given[setting])
        op_settings_set(settings, setting, NULL);
    request->given[setting] = true;

    if (!*value || (setting == OP_SETTING_EVENTS && !strcasecmp(value, "default")) ||
        (setting == OP_SETTING_IMAGES && !strcmp(value, "all")))
        return;
    if (setting == OP_SETTING_IMAGES) {
        for (char *rest, *one = strtok_r(value, ",", &rest); one; one = strtok_r(NULL, ",", &rest))
            append_path(settings, setting, one);
    } else if (setting == OP_SETTING_SESSION_DIR ||
               (setting == OP_SETTING_VMLINUX && strcmp(value, "none") != 0)) {
        append_path(settings, setting, value);
    } else {
        op_settings_append(settings, setting, value);
    }
}

static void check_separation(char *list)
{
    for (char *rest, *word = strtok_r(list, ",", &rest); word; word = strtok_r(NULL, ",", &rest)) {
        char enclosed[16];
        snprintf(enclosed, sizeof enclosed, ",%s,", word);
        if (!strcasestr(",none,lib,library,kernel,thread,cpu,all,", enclosed))
            op_die("--separate takes none, library, kernel, thread, cpu or all, not '%s'", word);
    }
}

static void take_flag(struct request *request, int flag, char *value)
{
    if (flag < ACTION_COUNT)
        request->wanted[flag] = true;
    if (flag == DO_SAVE) {
        free(request->save_name);
        request->save_name = op_must(strdup(value));
    } else if (flag == DO_ATTACH_JVM) {
        request->jvm_pid = (uint32_t)op_cli_number("--attach-jvm", value, 1, INT_MAX);
    } else if (flag == FLAG_FORMAT) {
        request->json = !strcasecmp(value, "json");
        if (!request->json && strcasecmp(value, "text") != 0)
            op_die("--format takes text or json, not '%s'", value);
    } else if (flag == FLAG_NO_VMLINUX) {
        take_setting(request, OP_SETTING_VMLINUX, (char[]){"none"});
    } else if (flag == FLAG_SEPARATE) {
        check_separation(value);
    } else if (flag >= FLAG_SETTING) {
        take_setting(request, flag - FLAG_SETTING, value);
    }
}

/* These flags may stand alone, but popt would take the next word for their value. */
static const char *add_default_value(const char *word)
{
    if (!strcmp(word, "--callgraph"))
        return "--callgraph=dwarf";
    return !strcmp(word, "--verbose") || !strcmp(word, "-V") ? "--verbose=all" : word;
}

static void parse_flags(int argc, const char **argv, struct request *request)
{
    struct op_cli cli = {.arguments = "[--session-dir DIR] ACTION... [SETTING...]",
                         .summary = "Starts, stops and asks the profiling daemon, and saves or "
                                    "resets its profile.",
                         .example = "  opcontrol --session-dir /tmp/s --start\n"
                                    "  opcontrol --save before\n"
                                    "  opcontrol --status --format=json\n"
                                    "  opcontrol --shutdown\n",
                         .options = options};
    if (argc < 2)
        op_die("nothing to do; give --start, --status or another action (see opcontrol --help)");
    for (int i = 1; i < argc; i++)
        argv[i] = add_default_value(argv[i]);
    op_cli_start(&cli, argc, argv);
    char *value;
    for (int flag; (flag = op_cli_next(&cli, &value)); free(value))
        take_flag(request, flag, value);
    size_t count;
    const char **words = op_cli_words(&cli, &count);
    if (count)
        op_die("unexpected '%s'; actions are flags, as in --start (see opcontrol --help)",
               words[0]);
    if (request->json && !request->wanted[DO_STATUS])
        op_die("only --status has JSON; leave out --format");
    op_cli_end(&cli);
}

static bool any_of(const bool *flags, size_t count)
{
    return memchr(flags, true, count) != NULL;
}

static void start(const struct request *request, const char *session_dir, bool sampling)
{
    if (op_daemon_is_running(session_dir)) {
        if (op_settings_differ(&request->settings, &request->saved))
            op_die("the daemon on %s is already running, and cannot change its settings; run "
                   "opcontrol --shutdown first",
                   session_dir);
        if (sampling)
            op_control_set_sampling(session_dir, true);
        return;
    }
    op_settings_run_daemon(&request->settings, sampling ? NULL : "--paused");
    if (any_of(request->given, OP_SETTING_VERBOSE))
        op_settings_save(&request->settings);
}

/* A bad value must never be saved, so the daemon, which knows its flags, checks them first. */
static void set_up(const struct request *request, const char *session_dir)
{
    op_settings_run_daemon(&request->settings, "--check-flags");
    if (op_settings_save(&request->settings))
        _exit(EXIT_FAILURE);
    if (op_daemon_is_running(session_dir) &&
        op_settings_differ(&request->settings, &request->saved))
        op_notice("the running daemon keeps its old settings until --shutdown and --start");
}

static void carry_out(const struct request *request, int action, const char *session_dir)
{
    struct op_error error;
    switch (action) {
    case DO_SETUP:
        set_up(request, session_dir);
        break;
    case DO_STOP:
        op_control_set_sampling(session_dir, false);
        break;
    case DO_DUMP:
        op_control_dump(session_dir);
        break;
    case DO_SHUTDOWN:
        op_control_shutdown(session_dir);
        break;
    case DO_SAVE:
        op_control_save(session_dir, request->save_name);
        break;
    case DO_RESET:
        op_control_reset(session_dir);
        break;
    case DO_START_DAEMON:
    case DO_START:
        start(request, session_dir, action == DO_START);
        break;
    case DO_ATTACH_JVM:
        if (op_attach_jvm(request->jvm_pid, &error))
            op_die("%s", error.text);
        break;
    case DO_STATUS:
        op_control_status(session_dir, &request->settings, request->json);
        break;
    default:
        op_run_sibling((char *[]){(char[]){"ophelp"}, NULL});
    }
}

int main(int argc, const char **argv)
{
    struct request request = {0};
    op_settings_load(&request.settings);
    op_settings_load(&request.saved);
    parse_flags(argc, argv, &request);
    if (!any_of(request.wanted, ACTION_COUNT))
        request.wanted[DO_SETUP] = any_of(request.given, OP_SETTING_VERBOSE);
    if (request.wanted[DO_START])
        request.wanted[DO_START_DAEMON] = false;

    const char *session_dir = request.settings.values[OP_SETTING_SESSION_DIR];
    for (int action = DO_SETUP; action < ACTION_COUNT; action++) {
        if (request.wanted[action])
            carry_out(&request, action, session_dir ? session_dir : OP_DAEMON_SESSION_DIR);
    }
    op_output_close(stdout);
    op_settings_free(&request.settings);
    op_settings_free(&request.saved);
    free(request.save_name);
    return EXIT_SUCCESS;
}
