/* Reads a section that may be compressed, with zlib or zstd, or in the older way of ".z" names. */
#ifndef LIBIMAGE_ELF_SECTION_H
#define LIBIMAGE_ELF_SECTION_H

#include "libimage/elf/elf_private.h"
#include "libutil/buffer.h"

/*
 * Appends the section's plain bytes to `content`, or nothing if it is absent, damaged or larger
 * than `size_limit`. Returns 0 or -ENOMEM.
 */
int op_elf_load_section(const struct op_elf *elf, const char *name, uint64_t size_limit,
                        struct op_buffer *content);

#endif
