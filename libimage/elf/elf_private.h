/* The inside of an op_elf, and the ways to read it that only libimage may use. See read.c. */
#ifndef LIBIMAGE_ELF_ELF_PRIVATE_H
#define LIBIMAGE_ELF_ELF_PRIVATE_H

#include <gelf.h>
#include <time.h>

#include "libimage/elf/elf.h"
#include "libutil/array.h"
#include "libutil/cursor.h"

struct op_function_index;

/* A part of the file. */
struct op_extent {
    uint64_t offset, size;
};

/* See compressed.c. */
struct op_unpacked_section {
    uint64_t stored_at;
    struct op_extent extent; /* empty if the section is damaged */
    uint8_t *bytes;
};

struct op_elf {
    int fd;         /* -1 for an image in memory */
    uint8_t *bytes; /* all of an image in memory; otherwise NULL */
    uint64_t size;
    struct timespec modified;

    Elf *handle;
    GElf_Ehdr header;
    bool wide, swap;      /* 64-bit, big-endian */
    const char *build_id; /* NULL, or the text below */
    char build_id_text[OP_BUILD_ID_TEXT_SIZE];
    OP_ARRAY(struct op_elf_segment) segments;
    GElf_Phdr dynamic, eh_frame_header; /* PT_NULL if absent */

    struct op_function_index *functions;
    OP_ARRAY(struct op_unpacked_section) unpacked;
};

/* Returns false once the file has been written to, since our headers may then be out of date. */
bool op_elf_is_unchanged(const struct op_elf *elf);

/*
 * Reads `extent` into memory that the caller frees, with a NUL after it; libelf would keep it
 * until closing. `*bytes` is NULL if the extent is empty, unreadable or too large. Returns 0 or
 * -ENOMEM.
 */
int op_elf_load(const struct op_elf *elf, struct op_extent extent, uint8_t **bytes);

/*
 * Gives the extent at which a section's content is read, even if it is compressed with zlib or
 * zstd. The extent is empty if the section cannot be unpacked. Returns 0 or -ENOMEM.
 */
int op_elf_section_content(const struct op_elf *elf, const GElf_Shdr *header,
                           struct op_extent *content);
/* Returns NULL unless the extent lies in a section that was unpacked. */
const uint8_t *op_elf_unpacked_bytes(const struct op_elf *elf, struct op_extent extent);

/* Inflates a section's content by an ELFCOMPRESS_ method. Fails unless that gives `size` bytes. */
bool op_elf_inflate(uint32_t method, struct op_cursor packed, uint8_t *bytes, uint64_t size);

/* Reads a table of fixed-size entries through a small buffer. Set the first three fields. */
struct op_elf_table_reader {
    const struct op_elf *elf;
    struct op_extent left;
    size_t entry_size;
    struct op_cursor unread;
    uint8_t window[12288];
};
bool op_elf_table_next(struct op_elf_table_reader *reader, struct op_cursor *entry);

/* Iterates from `*section` = NULL. Returns the section's name, or NULL at the end. */
const char *op_elf_next_section(const struct op_elf *elf, Elf_Scn **section, GElf_Shdr *header);
/* Finds a section that has content in the file. */
Elf_Scn *op_elf_find_section(const struct op_elf *elf, const char *name, GElf_Shdr *header);
/* Returns the file's bytes from `address` to the end of its segment, or an empty extent. */
struct op_extent op_elf_extent_from(const struct op_elf *elf, uint64_t address);
/* Returns the value of a tag in the dynamic section, or 0. */
uint64_t op_elf_dynamic_value(const struct op_elf *elf, uint64_t tag);

static inline struct op_extent op_section_extent(const GElf_Shdr *header)
{
    return (struct op_extent){header->sh_offset,
                              header->sh_type == SHT_NOBITS ? 0 : header->sh_size};
}

static inline struct op_cursor op_elf_cursor(const struct op_elf *elf, const void *bytes,
                                             size_t size)
{
    struct op_cursor cursor = op_cursor_over(bytes, size);
    cursor.swap = elf->swap;
    return cursor;
}

static inline size_t op_elf_word_size(const struct op_elf *elf)
{
    return elf->wide ? 8 : 4;
}

static inline uint64_t op_elf_word(const struct op_elf *elf, struct op_cursor *cursor)
{
    return elf->wide ? op_cursor_u64(cursor) : op_cursor_u32(cursor);
}

#endif
