/* opannotate: source and machine code, with the samples that fell on each line. */
#include <signal.h>

#include "cli/cli.h"
#include "cli/report/messages.h"
#include "libutil/io.h"
#include "tools/opannotate/annotation.h"

static bool write_view(struct annotation *annotation)
{
    if (annotation->options->output_dir)
        return view_tree(annotation);
    op_end_with_reader();
    if (annotation->options->json)
        view_json(annotation, stdout);
    else
        view_text(annotation, stdout);
    op_output_close(stdout);
    return true;
}

int main(int argc, const char **argv)
{
    struct options options = {0};
    options_parse(&options, argc, argv);
    op_raise_descriptor_limit(); /* each binary in use stays open */
    signal(SIGPIPE, SIG_IGN);

    struct op_messages messages;
    op_messages_start(&messages, &options.query);
    struct annotation annotation = {.options = &options,
                                    .query = op_must(op_query_create(&options.query))};
    struct op_error error;
    int status =
        op_query_select(annotation.query, &options.spec, NULL, &annotation.selection, &error);
    op_messages_clear_progress(&messages);
    if (status)
        op_die("%s", error.text);
    annotation_build(&annotation);
    refuse_empty_view(&annotation);

    op_tell_of_session(&options.spec, &annotation.selection, options.verbose);
    struct op_notices notices = {0};
    op_notices_of_recording(&notices, annotation.query, &annotation.selection, "");
    op_print_notices(&notices);
    bool complete = write_view(&annotation);
    warn_of_gaps(&annotation);

    annotation_free(&annotation);
    op_messages_end(&messages);
    options_free(&options);
    return complete ? EXIT_SUCCESS : EXIT_FAILURE;
}
