/*
 * An encoded description is the trust, the guards, the data after its size, the numbers of
 * functions and of rows, and then these. Numbers are LEB128.
 */
#include "libruntime/inspect/description.h"

#include <xxhash.h>

#include "libutil/array.h"

static void put_text(struct op_buffer *out, const char *text)
{
    op_buffer_put(out, text, text ? strnlen(text, OP_SOURCE_TEXT_LIMIT) : 0);
    op_buffer_u8(out, 0);
}

uint32_t op_description_add_function(struct op_description_writer *writer, const char *name,
                                     const char *file, uint32_t line)
{
    put_text(&writer->functions, name);
    put_text(&writer->functions, file);
    op_buffer_uleb(&writer->functions, line);
    return writer->function_count++;
}

void op_description_add_row(struct op_description_writer *writer, uint32_t position,
                            uint32_t function, uint32_t line)
{
    op_buffer_uleb(&writer->rows, position);
    op_buffer_uleb(&writer->rows, function);
    op_buffer_uleb(&writer->rows, line);
    writer->row_count++;
}

void op_description_add_guard(struct op_description_writer *writer, uint64_t address, uint64_t size,
                              uint64_t value)
{
    for (struct op_guard *guard = writer->guards; guard < writer->guards + OP_GUARD_LIMIT;
         guard++) {
        if (!guard->size) {
            *guard = (struct op_guard){address, value, size};
            return;
        }
    }
    writer->data.failed = true; /* a description that lacks a guard could give a wrong name */
}

bool op_description_encode(const struct op_description_writer *writer, struct op_buffer *out)
{
    size_t start = out->size;
    op_buffer_uleb(out, writer->trust);
    for (size_t i = 0; i < OP_GUARD_LIMIT; i++) {
        op_buffer_uleb(out, writer->guards[i].address);
        op_buffer_uleb(out, writer->guards[i].value);
        op_buffer_uleb(out, writer->guards[i].size);
    }
    op_buffer_uleb(out, writer->data.size);
    op_buffer_put(out, writer->data.data, writer->data.size);
    op_buffer_uleb(out, writer->function_count);
    op_buffer_uleb(out, writer->row_count);
    op_buffer_put(out, writer->functions.data, writer->functions.size);
    op_buffer_put(out, writer->rows.data, writer->rows.size);
    if (!out->failed && !writer->data.failed && !writer->functions.failed && !writer->rows.failed &&
        out->size - start <= OP_DESCRIPTION_LIMIT)
        return true;
    out->size = start;
    return false;
}

void op_description_writer_free(struct op_description_writer *writer)
{
    op_buffer_free(&writer->data);
    op_buffer_free(&writer->functions);
    op_buffer_free(&writer->rows);
    *writer = (struct op_description_writer){0};
}

bool op_guards_hold(const struct op_guard guards[OP_GUARD_LIMIT], struct op_memory *memory)
{
    for (size_t i = 0; i < OP_GUARD_LIMIT && guards[i].size; i++) {
        uint64_t value = 0;
        if (guards[i].size > sizeof value ||
            !op_memory_read(memory, guards[i].address, &value, guards[i].size) ||
            value != guards[i].value)
            return false;
    }
    return true;
}

/* Returns the size of the functions' names and files, with their NULs. */
static size_t measure_text(struct op_cursor in, uint64_t function_count)
{
    size_t size = 0;
    for (uint64_t i = 0; i < function_count && !in.failed; i++) {
        size += strlen(op_cursor_string(&in)) + 1;
        size += strlen(op_cursor_string(&in)) + 1;
        op_cursor_uleb(&in);
    }
    return size;
}

static void take_functions(struct op_cursor *in, struct op_description *description, char *text)
{
    for (uint32_t i = 0; i < description->function_count && !in->failed; i++) {
        struct op_source_function *function = &description->functions[i];
        *function = (struct op_source_function){.name = text};
        function->file = text = stpcpy(text, op_cursor_string(in)) + 1;
        text = stpcpy(text, op_cursor_string(in)) + 1;
        function->line = (uint32_t)op_cursor_uleb(in);
    }
}

static void take_rows(struct op_cursor *in, const struct op_description *description,
                      struct op_source_row *rows)
{
    for (uint32_t i = 0; i < description->row_count; i++) {
        rows[i].position = (uint32_t)op_cursor_uleb(in);
        rows[i].function = (uint32_t)op_cursor_uleb(in);
        rows[i].line = (uint32_t)op_cursor_uleb(in);
        if (rows[i].function >= description->function_count ||
            (i && rows[i].position < rows[i - 1].position))
            op_cursor_fail(in);
    }
}

struct op_description *op_description_decode(const void *bytes, size_t size)
{
    struct op_cursor in = op_cursor_over(bytes, size);
    struct op_description head = {.trust = op_cursor_uleb(&in)};
    for (size_t i = 0; i < OP_GUARD_LIMIT; i++) {
        head.guards[i].address = op_cursor_uleb(&in);
        head.guards[i].value = op_cursor_uleb(&in);
        head.guards[i].size = op_cursor_uleb(&in);
    }
    head.hash = XXH3_64bits_withSeed(in.next, op_cursor_left(&in), head.trust);
    head.data_size = op_cursor_uleb(&in);
    const void *data = op_cursor_bytes(&in, head.data_size);
    uint64_t function_count = op_cursor_uleb(&in), row_count = op_cursor_uleb(&in);
    if (in.failed || size > OP_DESCRIPTION_LIMIT || function_count > size || row_count > size)
        return NULL;
    head.function_count = (uint32_t)function_count;
    head.row_count = (uint32_t)row_count;

    size_t data_at = sizeof head + function_count * sizeof *head.functions;
    size_t rows_at = data_at + (head.data_size + 7) / 8 * 8;
    size_t text_at = rows_at + row_count * sizeof *head.rows;
    head.bytes = text_at + measure_text(in, function_count);
    struct op_description *description = malloc(head.bytes);
    if (!description)
        return NULL;
    char *block = (char *)description;
    struct op_source_row *rows = (void *)(block + rows_at);
    *description = head;
    description->functions = (void *)(description + 1);
    description->data = memcpy(block + data_at, data, head.data_size);
    description->rows = rows;
    take_functions(&in, description, block + text_at);
    take_rows(&in, description, rows);
    if (!in.failed)
        return description;
    free(description);
    return NULL;
}

size_t op_description_rows_at(const struct op_description *description, uint32_t position,
                              const struct op_source_row **rows)
{
    static const struct op_source_row without_line;
    size_t end = 0;
    for (size_t high = description->row_count; end < high;) {
        size_t middle = end + (high - end) / 2;
        if (description->rows[middle].position <= position)
            end = middle + 1;
        else
            high = middle;
    }
    if (!end) {
        *rows = &without_line;
        return description->function_count ? 1 : 0;
    }
    size_t first = end - 1;
    while (first && description->rows[first - 1].position == description->rows[first].position)
        first--;
    *rows = &description->rows[first];
    return end - first;
}
