/* What an annotation lacks, and why. */
#include "cli/cli.h"
#include "tools/opannotate/code.h"

/* A system has hundreds of libraries without source, so further notices of a kind are summed. */
#define NOTICE_LIMIT 5

/* The samples of one image that lack something for one reason. */
struct gap {
    const char *image, *reason;
    double percent;
};

typedef OP_ARRAY(struct gap) gap_list;

const char *why_no_lines(const struct annotation *annotation, const struct routine *routine)
{
    const struct op_profile_image *image = routine_image(annotation, routine);
    const struct op_profile_symbol *symbol = routine_symbol(annotation, routine);
    const struct op_binary *binary = op_query_binary(annotation->query, symbol->image);
    uint64_t shift;
    if (image->type == OP_IMAGE_FILE || image->type == OP_IMAGE_KERNEL) {
        if (!op_query_link_shift(annotation->query, routine->symbol, &shift))
            return why_no_file(annotation, routine);
        return op_source_has_lines(binary->source)
                   ? "has code that its debug information gives no line; see --assembly"
                   : "has no debug information; build it with -g, install its debug package, or "
                     "use --assembly";
    }
    if (image->kind == OP_CODE_MODULE)
        return "is a kernel module, whose lines are not read";
    if (image->type == OP_IMAGE_VDSO)
        return "has no debug information; use --assembly";
    if (op_is_runtime_image(image))
        return "has code for which its runtime gave no line";
    if (image->type == OP_IMAGE_RANGE || image->type == OP_IMAGE_IMPORTED)
        return "has code that was announced without lines; a jitdump or libopagent can give them";
    return "is code that nobody announced; opreport says how to name it";
}

static void add_gap(gap_list *gaps, struct gap gap)
{
    for (size_t i = 0; i < gaps->count; i++)
        if (gaps->items[i].image == gap.image && gaps->items[i].reason == gap.reason) {
            gaps->items[i].percent += gap.percent;
            return;
        }
    *(struct gap *)op_must(OP_ARRAY_PUSH(gaps)) = gap;
}

static int compare_gaps(const void *left, const void *right)
{
    const struct gap *a = left, *b = right;
    return OP_COMPARE(b->percent, a->percent) ?: strcmp(a->image, b->image);
}

/* Lists the gaps, largest first. A routine that lacks code is not counted again for its lines. */
static gap_list find_gaps(const struct annotation *annotation, bool of_code)
{
    gap_list gaps = {0};
    for (size_t i = 0; i < annotation->routines.count; i++) {
        const struct routine *routine = annotation->routines.items[i];
        const char *image = routine_image(annotation, routine)->path;
        if (annotation->options->assembly && !annotation_shows_routine(annotation, routine))
            continue;
        if (of_code && routine->no_code)
            add_gap(&gaps, (struct gap){image, routine->no_code,
                                        annotation_percent(annotation, routine->amounts)});
        else if (!of_code && !routine->no_code && routine->unplaced)
            add_gap(&gaps, (struct gap){image, why_no_lines(annotation, routine),
                                        annotation_percent(annotation, routine->unplaced)});
    }
    OP_ARRAY_SORT(&gaps, compare_gaps);
    return gaps;
}

static void warn_of_images(const struct annotation *annotation, bool of_code)
{
    const char *lack = of_code ? "instruction" : "source line";
    gap_list gaps = find_gaps(annotation, of_code);
    double rest = 0;
    for (size_t i = 0; i < gaps.count; i++) {
        const struct gap *gap = &gaps.items[i];
        if (!i || (i < NOTICE_LIMIT && gap->percent >= 1) || annotation->options->verbose)
            op_notice("%.3g%% of the samples have no %s: %s %s", gap->percent, lack, gap->image,
                      gap->reason);
        else
            rest += gap->percent;
    }
    if (rest > 0)
        op_notice("another %.3g%% have no %s; --verbose=all says why", rest, lack);
    OP_ARRAY_FREE(&gaps);
}

/* Each source that is shown though it may be wrong gets a notice, however many there are. */
static void warn_of_sources(const struct annotation *annotation)
{
    size_t missing = 0;
    for (size_t i = 0; i < annotation->files.count; i++) {
        const struct file *file = annotation->files.items[i];
        if (!file->searched || file->text.state >= OP_SOURCE_OLDER ||
            (file->text.state == OP_SOURCE_MISSING && !annotation->options->verbose &&
             ++missing > NOTICE_LIMIT))
            continue;
        struct op_buffer doubt = {0};
        source_text_warning(&file->text, &file->reference, &doubt);
        op_notice("%s %s", file->text.path ? file->text.path : file->reference.path,
                  op_buffer_text(&doubt));
        op_buffer_free(&doubt);
    }
    if (missing > NOTICE_LIMIT)
        op_notice("%zu more source files were not found; --verbose=all lists them",
                  missing - NOTICE_LIMIT);
}

void warn_of_gaps(const struct annotation *annotation)
{
    warn_of_images(annotation, true);
    if (annotation->options->source)
        warn_of_images(annotation, false);
    warn_of_sources(annotation);
}

void refuse_empty_view(const struct annotation *annotation)
{
    const struct options *options = annotation->options;
    for (size_t i = 0; i < annotation->routines.count && options->assembly; i++)
        if (annotation_shows_routine(annotation, annotation->routines.items[i]))
            return;
    for (size_t i = 0; i < annotation->files.count && !options->assembly; i++)
        if (annotation_shows_file(annotation, annotation->files.items[i]))
            return;
    if (!options->assembly && !annotation->files.count) {
        const struct routine *hottest = annotation->routines.items[0];
        op_die("no sample has a source line: %s %s", routine_image(annotation, hottest)->path,
               why_no_lines(annotation, hottest));
    }
    const char *hottest = options->assembly ? annotation->routines.items[0]->name
                                            : annotation->files.items[0]->reference.path;
    op_die("no %s is left by %s%s%s; without that, the first is %s",
           options->assembly ? "function" : "source file",
           options->include_files.count   ? "--include-file"
           : options->exclude_files.count ? "--exclude-file"
                                          : "",
           options->threshold > 0 && options->include_files.count + options->exclude_files.count
               ? " and "
               : "",
           options->threshold > 0 ? "--threshold" : "", hottest);
}
