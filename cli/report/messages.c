#include "cli/report/messages.h"

#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

#include "cli/cli.h"
#include "libquery/times.h"
#include "libutil/clock.h"

void op_messages_clear_progress(struct op_messages *messages)
{
    if (messages->showing)
        fputs("\r\033[K", stderr);
    messages->showing = false;
}

static void show_progress(void *context, size_t done, size_t segments)
{
    struct op_messages *messages = context;
    if (op_now() < messages->next || !segments)
        return;
    fprintf(stderr, "\r%s: reading, %zu%%\033[K", program_invocation_short_name,
            100 * done / segments);
    messages->next = op_now() + 100 * OP_MILLISECOND;
    messages->showing = true;
}

static void show_warning(void *context, const char *text)
{
    struct op_messages *messages = context;
    size_t shown = messages->warnings.copies.count;
    if (op_intern_string(&messages->warnings, text) && messages->warnings.copies.count == shown)
        return;
    op_messages_clear_progress(messages);
    op_notice("%s", text);
}

void op_messages_start(struct op_messages *messages, struct op_query_options *options)
{
    *messages = (struct op_messages){.next = op_now() + 500 * OP_MILLISECOND};
    options->context = messages;
    options->warning = show_warning;
    options->progress = isatty(STDERR_FILENO) ? show_progress : NULL;
}

void op_messages_end(struct op_messages *messages)
{
    op_intern_free(&messages->warnings);
}

void op_tell_of_session(const struct op_spec *spec, const struct op_selection *selection,
                        bool verbose)
{
    if (selection->session_dir && (verbose || (!op_spec_has(spec, OP_SPEC_SESSION_DIR) &&
                                               !op_spec_has(spec, OP_SPEC_ARCHIVE)))) {
        fputs("Using ", stderr);
        op_output_text(stderr, selection->session_dir);
        fputs("/samples/ for samples directory.\n", stderr);
    }
    char first[OP_TIME_TEXT], last[OP_TIME_TEXT];
    if (verbose)
        op_notice("selected %" PRIu64 " samples, from %s to %s", selection->samples,
                  op_time_format(selection->first_time, first),
                  op_time_format(selection->last_time, last));
}

void op_print_notices(struct op_notices *notices)
{
    if (notices->failed)
        op_die("out of memory");
    for (size_t i = 0; i < notices->lines.count; i++) {
        const struct op_notice_line *line = &notices->lines.items[i];
        if (!line->is_command) {
            op_notice("%s", line->text);
            continue;
        }
        fputs("    ", stderr);
        op_output_text(stderr, line->text);
        fputc('\n', stderr);
    }
    op_notices_free(notices);
}

static void end_quietly(int signal_number)
{
    (void)signal_number;
    _exit(EXIT_SUCCESS);
}

void op_end_with_reader(void)
{
    signal(SIGPIPE, end_quietly);
}
