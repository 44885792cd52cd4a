/* opprobe's command line. */
#include <strings.h>

#include "cli/cli.h"
#include "libutil/text.h"
#include "tools/opprobe/request.h"

#define LARGEST_BUFFER (UINT64_C(1) << 30)

enum verb {
    LIST = 1,
    COUNT = 2,
    TRACE = 4,
};

/* A flag's value has the verbs that take it in its low bits. */
#define FLAG(number, verbs) ((number) << 3 | (verbs))
enum flag {
    FLAG_PID = FLAG(1, LIST | COUNT | TRACE),
    FLAG_FORMAT = FLAG(2, LIST | COUNT | TRACE),
    FLAG_OUTPUT = FLAG(3, LIST | COUNT | TRACE),
    FLAG_SITES = FLAG(4, LIST),
    FLAG_HISTOGRAM = FLAG(5, COUNT),
    FLAG_LATENCY = FLAG(6, COUNT),
    FLAG_KEY = FLAG(7, COUNT),
    FLAG_STRING = FLAG(8, TRACE),
    FLAG_DURATION = FLAG(9, COUNT | TRACE),
    FLAG_BUFFER_SIZE = FLAG(10, COUNT | TRACE),
    FLAG_NO_CGROUP = FLAG(11, COUNT | TRACE),
    FLAG_NO_BPF = FLAG(12, COUNT),
};

static const struct poptOption options[] = {
    {"pid", 'p', POPT_ARG_STRING, NULL, FLAG_PID, "a running process, with its children", "PID"},
    {"format", 0, POPT_ARG_STRING, NULL, FLAG_FORMAT, "text (the default) or json", "FORMAT"},
    {"output", 'o', POPT_ARG_STRING, NULL, FLAG_OUTPUT, "write the results to a file", "FILE"},
    {"sites", 0, POPT_ARG_NONE, NULL, FLAG_SITES, "list: show each site's address and operands",
     NULL},
    {"histogram", 0, POPT_ARG_STRING, NULL, FLAG_HISTOGRAM,
     "count: show the distribution of argument N; the first is 0", "N"},
    {"latency", 0, POPT_ARG_NONE, NULL, FLAG_LATENCY,
     "count: show the time from the first PROBE to the second", NULL},
    {"key", 0, POPT_ARG_STRING, NULL, FLAG_KEY,
     "count --latency: pair hits by argument N instead of by thread", "N"},
    {"string", 's', POPT_ARG_STRING, NULL, FLAG_STRING,
     "trace: show arguments as strings; in N:L, argument L is the length", "N[:L],..."},
    {"duration", 0, POPT_ARG_STRING, NULL, FLAG_DURATION, "with --pid: stop after this long",
     "TIME"},
    {"buffer-size", 0, POPT_ARG_STRING, NULL, FLAG_BUFFER_SIZE, "room for hits, on each CPU",
     "SIZE"},
    {"no-cgroup", 0, POPT_ARG_NONE, NULL, FLAG_NO_CGROUP,
     "do not give the command a cgroup of its own", NULL},
    {"no-bpf", 0, POPT_ARG_NONE, NULL, FLAG_NO_BPF, "count: use perf events, even where BPF works",
     NULL},
    POPT_TABLEEND,
};

static const char *name_of(int flag)
{
    const struct poptOption *option = options;
    while (option->val != flag)
        option++;
    return option->longName;
}

/* "2", or "arg2" as in other tracers. */
static int argument_number(const char *flag, const char *text)
{
    text += strspn(text, " ");
    return (int)op_cli_number(flag, text + (strncasecmp(text, "arg", 3) ? 0 : 3), 0,
                              OP_SDT_MAX_ARGUMENTS - 1);
}

static void add_strings(struct wanted_values *values, char *list)
{
    for (char *length; (length = strsep(&list, ","));) {
        int index = argument_number("--string", strsep(&length, ":"));
        values->strings |= 1U << index;
        if (length) {
            values->counted_strings |= 1U << index;
            values->length_of[index] = (uint8_t)argument_number("--string", length);
        }
    }
}

static void apply_flag(struct request *request, enum flag flag, char *value, char **output_path)
{
    switch (flag) {
    case FLAG_PID:
        request->pid = (uint32_t)op_cli_number("--pid", value, 1, INT32_MAX);
        break;
    case FLAG_FORMAT:
        request->json = !strcasecmp(value, "json");
        if (!request->json && strcasecmp(value, "text") != 0)
            op_die("there is no format '%s': use text or json", value);
        break;
    case FLAG_OUTPUT:
        free(*output_path);
        *output_path = op_must(strdup(value));
        break;
    case FLAG_SITES:
        request->list_sites = true;
        break;
    case FLAG_HISTOGRAM:
        request->histogram = argument_number("--histogram", value);
        request->values.numbers |= 1U << request->histogram;
        break;
    case FLAG_LATENCY:
        request->latency = true;
        break;
    case FLAG_KEY:
        request->latency_key = argument_number("--key", value);
        request->values.numbers |= 1U << request->latency_key;
        break;
    case FLAG_STRING:
        add_strings(&request->values, value);
        break;
    case FLAG_DURATION:
        if (!op_parse_duration(value, &request->duration) || !request->duration ||
            request->duration > INT64_MAX)
            op_die("--duration takes a time such as 500ms, 10s or 5m, not '%s'", value);
        break;
    case FLAG_BUFFER_SIZE:
        if (!op_parse_size(value, &request->ring_size) || !request->ring_size ||
            request->ring_size > LARGEST_BUFFER)
            op_die("--buffer-size takes a size up to 1G, such as 64M, not '%s'", value);
        break;
    case FLAG_NO_CGROUP:
        request->no_cgroup = true;
        break;
    case FLAG_NO_BPF:
        request->no_bpf = true;
        break;
    }
}

static enum verb parse_verb(const char *word)
{
    if (!word)
        op_die("say what to do: list, count or trace (see --help)");
    if (!strcmp(word, "list"))
        return LIST;
    if (!strcmp(word, "count"))
        return COUNT;
    if (!strcmp(word, "trace"))
        return TRACE;
    op_die("'%s' is not list, count or trace (see --help)", word);
}

static void check_request(const struct request *request, enum verb verb)
{
    if (verb == LIST) {
        if (request->command || !request->pid == !request->word_count)
            op_die("list takes either a FILE or --pid PID");
        return;
    }
    if (!request->word_count)
        op_die("name a probe, as [FILE:]PROVIDER:NAME; opprobe list shows them");
    if (!request->pid == !request->command)
        op_die("say what to trace: either --pid PID, or a command after \"--\"");
    if (request->duration && request->command)
        op_die("--duration goes with --pid; to limit a command, run it under timeout");
    if (request->latency && request->word_count != 2)
        op_die("--latency takes two probes: where the time starts, and where it ends");
    if (!request->latency && request->latency_key != NO_ARGUMENT)
        op_die("--key goes with --latency");
}

static void warn(void *context, const char *line)
{
    (void)context;
    op_notice("%s", line);
}

int main(int argc, const char **argv)
{
    struct op_cli cli = {
        .arguments =
            "list (FILE... | --pid PID)\n"
            "   or: opprobe (count | trace) [FLAG...] PROBE... (--pid PID | -- COMMAND...)",
        .summary = "Lists, counts and traces static probes. A PROBE is [FILE:]PROVIDER:NAME, with "
                   "globs.",
        .example = "  opprobe list libstdc++\n"
                   "  opprobe count 'python:*' -- python3 script.py\n"
                   "  opprobe trace --string 0,1 python:function__entry --pid 1234\n"
                   "  opprobe count --latency python:gc__start python:gc__done --pid 1234\n",
        .options = options,
    };
    struct request request = {.histogram = NO_ARGUMENT, .latency_key = NO_ARGUMENT};
    int own_count = 1;
    while (own_count < argc && strcmp(argv[own_count], "--") != 0)
        own_count++;
    if (own_count + 1 < argc)
        request.command = &argv[own_count + 1];

    op_cli_start(&cli, own_count, argv);
    char *output_path = NULL, *value;
    int unfit[TRACE + 1] = {0}; /* by verb: a flag that it does not take */
    for (int flag; (flag = op_cli_next(&cli, &value)); free(value)) {
        apply_flag(&request, flag, value, &output_path);
        for (int verb = LIST; verb <= TRACE; verb *= 2)
            if (!(flag & verb))
                unfit[verb] = flag;
    }
    const char **words = op_cli_words(&cli, &request.word_count);
    enum verb verb = parse_verb(words[0]);
    if (unfit[verb])
        op_die("%s does not take --%s (see --help)", words[0], name_of(unfit[verb]));
    request.words = words + 1;
    request.word_count--;
    check_request(&request, verb);
    if (verb == TRACE)
        request.values.numbers = ~0U;

    request.warnings = op_must(op_log_create(warn, NULL));
    request.output_path = output_path;
    struct view *view = verb == LIST ? NULL : (verb == COUNT ? summary_view : trace_view)(&request);
    int status = view ? run_session(&request, view) : run_list(&request);
    int write_error = view ? view->write_error : errno;
    if (view)
        view->destroy(view);
    op_log_destroy(request.warnings);
    errno = write_error;
    if (request.output)
        op_output_close(request.output);
    free(output_path);
    op_cli_end(&cli);
    return status;
}
