#include "libimage/dwarf/split_file.h"

#include <dwarf.h>

const char *const op_split_section_names[OP_SPLIT_PARTS] = {
    [OP_SPLIT_INFO] = ".debug_info.dwo",
    [OP_SPLIT_ABBREV] = ".debug_abbrev.dwo",
    [OP_SPLIT_STR_OFFSETS] = ".debug_str_offsets.dwo",
    [OP_SPLIT_RNGLISTS] = ".debug_rnglists.dwo",
    [OP_SPLIT_STR] = ".debug_str.dwo",
};

/* The numbers of the columns in a package's index. Before DWARF 5, the last is that of macros. */
static const uint32_t columns_of_parts[] = {[OP_SPLIT_INFO] = 1,
                                            [OP_SPLIT_ABBREV] = 3,
                                            [OP_SPLIT_STR_OFFSETS] = 6,
                                            [OP_SPLIT_RNGLISTS] = 8};

/* With -fdebug-types-section, each type has a .debug_info.dwo of its own. */
static bool holds_a_type(const struct op_elf *elf, struct op_extent info)
{
    uint8_t bytes[16];
    if (!op_elf_read(elf, info.offset, bytes, sizeof bytes))
        return false;
    struct op_cursor header = op_elf_cursor(elf, bytes, sizeof bytes);
    uint64_t length = op_cursor_u32(&header), length_size = 4;
    if (length == UINT32_MAX) {
        length = op_cursor_u64(&header);
        length_size = 12;
    }
    return length + length_size == info.size && op_cursor_u16(&header) == 5 &&
           op_cursor_u8(&header) == DW_UT_split_type;
}

static int read_sections(struct op_split_file *file)
{
    Elf_Scn *section = NULL;
    GElf_Shdr header;
    struct op_extent content, index = {0};
    for (const char *name; (name = op_elf_next_section(file->elf, &section, &header));) {
        if (!strcmp(name, ".debug_cu_index") && op_elf_section_content(file->elf, &header, &index))
            return -ENOMEM;
        for (size_t part = 0; part < OP_SPLIT_PARTS; part++) {
            if (strcmp(name, op_split_section_names[part]) != 0)
                continue;
            if (op_elf_section_content(file->elf, &header, &content))
                return -ENOMEM;
            if (part != OP_SPLIT_INFO || !holds_a_type(file->elf, content))
                file->sections[part] = content;
        }
    }
    file->index_size = index.size;
    if (op_elf_load(file->elf, index, &file->index) ||
        op_elf_load(file->elf, file->sections[OP_SPLIT_STR], &file->strings))
        return -ENOMEM;
    bool lacks_strings = file->sections[OP_SPLIT_STR].size && !file->strings;
    return !file->sections[OP_SPLIT_INFO].size || lacks_strings ? -ENOENT : 0;
}

int op_split_file_open(const char *path, struct op_split_file **file)
{
    struct op_split_file *opened = calloc(1, sizeof *opened);
    int status = opened ? op_elf_open_path(path, &opened->elf, NULL) : -ENOMEM;
    if (!status)
        status = read_sections(opened);
    *file = status ? NULL : opened;
    if (status)
        op_split_file_close(opened);
    return !status || status == -ENOMEM ? status : -ENOENT;
}

void op_split_file_close(struct op_split_file *file)
{
    if (!file)
        return;
    op_elf_close(file->elf);
    free(file->strings);
    free(file->index);
    free(file);
}

static uint32_t u32_at(struct op_cursor table, uint64_t index)
{
    op_cursor_bytes(&table, 4 * index);
    return op_cursor_u32(&table);
}

/* Searches the index's hash table of ids. Returns the unit's row, counted from 1, or 0. */
static uint32_t find_row(struct op_cursor *index, uint32_t slots, uint64_t id)
{
    struct op_cursor ids = op_cursor_take(index, 8 * (uint64_t)slots);
    struct op_cursor rows = op_cursor_take(index, 4 * (uint64_t)slots);
    uint64_t mask = slots - 1, slot = id & mask, step = (id >> 32 & mask) | 1;
    for (uint32_t tries = 0; tries < slots; tries++, slot = (slot + step) & mask) {
        struct op_cursor found = ids;
        op_cursor_bytes(&found, 8 * slot);
        uint32_t row = u32_at(rows, slot);
        if (!row || op_cursor_u64(&found) == id)
            return row;
    }
    return 0;
}

bool op_split_file_locate(const struct op_split_file *file, uint64_t id,
                          struct op_extent parts[OP_SPLIT_PARTS])
{
    memcpy(parts, file->sections, sizeof file->sections);
    if (!file->index_size)
        return true;
    struct op_cursor index =
        op_elf_cursor(file->elf, file->index, file->index ? file->index_size : 0);
    bool is_dwarf_5 = op_cursor_u16(&index) == 5;
    op_cursor_u16(&index);
    uint64_t column_count = op_cursor_u32(&index), row_count = op_cursor_u32(&index);
    uint32_t slots = op_cursor_u32(&index), row = find_row(&index, slots, id);
    struct op_cursor columns = op_cursor_take(&index, 4 * column_count);
    struct op_cursor offsets = op_cursor_take(&index, 4 * column_count * row_count);
    struct op_cursor sizes = op_cursor_take(&index, 4 * column_count * row_count);
    if (index.failed || !row || row > row_count)
        return false;

    for (size_t part = 0; part < OP_COUNT_OF(columns_of_parts); part++) {
        parts[part].size = 0;
        for (uint64_t i = 0; i < column_count && (is_dwarf_5 || part != OP_SPLIT_RNGLISTS); i++) {
            if (u32_at(columns, i) != columns_of_parts[part])
                continue;
            uint64_t offset = u32_at(offsets, (row - 1) * column_count + i);
            uint64_t size = u32_at(sizes, (row - 1) * column_count + i);
            if (offset + size > file->sections[part].size)
                return false;
            parts[part] = (struct op_extent){file->sections[part].offset + offset, size};
        }
    }
    return true;
}
