#include "libruntime/python/inspector.h"

#include "libruntime/python/lines.h"
#include "libruntime/python/versions.h"
#include "libruntime/python/walker.h"
#include "libutil/array.h"
#include "libutil/text.h"

enum {
    /* A function with a larger table of lines is named without lines. */
    LINE_TABLE_LIMIT = 4 << 20
};

struct __attribute__((may_alias)) python_file {
    struct op_python_layout layout;
    struct op_code_span loop[2];
};
_Static_assert(sizeof(struct python_file) <= sizeof((struct op_runtime_file *)0)->words, "no room");
_Static_assert(sizeof(struct op_python_layout) <= sizeof(struct op_layout), "no room");

static int recognise(struct op_elf *elf, struct op_runtime_file *file, struct op_error *error)
{
    struct python_file *python = (struct python_file *)file->words;
    struct op_elf_symbol loop;
    int status = op_python_find_layout(elf, file->version, &python->layout, error);
    /* 3.9 needs the loop's code, and so do stacks from frame pointers, which have no addresses. */
    if (!status && !op_elf_find_symbol(elf, "_PyEval_EvalFrameDefault", &loop))
        op_inspect_function_code(elf, loop.address, python->loop);
    return status;
}

static int attach(struct op_inspected *process, struct op_memory *memory, struct op_error *error)
{
    const struct python_file *python = (const struct python_file *)process->file->words;
    struct op_python_layout layout = python->layout;
    layout.runtime += process->bias;
    memcpy(&process->attachment.layout, &layout, sizeof layout);
    for (size_t i = 0; i < OP_COUNT_OF(python->loop); i++)
        process->attachment.loops[i] = (struct op_code_span){python->loop[i].start + process->bias,
                                                             python->loop[i].end + process->bias};
    if (!op_memory_u64(memory, layout.runtime + layout.runtime_interpreters))
        return op_fail(error, -EAGAIN, "it has not started an interpreter");
    return 0;
}

/* Appends a str object's text as UTF-8. */
static bool read_text(struct op_walk *walk, const struct op_python_layout *layout, uint64_t address,
                      struct op_buffer *text)
{
    struct op_python_string string;
    uint8_t bytes[OP_SOURCE_TEXT_LIMIT * sizeof(uint32_t)];
    if (!op_python_read_string(walk, layout, address, &string) ||
        (string.width != 1 && string.width != 2 && string.width != 4))
        return false;
    size_t size = OP_MIN(string.length, OP_SOURCE_TEXT_LIMIT) * string.width;
    uint64_t data = string.is_compact ? string.data : op_walk_word(walk, string.data);
    if (!op_memory_read(walk->memory, data, bytes, size))
        return false;
    for (struct op_cursor in = op_cursor_over(bytes, size); op_cursor_left(&in);) {
        uint32_t character = string.width == 1   ? op_cursor_u8(&in)
                             : string.width == 2 ? op_cursor_u16(&in)
                                                 : op_cursor_u32(&in);
        /* These code points stand for the bytes of a path that is not UTF-8. */
        if (character >= 0xdc80 && character <= 0xdcff)
            op_buffer_u8(text, (uint8_t)character);
        else
            op_text_code_point(text, character);
    }
    return !text->failed;
}

static void read_lines(struct op_memory *memory, const struct op_python_layout *layout,
                       uint64_t address, struct op_buffer *table)
{
    uint64_t size = op_memory_u64(memory, address + layout->bytes_length);
    if (size <= LINE_TABLE_LIMIT)
        op_memory_append(memory, address + layout->bytes_data, size, table);
}

static bool has_cookie(struct op_walk *walk, struct op_memory *memory,
                       const struct op_python_layout *layout, const struct op_question *question)
{
    uint64_t cookie;
    op_walk_begin(walk, memory);
    return op_python_fetch_code(walk, layout, question->address, &cookie) &&
           cookie == question->cookie;
}

static bool describe(struct op_inspected *process, struct op_memory *memory,
                     const struct op_question *question, struct op_description_writer *out)
{
    struct op_python_layout layout;
    struct op_walk walk;
    memcpy(&layout, &process->attachment.layout, sizeof layout);
    if (!has_cookie(&walk, memory, &layout, question))
        return false;

    struct op_buffer name = {0}, file = {0}, lines = {0};
    uint32_t first_line = (uint32_t)op_python_code_field(&walk, &layout, layout.code_first_line);
    read_lines(memory, &layout, op_python_code_field(&walk, &layout, layout.code_lines), &lines);
    bool described =
        read_text(&walk, &layout, op_python_code_field(&walk, &layout, layout.code_name), &name) &&
        read_text(&walk, &layout, op_python_code_field(&walk, &layout, layout.code_file), &file) &&
        has_cookie(&walk, memory, &layout, question);
    if (described) {
        op_description_add_function(out, op_buffer_text(&name), op_buffer_text(&file), first_line);
        if (lines.size || !memory->failed)
            op_python_add_lines(out, layout.minor, first_line,
                                op_cursor_over(lines.data, lines.size));
    }
    op_buffer_free(&name);
    op_buffer_free(&file);
    op_buffer_free(&lines);
    return described;
}

static bool walk_step(struct op_walk *walk, const struct op_layout *words)
{
    struct op_python_layout layout;
    memcpy(&layout, words, sizeof layout);
    return op_python_step(walk, &layout);
}

const struct op_inspector op_python_inspector = {.title = "CPython",
                                                 .symbol = "Py_GetVersion",
                                                 .recognise = recognise,
                                                 .attach = attach,
                                                 .describe = describe,
                                                 .walk = walk_step};
