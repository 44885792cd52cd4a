/*
 * Readers address a file's tables by offset, so that most never have to be in memory. A compressed
 * section is therefore unpacked once, and gets offsets of its own, far beyond the end of any file.
 */
#include <zlib.h>
#include <zstd.h>

#include "libimage/elf/elf_private.h"

/* A section that would take a file's unpacked bytes past this is treated as absent. */
#define MAX_UNPACKED_SIZE (UINT64_C(512) << 20)
/* So is one past this many. */
#define MAX_UNPACKED_SECTIONS 64
#define FIRST_UNPACKED_OFFSET (UINT64_C(1) << 62)
/* Older ELF headers lack ELFCOMPRESS_ZSTD. */
#define COMPRESSED_WITH_ZSTD 2

const uint8_t *op_elf_unpacked_bytes(const struct op_elf *elf, struct op_extent extent)
{
    for (size_t i = 0; i < elf->unpacked.count; i++) {
        const struct op_unpacked_section *section = &elf->unpacked.items[i];
        uint64_t skipped = extent.offset - section->extent.offset;
        if (skipped < section->extent.size && extent.size <= section->extent.size - skipped)
            return section->bytes + skipped;
    }
    return NULL;
}

/* libelf inflates zstd only from version 0.189 on, so both methods are inflated here. */
bool op_elf_inflate(uint32_t method, struct op_cursor packed, uint8_t *bytes, uint64_t size)
{
    if (method == COMPRESSED_WITH_ZSTD)
        return ZSTD_decompress(bytes, size, packed.next, op_cursor_left(&packed)) == size;
    uLongf inflated = size;
    return method == ELFCOMPRESS_ZLIB &&
           uncompress(bytes, &inflated, packed.next, op_cursor_left(&packed)) == Z_OK &&
           inflated == size;
}

/* Leaves the section empty if it is damaged, or larger than `room`. Returns 0 or -ENOMEM. */
static int unpack(const struct op_elf *elf, struct op_cursor packed, uint64_t room,
                  struct op_unpacked_section *section)
{
    uint32_t method = op_cursor_u32(&packed);
    op_cursor_bytes(&packed, elf->wide ? 4 : 0); /* padding */
    uint64_t size = op_elf_word(elf, &packed);
    op_elf_word(elf, &packed); /* alignment */
    if (packed.failed || !size || size > room)
        return 0;
    uint8_t *bytes = malloc(size);
    if (!bytes)
        return -ENOMEM;
    if (!op_elf_inflate(method, packed, bytes, size)) {
        free(bytes);
        return 0;
    }
    section->bytes = bytes;
    section->extent.size = size;
    return 0;
}

int op_elf_section_content(const struct op_elf *elf, const GElf_Shdr *header,
                           struct op_extent *content)
{
    struct op_extent stored = op_section_extent(header);
    *content = header->sh_flags & SHF_COMPRESSED ? (struct op_extent){0} : stored;
    if (!(header->sh_flags & SHF_COMPRESSED))
        return 0;
    uint64_t used = 0;
    for (size_t i = 0; i < elf->unpacked.count; i++) {
        const struct op_unpacked_section *known = &elf->unpacked.items[i];
        if (known->stored_at == stored.offset) {
            *content = known->extent;
            return 0;
        }
        used += known->extent.size;
    }
    if (elf->unpacked.count == MAX_UNPACKED_SECTIONS)
        return 0;

    struct op_unpacked_section section = {.stored_at = stored.offset,
                                          .extent.offset = FIRST_UNPACKED_OFFSET + used};
    uint8_t *packed;
    int status = op_elf_load(elf, stored, &packed);
    if (packed)
        status = unpack(elf, op_elf_cursor(elf, packed, stored.size), MAX_UNPACKED_SIZE - used,
                        &section);
    free(packed);
    /* The list is only a cache, so the image counts as unchanged. */
    if (status || OP_ARRAY_APPEND(&((struct op_elf *)elf)->unpacked, section)) {
        free(section.bytes);
        return -ENOMEM;
    }
    *content = section.extent;
    return 0;
}
