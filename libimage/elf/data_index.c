#include "libimage/elf/data_index.h"

#include "libimage/elf/symbol_table.h"
#include "libutil/sort.h"

enum {
    MAX_ENTRIES = 1 << 22,        /* further variables and slots have no names */
    MAX_RELOCATION_SECTIONS = 16, /* further ones are not read */
};

struct entry {
    uint64_t address, size;
    const char *name;
    uint64_t bound;
    bool is_slot;
};

struct names {
    struct op_symbol_table table;
    uint8_t *strings; /* NULL if there is no such table */
};

struct op_data_index {
    const struct op_elf *image;
    GElf_Shdr got; /* all zeroes if there is none */
    struct names own, dynamic;
    OP_ARRAY(struct entry) entries;
};

static int load_names(const struct op_elf *elf, enum op_symbol_table_kind kind, struct names *names)
{
    names->table = op_symbol_table_locate(elf, kind);
    return names->table.status ?: op_elf_load(elf, names->table.strings, &names->strings);
}

/* Cuts off the version, in place. */
static const char *name_of(const struct names *names, const GElf_Sym *symbol)
{
    if (!names->strings || symbol->st_name >= names->table.strings.size)
        return NULL;
    char *name = (char *)names->strings + symbol->st_name;
    name[op_symbol_name_length(name)] = 0;
    return *name ? name : NULL;
}

static int add_entry(struct op_data_index *index, struct entry entry)
{
    return index->entries.count < MAX_ENTRIES ? OP_ARRAY_APPEND(&index->entries, entry) : 0;
}

static int add_variables(struct op_data_index *index, const struct op_elf *elf,
                         const struct names *names)
{
    struct op_elf_table_reader reader;
    op_symbol_table_start(elf, &names->table, &reader);
    for (GElf_Sym symbol; op_symbol_table_next(&reader, &symbol);) {
        if (GELF_ST_TYPE(symbol.st_info) != STT_OBJECT || !symbol.st_size ||
            symbol.st_shndx == SHN_UNDEF || symbol.st_shndx == SHN_ABS)
            continue;
        struct entry entry = {
            .address = symbol.st_value, .size = symbol.st_size, .name = name_of(names, &symbol)};
        if (entry.name && add_entry(index, entry))
            return -ENOMEM;
    }
    return 0;
}

static bool is_in_got(const struct op_data_index *index, uint64_t address)
{
    return address - index->got.sh_addr < index->got.sh_size;
}

static bool is_relative(const struct op_elf *elf, uint64_t type)
{
    return type == (elf->header.e_machine == EM_AARCH64 ? R_AARCH64_RELATIVE : R_X86_64_RELATIVE);
}

/* A slot that is filled in another way, as by an ifunc, gets an entry that names nothing. */
static int add_slots(struct op_data_index *index, const GElf_Shdr *relocations)
{
    const struct op_elf *elf = index->image;
    struct op_elf_table_reader reader = {
        .elf = elf, .left = op_section_extent(relocations), .entry_size = sizeof(Elf64_Rela)};
    for (struct op_cursor fields; op_elf_table_next(&reader, &fields);) {
        struct entry entry = {.address = op_cursor_u64(&fields), .size = 1, .is_slot = true};
        uint64_t info = op_cursor_u64(&fields), addend = op_cursor_u64(&fields);
        if (!is_in_got(index, entry.address))
            continue;
        GElf_Sym symbol;
        if (is_relative(elf, ELF64_R_TYPE(info)))
            entry.bound = addend;
        else if (op_symbol_table_get(elf, &index->dynamic.table, ELF64_R_SYM(info), &symbol))
            entry.name = name_of(&index->dynamic, &symbol);
        if (add_entry(index, entry))
            return -ENOMEM;
    }
    return 0;
}

static int fill(struct op_data_index *index, const struct op_elf *symbols)
{
    const struct op_elf *image = index->image;
    if (load_names(symbols, OP_SYMTAB, &index->own) ||
        load_names(image, OP_DYNSYM, &index->dynamic) ||
        add_variables(index, symbols, &index->own) || add_variables(index, image, &index->dynamic))
        return -ENOMEM;
    GElf_Shdr header;
    if (image->wide && op_elf_find_section(image, ".got", &header))
        index->got = header;
    Elf_Scn *section = NULL;
    int budget = index->got.sh_size ? MAX_RELOCATION_SECTIONS : 0;
    while (budget && op_elf_next_section(image, &section, &header)) {
        if (header.sh_type != SHT_RELA || !(header.sh_flags & SHF_ALLOC))
            continue;
        budget--;
        if (add_slots(index, &header))
            return -ENOMEM;
    }
    return OP_SORT_BY_ADDRESS(&index->entries);
}

int op_data_index_build(const struct op_elf *image, const struct op_elf *symbols,
                        struct op_data_index **index)
{
    struct op_data_index *built = calloc(1, sizeof *built);
    if (built)
        built->image = image;
    if (!built || fill(built, symbols)) {
        op_data_index_free(built);
        return -ENOMEM;
    }
    *index = built;
    return 0;
}

void op_data_index_free(struct op_data_index *index)
{
    if (!index)
        return;
    free(index->own.strings);
    free(index->dynamic.strings);
    OP_ARRAY_FREE(&index->entries);
    free(index);
}

bool op_data_index_find(const struct op_data_index *index, uint64_t address,
                        struct op_source_data *data, uint64_t *bound)
{
    size_t count = OP_COUNT_UP_TO(&index->entries, address);
    const struct entry *entry = count ? &index->entries.items[count - 1] : NULL;
    if (entry && address - entry->address < entry->size) {
        *data = (struct op_source_data){entry->name, entry->address, entry->is_slot};
        *bound = entry->bound;
        return entry->name || entry->bound;
    }
    /* Without a relocation, or with a packed one, the file has the address in the slot itself. */
    uint8_t bytes[sizeof *bound];
    if (!is_in_got(index, address) ||
        !op_elf_read(index->image, index->got.sh_offset + address - index->got.sh_addr, bytes,
                     sizeof bytes))
        return false;
    struct op_cursor word = op_elf_cursor(index->image, bytes, sizeof bytes);
    *data = (struct op_source_data){NULL, address, true};
    *bound = op_cursor_u64(&word);
    return *bound != 0;
}
