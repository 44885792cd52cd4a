/*
 * A note holds only the name that the assembler saw, and static variables of different files may
 * share it. DWARF says which variables belong to the site's file. Without it, the symbol table
 * says so if the site lies in a static function, since it lists local symbols file by file.
 */
#include "libimage/sdt/variables.h"

#include <dwarf.h>

#include "libimage/dwarf/dwarf_file.h"
#include "libimage/elf/symbol_table.h"

/* This bounds the recursion on a hostile file. Variables that are nested deeper are not found. */
#define MAX_DEPTH 64

struct candidate {
    uint64_t address;
    uint64_t file; /* the number of the STT_FILE symbol before it; 0 if it is not static */
};

struct search {
    const char *name;
    size_t length;
    uint64_t site;
    OP_ARRAY(struct candidate) candidates; /* at different addresses */
    uint64_t file_of_site;                 /* 0 if unknown */
    uint64_t last_file;
    bool is_declared_extern; /* in the site's compilation unit */
};

static bool has_name(const struct search *search, const char *text)
{
    return text && !strncmp(text, search->name, search->length) &&
           (!text[search->length] || text[search->length] == '@');
}

static const struct candidate *candidate_at(const struct search *search, uint64_t address)
{
    for (size_t i = 0; i < search->candidates.count; i++)
        if (search->candidates.items[i].address == address)
            return &search->candidates.items[i];
    return NULL;
}

/* Returns NULL unless there is exactly one. */
static const struct candidate *candidate_of_file(const struct search *search, uint64_t file)
{
    const struct candidate *found = NULL;
    size_t count = 0;
    for (size_t i = 0; i < search->candidates.count; i++) {
        if (search->candidates.items[i].file == file) {
            found = &search->candidates.items[i];
            count++;
        }
    }
    return count == 1 ? found : NULL;
}

static int collect(const struct op_elf *elf, enum op_symbol_table_kind kind, struct search *search)
{
    struct op_symbol_table table = op_symbol_table_locate(elf, kind);
    uint8_t *strings = NULL;
    int status = table.status ?: op_elf_load(elf, table.strings, &strings);
    struct op_elf_table_reader reader;
    op_symbol_table_start(elf, &table, &reader);
    uint64_t current_file = 0;
    for (GElf_Sym symbol; strings && !status && op_symbol_table_next(&reader, &symbol);) {
        const char *name = (char *)strings + OP_MIN(symbol.st_name, table.strings.size);
        unsigned type = GELF_ST_TYPE(symbol.st_info);
        /* GNU ld lists the symbols that it has made local under a file without a name. */
        if (type == STT_FILE)
            current_file = *name ? ++search->last_file : 0;
        if (symbol.st_shndx == SHN_UNDEF || type == STT_TLS || type == STT_FILE)
            continue;
        bool is_static = GELF_ST_BIND(symbol.st_info) == STB_LOCAL &&
                         GELF_ST_VISIBILITY(symbol.st_other) == STV_DEFAULT;
        struct candidate candidate = {symbol.st_value, is_static ? current_file : 0};
        if (type == STT_FUNC && candidate.file && search->site - symbol.st_value < symbol.st_size)
            search->file_of_site = candidate.file;
        if (has_name(search, name) && !candidate_at(search, candidate.address))
            status = OP_ARRAY_APPEND(&search->candidates, candidate);
    }
    free(strings);
    return status;
}

/* Returns 0 unless the variable has a fixed address. */
static uint64_t address_of(Dwarf_Die *variable)
{
    Dwarf_Attribute location, entry;
    Dwarf_Op *operations;
    size_t count;
    Dwarf_Addr address;
    if (!dwarf_attr(variable, DW_AT_location, &location) ||
        dwarf_getlocation(&location, &operations, &count) || count != 1)
        return 0;
    if (operations->atom == DW_OP_addr)
        return operations->number;
    return operations->atom == DW_OP_addrx &&
                   !dwarf_getlocation_attr(&location, operations, &entry) &&
                   !dwarf_formaddr(&entry, &address)
               ? address
               : 0;
}

static const struct candidate *find_below(struct search *search, Dwarf_Die *parent, unsigned depth)
{
    const struct candidate *found = NULL;
    Dwarf_Die die;
    if (depth == MAX_DEPTH || dwarf_child(parent, &die))
        return NULL;
    do {
        if (dwarf_tag(&die) != DW_TAG_variable) {
            found = find_below(search, &die, depth + 1);
            continue;
        }
        found = candidate_at(search, address_of(&die));
        search->is_declared_extern |=
            dwarf_hasattr(&die, DW_AT_external) && has_name(search, dwarf_diename(&die));
    } while (!found && !dwarf_siblingof(&die, &die));
    return found;
}

static const struct candidate *choose_by_dwarf(const struct op_elf *elf, struct search *search)
{
    struct op_dwarf_file file;
    const struct candidate *found = NULL;
    Dwarf_CU *unit = NULL;
    Dwarf_Die die;
    bool has_dwarf = !op_dwarf_file_open(elf, &file) && file.dwarf;
    while (has_dwarf && !dwarf_get_units(file.dwarf, unit, &unit, NULL, NULL, &die, NULL)) {
        if (dwarf_haspc(&die, search->site) > 0) {
            found = find_below(search, &die, 0);
            break;
        }
    }
    op_dwarf_file_close(&file);
    return found ?: search->is_declared_extern ? candidate_of_file(search, 0) : NULL;
}

static const struct candidate *choose(const struct op_elf *elf, struct search *search)
{
    if (search->candidates.count <= 1)
        return search->candidates.count ? search->candidates.items : NULL;
    /* gold lists the symbols that it has made local as if they were the last file's. */
    if (!search->file_of_site || search->file_of_site == search->last_file)
        return choose_by_dwarf(elf, search);
    return candidate_of_file(search, search->file_of_site) ?: candidate_of_file(search, 0);
}

bool op_sdt_find_variable(const struct op_elf *elf, uint64_t site, const char *name, size_t length,
                          uint64_t *address)
{
    struct search search = {.name = name, .length = length, .site = site};
    const struct candidate *found = NULL;
    if (!collect(elf, OP_SYMTAB, &search) && !collect(elf, OP_DYNSYM, &search))
        found = choose(elf, &search);
    if (found)
        *address = found->address;
    OP_ARRAY_FREE(&search.candidates);
    return found;
}
