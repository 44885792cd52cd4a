/* Reads the bytes, sections and segments of an open ELF file, for the rest of libimage. */
#include <sys/stat.h>

#include "libimage/elf/elf_private.h"
#include "libutil/io.h"

enum {
    MAX_LOADED_SIZE = 512 << 20, /* a larger table or section is treated as absent */
    MAX_DYNAMIC_SIZE = 1 << 20,  /* tags further into the dynamic section are not found */
};

static bool is_in_file(const struct op_elf *elf, uint64_t offset, uint64_t size)
{
    return offset <= elf->size && size <= elf->size - offset;
}

/* Deleting or renaming a file alters its change time too, so the modification time is used. */
bool op_elf_is_unchanged(const struct op_elf *elf)
{
    struct stat status;
    if (elf->bytes)
        return true;
    return !fstat(elf->fd, &status) && (uint64_t)status.st_size == elf->size &&
           status.st_mtim.tv_sec == elf->modified.tv_sec &&
           status.st_mtim.tv_nsec == elf->modified.tv_nsec;
}

bool op_elf_read(const struct op_elf *elf, uint64_t offset, void *bytes, size_t size)
{
    if (!is_in_file(elf, offset, size)) {
        const uint8_t *unpacked = op_elf_unpacked_bytes(elf, (struct op_extent){offset, size});
        if (unpacked)
            memcpy(bytes, unpacked, size);
        return unpacked;
    }
    if (elf->bytes) {
        memcpy(bytes, elf->bytes + offset, size);
        return true;
    }
    return op_pread_all(elf->fd, bytes, size, offset) == (ssize_t)size && op_elf_is_unchanged(elf);
}

int op_elf_load(const struct op_elf *elf, struct op_extent extent, uint8_t **bytes)
{
    *bytes = NULL;
    if (!extent.size || extent.size > MAX_LOADED_SIZE ||
        (!is_in_file(elf, extent.offset, extent.size) && !op_elf_unpacked_bytes(elf, extent)))
        return 0;
    uint8_t *content = malloc(extent.size + 1);
    if (!content)
        return -ENOMEM;
    content[extent.size] = 0;
    if (op_elf_read(elf, extent.offset, content, extent.size))
        *bytes = content;
    else
        free(content);
    return 0;
}

bool op_elf_table_next(struct op_elf_table_reader *reader, struct op_cursor *entry)
{
    if (!reader->unread.next || !op_cursor_left(&reader->unread)) {
        size_t size = OP_MIN(reader->left.size, sizeof reader->window);
        size -= size % reader->entry_size;
        if (!size || reader->left.size > MAX_LOADED_SIZE ||
            !op_elf_read(reader->elf, reader->left.offset, reader->window, size))
            return false;
        reader->left.offset += size;
        reader->left.size -= size;
        reader->unread = op_elf_cursor(reader->elf, reader->window, size);
    }
    *entry = op_cursor_take(&reader->unread, reader->entry_size);
    return true;
}

const char *op_elf_next_section(const struct op_elf *elf, Elf_Scn **section, GElf_Shdr *header)
{
    size_t names;
    *section = elf_nextscn(elf->handle, *section);
    if (!*section || !gelf_getshdr(*section, header) || elf_getshdrstrndx(elf->handle, &names))
        return NULL;
    return elf_strptr(elf->handle, names, header->sh_name) ?: "";
}

Elf_Scn *op_elf_find_section(const struct op_elf *elf, const char *name, GElf_Shdr *header)
{
    Elf_Scn *section = NULL;
    for (const char *found; (found = op_elf_next_section(elf, &section, header));)
        if (op_section_extent(header).size && !strcmp(found, name))
            return section;
    return NULL;
}

uint64_t op_elf_dynamic_value(const struct op_elf *elf, uint64_t tag)
{
    struct op_elf_table_reader reader = {
        .elf = elf,
        .left = {elf->dynamic.p_offset, OP_MIN(elf->dynamic.p_filesz, MAX_DYNAMIC_SIZE)},
        .entry_size = 2 * op_elf_word_size(elf),
    };
    for (struct op_cursor entry; op_elf_table_next(&reader, &entry);) {
        uint64_t found = op_elf_word(elf, &entry);
        if (found == DT_NULL)
            break;
        if (found == tag)
            return op_elf_word(elf, &entry);
    }
    return 0;
}

struct Elf *op_elf_handle(struct op_elf *elf)
{
    return elf->handle;
}

const char *op_elf_build_id(const struct op_elf *elf)
{
    return elf->build_id;
}

bool op_elf_is_cut_short(const struct op_elf *elf)
{
    return !is_in_file(elf, elf->header.e_shoff,
                       (uint64_t)elf->header.e_shnum * elf->header.e_shentsize);
}

const struct op_elf_segment *op_elf_segments(const struct op_elf *elf, size_t *count)
{
    *count = elf->segments.count;
    return elf->segments.items;
}

bool op_elf_address_of(const struct op_elf *elf, uint64_t offset, uint64_t *address)
{
    bool found = false;
    for (size_t i = 0; i < elf->segments.count; i++) {
        const struct op_elf_segment *segment = &elf->segments.items[i];
        if (offset < segment->offset || offset - segment->offset >= segment->file_size)
            continue;
        if (!found || segment->executable)
            *address = offset - segment->offset + segment->address;
        if (segment->executable)
            return true;
        found = true;
    }
    return found;
}

struct op_extent op_elf_extent_from(const struct op_elf *elf, uint64_t address)
{
    for (size_t i = 0; i < elf->segments.count; i++) {
        const struct op_elf_segment *segment = &elf->segments.items[i];
        uint64_t skipped = address - segment->address;
        if (address >= segment->address && skipped < segment->file_size)
            return (struct op_extent){segment->offset + skipped, segment->file_size - skipped};
    }
    return (struct op_extent){0};
}

bool op_elf_offset_of(const struct op_elf *elf, uint64_t address, uint64_t *offset)
{
    struct op_extent extent = op_elf_extent_from(elf, address);
    if (extent.size)
        *offset = extent.offset;
    return extent.size != 0;
}

bool op_elf_find_code(const struct op_elf *elf, uint64_t address, struct op_elf_code *code)
{
    Elf_Scn *section = NULL;
    GElf_Shdr header;
    bool has_sections = false;
    for (const char *name; (name = op_elf_next_section(elf, &section, &header));) {
        has_sections = true;
        struct op_extent extent = op_section_extent(&header);
        uint64_t skipped = address - header.sh_addr;
        if (header.sh_flags & SHF_EXECINSTR && address >= header.sh_addr && skipped < extent.size) {
            *code = (struct op_elf_code){extent.offset + skipped, extent.size - skipped, name};
            return true;
        }
    }
    /* eu-strip copies the segments into a debug file, where they describe other bytes. */
    struct op_extent extent = op_elf_extent_from(elf, address);
    *code = (struct op_elf_code){extent.offset, extent.size, NULL};
    return !has_sections && extent.size;
}

unsigned op_elf_machine(const struct op_elf *elf)
{
    return elf->header.e_machine;
}
