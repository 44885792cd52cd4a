/*
 * libdw reads and inflates every debug section that it finds, though locations and macros, often
 * half of the bytes, say nothing about addresses. So it gets a libelf handle of its own, in whose
 * headers (in memory only) those sections are marked as absent. The same handle lets us make up for
 * what libdw cannot do: zstd before elfutils 0.189, and the relocations of a kernel module.
 */
#include "libimage/dwarf/dwarf_file.h"

#include <zstd.h>

/* A section that claims to decompress to more than this is taken to be damaged, and is not used. */
#define MAX_SECTION_SIZE (UINT64_C(4) << 30)
/* This bounds the memory for a file's units, or for one unit's scopes. The rest have no code. */
#define MAX_RANGES (1 << 24)
/* Older ELF headers lack ELFCOMPRESS_ZSTD. */
#define COMPRESSED_WITH_ZSTD 2

/* Returns "info" for .debug_info and .zdebug_info, and NULL for a section that is not DWARF. */
static const char *dwarf_name(const char *name)
{
    if (!strncmp(name, ".debug_", 7))
        return name + 7;
    return strncmp(name, ".zdebug_", 8) ? NULL : name + 8;
}

static bool is_needed(const char *name)
{
    static const char *const needed[] = {
        "abbrev", "addr", "info", "line", "line_str", "ranges", "rnglists", "str", "str_offsets",
    };
    for (size_t i = 0; i < OP_COUNT_OF(needed); i++)
        if (!strcmp(name, needed[i]))
            return true;
    return false;
}

static void *allocate(struct op_dwarf_file *file, size_t size)
{
    void **kept = OP_ARRAY_PUSH(&file->buffers);
    return kept ? *kept = malloc(size) : NULL;
}

/* libelf keeps two descriptions of a section's content. Which one libdw reads depends on its
 * version. */
bool op_dwarf_replace_content(Elf_Scn *section, void *bytes, size_t size)
{
    Elf_Data *converted = elf_getdata(section, NULL), *raw = elf_rawdata(section, NULL);
    if (!converted || !raw)
        return false;
    converted->d_buf = raw->d_buf = bytes;
    converted->d_size = raw->d_size = size;
    converted->d_type = raw->d_type = ELF_T_BYTE;
    return true;
}

/* Returns 0, -ENOMEM, or -EINVAL for a damaged section. */
static int inflate_section(struct op_dwarf_file *file, const struct op_elf *elf, Elf_Scn *section,
                           GElf_Shdr *header)
{
    GElf_Chdr compression;
    if (!gelf_getchdr(section, &compression) || !compression.ch_size ||
        compression.ch_size > MAX_SECTION_SIZE)
        return -EINVAL;
    if (compression.ch_type != COMPRESSED_WITH_ZSTD)
        return elf_compress(section, 0, 0) < 0 ? -EINVAL : 0;

    Elf_Data *data = elf_getdata(section, NULL);
    void *bytes = allocate(file, compression.ch_size);
    if (!data || !bytes)
        return -ENOMEM;
    size_t skipped = elf->wide ? sizeof(Elf64_Chdr) : sizeof(Elf32_Chdr);
    if (ZSTD_decompress(bytes, compression.ch_size, (const char *)data->d_buf + skipped,
                        data->d_size - skipped) != compression.ch_size)
        return -EINVAL;
    if (!op_dwarf_replace_content(section, bytes, compression.ch_size))
        return -ENOMEM;
    header->sh_flags &= ~(uint64_t)SHF_COMPRESSED;
    return gelf_update_shdr(section, header) ? 0 : -EINVAL;
}

/* `view` is the image, but with the private handle. */
static int prepare_sections(struct op_dwarf_file *file, const struct op_elf *view)
{
    Elf_Scn *section = NULL;
    GElf_Shdr header;
    file->code_start = UINT64_MAX;
    for (const char *name; (name = op_elf_next_section(view, &section, &header));) {
        bool is_object = view->header.e_type == ET_REL;
        if (is_object ? !strcmp(name, ".text") : (header.sh_flags & SHF_EXECINSTR) != 0) {
            file->code_start = OP_MIN(file->code_start, header.sh_addr);
            file->code_end = OP_MAX(file->code_end, header.sh_addr + header.sh_size);
        }
        const char *part = dwarf_name(name);
        /* libdw would follow this link without looking at the build id. */
        bool hide = part ? !is_needed(part) : !strcmp(name, ".gnu_debugaltlink");
        if (part && !hide && (header.sh_flags & SHF_COMPRESSED)) {
            int status = inflate_section(file, view, section, &header);
            if (status == -ENOMEM)
                return status;
            hide = status != 0;
        }
        if (hide) {
            header.sh_type = SHT_NOBITS;
            gelf_update_shdr(section, &header);
        }
    }
    return 0;
}

static size_t relocation_width(const struct op_elf *elf, uint32_t type)
{
    if (elf->header.e_machine == EM_X86_64)
        return type == R_X86_64_64 ? 8 : (type == R_X86_64_32 ? 4 : 0);
    return type == R_AARCH64_ABS64 ? 8 : (type == R_AARCH64_ABS32 ? 4 : 0);
}

/* Addresses in an object file are taken to be in .text, so other code is moved out of the way. */
static void relocate_section(const struct op_elf *view, const GElf_Shdr *relocations,
                             Elf_Data *symbols, Elf_Data *target)
{
    GElf_Shdr header;
    size_t text = elf_ndxscn(op_elf_find_section(view, ".text", &header));
    struct op_elf_table_reader reader = {
        .elf = view, .left = op_section_extent(relocations), .entry_size = sizeof(Elf64_Rela)};
    for (struct op_cursor entry; op_elf_table_next(&reader, &entry);) {
        uint64_t offset = op_cursor_u64(&entry), info = op_cursor_u64(&entry);
        uint64_t value = op_cursor_u64(&entry);
        size_t width = relocation_width(view, ELF64_R_TYPE(info));
        GElf_Sym symbol;
        if (offset > target->d_size || width > target->d_size - offset ||
            !gelf_getsym(symbols, (int)ELF64_R_SYM(info), &symbol))
            continue;
        value += symbol.st_value;
        if (width == 8 && symbol.st_shndx != text)
            value += (uint64_t)symbol.st_shndx << 32;
        for (size_t i = 0; i < width; i++)
            ((uint8_t *)target->d_buf)[offset + i] = (uint8_t)(value >> 8 * i);
    }
}

static bool relocate(const struct op_elf *view)
{
    unsigned machine = view->header.e_machine;
    if (!view->wide || view->swap || (machine != EM_X86_64 && machine != EM_AARCH64))
        return false;
    Elf_Scn *section = NULL;
    GElf_Shdr header, target_header;
    for (const char *name; (name = op_elf_next_section(view, &section, &header));) {
        if (header.sh_type != SHT_RELA || strncmp(name, ".rela.", 6) != 0 || !dwarf_name(name + 5))
            continue;
        Elf_Scn *target = elf_getscn(view->handle, header.sh_info);
        if (!gelf_getshdr(target, &target_header) || target_header.sh_type == SHT_NOBITS)
            continue;
        Elf_Data *symbols = elf_getdata(elf_getscn(view->handle, header.sh_link), NULL);
        Elf_Data *content = elf_getdata(target, NULL);
        if (!symbols || !content || !content->d_buf)
            return false;
        relocate_section(view, &header, symbols, content);
    }
    return true;
}

static struct op_cursor content_of(const struct op_elf *view, const char *wanted)
{
    Elf_Scn *section = NULL;
    GElf_Shdr header;
    for (const char *name; (name = op_elf_next_section(view, &section, &header));) {
        const char *part = dwarf_name(name);
        Elf_Data *data = part && !strcmp(part, wanted) ? elf_getdata(section, NULL) : NULL;
        if (data)
            return op_elf_cursor(view, data->d_buf, data->d_size);
    }
    return op_cursor_over(NULL, 0);
}

/* libdw hands out a section's last string without checking that it ends. The bytes are our copy. */
static struct op_cursor strings_of(const struct op_elf *view, const char *name)
{
    struct op_cursor strings = content_of(view, name);
    if (op_cursor_left(&strings))
        ((uint8_t *)strings.end)[-1] = 0;
    return strings;
}

int op_dwarf_file_open(const struct op_elf *elf, struct op_dwarf_file *file)
{
    *file = (struct op_dwarf_file){0};
    if (!op_elf_is_unchanged(elf))
        return 0;
    if (elf->bytes) {
        char *copy = allocate(file, elf->size);
        file->handle = copy ? elf_memory(memcpy(copy, elf->bytes, elf->size), elf->size) : NULL;
    } else {
        file->handle = elf_begin(elf->fd, ELF_C_READ, NULL);
    }
    struct op_elf view = *elf;
    view.handle = file->handle;
    if (!file->handle || prepare_sections(file, &view))
        return -ENOMEM;

    errno = 0;
    file->dwarf = dwarf_begin_elf(file->handle, DWARF_C_READ, NULL);
    if (!file->dwarf && errno == ENOMEM)
        return -ENOMEM;
    if (file->dwarf && elf->header.e_type == ET_REL && !relocate(&view)) {
        dwarf_end(file->dwarf);
        file->dwarf = NULL;
    }
    file->lines = content_of(&view, "line");
    file->addresses = content_of(&view, "addr");
    file->ranges = content_of(&view, "ranges");
    file->line_strings = strings_of(&view, "line_str");
    file->strings = strings_of(&view, "str");
    return 0;
}

void op_dwarf_file_close(struct op_dwarf_file *file)
{
    dwarf_end(file->dwarf);
    elf_end(file->handle);
    for (size_t i = 0; i < file->buffers.count; i++)
        free(file->buffers.items[i]);
    OP_ARRAY_FREE(&file->buffers);
    *file = (struct op_dwarf_file){0};
}

static int accept_attribute(Dwarf_Attribute *attribute, void *context)
{
    (void)attribute;
    (void)context;
    return DWARF_CB_OK;
}

bool op_dwarf_is_whole(Dwarf_Die *die)
{
    return dwarf_getattrs(die, accept_attribute, NULL, 0) >= 0;
}

int op_dwarf_add_range(const struct op_dwarf_file *file, struct op_dwarf_range range,
                       op_dwarf_ranges *ranges)
{
    if (ranges->count >= MAX_RANGES || !op_dwarf_is_code(file, range.start, range.end))
        return 0;
    return OP_ARRAY_APPEND(ranges, range) ?: 1;
}

int op_dwarf_add_ranges(const struct op_dwarf_file *file, Dwarf_Die *die, uint32_t owner,
                        op_dwarf_ranges *ranges)
{
    size_t before = ranges->count;
    Dwarf_Addr base, start, end;
    for (ptrdiff_t next = 0;
         ranges->count < MAX_RANGES && (next = dwarf_ranges(die, next, &base, &start, &end)) > 0;)
        if (op_dwarf_add_range(file, (struct op_dwarf_range){start, end, owner}, ranges) < 0)
            return -ENOMEM;
    return (int)(ranges->count - before);
}
