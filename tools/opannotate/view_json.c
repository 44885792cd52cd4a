/* --format=json: one object, written a function and a file at a time. */
#include "cli/cli.h"
#include "cli/json.h"
#include "libexport/layout.h"
#include "libutil/text.h"
#include "tools/opannotate/listing.h"

static void append(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item))
        op_die("out of memory");
}

/* Adds "samples" and "weight" to an object, each with a number for each column. */
static json_t *with_amounts(const struct annotation *annotation, const struct op_amount *amounts,
                            json_t *object)
{
    json_t *samples = json_array(), *weights = json_array();
    for (size_t i = 0; i < annotation->selection.columns.count; i++) {
        append(samples, json_integer(amounts ? (json_int_t)amounts[i].samples : 0));
        append(weights, json_integer(amounts ? (json_int_t)amounts[i].weight : 0));
    }
    if (json_object_set_new(object, "samples", samples) ||
        json_object_set_new(object, "weight", weights))
        op_die("out of memory");
    return object;
}

static json_t *line_number(uint64_t number)
{
    return number ? json_integer((json_int_t)number) : json_null();
}

static json_t *file_path(const struct file *file)
{
    return op_json_text(file ? file->reference.path : NULL);
}

static json_t *line_text(const struct annotation *annotation, struct file *file, uint64_t number)
{
    size_t length;
    const char *line =
        file && annotation->options->source
            ? op_source_text_line(annotation_text(annotation, file), (uint32_t)number, &length)
            : NULL;
    if (!line)
        return json_null();
    struct op_buffer valid = {0};
    op_text_utf8(&valid, line, length);
    json_t *text = json_stringn_nocheck(op_buffer_text(&valid), valid.failed ? 0 : valid.size);
    op_buffer_free(&valid);
    return text;
}

static json_t *instruction(const struct annotation *annotation, const struct row *row)
{
    struct op_buffer hex = {0};
    for (size_t i = 0; i < row->instruction.size; i++)
        op_buffer_printf(&hex, "%02x", row->bytes[i]);
    bool has_target = row->instruction.branches || row->instruction.refers;
    /* A runtime's memory gives a sample's line, but no address. */
    json_t *address = row->address || row->bytes ? op_json_address(row->address) : json_null();
    json_t *item =
        json_pack("{so so so so so so so so so}", "address", address, "bytes",
                  op_json_text(row->bytes ? op_buffer_text(&hex) : NULL), "text",
                  op_json_text(row->bytes ? row->instruction.text : NULL), "target",
                  has_target ? op_json_address(row->instruction.target) : json_null(),
                  "target_name", op_json_text(row->target_name), "file", file_path(row->place.file),
                  "line", line_number(row->place.line), "inlined", op_json_text(row->place.inlined),
                  "source", line_text(annotation, row->place.file, row->place.line));
    op_buffer_free(&hex);
    return with_amounts(annotation, row->amounts, item);
}

static json_t *instructions(struct annotation *annotation, struct routine *routine)
{
    if (!annotation->options->assembly)
        return json_null();
    json_t *array = json_array();
    struct listing listing;
    listing_start(&listing, annotation, routine);
    for (struct row row; listing_next(&listing, &row);)
        append(array, instruction(annotation, &row));
    listing_end(&listing);
    return array;
}

static json_t *function(struct annotation *annotation, struct routine *routine)
{
    const struct op_profile_image *image = routine_image(annotation, routine);
    json_t *listed = instructions(annotation, routine);
    json_t *item =
        json_pack("{so so ss so so so so so so so}", "symbol", op_json_text(routine->name), "image",
                  op_json_text(image->path), "kind", op_code_kind_name(image->kind), "address",
                  routine->size ? op_json_address(routine->address) : json_null(), "size",
                  line_number(routine->size), "file", file_path(routine->file), "line",
                  line_number(routine->line), "no_lines",
                  op_json_text(routine->unplaced ? why_no_lines(annotation, routine) : NULL),
                  "no_code", op_json_text(routine->no_code), "instructions", listed);
    return with_amounts(annotation, routine->amounts, item);
}

static json_t *source_file(const struct annotation *annotation, struct file *file)
{
    const struct op_source_text *text = annotation_text(annotation, file);
    json_t *lines = json_array();
    for (size_t i = 0; i < file->lines.count; i++) {
        const struct line *line = &file->lines.items[i];
        if (line->amounts)
            append(lines,
                   with_amounts(annotation, line->amounts,
                                json_pack("{so so}", "line", line_number(line->number), "source",
                                          line_text(annotation, file, line->number))));
    }
    json_t *item =
        json_pack("{so so ss so}", "file", file_path(file), "found", op_json_text(text->path),
                  "state", source_state_name(text->state), "lines", lines);
    return with_amounts(annotation, file->amounts, item);
}

static json_t *column(const struct annotation *annotation, const struct op_column *shown)
{
    const char *split = op_split_name(annotation->query->options.split);
    return json_pack("{so so so sI sI}", "event",
                     op_json_text(annotation->selection.events.items[shown->event].info.name),
                     "split", op_json_text(split), "part",
                     split ? json_integer(shown->part) : json_null(), "samples",
                     (json_int_t)shown->samples, "weight", (json_int_t)shown->weight);
}

static void print_item(FILE *output, size_t place, json_t *item)
{
    if (op_print_json_item(output, place, item))
        op_die("out of memory");
}

void view_json(struct annotation *annotation, FILE *output)
{
    const struct options *options = annotation->options;
    if (op_print_json_start(output, &annotation->selection, NULL))
        op_die("out of memory");
    fputs("\n], \"columns\": [", output);
    for (size_t i = 0; i < annotation->selection.columns.count; i++)
        print_item(output, i, column(annotation, &annotation->selection.columns.items[i]));
    fputs("\n], \"functions\": [", output);
    for (size_t i = 0, place = 0; i < annotation->routines.count; i++)
        if (annotation_shows_routine(annotation, annotation->routines.items[i]))
            print_item(output, place++, function(annotation, annotation->routines.items[i]));
    fputs("\n], \"files\": [", output);
    /* Every file that an instruction quotes is there, so that its state is. */
    for (size_t i = 0, place = 0; i < annotation->files.count && options->source; i++) {
        struct file *file = annotation->files.items[i];
        if (file->searched || annotation_shows_file(annotation, file))
            print_item(output, place++, source_file(annotation, file));
    }
    fputs("\n]}\n", output);
}
