/* opreport: libexport selects and writes the report; this file adds the terminal and the file. */
#include <signal.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cli/report/messages.h"
#include "libexport/export.h"
#include "libutil/io.h"
#include "tools/opreport/live.h"
#include "tools/opreport/options.h"

static void print_notices(const struct options *options)
{
    struct op_notices notices = {0};
    const struct op_report *report = &options->request.report;
    op_tell_of_session(&report->spec, &report->selection, options->verbose);
    op_report_notices(report, &notices);
    op_print_notices(&notices);
}

static void write_report(struct options *options, struct op_messages *messages)
{
    struct op_report *report = &options->request.report;
    struct op_error error;
    int status = op_report_select(report, &error);
    op_messages_clear_progress(messages);
    if (status)
        op_die("%s", error.text);

    FILE *output = op_output_open(options->output_path);
    bool on_terminal = isatty(fileno(output));
    static char buffer[64 * 1024];
    if (!on_terminal)
        setvbuf(output, buffer, _IOFBF, sizeof buffer);
    if (on_terminal && report->view->not_for_terminals)
        op_die("%s", report->view->not_for_terminals);
    struct winsize size;
    if (on_terminal)
        report->terminal_width =
            !ioctl(fileno(output), TIOCGWINSZ, &size) && size.ws_col ? size.ws_col : 80;
    report->query->options.progress = NULL;
    /* Notices go first where they can, since behind `head` the end is never reached. On a terminal
     * they go last, so that they do not scroll away. */
    if (!on_terminal)
        print_notices(options);
    op_end_with_reader();
    if (op_export(report, output, &error))
        op_die("%s", error.text);
    op_output_close(output);
    if (on_terminal)
        print_notices(options);
}

int main(int argc, const char **argv)
{
    struct op_messages messages = {0};
    struct options options = {0};
    struct op_report *report = &options.request.report;
    options_parse(&options, argc, argv);
    op_raise_descriptor_limit(); /* each binary in use stays open */
    signal(SIGPIPE, SIG_IGN);
    if (options.live) {
        if (options.output_path || !isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO))
            op_die("--live needs a terminal; for a file or a pipe, use -l --since -10s");
        live_run(report);
    } else {
        op_messages_start(&messages, &report->query_options);
        write_report(&options, &messages);
    }
    op_report_free(report);
    op_messages_end(&messages);
    free(options.output_path);
    return EXIT_SUCCESS;
}
