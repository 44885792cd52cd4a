#include "libruntime/ruby/inspector.h"

#include <elf.h>
#include <stdio.h>

#include "libruntime/ruby/lines.h"
#include "libruntime/ruby/machine_code.h"
#include "libruntime/ruby/walker.h"
#include "libutil/array.h"

enum {
    FOLLOWED_MAJOR = 3,
    OLDEST_MINOR = 1,
    /* The table of symbols is looked for in so many bytes at the end of the initialised data. In
     * the usual builds it is in the last few KiB. */
    DATA_SEARCH_SIZE = 256 << 10,
    DATA_SEARCH_STEP = 2048,
    SYMBOLS_SIZE = 32,
    /* A function with a larger table of lines is named without lines. */
    LINE_TABLE_LIMIT = 4 << 20,
    /* Up to 3.2, a thread's first function has the stack of Ruby's frames, 1 MiB, in its frame. */
    THREAD_FRAME_SIZE = 128 << 10,
    /* No process has this many libraries with thread-local variables. */
    TLS_MODULE_LIMIT = 1 << 16,
};

/* clang-format off */
static const struct op_ruby_layout layouts[] = {
    {.minor = 1, .thread_context = 40, .frame_size = 64, .body_lines = 120, .last_operator_id = 169},
    {.minor = 2, .thread_context = 48, .frame_size = 64, .body_lines = 112, .last_operator_id = 169},
    {.minor = 3, .thread_context = 48, .frame_size = 56, .body_lines = 112, .last_operator_id = 169,
     .singleton_flag = 1 << 12},
    {.minor = 4, .thread_context = 48, .frame_size = 56, .body_lines = 112, .last_operator_id = 170,
     .singleton_flag = 1 << 13},
};
/* clang-format on */

struct __attribute__((may_alias)) ruby_file {
    struct op_ruby_layout layout;
    struct op_ruby_tls context;
    uint64_t data, data_size;
    struct op_code_span vm_exec[2], interpreter[2];
};
_Static_assert(sizeof(struct ruby_file) <= sizeof((struct op_runtime_file *)0)->words, "no room");
_Static_assert(sizeof(struct op_ruby_layout) <= sizeof(struct op_layout), "no room");

static bool read_constant(struct op_elf *elf, const char *name, void *bytes, size_t size)
{
    struct op_elf_symbol symbol;
    return !op_elf_find_symbol(elf, name, &symbol) &&
           op_inspect_file_bytes(elf, symbol.address, bytes, OP_MIN(size, symbol.size));
}

/* The variables without an initial value follow the others, in the same segment. */
static void find_data(const struct op_elf *elf, struct ruby_file *ruby)
{
    size_t count;
    const struct op_elf_segment *segments = op_elf_segments(elf, &count), *data = NULL;
    for (size_t i = 0; i < count; i++) {
        if (!data ||
            segments[i].memory_size - segments[i].file_size > data->memory_size - data->file_size)
            data = &segments[i];
    }
    if (!data)
        return;
    ruby->data_size = OP_MIN(data->file_size, DATA_SEARCH_SIZE) & ~(uint64_t)7;
    ruby->data = (data->address + data->file_size - ruby->data_size) & ~(uint64_t)7;
}

static int recognise(struct op_elf *elf, struct op_runtime_file *file, struct op_error *error)
{
    struct ruby_file *ruby = (struct ruby_file *)file->words;
    struct op_elf_symbol accessor;
    uint32_t version[2] = {0};
    if (!read_constant(elf, "ruby_version", file->version, OP_VERSION_SIZE - 1) ||
        !read_constant(elf, "ruby_api_version", version, sizeof version))
        return op_fail(error, -ENOTSUP, "its file does not say which version it is");
    if (version[0] != FOLLOWED_MAJOR || version[1] - OLDEST_MINOR >= OP_COUNT_OF(layouts))
        return op_fail(error, -ENOTSUP, "only the versions from 3.1 to 3.4 can be followed");
    if (op_elf_machine(elf) != EM_X86_64)
        return op_fail(error, -ENOTSUP, "only builds for x86-64 can be followed");
    if (op_elf_find_symbol(elf, "rb_thread_current", &accessor) ||
        !op_ruby_find_tls(elf, accessor.address, &ruby->context))
        return op_fail(error, -ENOTSUP,
                       "this build's code for rb_thread_current() does not show where it keeps "
                       "the running thread");
    ruby->layout = layouts[version[1] - OLDEST_MINOR];
    find_data(elf, ruby);

    uint64_t interpreter = op_ruby_find_interpreter(elf);
    op_inspect_function_code(elf, interpreter, ruby->interpreter);
    op_inspect_function_code(elf, op_ruby_find_vm_exec(elf, interpreter), ruby->vm_exec);
    return 0;
}

static bool read_text(struct op_walk *walk, const struct op_ruby_layout *layout, uint64_t string,
                      char bytes[OP_SOURCE_TEXT_LIMIT + 1])
{
    struct op_walk_text text = op_ruby_text(walk, layout, string);
    size_t size = OP_MIN(text.size, OP_SOURCE_TEXT_LIMIT);
    bytes[size] = 0;
    return text.address && op_memory_read(walk->memory, text.address, bytes, size);
}

/*
 * No build exports ruby_global_symbols. It is a count, followed by three pointers, and is known by
 * its answer: the id of an operator of one character is that character.
 */
static bool is_table_of_symbols(struct op_walk *walk, const struct op_ruby_layout *layout,
                                struct op_cursor fields)
{
    char name[OP_SOURCE_TEXT_LIMIT + 1];
    uint64_t count = op_cursor_u64(&fields);
    if (count <= layout->last_operator_id || count > UINT32_MAX)
        return false;
    while (op_cursor_left(&fields)) {
        uint64_t pointer = op_cursor_u64(&fields);
        if (pointer <= count || pointer % sizeof(uint64_t))
            return false;
    }
    return read_text(walk, layout, op_ruby_id_name(walk, layout, '+'), name) && !strcmp(name, "+");
}

static bool find_symbols(struct op_memory *memory, uint64_t data, uint64_t size,
                         struct op_ruby_layout *layout)
{
    struct op_walk walk;
    op_walk_begin(&walk, memory);
    while (size) {
        uint8_t bytes[DATA_SEARCH_STEP + SYMBOLS_SIZE];
        size_t step = OP_MIN(size, DATA_SEARCH_STEP);
        size -= step;
        if (!op_memory_read(memory, data + size, bytes, step + SYMBOLS_SIZE))
            return false;
        for (size_t at = 0; at < step; at += sizeof(uint64_t)) {
            layout->symbols = data + size + at;
            if (is_table_of_symbols(&walk, layout, op_cursor_over(bytes + at, SYMBOLS_SIZE)))
                return true;
        }
    }
    return false;
}

static bool locate_context(struct op_memory *memory, struct op_ruby_tls tls, uint64_t bias,
                           struct op_ruby_layout *layout)
{
    if (tls.kind == OP_RUBY_TLS_IN_MODULE) {
        layout->tls_module = op_memory_u64(memory, tls.value + bias);
        layout->tls_offset = op_memory_u64(memory, tls.value + bias + sizeof(uint64_t));
        return layout->tls_module && layout->tls_module < TLS_MODULE_LIMIT;
    }
    layout->tls_offset =
        tls.kind == OP_RUBY_TLS_OFFSET ? tls.value : op_memory_u64(memory, tls.value + bias);
    /* The descriptor of a library that was loaded late may hold a pointer instead. */
    return (int64_t)layout->tls_offset < 0;
}

static struct op_code_span move_span(struct op_code_span span, uint64_t bias)
{
    return (struct op_code_span){span.start + bias, span.end + bias};
}

static int attach(struct op_inspected *process, struct op_memory *memory, struct op_error *error)
{
    const struct ruby_file *ruby = (const struct ruby_file *)process->file->words;
    struct op_attachment *attachment = &process->attachment;
    struct op_ruby_layout layout = ruby->layout;
    if (!find_symbols(memory, ruby->data + process->bias, ruby->data_size, &layout))
        return op_fail(error, -EAGAIN, "its table of symbols is not to be found");
    if (!locate_context(memory, ruby->context, process->bias, &layout))
        return op_fail(error, -ENOTSUP, "its thread-local variables have no fixed place");
    memcpy(&attachment->layout, &layout, sizeof layout);
    for (size_t i = 0; i < OP_COUNT_OF(ruby->vm_exec); i++) {
        attachment->loops[i] = move_span(ruby->vm_exec[i], process->bias);
        attachment->loop_callees[i] = move_span(ruby->interpreter[i], process->bias);
    }
    attachment->jit = OP_JIT_CALLED_BY_LOOP;
    attachment->first_frame_size = layout.minor <= 2 ? THREAD_FRAME_SIZE : 0;
    return 0;
}

static bool has_cookie(struct op_walk *walk, struct op_memory *memory,
                       const struct op_ruby_layout *layout, struct op_ruby_function function,
                       const struct op_question *question)
{
    op_walk_begin(walk, memory);
    ((struct op_ruby_walk *)walk->state)->function = function;
    uint64_t hash = op_ruby_hash_function(walk, layout);
    return hash && op_ruby_question_address(function, hash) == question->address &&
           op_ruby_question_cookie(function, hash) == question->cookie;
}

/* Spells a name as the backtraces of Ruby 3.4 do, such as "block in Queue#pop" or "File.read". */
static bool read_name(struct op_walk *walk, const struct op_ruby_layout *layout,
                      struct op_ruby_function function, struct op_buffer *name)
{
    char label[OP_SOURCE_TEXT_LIMIT + 1], owner[sizeof label];
    bool is_singleton;
    uint64_t string = function.code & OP_RUBY_CODE_IS_ID
                          ? op_ruby_id_name(walk, layout, function.code - OP_RUBY_CODE_IS_ID)
                          : op_ruby_body_field(walk, OP_RUBY_BODY_LABEL);
    if (!read_text(walk, layout, string, label))
        return false;
    string = op_ruby_owner_name(walk, layout, function.owner, &is_singleton);
    /* The name of a class within an anonymous one is like "#<Class:0x00007f>::Name". */
    if (!read_text(walk, layout, string, owner) || *owner == '#') {
        op_buffer_string(name, label);
        return true;
    }
    const char *space = strrchr(label, ' '), *method = space ? space + 1 : label;
    op_buffer_printf(name, "%.*s%s%c%s", (int)(method - label), label, owner,
                     is_singleton ? '.' : '#', method);
    return true;
}

static void add_lines(struct op_walk *walk, const struct op_ruby_layout *layout,
                      struct op_description_writer *out)
{
    struct op_walk_text entries = op_ruby_line_entries(walk, layout);
    struct op_walk_text index = op_ruby_line_index(walk, layout);
    struct op_buffer tables = {0};
    if (entries.size && entries.size + index.size <= LINE_TABLE_LIMIT &&
        op_memory_append(walk->memory, entries.address, entries.size, &tables) &&
        op_memory_append(walk->memory, index.address, index.size, &tables))
        op_ruby_add_lines(out, op_cursor_over(tables.data, entries.size),
                          op_cursor_over(tables.data + entries.size, index.size));
    op_buffer_free(&tables);
}

static bool add_bytecode(struct op_walk *walk, const struct op_ruby_layout *layout,
                         const char *name, struct op_description_writer *out)
{
    char file[OP_SOURCE_TEXT_LIMIT + 1];
    uint64_t path = op_ruby_path_string(walk, op_ruby_body_field(walk, OP_RUBY_BODY_PATH));
    int32_t line = (int32_t)op_ruby_body_field(walk, OP_RUBY_BODY_FIRST_LINE);
    if (layout->minor == 1) /* There it is an Integer, whose lowest bit is a tag. */
        line /= 2;
    if (!read_text(walk, layout, path, file))
        return false;
    op_description_add_function(out, name, file, line > 0 ? (uint32_t)line : 0);
    add_lines(walk, layout, out);
    return true;
}

static bool describe(struct op_inspected *process, struct op_memory *memory,
                     const struct op_question *question, struct op_description_writer *out)
{
    struct op_ruby_function function = {question->address & OP_RUBY_ADDRESS_MASK,
                                        question->cookie & OP_RUBY_ADDRESS_MASK};
    struct op_ruby_layout layout;
    struct op_walk walk;
    struct op_buffer name = {0};
    memcpy(&layout, &process->attachment.layout, sizeof layout);
    bool described = has_cookie(&walk, memory, &layout, function, question) &&
                     read_name(&walk, &layout, function, &name) && !name.failed;
    if (described && function.code & OP_RUBY_CODE_IS_ID)
        op_description_add_function(out, op_buffer_text(&name), NULL, 0);
    else if (described)
        described = add_bytecode(&walk, &layout, op_buffer_text(&name), out);
    op_buffer_free(&name);
    return described && has_cookie(&walk, memory, &layout, function, question);
}

static bool walk_step(struct op_walk *walk, const struct op_layout *words)
{
    struct op_ruby_layout layout;
    memcpy(&layout, words, sizeof layout);
    return op_ruby_step(walk, &layout);
}

const struct op_inspector op_ruby_inspector = {.title = "Ruby",
                                               .symbol = "rb_thread_current",
                                               .recognise = recognise,
                                               .attach = attach,
                                               .describe = describe,
                                               .walk = walk_step};
