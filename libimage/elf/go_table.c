/*
 * The table does not always have a section of its own: an external linker merges it into another.
 * It also lacks the address of the code and of the inlined calls. All three are in a variable of
 * Go's runtime, the "module data", which has no symbol in a stripped file. So the variable is found
 * by its first words, which point to the table's header and to the names just behind that header.
 */
#include "libimage/elf/go_table.h"

#include <endian.h>

/* The places of the module data's words. */
enum {
    WORD_HEADER = 0,
    WORD_FUNCTIONS = 13,
    WORD_FUNCTIONS_LENGTH = 14,
    WORD_TEXT = 22,
    /* Releases add words before the address of the inlined calls, so each of these is tried. */
    WORD_FIRST_FUNCDATA = 38,
    WORD_COUNT = 52,
};

enum {
    HEADER_SIZE_LIMIT = 256,
    /* A file with more places that look like the module data has no table for us. */
    CANDIDATE_LIMIT = 64,
};

bool op_elf_is_go(const struct op_elf *elf)
{
    GElf_Shdr header;
    return op_elf_find_section(elf, ".go.buildinfo", &header) ||
           op_elf_find_section(elf, ".gopclntab", &header);
}

/* In a position-independent file, some linkers leave a pointer's value to its relocation alone. */
static void apply_relocations(const struct op_elf *elf, const GElf_Shdr *section, uint8_t *bytes)
{
    struct op_elf_table_reader reader = {
        .elf = elf,
        .left = op_elf_extent_from(elf, op_elf_dynamic_value(elf, DT_RELA)),
        .entry_size = sizeof(Elf64_Rela)};
    reader.left.size = OP_MIN(reader.left.size, op_elf_dynamic_value(elf, DT_RELASZ));
    for (struct op_cursor entry; elf->wide && op_elf_table_next(&reader, &entry);) {
        uint64_t place = op_cursor_u64(&entry) - section->sh_addr;
        uint64_t symbol = ELF64_R_SYM(op_cursor_u64(&entry)), addend = op_cursor_u64(&entry);
        uint64_t word = elf->swap ? htobe64(addend) : htole64(addend);
        if (!symbol && place < section->sh_size && section->sh_size - place >= sizeof word)
            memcpy(bytes + place, &word, sizeof word);
    }
}

/* Loads the table that `words` describe, if they are the module data. */
static int try_module_data(const struct op_elf *elf, const uint64_t *words,
                           struct op_elf_go_table *go)
{
    struct op_extent extent = op_elf_extent_from(elf, words[WORD_HEADER]);
    uint64_t size = words[WORD_FUNCTIONS] + words[WORD_FUNCTIONS_LENGTH] - words[WORD_HEADER];
    if (size > extent.size)
        return 0;
    extent.size = size;
    uint8_t *bytes;
    struct op_go_table table;
    if (op_elf_load(elf, extent, &bytes))
        return -ENOMEM;
    if (!bytes || !op_go_table_parse(op_elf_cursor(elf, bytes, size), &table)) {
        free(bytes);
        return 0;
    }
    table.text = words[WORD_TEXT];
    *go = (struct op_elf_go_table){.table = table,
                                   .names = {extent.offset + (uint64_t)(table.names.next - bytes),
                                             op_cursor_left(&table.names)},
                                   .table_bytes = bytes};
    return 0;
}

static bool may_be_module_data(const struct op_elf *elf, struct op_cursor data)
{
    uint64_t header = op_elf_word(elf, &data), names = op_elf_word(elf, &data);
    uint64_t length = op_elf_word(elf, &data), capacity = op_elf_word(elf, &data);
    return names > header && names - header <= HEADER_SIZE_LIMIT && length && length == capacity;
}

/* Leaves the module data in `words` if the section has it. */
static int search_section(const struct op_elf *elf, const char *name, uint64_t words[WORD_COUNT],
                          struct op_elf_go_table *go)
{
    GElf_Shdr section;
    uint8_t *bytes = NULL;
    int status = op_elf_find_section(elf, name, &section)
                     ? op_elf_load(elf, op_section_extent(&section), &bytes)
                     : 0;
    if (!bytes)
        return status;
    apply_relocations(elf, &section, bytes);
    struct op_cursor data = op_elf_cursor(elf, bytes, section.sh_size);
    for (size_t tried = 0; op_cursor_left(&data) && tried < CANDIDATE_LIMIT;
         op_elf_word(elf, &data)) {
        if (!may_be_module_data(elf, data))
            continue;
        struct op_cursor candidate = data;
        for (size_t i = 0; i < WORD_COUNT; i++)
            words[i] = op_elf_word(elf, &candidate);
        tried++;
        if ((status = try_module_data(elf, words, go)) || go->table_bytes)
            break;
    }
    free(bytes);
    return status;
}

static int load_funcdata(const struct op_elf *elf, const uint64_t *words,
                         struct op_elf_go_table *go)
{
    /* Its size is not recorded. It ends no later than a little behind the last inlined calls. */
    uint64_t size = 0;
    for (uint64_t i = 0; i < go->table.function_count; i++) {
        struct op_go_function function;
        if (op_go_function_get(&go->table, i, &function) && function.inlined_calls != UINT32_MAX)
            size = OP_MAX(size, function.inlined_calls + 20 * (function.end - function.start));
    }
    for (size_t i = WORD_FIRST_FUNCDATA; i < WORD_COUNT; i++) {
        struct op_extent extent = op_elf_extent_from(elf, words[i]);
        extent.size = OP_MIN(extent.size, size);
        uint8_t *bytes;
        if (op_elf_load(elf, extent, &bytes))
            return -ENOMEM;
        go->table.funcdata = op_elf_cursor(elf, bytes, extent.size);
        if (op_go_funcdata_fits(&go->table)) {
            go->funcdata_bytes = bytes;
            return 0;
        }
        free(bytes);
    }
    go->table.funcdata = op_cursor_over(NULL, 0);
    return 0;
}

int op_elf_go_table_load(const struct op_elf *elf, bool with_inlined_calls,
                         struct op_elf_go_table *go)
{
    *go = (struct op_elf_go_table){0};
    if (!op_elf_is_go(elf))
        return 0;
    /* The module data has had a section of its own since Go 1.26. */
    uint64_t words[WORD_COUNT] = {0};
    int status = search_section(elf, ".go.module", words, go);
    if (!status && !go->table_bytes)
        status = search_section(elf, ".noptrdata", words, go);
    return !status && go->table_bytes && with_inlined_calls ? load_funcdata(elf, words, go)
                                                            : status;
}

void op_elf_go_table_free(struct op_elf_go_table *go)
{
    free(go->table_bytes);
    free(go->funcdata_bytes);
    *go = (struct op_elf_go_table){0};
}
