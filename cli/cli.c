#include "cli/cli.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "libutil/text.h"

enum {
    FLAG_HELP = 0x7000,
    FLAG_USAGE,
    FLAG_VERSION
};

static const struct poptOption common_options[] = {
    {"help", '?', POPT_ARG_NONE, NULL, FLAG_HELP, "show this help", NULL},
    {NULL, 'h', POPT_ARG_NONE | POPT_ARGFLAG_DOC_HIDDEN, NULL, FLAG_HELP, NULL, NULL},
    {"usage", 0, POPT_ARG_NONE, NULL, FLAG_USAGE, "list the flags in brief", NULL},
    {"version", 'v', POPT_ARG_NONE, NULL, FLAG_VERSION, "show the version", NULL},
    POPT_TABLEEND};

void op_cli_start(struct op_cli *cli, int argc, const char **argv)
{
    /* popt takes the first match, so the command's own letters win. */
    cli->table[0] =
        (struct poptOption){.argInfo = POPT_ARG_INCLUDE_TABLE, .arg = (void *)cli->options};
    cli->table[1] =
        (struct poptOption){.argInfo = POPT_ARG_INCLUDE_TABLE, .arg = (void *)common_options};
    cli->table[2] = (struct poptOption){0};
    unsigned flags = POPT_CONTEXT_NO_EXEC | (cli->runs_command ? POPT_CONTEXT_POSIXMEHARDER : 0);
    cli->context = op_must(poptGetContext(NULL, argc, argv, cli->table, flags));
    poptSetOtherOptionHelp(cli->context, cli->arguments);
}

static bool may_lack_value(const struct poptOption *option, int flag)
{
    for (; option && (option->longName || option->shortName || option->arg); option++) {
        unsigned type = option->argInfo & POPT_ARG_MASK;
        if (type == POPT_ARG_INCLUDE_TABLE
                ? may_lack_value(option->arg, flag)
                : option->val == flag &&
                      (type != POPT_ARG_STRING || option->argInfo & POPT_ARGFLAG_OPTIONAL))
            return true;
    }
    return false;
}

int op_cli_next(struct op_cli *cli, char **value)
{
    int flag = poptGetNextOpt(cli->context);
    *value = NULL;
    switch (flag) {
    case -1:
        return 0;
    case FLAG_HELP:
        printf("%s\n\n", cli->summary);
        poptPrintHelp(cli->context, stdout, 0);
        printf("\nExample:\n%s", cli->example);
        break;
    case FLAG_USAGE:
        poptPrintUsage(cli->context, stdout, 0);
        break;
    case FLAG_VERSION:
        printf("%s (%s) %s\n", program_invocation_short_name, PACKAGE, PACKAGE_VERSION);
        break;
    default:
        if (flag < 0)
            op_die("%s: %s; see %s --help", poptBadOption(cli->context, POPT_BADOPTION_NOALIAS),
                   poptStrerror(flag), program_invocation_short_name);
        *value = poptGetOptArg(cli->context);
        /* popt does not report that it could not copy a value. */
        if (!may_lack_value(cli->options, flag))
            op_must(*value);
        return flag;
    }
    op_output_close(stdout);
    exit(EXIT_SUCCESS);
}

const char **op_cli_words(struct op_cli *cli, size_t *count)
{
    static const char *const none[] = {NULL};
    const char **words = poptGetArgs(cli->context);
    if (!words)
        words = (const char **)none;
    for (*count = 0; words[*count];)
        ++*count;
    return words;
}

void op_cli_end(struct op_cli *cli)
{
    cli->context = poptFreeContext(cli->context);
}

__attribute__((format(printf, 1, 0))) static void print_notice(const char *format,
                                                               va_list arguments)
{
    char text[2048];
    vsnprintf(text, sizeof text, format, arguments);
    struct op_buffer safe = {0};
    op_text_printable(&safe, text, strlen(text));
    const char *shown = op_buffer_text(&safe);
    fprintf(stderr, "%s: %s\n", program_invocation_short_name,
            safe.failed ? "out of memory" : shown);
    op_buffer_free(&safe);
}

void op_notice(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_notice(format, arguments);
    va_end(arguments);
}

void op_notice_sink(void *context, const char *line)
{
    (void)context;
    op_notice("%s", line);
}

void op_die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_notice(format, arguments);
    va_end(arguments);
    /* exit() would run handlers while other threads are running, the leak checker among them. */
    fflush(NULL);
    _exit(EXIT_FAILURE);
}

void *op_must(void *pointer)
{
    if (!pointer)
        op_die("out of memory");
    return pointer;
}

uint64_t op_cli_number(const char *flag, const char *value, uint64_t least, uint64_t most)
{
    uint64_t number;
    if (!op_parse_decimal(value, strlen(value), &number) || number < least || number > most)
        op_die("%s takes a whole number from %" PRIu64 " to %" PRIu64 ", not '%s'", flag, least,
               most, value);
    return number;
}

FILE *op_output_open(const char *path)
{
    FILE *output = path && strcmp(path, "-") != 0 ? fopen(path, "we") : stdout;
    if (!output)
        op_die("cannot write %s: %m", path);
    return output;
}

void op_output_close(FILE *output)
{
    bool failed = fflush(output) || ferror(output);
    if (!failed && output != stdout && output != stderr)
        failed = fclose(output);
    if (failed && errno != EPIPE)
        op_die("cannot write the output: %m");
}

size_t op_output_text(FILE *output, const char *text)
{
    struct op_buffer safe = {0};
    op_text_printable(&safe, text, strlen(text));
    if (safe.failed)
        op_die("out of memory");
    size_t size = safe.size;
    if (size)
        fwrite(safe.data, 1, size, output);
    op_buffer_free(&safe);
    return size;
}

bool op_output_has_colour(FILE *output)
{
    const char *no_colour = getenv("NO_COLOR");
    return isatty(fileno(output)) && !(no_colour && *no_colour);
}

int op_exit_status(int wait_status)
{
    return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}
