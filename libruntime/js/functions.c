#include "libruntime/js/functions.h"

#include "libutil/array.h"

enum {
    SCRIPT_SOURCE = 8,
    SCRIPT_NAME = 16,
    SCRIPT_LINE_OFFSET = 24,
    SCRIPT_COLUMN_OFFSET = 32,
    DEBUG_INFO_SCRIPT = 24,
    SCOPE_LOCAL_COUNT = 24,
    /* A scope with this many variables keeps their names in one hash table. */
    SCOPE_TABLE_THRESHOLD = 75,

    /* The functions of a script with more characters, or more lines, get no line numbers. */
    SOURCE_LENGTH_LIMIT = 12 << 20,
    LINE_LIMIT = 1 << 20,
    /* The memory for the lines of one process's scripts. Past it, they are all read anew. */
    LINES_BYTE_LIMIT = 4 << 20,
};

/* V8 makes its own table of lines only on demand, so we count them in the source. Only the
 * positions of the line breaks are kept. */
struct op_v8_lines {
    OP_ARRAY(uint32_t) starts; /* of all lines but the first */
    uint32_t line_offset, column_offset, length;
    uint16_t last_unit;
    bool failed;
};

static void take_source_unit(void *context, uint16_t unit)
{
    struct op_v8_lines *lines = context;
    lines->length++;
    if (unit == '\n' && lines->last_unit == '\r' && !lines->failed)
        lines->starts.items[lines->starts.count - 1]++;
    else if (unit == '\n' || unit == '\r' || unit == 0x2028 || unit == 0x2029)
        lines->failed |=
            lines->starts.count == LINE_LIMIT || OP_ARRAY_APPEND(&lines->starts, lines->length);
    lines->last_unit = unit;
}

static void destroy_lines(struct op_v8_lines *lines)
{
    if (lines)
        OP_ARRAY_FREE(&lines->starts);
    free(lines);
}

static const struct op_v8_lines *find_lines(struct op_v8_heap *heap, struct op_v8_scripts *scripts,
                                            uint64_t script)
{
    /* An address may be reused, and each worker thread numbers its scripts anew. */
    uint64_t id = op_v8_field(heap, script, OP_V8_SCRIPT_ID);
    struct op_v8_lines *lines = op_table_get_pointer(&scripts->lines, script, id);
    if (lines)
        return lines;
    uint64_t source = op_v8_field(heap, script, SCRIPT_SOURCE);
    if (!op_v8_is_string(heap, source))
        return NULL;
    uint32_t length = op_v8_string_length(heap, source);
    lines = length <= SOURCE_LENGTH_LIMIT ? calloc(1, sizeof *lines) : NULL;
    if (!lines || !op_v8_read_string(heap, source, length, take_source_unit, lines) ||
        lines->failed || op_table_put(&scripts->lines, script, id, (uintptr_t)lines)) {
        destroy_lines(lines);
        return NULL;
    }
    lines->line_offset = op_v8_field(heap, script, SCRIPT_LINE_OFFSET) >> 32;
    lines->column_offset = op_v8_field(heap, script, SCRIPT_COLUMN_OFFSET) >> 32;
    scripts->bytes += sizeof *lines + lines->starts.capacity * sizeof *lines->starts.items;
    return lines;
}

static uint32_t count_breaks_before(const struct op_v8_lines *lines, uint32_t position)
{
    size_t low = 0, high = lines->starts.count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (lines->starts.items[middle] <= position)
            low = middle + 1;
        else
            high = middle;
    }
    return (uint32_t)low;
}

uint32_t op_v8_line_at(const struct op_v8_lines *lines, uint32_t position)
{
    if (!lines || position > lines->length)
        return 0;
    return 1 + lines->line_offset + count_breaks_before(lines, position);
}

static uint32_t column_at(const struct op_v8_lines *lines, uint32_t position)
{
    uint32_t breaks = count_breaks_before(lines, position);
    return 1 +
           (breaks ? position - lines->starts.items[breaks - 1] : position + lines->column_offset);
}

uint64_t op_v8_script_of(struct op_v8_heap *heap, uint64_t shared)
{
    uint64_t script = op_v8_field(heap, shared, heap->version->shared_script);
    if (op_v8_is(heap, script, OP_V8_DEBUG_INFO))
        script = op_v8_field(heap, script, DEBUG_INFO_SCRIPT);
    return op_v8_is(heap, script, OP_V8_SCRIPT) ? script : 0;
}

/*
 * After its variables, a function's ScopeInfo has its name, a slot number, the name that the parser
 * inferred from an assignment and, in older versions, where the function starts.
 */
static bool read_scope(struct op_v8_heap *heap, uint64_t shared, struct op_buffer *name,
                       uint32_t *start)
{
    const struct op_v8_version *version = heap->version;
    uint64_t scope = op_v8_field(heap, shared, version->shared_scope);
    if (!op_v8_is(heap, scope, OP_V8_SCOPE_INFO))
        return false;
    /* The first function of a script is its top level, which has no name and another layout. */
    *start = 0;
    if (!op_memory_u32(heap->memory, shared - OP_V8_TAG + version->shared_index))
        return true;

    uint64_t locals = op_v8_field(heap, scope, SCOPE_LOCAL_COUNT) >> 32;
    uint64_t at =
        version->scope_locals + 8 * (locals + (locals < SCOPE_TABLE_THRESHOLD ? locals : 1));
    uint64_t own = op_v8_field(heap, scope, at), inferred = op_v8_field(heap, scope, at + 16);
    uint64_t start_word = op_v8_field(heap, scope, version->scope_start ?: at + 24);
    *start = start_word >> 32;
    if ((uint32_t)start_word || (own && !op_v8_is_string(heap, own)))
        return false;
    if (own && op_v8_string_length(heap, own))
        return op_v8_append_string(heap, own, name);
    return !op_v8_is_string(heap, inferred) || op_v8_append_string(heap, inferred, name);
}

bool op_v8_add_function(struct op_v8_heap *heap, struct op_v8_scripts *scripts, uint64_t shared,
                        struct op_description_writer *out, struct op_v8_function *function)
{
    uint64_t script = op_v8_is(heap, shared, OP_V8_SHARED) ? op_v8_script_of(heap, shared) : 0;
    if (!script)
        return false;
    struct op_buffer name = {0}, file = {0};
    uint64_t script_name = op_v8_field(heap, script, SCRIPT_NAME);
    uint32_t start;
    op_buffer_printf(&name, "JS:");
    /* A script without a name has `undefined`. One that was just moved has no type at all. */
    bool found = read_scope(heap, shared, &name, &start) &&
                 (op_v8_is_string(heap, script_name) ? op_v8_append_string(heap, script_name, &file)
                                                     : op_v8_has_type(heap, script_name));
    if (found) {
        function->lines = find_lines(heap, scripts, script);
        uint32_t line = op_v8_line_at(function->lines, start);
        op_buffer_printf(&name, " %s", op_buffer_text(&file));
        if (line)
            op_buffer_printf(&name, ":%u", line);
        if (line && heap->version->names_have_column)
            op_buffer_printf(&name, ":%u", column_at(function->lines, start));
        function->index =
            op_description_add_function(out, op_buffer_text(&name), op_buffer_text(&file), line);
        found = !name.failed && !file.failed;
    }
    op_buffer_free(&name);
    op_buffer_free(&file);
    return found;
}

void op_v8_scripts_trim(struct op_v8_scripts *scripts)
{
    if (scripts->bytes > LINES_BYTE_LIMIT)
        op_v8_scripts_free(scripts);
}

void op_v8_scripts_free(struct op_v8_scripts *scripts)
{
    size_t position = 0;
    struct op_v8_lines *lines;
    while ((lines = op_table_next_pointer(&scripts->lines, &position)))
        destroy_lines(lines);
    op_table_free(&scripts->lines);
    scripts->bytes = 0;
}
