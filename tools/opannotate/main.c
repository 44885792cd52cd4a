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

static void select_samples(struct annotation *annotation, struct op_messages *messages)
{
    const struct options *options = annotation->options;
    op_selection_free(&annotation->selection);
    struct op_error error;
    int status =
        op_query_select(annotation->query, &options->spec, NULL, &annotation->selection, &error);
    op_messages_clear_progress(messages);
    if (status)
        op_die("%s", error.text);
}

static bool has_interpreted_code(const struct op_query *query, const struct op_selection *selection)
{
    for (size_t i = 0; i < selection->counts.count; i++) {
        uint32_t function = op_query_leaf(query, selection->counts.items[i].stack);
        if (query->functions.items[function].kind == OP_CODE_INTERPRETED)
            return true;
    }
    return false;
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
    select_samples(&annotation, &messages);
    /* Most of a script's time is spent in the runtime's own functions, below its lines. */
    if (!options.frames_given && has_interpreted_code(annotation.query, &annotation.selection)) {
        op_notice("time in native code counts for the interpreted line that called it; "
                  "--frames=all shows the native lines");
        annotation.query->options.frames = OP_FRAMES_SOURCE;
        select_samples(&annotation, &messages);
    }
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
