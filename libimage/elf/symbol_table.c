#include "libimage/elf/symbol_table.h"

static size_t symbol_size(const struct op_elf *elf)
{
    return elf->wide ? sizeof(Elf64_Sym) : sizeof(Elf32_Sym);
}

static struct op_extent dynamic_extent(const struct op_elf *elf, uint64_t tag, uint64_t size)
{
    uint64_t address = op_elf_dynamic_value(elf, tag);
    struct op_extent extent = address ? op_elf_extent_from(elf, address) : (struct op_extent){0};
    extent.size = OP_MIN(extent.size, size);
    return extent;
}

/* Only the hash table tells how many dynamic symbols there are: its last chain ends with them. */
static uint64_t count_hashed_symbols(const struct op_elf *elf)
{
    struct op_elf_table_reader reader = {
        .elf = elf, .left = dynamic_extent(elf, DT_GNU_HASH, UINT64_MAX), .entry_size = 4};
    struct op_cursor word;
    uint32_t header[4];
    for (size_t i = 0; i < OP_COUNT_OF(header); i++) {
        if (!op_elf_table_next(&reader, &word))
            return 0;
        header[i] = op_cursor_u32(&word);
    }
    uint64_t filter_words = header[2] * (op_elf_word_size(elf) / 4), last_chain = 0;
    for (uint64_t i = 0; i < filter_words + header[0] && op_elf_table_next(&reader, &word); i++) {
        uint32_t chain = op_cursor_u32(&word);
        if (i >= filter_words)
            last_chain = OP_MAX(last_chain, chain);
    }
    for (uint64_t index = header[1]; last_chain && op_elf_table_next(&reader, &word); index++)
        if (index >= last_chain && (op_cursor_u32(&word) & 1))
            return index + 1;
    return header[1];
}

/* Finds .dynsym as the dynamic linker does, in a file whose section headers were removed. */
static struct op_symbol_table locate_by_dynamic_section(const struct op_elf *elf)
{
    uint64_t count = count_hashed_symbols(elf);
    uint8_t bytes[8];
    struct op_extent hash = dynamic_extent(elf, DT_HASH, sizeof bytes);
    if (hash.size && op_elf_read(elf, hash.offset, bytes, sizeof bytes)) {
        struct op_cursor chain_count = op_elf_cursor(elf, bytes + 4, 4);
        count = op_cursor_u32(&chain_count);
    }
    return (struct op_symbol_table){
        .symbols = dynamic_extent(elf, DT_SYMTAB, count * symbol_size(elf)),
        .strings = dynamic_extent(elf, DT_STRTAB, op_elf_dynamic_value(elf, DT_STRSZ)),
        .versions = dynamic_extent(elf, DT_VERSYM, count * 2),
    };
}

struct op_symbol_table op_symbol_table_locate(const struct op_elf *elf,
                                              enum op_symbol_table_kind kind)
{
    if (kind == OP_DYNSYM && !elf_nextscn(elf->handle, NULL))
        return locate_by_dynamic_section(elf);

    struct op_symbol_table table = {0};
    Elf_Scn *section = NULL;
    GElf_Shdr header, strings;
    while (op_elf_next_section(elf, &section, &header)) {
        if (header.sh_type == (kind == OP_SYMTAB ? SHT_SYMTAB : SHT_DYNSYM) &&
            gelf_getshdr(elf_getscn(elf->handle, header.sh_link), &strings)) {
            table.status = op_elf_section_content(elf, &header, &table.symbols)
                               ?: op_elf_section_content(elf, &strings, &table.strings);
        } else if (header.sh_type == SHT_GNU_versym && kind == OP_DYNSYM) {
            table.versions = op_section_extent(&header);
        }
    }
    return table;
}

static void decode(const struct op_elf *elf, struct op_cursor *entry, GElf_Sym *symbol)
{
    symbol->st_name = op_cursor_u32(entry);
    if (!elf->wide) {
        symbol->st_value = op_cursor_u32(entry);
        symbol->st_size = op_cursor_u32(entry);
    }
    symbol->st_info = op_cursor_u8(entry);
    symbol->st_other = op_cursor_u8(entry);
    symbol->st_shndx = op_cursor_u16(entry);
    if (elf->wide) {
        symbol->st_value = op_cursor_u64(entry);
        symbol->st_size = op_cursor_u64(entry);
    }
}

void op_symbol_table_start(const struct op_elf *elf, const struct op_symbol_table *table,
                           struct op_elf_table_reader *reader)
{
    *reader = (struct op_elf_table_reader){
        .elf = elf, .left = table->symbols, .entry_size = symbol_size(elf)};
}

bool op_symbol_table_next(struct op_elf_table_reader *reader, GElf_Sym *symbol)
{
    struct op_cursor entry;
    if (!op_elf_table_next(reader, &entry))
        return false;
    decode(reader->elf, &entry, symbol);
    return true;
}

bool op_symbol_table_get(const struct op_elf *elf, const struct op_symbol_table *table,
                         uint64_t index, GElf_Sym *symbol)
{
    uint8_t bytes[sizeof(Elf64_Sym)];
    size_t size = symbol_size(elf);
    if (index >= table->symbols.size / size ||
        !op_elf_read(elf, table->symbols.offset + index * size, bytes, size))
        return false;
    struct op_cursor entry = op_elf_cursor(elf, bytes, size);
    decode(elf, &entry, symbol);
    return true;
}

size_t op_symbol_name_length(const char *name)
{
    const char *at = strchr(name, '@');
    return at && at != name && !strpbrk(at, "/() ") ? (size_t)(at - name) : strlen(name);
}

bool op_elf_has_symtab(struct op_elf *elf)
{
    struct op_symbol_table table = op_symbol_table_locate(elf, OP_SYMTAB);
    return table.status || table.symbols.size > symbol_size(elf);
}
