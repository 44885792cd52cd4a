/*
 * libdw 0.188 finds a split unit only in a .dwo file, and has no call that ties one to its
 * skeleton. So each unit's parts are shown to libdw as a file of their own, in which it reads the
 * entries and their names. The addresses, which need the skeleton's tables, are decoded here.
 */
#include "libimage/dwarf/split_unit.h"

#include <dwarf.h>
#include <limits.h>
#include <stdio.h>

#include "libimage/dwarf/split_file.h"

/* The headers of an ELF file with a section for each part, after the null section. */
struct stand_in {
    Elf64_Ehdr header;
    Elf64_Shdr sections[OP_SPLIT_PARTS + 2];
    char names[128];
};

struct op_split_unit {
    const struct op_dwarf_file *skeletons;
    uint8_t *parts[OP_SPLIT_PARTS]; /* a package keeps its strings itself */
    struct stand_in stand_in;
    Elf *handle;
    Dwarf *dwarf;
    Dwarf_Die die;

    Dwarf_Half version;
    uint8_t address_size, offset_size;
    Dwarf_Addr base;
    struct op_cursor addresses;   /* the unit's part of the program's .debug_addr */
    struct op_cursor range_lists; /* its own, or before DWARF 5 its part of .debug_ranges */
};

static void free_unit(struct op_split_unit *unit)
{
    dwarf_end(unit->dwarf);
    elf_end(unit->handle);
    for (size_t part = 0; part < OP_SPLIT_PARTS; part++)
        free(unit->parts[part]);
    free(unit);
}

void op_split_units_free(struct op_split_units *units)
{
    for (size_t i = 0; i < units->units.count; i++)
        free_unit(units->units.items[i]);
    for (size_t i = 0; i < units->packages.count; i++)
        op_split_file_close(units->packages.items[i]);
    OP_ARRAY_FREE(&units->units);
    OP_ARRAY_FREE(&units->packages);
}

/* Opening a unit */

static void fill_stand_in(struct stand_in *file)
{
    bool is_big_endian = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;
    file->header = (Elf64_Ehdr){.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64,
                                            is_big_endian ? ELFDATA2MSB : ELFDATA2LSB, EV_CURRENT},
                                .e_type = ET_REL,
                                .e_version = EV_CURRENT,
                                .e_shoff = offsetof(struct stand_in, sections),
                                .e_ehsize = sizeof(Elf64_Ehdr),
                                .e_shentsize = sizeof(Elf64_Shdr),
                                .e_shnum = OP_COUNT_OF(file->sections),
                                .e_shstrndx = OP_SPLIT_PARTS + 1};
    char *next = file->names + 1;
    for (size_t part = 0; part < OP_SPLIT_PARTS; part++) {
        file->sections[part + 1] =
            (Elf64_Shdr){.sh_name = next - file->names, .sh_type = SHT_PROGBITS, .sh_size = 1};
        next = stpcpy(next, op_split_section_names[part]) + 1;
    }
    file->sections[OP_SPLIT_PARTS + 1] = (Elf64_Shdr){.sh_type = SHT_STRTAB,
                                                      .sh_offset = offsetof(struct stand_in, names),
                                                      .sh_size = sizeof file->names};
}

/* Returns 0, -ENOMEM or -ENOENT. */
static int load_unit(struct op_split_unit *unit, const struct op_split_file *file, uint64_t id)
{
    struct op_extent extents[OP_SPLIT_PARTS];
    if (file->elf->swap != (__BYTE_ORDER__ == __ORDER_BIG_ENDIAN__) ||
        !op_split_file_locate(file, id, extents))
        return -ENOENT;
    fill_stand_in(&unit->stand_in);
    unit->handle = elf_memory((char *)&unit->stand_in, sizeof unit->stand_in);
    for (size_t part = 0; part < OP_SPLIT_PARTS; part++) {
        if (part != OP_SPLIT_STR && op_elf_load(file->elf, extents[part], &unit->parts[part]))
            return -ENOMEM;
        uint8_t *bytes = part == OP_SPLIT_STR ? file->strings : unit->parts[part];
        if (extents[part].size && !bytes)
            return -ENOENT;
        if (!op_dwarf_replace_content(elf_getscn(unit->handle, part + 1), bytes,
                                      extents[part].size))
            return -ENOMEM;
    }
    unit->range_lists =
        op_elf_cursor(file->elf, unit->parts[OP_SPLIT_RNGLISTS], extents[OP_SPLIT_RNGLISTS].size);
    unit->dwarf = dwarf_begin_elf(unit->handle, DWARF_C_READ, NULL);
    if (!unit->dwarf)
        return -ENOENT;
    dwarf_new_oom_handler(unit->dwarf, unit->skeletons->out_of_memory);

    uint8_t type;
    uint64_t found;
    for (Dwarf_CU *next = NULL;
         !dwarf_get_units(unit->dwarf, next, &next, &unit->version, &type, &unit->die, NULL);) {
        if (dwarf_tag(&unit->die) == DW_TAG_compile_unit &&
            !dwarf_cu_info(next, NULL, NULL, NULL, NULL, &found, &unit->address_size,
                           &unit->offset_size) &&
            found == id)
            return 0;
    }
    return -ENOENT;
}

static uint64_t take_sized(struct op_cursor *cursor, size_t size)
{
    return size == 8 ? op_cursor_u64(cursor) : op_cursor_u32(cursor);
}

/* Returns 0 if there is no such attribute. libdw would look for the offset in the wrong file. */
static uint64_t offset_in(const struct op_split_unit *unit, Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    if (!dwarf_attr(die, name, &attribute) || attribute.form != DW_FORM_sec_offset ||
        !op_dwarf_is_whole(die))
        return 0;
    struct op_cursor value = op_cursor_over(attribute.valp, unit->offset_size);
    value.swap = unit->skeletons->lines.swap;
    return take_sized(&value, unit->offset_size);
}

/* Returns 0, -ENOMEM or -ENOENT. */
static int open_unit(struct op_split_units *units, const struct op_split_file *file,
                     Dwarf_Die *skeleton, struct op_split_unit **opened)
{
    uint64_t id;
    uint8_t offset_size;
    if (dwarf_cu_info(skeleton->cu, NULL, NULL, NULL, NULL, &id, NULL, &offset_size))
        return -ENOENT;
    struct op_split_unit *unit = calloc(1, sizeof *unit);
    if (!unit)
        return -ENOMEM;
    unit->skeletons = units->skeletons;
    int status = load_unit(unit, file, id);
    if (!status)
        status = unit->offset_size == offset_size ? OP_ARRAY_APPEND(&units->units, unit) : -ENOENT;
    if (status) {
        free_unit(unit);
        return status;
    }
    dwarf_lowpc(skeleton, &unit->base);
    unit->addresses = units->skeletons->addresses;
    op_cursor_bytes(&unit->addresses, offset_in(unit, skeleton, DW_AT_addr_base)
                                          ?: offset_in(unit, skeleton, DW_AT_GNU_addr_base));
    if (unit->version < 5) {
        unit->range_lists = units->skeletons->ranges;
        op_cursor_bytes(&unit->range_lists, offset_in(unit, skeleton, DW_AT_GNU_ranges_base));
    }
    *opened = unit;
    return 0;
}

/* Searching for a unit's file */

struct lookup {
    struct op_split_units *units;
    Dwarf_Die *skeleton; /* NULL while packages are sought */
    struct op_split_unit *found;
    int status;
};

/* Tries the path that the three pieces make. */
static void try_file(struct lookup *lookup, const char *root, const char *folder, const char *name)
{
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s%s%s%s%s", root ?: "", root ? "/" : "", folder,
                          *folder ? "/" : "", name);
    struct op_split_file *file;
    if (lookup->found || lookup->status || length < 0 || (size_t)length >= sizeof path)
        return;
    int status = op_split_file_open(path, &file);
    if (!status && !lookup->skeleton) {
        status = OP_ARRAY_APPEND(&lookup->units->packages, file);
        file = status ? file : NULL;
    } else if (!status &&
               !(status = open_unit(lookup->units, file, lookup->skeleton, &lookup->found))) {
        lookup->found->parts[OP_SPLIT_STR] = file->strings;
        file->strings = NULL;
    }
    op_split_file_close(file);
    lookup->status = status == -ENOMEM ? status : 0;
}

static void try_folder(struct lookup *lookup, const char *folder, const char *name)
{
    if (lookup->units->search->root)
        try_file(lookup, lookup->units->search->root, folder, name);
    try_file(lookup, NULL, folder, name);
}

static const char *last_part(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

static void try_debug_folders(struct lookup *lookup, const char *name)
{
    const struct op_debug_search *search = lookup->units->search;
    for (size_t i = 0; i < search->folder_count; i++)
        try_file(lookup, NULL, search->folders[i], name);
}

static int open_packages(struct op_split_units *units)
{
    struct lookup lookup = {.units = units};
    for (const char *const *path = units->paths; *path; path++) {
        char name[PATH_MAX + sizeof ".dwp"], real_path[PATH_MAX];
        snprintf(name, sizeof name, "%s.dwp", *path);
        try_folder(&lookup, "", name);
        try_debug_folders(&lookup, last_part(name));
        if (!units->packages.count && realpath(*path, real_path)) {
            snprintf(name, sizeof name, "%s.dwp", real_path);
            try_file(&lookup, NULL, "", name);
        }
    }
    units->has_sought_packages = !lookup.status;
    return lookup.status;
}

static const char *text_in(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    return dwarf_formstring(dwarf_attr(die, name, &attribute));
}

const char *op_split_file_name(Dwarf_Die *skeleton)
{
    return text_in(skeleton, DW_AT_dwo_name) ?: text_in(skeleton, DW_AT_GNU_dwo_name);
}

int op_split_units_find(struct op_split_units *units, Dwarf_Die *skeleton,
                        struct op_split_unit **unit)
{
    *unit = NULL;
    if (!units->has_sought_packages && open_packages(units))
        return -ENOMEM;
    for (size_t i = 0; i < units->packages.count; i++) {
        int status = open_unit(units, units->packages.items[i], skeleton, unit);
        if (status != -ENOENT)
            return status;
    }

    struct lookup lookup = {.units = units, .skeleton = skeleton};
    const char *name = op_split_file_name(skeleton);
    try_folder(&lookup, *name == '/' ? "" : text_in(skeleton, DW_AT_comp_dir) ?: "", name);
    for (const char *const *path = units->paths; *path; path++) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%.*s", (int)(last_part(*path) - *path), *path);
        try_folder(&lookup, folder, name);
        try_folder(&lookup, folder, last_part(name));
    }
    try_debug_folders(&lookup, name);
    try_debug_folders(&lookup, last_part(name));
    *unit = lookup.found;
    return lookup.status;
}

Dwarf_Die *op_split_unit_die(struct op_split_unit *unit)
{
    return &unit->die;
}

/* Decoding addresses */

/* Returns UINT64_MAX, which is no code, for an index that is out of range. */
static uint64_t address_at(const struct op_split_unit *unit, uint64_t index)
{
    struct op_cursor table = unit->addresses;
    op_cursor_bytes(&table, OP_MIN(index, UINT32_MAX) * unit->address_size);
    uint64_t address = take_sized(&table, unit->address_size);
    return table.failed ? UINT64_MAX : address;
}

static bool is_address_index(unsigned form)
{
    return form == DW_FORM_GNU_addr_index || form == DW_FORM_addrx ||
           (form >= DW_FORM_addrx1 && form <= DW_FORM_addrx4);
}

/* Returns a cursor at the first entry of the list that `attribute` names. */
static struct op_cursor find_list(const struct op_split_unit *unit, Dwarf_Die *die,
                                  Dwarf_Attribute *attribute)
{
    struct op_cursor list = unit->range_lists;
    Dwarf_Word index;
    if (attribute->form == DW_FORM_sec_offset) {
        op_cursor_bytes(&list, offset_in(unit, die, DW_AT_ranges));
    } else if (attribute->form == DW_FORM_rnglistx && !dwarf_formudata(attribute, &index)) {
        op_cursor_bytes(&list, unit->offset_size == 8 ? 20 : 12); /* the header */
        struct op_cursor offsets = list;
        op_cursor_bytes(&offsets, OP_MIN(index, UINT32_MAX) * unit->offset_size);
        uint64_t offset = take_sized(&offsets, unit->offset_size);
        op_cursor_bytes(&list, offsets.failed ? UINT64_MAX : offset);
    } else {
        op_cursor_fail(&list);
    }
    return list;
}

/* These two read one entry, which may only set `*base`. They return false at the end of the list.
 */

static bool next_dwarf_4_range(const struct op_split_unit *unit, struct op_cursor *list,
                               uint64_t *base, struct op_dwarf_range *range)
{
    uint64_t start = take_sized(list, unit->address_size);
    uint64_t end = take_sized(list, unit->address_size);
    if (start == (unit->address_size == 8 ? UINT64_MAX : UINT32_MAX)) {
        *base = end;
    } else {
        range->start = *base + start;
        range->end = *base + end;
    }
    return (start || end) && !list->failed;
}

static bool next_dwarf_5_range(const struct op_split_unit *unit, struct op_cursor *list,
                               uint64_t *base, struct op_dwarf_range *range)
{
    switch (op_cursor_u8(list)) {
    case DW_RLE_base_addressx:
        *base = address_at(unit, op_cursor_uleb(list));
        break;
    case DW_RLE_startx_endx:
        range->start = address_at(unit, op_cursor_uleb(list));
        range->end = address_at(unit, op_cursor_uleb(list));
        break;
    case DW_RLE_startx_length:
        range->start = address_at(unit, op_cursor_uleb(list));
        range->end = range->start + op_cursor_uleb(list);
        break;
    case DW_RLE_offset_pair:
        range->start = *base + op_cursor_uleb(list);
        range->end = *base + op_cursor_uleb(list);
        /* A linker gives a discarded function the address 0 or -1. */
        if (*base == UINT64_MAX)
            range->end = range->start;
        break;
    default: /* The other kinds of entry hold addresses, which nobody would have relocated. */
        return false;
    }
    return !list->failed;
}

int op_split_unit_add_ranges(const struct op_split_unit *unit, Dwarf_Die *die, uint32_t owner,
                             op_dwarf_ranges *ranges)
{
    Dwarf_Attribute low, high, attribute;
    Dwarf_Word first, second;
    if (dwarf_attr(die, DW_AT_low_pc, &low) && dwarf_attr(die, DW_AT_high_pc, &high)) {
        if (!is_address_index(low.form) || dwarf_formudata(&low, &first) ||
            dwarf_formudata(&high, &second))
            return 0;
        uint64_t start = address_at(unit, first);
        uint64_t end = is_address_index(high.form) ? address_at(unit, second) : start + second;
        return op_dwarf_add_range(unit->skeletons, (struct op_dwarf_range){start, end, owner},
                                  ranges);
    }
    if (!dwarf_attr(die, DW_AT_ranges, &attribute))
        return 0;

    struct op_cursor list = find_list(unit, die, &attribute);
    size_t before = ranges->count;
    for (uint64_t base = unit->base;;) {
        struct op_dwarf_range range = {.owner = owner};
        if (!(unit->version < 5 ? next_dwarf_4_range : next_dwarf_5_range)(unit, &list, &base,
                                                                           &range))
            return (int)(ranges->count - before);
        if (op_dwarf_add_range(unit->skeletons, range, ranges) < 0)
            return -ENOMEM;
    }
}
