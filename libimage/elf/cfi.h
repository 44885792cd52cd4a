/*
 * Splits DWARF's call frame information, .eh_frame or .debug_frame, into its entries. An FDE
 * describes one function, and refers to a CIE for what it has in common with others. libdw finds
 * the entry for one address, but does not list the functions.
 */
#ifndef LIBIMAGE_ELF_CFI_H
#define LIBIMAGE_ELF_CFI_H

#include "libimage/elf/elf_private.h"

struct op_cie {
    struct op_cursor program;
    uint64_t code_factor;
    int64_t data_factor;
    uint64_t return_column;
    uint8_t address_encoding;
    bool has_augmentation_data, is_signal;
};

/* One section. Set the first four members, and leave the rest zero. The bytes are borrowed. */
struct op_cfi {
    struct op_cursor bytes;
    uint64_t address;
    uint8_t word_size;
    bool is_debug_frame;
    struct op_cie cie; /* that of the FDE which was read last */
    uint64_t cie_position_plus_one;
};

struct op_fde {
    uint64_t position; /* in the section */
    uint64_t address, size;
    struct op_cursor program;
};

/* Returns where .eh_frame lies in the file, or an empty extent, and sets its `*address`. */
struct op_extent op_cfi_locate_eh_frame(const struct op_elf *elf, uint64_t *address);
/* Reads the first usable FDE from `*position` on and steps over it. Returns false at the end. */
bool op_cfi_next(struct op_cfi *cfi, uint64_t *position, struct op_fde *fde);
/* Reads a pointer in a DW_EH_PE_ encoding from `cursor`, which lies in the section. */
uint64_t op_cfi_pointer(const struct op_cfi *cfi, struct op_cursor *cursor, uint8_t encoding);

#endif
