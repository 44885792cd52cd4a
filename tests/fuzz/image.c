/* ELF files. libelf and libdw are not instrumented, but what they hand to us is as hostile. */
#include <elf.h>

#include "libimage/dwarf/source.h"
#include "libimage/sdt/pattern.h"
#include "libimage/unwind/compile.h"
#include "libimage/unwind/go.h"
#include "tests/fuzz/fuzz.h"

enum {
    LOOKUPS = 48
};

static struct op_elf *open_image(struct op_cursor input)
{
    struct op_elf *elf;
    struct op_error error = {0};
    int status = op_elf_open_memory(input.next, op_cursor_left(&input), &elf, &error);
    return fuzz_explained(status, &error) ? NULL : elf;
}

/* Spread over the first segment of code. */
static uint64_t code_address(const struct op_elf *elf, size_t lookup)
{
    size_t count;
    const struct op_elf_segment *segments = op_elf_segments(elf, &count);
    for (size_t i = 0; i < count; i++) {
        if (segments[i].executable)
            return segments[i].address + segments[i].memory_size / LOOKUPS * lookup;
    }
    return lookup * 16;
}

/* All that the loader does with a file. */
FUZZ_TARGET(elf)
{
    char build_id[OP_BUILD_ID_TEXT_SIZE];
    op_build_id_from_notes(input.next, op_cursor_left(&input), build_id);
    struct op_elf *elf = open_image(input);
    if (!elf)
        return;
    fuzz_read_string(op_elf_build_id(elf));
    for (size_t i = 0; i < LOOKUPS; i++) {
        uint64_t address = code_address(elf, i), offset;
        struct op_elf_function function;
        if (op_elf_offset_of(elf, address, &offset))
            op_elf_address_of(elf, offset, &offset);
        if (op_elf_function_at(elf, address, &function))
            continue;
        REQUIRE(function.entry <= function.start);
        REQUIRE(function.start <= address && address < function.end);
        fuzz_read_string(function.name);
    }
    struct op_elf_symbol symbol;
    op_elf_find_symbol(elf, "counter", &symbol);
    struct op_buffer table = {0};
    struct op_error error = {0};
    fuzz_explained(op_unwind_compile(elf, &table, &error), &error);
    op_buffer_free(&table);
    op_elf_close(elf);
}

/* Go's table of functions. The same bytes stand in for the inlined calls. */
FUZZ_TARGET(go_table)
{
    struct op_go_table table;
    if (!op_go_table_parse(input, &table))
        return;
    table.funcdata = input;
    op_go_funcdata_fits(&table);
    struct op_unwind_builder builder = {.machine = &op_unwind_x86_64};
    for (uint64_t address = 0; address < 4 * LOOKUPS; address += 4) {
        struct op_go_function function;
        struct op_go_frame frames[8];
        if (!op_go_function_at(&table, address, &function))
            continue;
        REQUIRE(function.start <= address && address < function.end);
        for (size_t i = op_go_frames(&table, &function, address, frames, OP_COUNT_OF(frames));
             i--;) {
            fuzz_read_string(frames[i].function);
            fuzz_read_string(frames[i].file);
        }
        op_go_compile_function(&table, &function, function.start, &builder);
    }
    struct op_buffer rules = {0};
    op_unwind_builder_finish(&builder, &rules);
    op_buffer_free(&rules);
}

/* Line programs, scopes, address ranges and compressed sections. */
FUZZ_TARGET(dwarf)
{
    struct op_elf *elf = open_image(input);
    struct op_debug_search search = {.root = fuzz_folder_path(), .offline = true};
    struct op_source *source;
    if (elf && !op_source_open(elf, NULL, &search, &source, NULL)) {
        for (size_t i = 0; i < LOOKUPS; i++) {
            const struct op_source_frame *frames;
            int count = op_source_frames(source, code_address(elf, i), &frames);
            for (int j = 0; j < count; j++) {
                fuzz_read_string(frames[j].function);
                fuzz_read_string(frames[j].file);
            }
        }
        op_source_close(source);
    }
    op_elf_close(elf);
}

static void evaluate(const struct op_sdt_argument *arguments, size_t count)
{
    static const uint64_t registers[OP_SDT_NO_REGISTER] = {1, UINT64_MAX, INT64_MAX};
    for (size_t i = 0; i < OP_MIN(count, (size_t)OP_SDT_MAX_ARGUMENTS); i++) {
        const struct op_sdt_argument *argument = &arguments[i];
        fuzz_read(argument->text, argument->length);
        fuzz_read_string(op_sdt_type_name(argument));
        if (argument->place == OP_SDT_UNREADABLE)
            continue;
        REQUIRE(__builtin_popcount(argument->size) == 1 && argument->size <= 8);
        uint64_t bits = op_sdt_evaluate(argument, registers, 0x1000);
        op_sdt_integer(argument, bits);
        if (argument->is_float)
            op_sdt_float(argument, bits);
    }
}

FUZZ_TARGET(sdt_notes)
{
    struct op_elf *elf = open_image(input);
    struct op_sdt_notes notes;
    struct op_sdt_pattern pattern;
    if (!elf)
        return;
    REQUIRE(!op_sdt_read(elf, "input", NULL, &notes));
    for (size_t i = 0; i < notes.sites.count; i++) {
        struct op_sdt_argument arguments[OP_SDT_MAX_ARGUMENTS];
        size_t count = op_sdt_arguments(&notes, &notes.sites.items[i], arguments), size = 0;
        evaluate(arguments, count);
        for (size_t j = 0; j < count; j++) {
            const uint8_t *data = op_sdt_constant_data(&notes, arguments[j].offset, &size);
            fuzz_read(data, size);
        }
    }
    struct op_error error;
    REQUIRE(!op_sdt_pattern_parse("seed:stepp", &pattern, NULL));
    op_sdt_consider(&pattern, &notes);
    op_sdt_fail_unknown(&pattern, "input", &error);
    op_sdt_pattern_free(&pattern);
    op_sdt_free(&notes);
    op_elf_close(elf);
}

static bool resolve(void *context, const char *name, size_t length, uint64_t *address)
{
    (void)context;
    fuzz_read(name, length);
    *address = UINT64_MAX - length;
    return length % 2;
}

FUZZ_TARGET(sdt_operands)
{
    static const unsigned machines[] = {EM_X86_64, EM_386, EM_AARCH64, EM_NONE};
    char *text = fuzz_string(input);
    for (size_t i = 0; i < OP_COUNT_OF(machines); i++) {
        struct op_sdt_argument arguments[OP_SDT_MAX_ARGUMENTS];
        evaluate(arguments, op_sdt_parse_arguments(machines[i], text, resolve, NULL, arguments));
    }
    free(text);
}
