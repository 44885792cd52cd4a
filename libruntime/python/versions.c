/*
 * Up to 3.12 the offsets are listed here, and tests/runtimes checks them against the debug
 * information of real builds. From 3.13 on, _PyRuntime begins with a table of offsets for
 * debuggers.
 */
#include "libruntime/python/versions.h"

#include <elf.h>
#include <stdio.h>

#include "libutil/array.h"

enum {
    OLDEST_MINOR = 9,
    FIRST_MINOR_WITH_TABLE = 13,
    TABLE_WORDS = 128,
};

/* clang-format off */
static const struct op_python_layout listed_layouts[] = {
    {.minor = 9, .runtime_interpreters = 32, .interpreter_threads = 8,
     .thread_next = 8, .thread_interpreter = 16, .thread_frame = 24, .thread_id = 176,
     .frame_previous = 24, .frame_code = 32, .frame_position = 104,
     .code_first_line = 40, .code_file = 104, .code_name = 112, .code_lines = 120,
     .bytes_length = 16, .bytes_data = 32,
     .string_length = 16, .string_state = 32, .string_ascii_data = 48},
    {.minor = 10, .runtime_interpreters = 32, .interpreter_threads = 8,
     .thread_next = 8, .thread_interpreter = 16, .thread_frame = 24, .thread_id = 176,
     .thread_cframe = 48, .cframe_previous = 8,
     .frame_previous = 24, .frame_code = 32, .frame_position = 96,
     .code_first_line = 40, .code_file = 104, .code_name = 112, .code_lines = 120,
     .bytes_length = 16, .bytes_data = 32,
     .string_length = 16, .string_state = 32, .string_ascii_data = 48},
    {.minor = 11, .runtime_interpreters = 40, .interpreter_threads = 16,
     .thread_next = 8, .thread_interpreter = 16, .thread_id = 152,
     .thread_cframe = 56, .cframe_frame = 8, .cframe_previous = 16,
     .frame_previous = 48, .frame_code = 32, .frame_position = 56, .frame_entry = 68,
     .code_first_line = 72, .code_file = 112, .code_name = 128, .code_lines = 136,
     .code_bytecode = 184,
     .bytes_length = 16, .bytes_data = 32,
     .string_length = 16, .string_state = 32, .string_ascii_data = 48},
    {.minor = 12, .runtime_interpreters = 40, .interpreter_threads = 72,
     .thread_next = 8, .thread_interpreter = 16, .thread_id = 136,
     .thread_cframe = 56, .cframe_frame = 0, .cframe_previous = 8,
     .frame_previous = 8, .frame_code = 0, .frame_position = 56, .frame_entry = 70,
     .code_first_line = 68, .code_file = 112, .code_name = 128, .code_lines = 136,
     .code_bytecode = 192,
     .bytes_length = 16, .bytes_data = 32,
     .string_length = 16, .string_state = 32, .string_ascii_data = 40},
};
/* clang-format on */

/* The table is a series of groups of words, one group for each structure, and grows with each
 * version. These are the indexes of the words at which the groups begin, and of one that moves. */
static const struct table_shape {
    uint8_t thread, thread_id, frame, code, bytes, string;
} table_shapes[] = {
    {19, 24, 28, 34, 64, 67}, /* 3.13 */
    {22, 27, 31, 39, 74, 77}, /* 3.14 */
    {22, 30, 39, 47, 86, 89}, /* 3.15; it is tried for later versions too */
};

static bool has_symbol(struct op_elf *elf, const char *name)
{
    return !op_elf_find_symbol(elf, name, &(struct op_elf_symbol){0});
}

/* Returns the minor version of Python 3, or 0 for anything older than 3.6. */
static uint32_t find_version(struct op_elf *elf, char version[OP_VERSION_SIZE])
{
    struct op_elf_symbol symbol;
    uint32_t number;
    if (!op_elf_find_symbol(elf, "Py_Version", &symbol) &&
        op_inspect_file_bytes(elf, symbol.address, &number, sizeof number)) {
        snprintf(version, OP_VERSION_SIZE, "%u.%u.%u", number >> 24, number >> 16 & 0xff,
                 number >> 8 & 0xff);
        return number >> 24 == 3 ? number >> 16 & 0xff : 0;
    }
    /* Before 3.11, a version is told by the functions that it added, from 3.10 backwards. */
    static const char *const added[] = {"PyIter_Send", "PyFrame_GetBack", "PyConfig_Read",
                                        "PyContext_New", "_PyEval_EvalFrameDefault"};
    for (uint32_t i = 0; i < OP_COUNT_OF(added); i++) {
        if (has_symbol(elf, added[i])) {
            snprintf(version, OP_VERSION_SIZE, "3.%u", 10 - i);
            return 10 - i;
        }
    }
    snprintf(version, OP_VERSION_SIZE, "3.5 or older");
    return 0;
}

static void take_offsets(const uint64_t table[TABLE_WORDS], bool is_free_threaded,
                         struct op_python_layout *layout)
{
    size_t index = OP_MIN(layout->minor - FIRST_MINOR_WITH_TABLE, OP_COUNT_OF(table_shapes) - 1);
    const struct table_shape *shape = &table_shapes[index];
    const uint64_t *thread = table + shape->thread, *frame = table + shape->frame;
    const uint64_t *code = table + shape->code, *bytes = table + shape->bytes;
    const uint64_t *string = table + shape->string;
    bool copies_bytecode = is_free_threaded && layout->minor >= 14;
    *layout = (struct op_python_layout){.minor = layout->minor,
                                        .runtime_interpreters = (uint32_t)table[5],
                                        .interpreter_next = (uint32_t)table[8],
                                        .interpreter_threads = (uint32_t)table[9],
                                        .thread_next = (uint32_t)thread[2],
                                        .thread_interpreter = (uint32_t)thread[3],
                                        .thread_frame = (uint32_t)thread[4],
                                        .thread_id = (uint32_t)table[shape->thread_id],
                                        .frame_previous = (uint32_t)frame[1],
                                        .frame_code = (uint32_t)frame[2],
                                        .frame_position = (uint32_t)frame[3],
                                        .frame_entry = (uint32_t)frame[5],
                                        .frame_copy = copies_bytecode ? (uint32_t)frame[7] : 0,
                                        .code_file = (uint32_t)code[1],
                                        .code_name = (uint32_t)code[3],
                                        .code_lines = (uint32_t)code[4],
                                        .code_first_line = (uint32_t)code[5],
                                        .code_bytecode = (uint32_t)code[9],
                                        .code_copies = copies_bytecode ? (uint32_t)code[10] : 0,
                                        .bytes_length = (uint32_t)bytes[1],
                                        .bytes_data = (uint32_t)bytes[2],
                                        .string_state = (uint32_t)string[1],
                                        .string_length = (uint32_t)string[2],
                                        .string_ascii_data = (uint32_t)string[3],
                                        /* The flag before `kind` became a whole byte there. */
                                        .string_kind_bit = copies_bytecode ? 8 : 0};
}

/* Adds the offsets that follow from the others. */
static void complete(struct op_python_layout *layout)
{
    const uint32_t word = sizeof(uint64_t);
    layout->frame_size = OP_MAX(OP_MAX(layout->frame_previous, layout->frame_code) + word,
                                OP_MAX(layout->frame_position + word, layout->frame_entry + 1));
    layout->frame_size = OP_MAX(layout->frame_size, layout->frame_copy + 4);
    layout->code_size =
        OP_MAX(layout->code_lines, layout->code_copies) + word - layout->code_first_line;
    /* The table leaves co_version out, so it is used only where the fields around it are known. */
    if (layout->minor >= 12 && layout->code_file == layout->code_first_line + 44)
        layout->code_version = layout->code_first_line + 24;
    layout->string_compact_data = layout->string_ascii_data + (layout->minor >= 12 ? 2 : 3) * word;
    if (!layout->string_kind_bit)
        layout->string_kind_bit = 2;
}

/* If a new version has moved a group of the table, these relations between its fields fail. */
static bool is_plausible(const struct op_python_layout *layout)
{
    return layout->thread_interpreter == layout->thread_next + 8 &&
           layout->thread_frame > layout->thread_interpreter &&
           layout->thread_id > layout->thread_frame &&
           layout->thread_id <= OP_WALK_BLOCK_SIZE - sizeof(uint64_t) &&
           layout->frame_previous == layout->frame_code + 8 &&
           layout->frame_entry > layout->frame_position &&
           layout->frame_size <= OP_WALK_BLOCK_SIZE &&
           layout->code_first_line < layout->code_file &&
           layout->code_name == layout->code_file + 16 &&
           layout->code_lines == layout->code_name + 8 &&
           layout->code_bytecode > layout->code_lines && layout->code_size <= OP_WALK_BLOCK_SIZE &&
           layout->bytes_data == layout->bytes_length + 16 &&
           layout->string_length == layout->bytes_length &&
           layout->string_state == layout->string_length + 16 &&
           layout->string_ascii_data == layout->string_state + 8;
}

static int read_table(struct op_elf *elf, uint64_t runtime, char version[OP_VERSION_SIZE],
                      struct op_python_layout *layout, struct op_error *error)
{
    uint64_t table[TABLE_WORDS];
    if (!op_inspect_file_bytes(elf, runtime, table, sizeof table) ||
        memcmp(table, "xdebugpy", sizeof *table) != 0)
        return op_fail(error, -ENOTSUP, "it has no table of offsets for debuggers");
    bool is_free_threaded = table[2];
    size_t length = strlen(version);
    if (is_free_threaded)
        snprintf(version + length, OP_VERSION_SIZE - length, " (free-threaded)");
    take_offsets(table, is_free_threaded, layout);
    complete(layout);
    if (!is_plausible(layout))
        return op_fail(error, -ENOTSUP,
                       "its table of offsets has a form that this release does not know; start it "
                       "with -X perf, or upgrade oprofiled");
    return 0;
}

int op_python_find_layout(struct op_elf *elf, char version[OP_VERSION_SIZE],
                          struct op_python_layout *layout, struct op_error *error)
{
    struct op_elf_symbol runtime;
    *layout = (struct op_python_layout){.minor = find_version(elf, version)};
    if (layout->minor < OLDEST_MINOR)
        return op_fail(error, -ENOTSUP, "the oldest version that can be followed is 3.9");
    if (op_elf_machine(elf) != EM_X86_64 && op_elf_machine(elf) != EM_AARCH64)
        return op_fail(error, -ENOTSUP, "only builds for x86-64 and AArch64 can be followed");
    if (op_elf_find_symbol(elf, "_PyRuntime", &runtime))
        return op_fail(error, -ENOTSUP, "it does not export the symbol _PyRuntime");

    int status = 0;
    if (layout->minor >= FIRST_MINOR_WITH_TABLE) {
        status = read_table(elf, runtime.address, version, layout, error);
    } else if (has_symbol(elf, "_Py_ForgetReference")) {
        status = op_fail(error, -ENOTSUP, "a build --with-trace-refs has another layout");
    } else {
        *layout = listed_layouts[layout->minor - OLDEST_MINOR];
        complete(layout);
    }
    layout->runtime = runtime.address;
    return status;
}
