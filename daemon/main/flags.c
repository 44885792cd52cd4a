#include "daemon/main/flags.h"

#include <grp.h>
#include <limits.h>

#include "cli/cli.h"
#include "libimage/unwind/registers.h"
#include "libruntime/inspectors.h"
#include "libsession/control/directory.h"
#include "libutil/text.h"

enum {
    /* The most that --callgraph, --stack-size and --label take. More is refused. */
    DEPTH_LIMIT = 1 << 16,
    STACK_SIZE_LIMIT = 65528, /* the kernel's */
    LABEL_LIMIT = 64,
    /* A --max-size below one disk block is refused, and one below SMALL_MAX_SIZE gets a notice. */
    SMALLEST_MAX_SIZE = 4 << 10,
    SMALL_MAX_SIZE = 256 << 10
};

const struct poptOption op_sampling_options[] = {
    {"events", 'e', POPT_ARG_STRING, NULL, OP_FLAG_EVENTS,
     "what to sample, such as wall or cycles:u,page-faults; see ophelp", "LIST"},
    {"frequency", 0, POPT_ARG_STRING, NULL, OP_FLAG_FREQUENCY,
     "samples a second on each CPU (default 997)", "HZ"},
    {"callgraph", 0, POPT_ARG_STRING, NULL, OP_FLAG_CALLGRAPH,
     "record call stacks; alone, it means dwarf", "dwarf|fp|DEPTH"},
    {NULL, 'g', POPT_ARG_NONE, NULL, OP_FLAG_CALLGRAPH, "the same as --callgraph=dwarf", NULL},
    {"stack-size", 0, POPT_ARG_STRING, NULL, OP_FLAG_STACK_SIZE,
     "how much of the stack each dwarf sample copies", "BYTES"},
    {"pid", 'p', POPT_ARG_STRING, NULL, OP_FLAG_PID,
     "only these processes, with their threads and children", "LIST"},
    {"cgroup", 0, POPT_ARG_STRING, NULL, OP_FLAG_CGROUP, "only this cgroup and those below it",
     "PATH"},
    {"runtimes", 0, POPT_ARG_STRING, NULL, OP_FLAG_RUNTIMES,
     "which to follow: python, java, js, php, ruby or none", "LIST"},
    {"duration", 0, POPT_ARG_STRING, NULL, OP_FLAG_DURATION,
     "stop after this long, such as 30s or 5m", "TIME"},
    {"image", 0, POPT_ARG_STRING, NULL, OP_FLAG_IMAGE, "only these programs and libraries", "LIST"},
    {"include-idle", 0, POPT_ARG_NONE, NULL, OP_FLAG_INCLUDE_IDLE, "also sample idle CPUs", NULL},
    {"vmlinux", 'k', POPT_ARG_STRING, NULL, OP_FLAG_VMLINUX,
     "take the kernel's names from this file, not from kallsyms", "FILE"},
    {"no-vmlinux", 0, POPT_ARG_NONE, NULL, OP_FLAG_NO_VMLINUX,
     "count the whole kernel as /no-vmlinux", NULL},
    {"kernel-range", 'r', POPT_ARG_STRING, NULL, OP_FLAG_KERNEL_RANGE,
     "where the kernel's text lies, in hex", "START,END"},
    POPT_TABLEEND};

const struct poptOption op_storage_options[] = {
    {"label", 0, POPT_ARG_STRING, NULL, OP_FLAG_LABEL, "store a label with the samples; repeatable",
     "KEY=VALUE"},
    {"max-size", 0, POPT_ARG_STRING, NULL, OP_FLAG_MAX_SIZE,
     "delete the oldest samples past this size, 0 for never (the daemon's default is 1G)", "SIZE"},
    {"max-age", 0, POPT_ARG_STRING, NULL, OP_FLAG_MAX_AGE,
     "delete samples older than this, such as 12h or 7d", "DURATION"},
    {"thin-after", 0, POPT_ARG_STRING, NULL, OP_FLAG_THIN_AFTER,
     "merge samples older than this into slices of a minute, such as 1d", "DURATION"},
    {"ipc-group", 0, POPT_ARG_STRING, NULL, OP_FLAG_IPC_GROUP, "let this group write to the pipe",
     "GROUP"},
    {"read-group", 0, POPT_ARG_STRING, NULL, OP_FLAG_READ_GROUP, "let this group read the profile",
     "GROUP"},
    {"reset-mappings", 0, POPT_ARG_NONE, NULL, OP_FLAG_RESET_MAPPINGS,
     "forget the mappings of earlier runs", NULL},
    {"verbose", 'V', POPT_ARG_STRING, NULL, OP_FLAG_VERBOSE,
     "log more: misc (processes), sfile (files), samples (misses), module (ranges), all", "LIST"},
    POPT_TABLEEND};

void op_flags_init(struct op_flags *flags, const char *session_dir)
{
    *flags = (struct op_flags){.session_dir = session_dir,
                               .stack_size = OP_UNWIND_DEFAULT_STACK_COPY,
                               .languages = OP_ALL_LANGUAGES,
                               .ipc_group = OP_NO_GROUP,
                               .read_group = OP_NO_GROUP};
}

void op_flags_free(struct op_flags *flags)
{
    op_buffer_free(&flags->events);
    OP_ARRAY_FREE(&flags->pids);
    OP_ARRAY_FREE(&flags->images);
    OP_ARRAY_FREE(&flags->labels);
    op_intern_free(&flags->strings);
}

const char **op_flags_spell_out(int argc, const char **argv)
{
    const char **copy = op_must(calloc((size_t)argc + 1, sizeof *copy));
    for (int i = 0; i < argc; i++)
        copy[i] = strcmp(argv[i], "--callgraph") ? argv[i] : "--callgraph=dwarf";
    return copy;
}

static const char *keep(struct op_flags *flags, const char *text)
{
    return op_must((void *)op_intern_string(&flags->strings, text));
}

static void add_events(struct op_flags *flags, const char *list)
{
    size_t length = strlen(list);
    while (length && list[length - 1] == ',')
        length--;
    if (length)
        op_buffer_printf(&flags->events, "%s%.*s", flags->events.size ? "," : "", (int)length,
                         list);
    if (flags->events.failed)
        op_die("out of memory");
}

static void set_callgraph(struct op_flags *flags, const char *value)
{
    if (!value || !strcasecmp(value, "dwarf") || !strcasecmp(value, "fp")) {
        flags->callgraph = value && !strcasecmp(value, "fp") ? OP_CALLGRAPH_FP : OP_CALLGRAPH_DWARF;
        return;
    }
    uint64_t depth;
    if (!op_parse_decimal(value, strlen(value), &depth) || depth > DEPTH_LIMIT)
        op_die("--callgraph takes dwarf, fp or a depth up to %d, not '%s'", DEPTH_LIMIT, value);
    flags->max_depth = (uint32_t)depth;
    if (!depth)
        flags->callgraph = OP_CALLGRAPH_NONE;
    else if (flags->callgraph == OP_CALLGRAPH_NONE)
        flags->callgraph = OP_CALLGRAPH_DWARF;
}

static uint32_t stack_size(const char *value)
{
    uint64_t bytes;
    if (!op_parse_size(value, &bytes) || bytes < 8 || bytes > 64 << 10)
        op_die("--stack-size takes a size from 8 bytes to 64K, not '%s'", value);
    return (uint32_t)OP_MIN((bytes + 7) & ~UINT64_C(7), STACK_SIZE_LIMIT);
}

static uint64_t max_size(const char *value)
{
    uint64_t bytes;
    if (!op_parse_size(value, &bytes))
        op_die("--max-size takes a size such as 500M or 2G, or 0 for no limit, not '%s'", value);
    if (bytes && bytes < SMALLEST_MAX_SIZE)
        op_die("--max-size %s is only %u bytes, too few for a profile; give at least 4K, and "
               "usually a size such as 500M",
               value, (unsigned)bytes);
    if (bytes && bytes < SMALL_MAX_SIZE)
        op_notice("--max-size %s may keep only the last few seconds of samples", value);
    return bytes;
}

/* Blanks and line ends separate pids too, so that "$(pidof x)" and "$(pgrep x)" work. */
static void add_pids(struct op_flags *flags, char *list)
{
    char *rest, *word = strtok_r(list, ", \t\r\n", &rest);
    if (!word)
        op_die("--pid is empty; give it process ids, separated by commas");
    for (; word; word = strtok_r(NULL, ", \t\r\n", &rest)) {
        uint32_t pid = (uint32_t)op_cli_number("--pid", word, 1, INT_MAX);
        size_t i = 0;
        while (i < flags->pids.count && flags->pids.items[i] != pid)
            i++;
        if (i == flags->pids.count)
            *(uint32_t *)op_must(OP_ARRAY_PUSH(&flags->pids)) = pid;
    }
}

static void add_images(struct op_flags *flags, char *list)
{
    if (!strcmp(list, "all")) {
        flags->images.count = 0;
        return;
    }
    for (char *rest, *name = strtok_r(list, ",", &rest); name; name = strtok_r(NULL, ",", &rest)) {
        char path[PATH_MAX];
        bool found = realpath(name, path);
        /* Dropping it could leave no filter at all, and the file may yet be installed. */
        if (!found)
            op_notice("--image %s: %m; it will match only a file with exactly this path", name);
        *(const char **)op_must(OP_ARRAY_PUSH(&flags->images)) = keep(flags, found ? path : name);
    }
}

static void set_languages(struct op_flags *flags, const char *list)
{
    struct op_error error;
    if (op_parse_languages(list, &flags->languages, &error))
        op_die("%s", error.text);
}

static void set_vmlinux(struct op_flags *flags, const char *value)
{
    char path[PATH_MAX];
    if (!realpath(value, path))
        op_die("cannot find --vmlinux %s: %m; without the flag, names come from kallsyms", value);
    flags->vmlinux = keep(flags, path);
    flags->no_vmlinux = false;
}

static void set_kernel_range(struct op_flags *flags, const char *value)
{
    size_t length = strcspn(value, ",-");
    const char *end = value + length + (value[length] != '\0');
    if (!op_parse_hex(value, length, &flags->kernel_start) ||
        !op_parse_hex(end, strlen(end), &flags->kernel_end) ||
        flags->kernel_start >= flags->kernel_end)
        op_die("--kernel-range takes START,END in hex, with START below END, not '%s'", value);
}

static void add_label(struct op_flags *flags, char *value)
{
    char *equals = strchr(value, '=');
    if (!equals || equals == value)
        op_die("--label takes KEY=VALUE, not '%s'", value);
    *equals = '\0';
    struct op_label label = {keep(flags, value), keep(flags, equals + 1)};
    for (size_t i = 0; i < flags->labels.count; i++) {
        if (flags->labels.items[i].key == label.key) {
            flags->labels.items[i] = label;
            return;
        }
    }
    if (flags->labels.count == LABEL_LIMIT)
        op_die("there may be at most %d labels; leave some out", LABEL_LIMIT);
    *(struct op_label *)op_must(OP_ARRAY_PUSH(&flags->labels)) = label;
}

static gid_t find_group(const char *flag, const char *name)
{
    const struct group *group = getgrnam(name);
    uint64_t number;
    if (group)
        return group->gr_gid;
    if (!op_parse_decimal(name, strlen(name), &number) || number >= UINT32_MAX)
        op_die("%s: there is no group '%s'; create it with groupadd, or give its number", flag,
               name);
    return (gid_t)number;
}

static unsigned verbosity(char *list)
{
    /* The old daemon's words, then operf's. */
    static const struct {
        const char *word;
        unsigned bits;
    } topics[] = {{"all", ~0u},
                  {"misc", OP_LOG_PROCESSES},
                  {"sfile", OP_LOG_MAPPINGS},
                  {"samples", OP_LOG_MISSES},
                  {"module", OP_LOG_RANGES},
                  {"arcs", 0},
                  {"ext", 0},
                  {"debug", OP_LOG_PROCESSES},
                  {"record", OP_LOG_MAPPINGS},
                  {"convert", OP_LOG_RANGES}};
    unsigned bits = 0;
    for (char *rest, *word = strtok_r(list, ",", &rest); word; word = strtok_r(NULL, ",", &rest)) {
        size_t i = 0;
        while (strcasecmp(word, topics[i].word) != 0) {
            if (++i == OP_COUNT_OF(topics))
                op_die("--verbose takes a list of all, sfile, arcs, samples, module, misc and ext, "
                       "not '%s'",
                       word);
        }
        bits |= topics[i].bits;
    }
    return bits;
}

void op_flags_set(struct op_flags *flags, enum op_flag flag, char *value)
{
    switch (flag) {
    case OP_FLAG_SESSION_DIR:
        flags->session_dir = keep(flags, value);
        break;
    case OP_FLAG_EVENTS:
        add_events(flags, value);
        break;
    case OP_FLAG_FREQUENCY:
        flags->frequency = op_cli_number("--frequency", value, 1, 1000000);
        break;
    case OP_FLAG_CALLGRAPH:
        set_callgraph(flags, value);
        break;
    case OP_FLAG_STACK_SIZE:
        flags->stack_size = stack_size(value);
        break;
    case OP_FLAG_PID:
        add_pids(flags, value);
        break;
    case OP_FLAG_CGROUP:
        if (!*value)
            op_die("--cgroup is empty; give it a path such as system.slice/cron.service");
        flags->cgroup = keep(flags, value);
        break;
    case OP_FLAG_DURATION:
        if (!op_parse_duration(value, &flags->duration) || !flags->duration)
            op_die("--duration takes a time above 0, such as 30s or 5m, not '%s'", value);
        break;
    case OP_FLAG_RUNTIMES:
        set_languages(flags, value);
        break;
    case OP_FLAG_INCLUDE_IDLE:
        flags->include_idle = true;
        break;
    case OP_FLAG_IMAGE:
        add_images(flags, value);
        break;
    case OP_FLAG_VMLINUX:
        set_vmlinux(flags, value);
        break;
    case OP_FLAG_NO_VMLINUX:
        flags->no_vmlinux = true;
        flags->vmlinux = NULL;
        break;
    case OP_FLAG_KERNEL_RANGE:
        set_kernel_range(flags, value);
        break;
    case OP_FLAG_LABEL:
        add_label(flags, value);
        break;
    case OP_FLAG_MAX_SIZE:
        flags->max_size = max_size(value);
        break;
    case OP_FLAG_MAX_AGE:
        if (!op_parse_duration(value, &flags->max_age))
            op_die("--max-age takes a duration such as 90m or 7d, or 0 for no limit, not '%s'",
                   value);
        break;
    case OP_FLAG_THIN_AFTER:
        if (!op_parse_duration(value, &flags->thin_after))
            op_die("--thin-after takes a duration such as 12h or 1d, or 0 for never, not '%s'",
                   value);
        break;
    case OP_FLAG_IPC_GROUP:
        flags->ipc_group = find_group("--ipc-group", value);
        break;
    case OP_FLAG_READ_GROUP:
        flags->read_group = find_group("--read-group", value);
        break;
    case OP_FLAG_RESET_MAPPINGS:
        flags->reset_mappings = true;
        break;
    case OP_FLAG_VERBOSE:
        flags->verbosity |= verbosity(value);
        break;
    default:
        break;
    }
}
