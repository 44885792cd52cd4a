/* OProfile's layout: comments for headers, and every line behind its counts and a colon. */
#include <inttypes.h>

#include "cli/cli.h"
#include "libexport/layout.h"
#include "libutil/text.h"
#include "tools/opannotate/listing.h"
#include "tools/opannotate/output_tree.h"

#define HEADER_START "/* \n * Command line: opannotate "

/* A function's name that is longer than this is not repeated at each branch within it. */
#define SHORT_NAME 40

struct page {
    struct annotation *annotation;
    FILE *output;
    bool colour;
    int count_width;
};

static struct page start_page(struct annotation *annotation, FILE *output)
{
    struct page page = {annotation, output, op_output_has_colour(output), 6};
    for (size_t i = 0; i < annotation->selection.columns.count; i++) {
        int digits = snprintf(NULL, 0, "%" PRIu64, annotation->selection.columns.items[i].samples);
        page.count_width = OP_MAX(page.count_width, digits);
    }
    return page;
}

static void print_counts(const struct page *page, const struct op_amount *amounts)
{
    const struct op_selection *selection = &page->annotation->selection;
    for (size_t i = 0; i < selection->columns.count; i++) {
        char text[OP_NUMBER_TEXT];
        double percent = op_percent(amounts[i].weight, selection->columns.items[i].weight);
        bool marked = page->colour && percent >= 0.5;
        const char *colour = percent >= 5 ? "\033[1;31m" : "\033[33m";
        fprintf(page->output, "%s%s%*" PRIu64 " %s%s", i ? " " : "", marked ? colour : "",
                page->count_width, amounts[i].samples, op_percent_text(percent, text),
                marked ? "\033[m" : "");
    }
}

static void print_margin(const struct page *page, const struct op_amount *amounts)
{
    int width = (page->count_width + 9) * (int)page->annotation->selection.columns.count;
    if (amounts)
        print_counts(page, amounts);
    fprintf(page->output, "%*s:", amounts ? 1 : width, "");
}

static void print_between(const struct page *page, const char *before, const char *text,
                          const char *after)
{
    fputs(before, page->output);
    op_output_text(page->output, text);
    fputs(after, page->output);
}

/* Keeps tabs and escapes other control characters. Returns false if the line cannot be shown. */
static bool print_source(const struct page *page, struct file *file, uint32_t number)
{
    size_t length;
    const char *line =
        op_source_text_line(annotation_text(page->annotation, file), number, &length);
    if (!line)
        return false;
    struct op_buffer shown = {0};
    for (const char *end = line + length; line < end;) {
        const char *tab = memchr(line, '\t', (size_t)(end - line));
        op_text_printable(&shown, line, (size_t)((tab ? tab : end) - line));
        op_buffer_put(&shown, "\t", tab != NULL);
        line = tab ? tab + 1 : end;
    }
    fputs(op_buffer_text(&shown), page->output);
    op_buffer_free(&shown);
    return true;
}

static void print_list(const struct page *page, const char *title, const word_list *words)
{
    for (size_t i = 0; i < words->count; i++)
        print_between(page, i ? "," : title, words->items[i], i + 1 == words->count ? "\n" : "");
}

static void print_header(const struct page *page)
{
    const struct options *options = page->annotation->options;
    fputs(HEADER_START, page->output);
    for (const char **word = options->argv + 1; *word; word++)
        print_between(page, "", *word, " ");
    fprintf(page->output,
            "\n * \n * Interpretation of command line:\n * Output annotated %s with samples\n",
            options->assembly ? "assembly listing" : "source file");
    if (options->threshold > 0)
        fprintf(page->output, " * Output %s with at least %g%% of the samples\n",
                options->assembly ? "functions" : "files", options->threshold);
    else if (!options->assembly && !options->include_files.count && !options->exclude_files.count)
        fputs(" * Output all files\n", page->output);
    print_list(page, " * Output only these files: ", &options->include_files);
    print_list(page, " * Leave out these files: ", &options->exclude_files);
    fputs(" * \n", page->output);
    op_print_preamble(page->output, " * ", page->annotation->query, &page->annotation->selection);
    fputs(" */\n", page->output);
}

static void print_total(const struct page *page, const char *name, const struct op_amount *amounts)
{
    print_between(page, " /* ", name, " total: ");
    print_counts(page, amounts);
    fputs(" */", page->output);
}

/* In a source file, all compilations of a function have one total. */
static void print_totals(const struct page *page, const struct line *line)
{
    const struct annotation *annotation = page->annotation;
    size_t columns = annotation->selection.columns.count;
    for (size_t i = 0; i < line->routines.count; i++) {
        uint32_t function = line->routines.items[i]->function;
        struct op_amount amounts[OP_COLUMN_LIMIT] = {0};
        bool is_first = true;
        for (size_t other = 0; other < line->routines.count && is_first; other++) {
            const struct routine *routine = line->routines.items[other];
            is_first = other >= i || routine->function != function;
            for (size_t column = 0; column < columns && routine->function == function; column++)
                op_amount_add(&amounts[column], routine->amounts[column].samples,
                              routine->amounts[column].weight);
        }
        if (is_first)
            print_total(page, annotation->query->functions.items[function].name, amounts);
    }
}

/* Says where the text came from, if not from the path itself, and what is wrong with it. */
static void print_origin(const struct page *page, struct file *file, const char *before,
                         const char *after, bool in_margin)
{
    const struct op_source_text *text = annotation_text(page->annotation, file);
    struct op_buffer note = {0};
    bool moved = text->path && strcmp(text->path, file->reference.path) != 0 &&
                 strcmp(text->path, file->reference.spelling) != 0;
    if (!moved && text->state >= OP_SOURCE_OLDER)
        return;
    op_buffer_printf(&note, "%s\"%s\"%s", text->state >= OP_SOURCE_OLDER ? "Read from " : "",
                     moved ? text->path : file->reference.path,
                     text->state >= OP_SOURCE_OLDER ? "" : " ");
    source_text_warning(text, &file->reference, &note);
    if (in_margin)
        print_margin(page, NULL);
    print_between(page, before, op_buffer_text(&note), after);
    op_buffer_free(&note);
}

static void print_line(const struct page *page, struct file *file, uint32_t number,
                       const struct line *line)
{
    print_margin(page, line ? line->amounts : NULL);
    if (!print_source(page, file, number))
        fprintf(page->output, "/* line %" PRIu32 " */", number);
    if (line)
        print_totals(page, line);
    fputc('\n', page->output);
}

static void print_file(const struct page *page, struct file *file)
{
    print_between(page, "/* \n * Total samples for file : \"", file->reference.path, "\"\n");
    print_origin(page, file, " * ", "\n", false);
    fputs(" * \n * ", page->output);
    print_counts(page, file->amounts);
    fputs("\n */\n\n\n", page->output);

    size_t count = op_source_text_lines(annotation_text(page->annotation, file)), next = 0;
    for (uint32_t number = 1; number <= count; number++) {
        bool counted = next < file->lines.count && file->lines.items[next].number == number;
        print_line(page, file, number, counted ? &file->lines.items[next++] : NULL);
    }
    for (; next < file->lines.count; next++)
        print_line(page, file, (uint32_t)file->lines.items[next].number, &file->lines.items[next]);
}

static void print_place(const struct page *page, struct place place)
{
    if (!place.file) {
        print_margin(page, NULL);
        fputs("/* no line */\n", page->output);
        return;
    }
    const char *slash = strrchr(place.file->reference.path, '/');
    if (!place.file->searched)
        print_origin(page, place.file, "/* ", " */\n", true);
    print_margin(page, NULL);
    print_between(page, print_source(page, place.file, place.line) ? " /* " : "/* ",
                  slash ? slash + 1 : place.file->reference.path, "");
    fprintf(page->output, ":%" PRIu32, place.line);
    if (place.inlined)
        print_between(page, ", inlined ", place.inlined, "");
    fputs(" */\n", page->output);
}

static void print_row(const struct page *page, const struct routine *routine, const struct row *row)
{
    print_margin(page, row->amounts);
    fprintf(page->output, "%8" PRIx64 ":%s%s", row->address, row->bytes ? "\t" : "",
            row->instruction.text);
    if (row->instruction.refers)
        fprintf(page->output, "    # 0x%" PRIx64, row->instruction.target);
    uint64_t offset = row->instruction.target - routine->address;
    if (row->target_name && offset < routine->size && strlen(routine->name) > SHORT_NAME)
        fprintf(page->output, " <+0x%" PRIx64 ">", offset);
    else if (row->target_name)
        print_between(page, " <", row->target_name, ">");
    fputc('\n', page->output);
}

static void print_image(const struct page *page, const struct routine *routine,
                        const struct code *code)
{
    print_margin(page, NULL);
    fputc('\n', page->output);
    print_margin(page, NULL);
    op_output_text(page->output, routine_image(page->annotation, routine)->path);
    if (code->missing)
        print_between(page, " ", code->missing, "\n");
    else
        print_between(page, ":     file format ", machine_format(code->machine), "\n");
    if (code->section) {
        print_margin(page, NULL);
        print_between(page, "Disassembly of section ", code->section, ":\n");
    }
}

static void print_routines(const struct page *page)
{
    struct annotation *annotation = page->annotation;
    const struct op_profile_image *image = NULL;
    struct code previous = {0};
    for (size_t i = 0; i < annotation->routines.count; i++) {
        struct routine *routine = annotation->routines.items[i];
        if (!annotation_shows_routine(annotation, routine))
            continue;
        struct listing listing;
        listing_start(&listing, annotation, routine);
        if (image != routine_image(annotation, routine) ||
            previous.section != listing.code.section || previous.missing != listing.code.missing)
            print_image(page, routine, &listing.code);
        image = routine_image(annotation, routine);
        previous = listing.code;

        print_margin(page, NULL);
        fprintf(page->output, "\n%016" PRIx64, routine->address);
        print_between(page, " <", routine->name, ">:");
        print_total(page, routine->name, routine->amounts);
        fputc('\n', page->output);
        struct place place = {0};
        for (struct row row; listing_next(&listing, &row); place = row.place) {
            if (row.place.file != place.file || row.place.line != place.line)
                print_place(page, row.place);
            print_row(page, routine, &row);
        }
        listing_end(&listing);
    }
}

void view_text(struct annotation *annotation, FILE *output)
{
    struct page page = start_page(annotation, output);
    print_header(&page);
    if (annotation->options->assembly) {
        print_routines(&page);
        return;
    }
    for (size_t i = 0; i < annotation->files.count; i++)
        if (annotation_shows_file(annotation, annotation->files.items[i]))
            print_file(&page, annotation->files.items[i]);
}

bool view_tree(struct annotation *annotation)
{
    bool complete = true;
    for (size_t i = 0; i < annotation->files.count; i++) {
        struct file *file = annotation->files.items[i];
        if (!annotation_shows_file(annotation, file))
            continue;
        annotation_text(annotation, file);
        FILE *output =
            output_tree_create(annotation->options->output_dir, file->reference.path, HEADER_START);
        complete &= output != NULL;
        if (!output)
            continue;
        struct page page = start_page(annotation, output);
        print_header(&page);
        print_file(&page, file);
        op_output_close(output);
    }
    return complete;
}
