/*
 * What every command's main shares: flags, --help, --version and messages. This is the only
 * library that prints or exits, and only mains and the files beside them may use it.
 */
#ifndef CLI_CLI_H
#define CLI_CLI_H

#include <popt.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

struct op_cli {
    const char *arguments; /* for the usage line: "[FLAG...] [SPECIFICATION...]" */
    const char *summary;   /* what the command does, in a sentence or two */
    const char *example;   /* whole lines, each indented by two spaces and ended by a newline */
    const struct poptOption *options;
    bool runs_command; /* flags end at the first word that is not one */

    /* Private. */
    poptContext context;
    struct poptOption table[3];
};

/* Adds --help, --usage and --version; and -h, -? and -v unless the command has its own. */
void op_cli_start(struct op_cli *cli, int argc, const char **argv);
/*
 * Returns the `val` of the next flag that has one, or 0 at the end. Exits after help, the version
 * or a bad flag. `*value` is the flag's argument or NULL, and the caller frees it.
 */
int op_cli_next(struct op_cli *cli, char **value);
/* Returns the words that are not flags, in a NULL-terminated list that op_cli_end() frees. */
const char **op_cli_words(struct op_cli *cli, size_t *count);
void op_cli_end(struct op_cli *cli);

/* Prints "COMMAND: TEXT" on stderr as one line, with control characters escaped. */
void op_notice(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Prints `line` as a notice. It has the form of a log's sink, and ignores the context. */
void op_notice_sink(void *context, const char *line);
/* Prints a notice and exits with status 1. */
_Noreturn void op_die(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Returns `pointer`, or dies for lack of memory if it is NULL. */
void *op_must(void *pointer) __attribute__((returns_nonnull));
/* Returns a flag's decimal value, or dies with the flag's name if it is not within the bounds. */
uint64_t op_cli_number(const char *flag, const char *value, uint64_t least, uint64_t most);

/* Opens `path` for results, or returns stdout for NULL or "-". Dies if it cannot. */
FILE *op_output_open(const char *path);
/* Flushes and closes, and dies if anything could not be written. A closed pipe is no error. */
void op_output_close(FILE *output);
/* Writes other people's text with control characters escaped. Returns the bytes written. */
size_t op_output_text(FILE *output, const char *text);
/* True on a terminal, unless NO_COLOR is set. */
bool op_output_has_colour(FILE *output);
/* A program's wait status as a shell reports it: its exit code, or 128 plus its signal. */
int op_exit_status(int wait_status);

#endif
