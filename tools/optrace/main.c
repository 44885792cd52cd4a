/* optrace: exact counts and times of a program's library calls. */
#include <fcntl.h>
#include <signal.h>
#include <strings.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/cli.h"
#include "libproc/launch.h"
#include "libutil/clock.h"
#include "tools/optrace/launch.h"
#include "tools/optrace/program.h"
#include "tools/optrace/report.h"
#include "tools/optrace/table_file.h"
#include "tools/optrace/tsc.h"

enum flag {
    FLAG_COUNT = 1,
    FLAG_TRACE,
    FLAG_ONLY,
    FLAG_SKIP,
    FLAG_TABLE,
    FLAG_CLOCK,
    FLAG_DUMP, /* those before it are for running a command */
    FLAG_FORMAT,
    FLAG_OUTPUT,
};

static const struct poptOption flags[] = {
    {"count", 'c', POPT_ARG_NONE, NULL, FLAG_COUNT, "count calls without timing them", NULL},
    {"trace", 't', POPT_ARG_NONE, NULL, FLAG_TRACE, "print each call as it happens", NULL},
    {"only", 0, POPT_ARG_STRING, NULL, FLAG_ONLY,
     "trace only these functions or libraries, as in 'str*,libm,free@libc'", "GLOBS"},
    {"skip", 0, POPT_ARG_STRING, NULL, FLAG_SKIP, "leave these functions or libraries out",
     "GLOBS"},
    {"table", 0, POPT_ARG_STRING, NULL, FLAG_TABLE, "keep the counters in FILE, for --dump",
     "FILE"},
    {"clock", 0, POPT_ARG_STRING, NULL, FLAG_CLOCK,
     "time with this clock (default: tsc where it is stable)", "tsc|monotonic"},
    {"dump", 0, POPT_ARG_STRING, NULL, FLAG_DUMP, "report on a table, during or after its run",
     "TABLE"},
    {"format", 0, POPT_ARG_STRING, NULL, FLAG_FORMAT, "the form of the results", "text|json"},
    {"output", 'o', POPT_ARG_STRING, NULL, FLAG_OUTPUT, "write the results to FILE", "FILE"},
    POPT_TABLEEND};

struct options {
    struct op_trace_header settings;
    char *table, *dump, *output;
    bool json, has_clock, has_run_flag;
};

/* Returns whether the value is the second of the two. */
static bool choose(const char *flag, const char *value, const char *first, const char *second)
{
    if (strcasecmp(value, first) != 0 && strcasecmp(value, second) != 0)
        op_die("%s takes %s or %s, not '%s'", flag, first, second, value);
    return !strcasecmp(value, second);
}

static void replace(char **text, const char *value)
{
    free(*text);
    *text = op_must(strdup(value));
}

static void apply_flag(struct options *options, enum flag flag, const char *value)
{
    struct op_trace_header *settings = &options->settings;
    enum op_trace_mode mode = flag == FLAG_COUNT ? OP_TRACE_COUNT : OP_TRACE_PRINT;
    struct op_error error;
    options->has_run_flag |= flag < FLAG_DUMP;
    switch (flag) {
    case FLAG_COUNT:
    case FLAG_TRACE:
        if (settings->mode != OP_TRACE_TIME && settings->mode != mode)
            op_die("--count and --trace exclude each other: give one of them");
        settings->mode = mode;
        break;
    case FLAG_ONLY:
    case FLAG_SKIP:
        if (op_add_globs(flag == FLAG_ONLY ? settings->only : settings->skip, value, &error))
            op_die("%s: %s", flag == FLAG_ONLY ? "--only" : "--skip", error.text);
        break;
    case FLAG_TABLE:
        replace(&options->table, value);
        break;
    case FLAG_CLOCK:
        options->has_clock = true;
        settings->uses_tsc = choose("--clock", value, "monotonic", "tsc");
        break;
    case FLAG_DUMP:
        replace(&options->dump, value);
        break;
    case FLAG_FORMAT:
        options->json = choose("--format", value, "text", "json");
        break;
    case FLAG_OUTPUT:
        replace(&options->output, value);
        break;
    }
}

static void set_clock(struct options *options)
{
    struct op_trace_header *settings = &options->settings;
    if (settings->mode == OP_TRACE_COUNT) {
        settings->uses_tsc = false;
    } else if (!options->has_clock) {
        settings->uses_tsc = op_tsc_is_stable();
        if (!settings->uses_tsc)
            op_notice("the TSC is not known to be stable here: timing with CLOCK_MONOTONIC, which "
                      "costs more for each call");
    }
    settings->ticks_per_second = settings->uses_tsc ? op_tsc_calibrate() : OP_SECOND;
}

static void report(const struct options *options, FILE *output,
                   const struct op_call_summary *summary)
{
    if (options->settings.mode != OP_TRACE_PRINT)
        (options->json ? op_report_calls_json : op_report_calls_text)(output, summary);
    op_output_close(output);
    op_report_losses(&summary->header);
    if (!summary->rows.count && (*summary->header.only || *summary->header.skip))
        op_notice("no selected function was called: check --only and --skip (C++ functions go by "
                  "their mangled names)");
    else if (!summary->rows.count)
        op_notice("no function of a shared library has been called");
}

static int dump(const struct options *options)
{
    int fd = open(options->dump, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        op_die("cannot open the table %s: %m", options->dump);
    struct op_call_summary summary;
    struct op_error error;
    if (op_call_summary_read(&summary, fd, options->dump, &error))
        op_die("%s", error.text);
    close(fd);
    report(options, op_output_open(options->output), &summary);
    op_call_summary_free(&summary);
    return EXIT_SUCCESS;
}

/* Reports the error, and returns the status that a shell gives for such a command. */
static int cannot_run(int code, const struct op_error *error)
{
    op_notice("%s", error->text);
    return op_cannot_run_status(code);
}

static int run(struct options *options, const char *path, const char **words)
{
    struct op_error error;
    int result = op_check_traceable(path, &error);
    if (result)
        return cannot_run(result, &error);
    FILE *output = op_output_open(options->output);
    set_clock(options);
    bool prints_calls = options->settings.mode == OP_TRACE_PRINT;
    options->settings.reader = prints_calls ? getpid() : 0;
    struct op_table_file file;
    if (op_table_file_create(&file, options->table, &options->settings, &error))
        op_die("%s", error.text);

    pid_t child = op_launch_traced(path, words, file.path, &error);
    if (child < 0) {
        op_table_file_close(&file);
        op_output_close(output);
        return cannot_run(child, &error);
    }
    struct op_call_printer *printer =
        prints_calls ? op_call_printer_new(file.table, output, options->json) : NULL;
    int status = op_wait_traced(child, printer);
    int write_error = printer ? op_call_printer_end(printer) : 0;

    struct op_call_summary summary;
    result = op_call_summary_read(&summary, file.fd, file.path, &error);
    op_table_file_close(&file);
    if (result)
        op_die("%s", error.text);
    if (write_error)
        op_die("cannot write the output: %s", strerror(write_error));
    if (summary.header.programs) {
        report(options, output, &summary);
    } else {
        op_output_close(output);
        op_notice("%s was not traced: it ended before its libraries were loaded, its loader "
                  "ignores LD_PRELOAD, or it could not map the table (check ulimit -v)",
                  words[0]);
    }
    if (WIFSIGNALED(status) && WTERMSIG(status) != SIGINT && WTERMSIG(status) != SIGPIPE)
        op_notice("%s was ended by signal %d (%s)", words[0], WTERMSIG(status),
                  strsignal(WTERMSIG(status)));
    result = status || summary.header.programs ? op_exit_status(status) : EXIT_FAILURE;
    op_call_summary_free(&summary);
    return result;
}

static int find_and_run(struct options *options, const char **words)
{
    char *path = NULL;
    struct op_error error;
    int result = op_find_program(words[0], &path, &error);
    if (result)
        return cannot_run(result, &error);
    result = run(options, path, words);
    free(path);
    return result;
}

int main(int argc, const char **argv)
{
    struct op_cli cli = {
        .arguments = "[FLAG...] [--] COMMAND... | --dump TABLE",
        .summary = "Runs a command, and counts and times every call that it and its libraries make "
                   "to a shared library.",
        .example = "  optrace git status\n"
                   "  optrace --count --only 'malloc,free' -- python3 -c pass\n",
        .options = flags,
        .runs_command = true,
    };
    struct options options = {0};
    op_cli_start(&cli, argc, argv);
    char *value;
    for (int flag; (flag = op_cli_next(&cli, &value)); free(value))
        apply_flag(&options, flag, value);

    size_t count;
    const char **words = op_cli_words(&cli, &count);
    if (options.dump && (count || options.has_run_flag))
        op_die("--dump only reads a table: it takes --format and -o, and no command");
    if (!options.dump && !count)
        op_die("give a command to trace, as in 'optrace ls'; see optrace --help");
    int status = options.dump ? dump(&options) : find_and_run(&options, words);

    free(options.table);
    free(options.dump);
    free(options.output);
    op_cli_end(&cli);
    return status;
}
