#include "libimage/elf/section.h"

/* Steps over the header of a compressed section. Returns its format, or 0 if it has no header. */
static uint32_t read_compression(const struct op_elf *elf, const GElf_Shdr *header,
                                 const char *name, struct op_cursor *content, uint64_t *size)
{
    if (header->sh_flags & SHF_COMPRESSED) {
        uint32_t format = op_cursor_u32(content);
        op_cursor_bytes(content, op_elf_word_size(elf) - sizeof format);
        *size = op_elf_word(elf, content);
        op_elf_word(elf, content); /* the alignment */
        return format ?: UINT32_MAX;
    }
    if (strncmp(name, ".z", 2) != 0 || op_cursor_left(content) < 4 ||
        memcmp(content->next, "ZLIB", 4) != 0)
        return 0;
    op_cursor_bytes(content, 4);
    content->swap = true;
    *size = op_cursor_u64(content);
    return ELFCOMPRESS_ZLIB;
}

int op_elf_load_section(const struct op_elf *elf, const char *name, uint64_t size_limit,
                        struct op_buffer *content)
{
    GElf_Shdr header;
    uint8_t *stored = NULL;
    if (!op_elf_find_section(elf, name, &header) || header.sh_size > size_limit)
        return 0;
    int status = op_elf_load(elf, op_section_extent(&header), &stored);
    if (!stored)
        return status;
    struct op_cursor cursor = op_elf_cursor(elf, stored, header.sh_size);
    uint64_t size = 0;
    uint32_t format = read_compression(elf, &header, name, &cursor, &size);
    if (!format) {
        op_buffer_put(content, stored, header.sh_size);
    } else if (!cursor.failed && size && size <= size_limit) {
        uint8_t *room = op_buffer_room(content, size);
        if (room && op_elf_inflate(format, cursor, room, size))
            content->size += size;
    }
    free(stored);
    return content->failed ? -ENOMEM : 0;
}
