/* The static probes of one ELF file, from its version 3 "stapsdt" notes. */
#ifndef LIBIMAGE_SDT_NOTES_H
#define LIBIMAGE_SDT_NOTES_H

#include "libimage/elf/elf.h"
#include "libimage/sdt/argument.h"
#include "libutil/array.h"
#include "libutil/log.h"

struct op_sdt_site {
    const char *provider, *name;
    const char *operands;              /* for op_sdt_arguments() */
    uint64_t address, semaphore;       /* link-time addresses; 0 for no semaphore */
    uint64_t offset, semaphore_offset; /* the same in the file, as uprobes take them */
};

/* Its strings belong to the image, which must outlive it. */
struct op_sdt_notes {
    struct op_elf *elf;
    unsigned machine;
    OP_ARRAY(struct op_sdt_site) sites; /* by provider, name and address */
};

/*
 * A file without probes has no sites. A note that is damaged, or whose site is not a nop, is
 * skipped with a warning that names the file as `label`. Returns 0 or -ENOMEM.
 */
int op_sdt_read(struct op_elf *elf, const char *label, struct op_log *warnings,
                struct op_sdt_notes *notes);
void op_sdt_free(struct op_sdt_notes *notes);

/* Stores the site's arguments, with the file's symbols resolved, and returns how many it stored. */
size_t op_sdt_arguments(const struct op_sdt_notes *notes, const struct op_sdt_site *site,
                        struct op_sdt_argument arguments[OP_SDT_MAX_ARGUMENTS]);

/*
 * Returns the file's bytes from a link-time address to the end of its section, or NULL if the
 * program can write there. The image owns the bytes.
 */
const uint8_t *op_sdt_constant_data(const struct op_sdt_notes *notes, uint64_t address,
                                    size_t *size);

#endif
