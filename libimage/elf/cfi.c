#include "libimage/elf/cfi.h"

#include <dwarf.h>

/* A CIE is run for each of its FDEs, so a larger one is ignored. Real ones are tiny. */
#define CIE_SIZE_LIMIT 512

struct entry {
    struct op_cursor body;
    uint64_t end, cie_position;
    bool is_cie;
};

static uint64_t position_of(const struct op_cfi *cfi, const struct op_cursor *cursor)
{
    return (uint64_t)(cursor->next - cfi->bytes.next);
}

static uint64_t read_encoded(const struct op_cfi *cfi, struct op_cursor *cursor, uint8_t encoding)
{
    switch (encoding & 0x0f) {
    case DW_EH_PE_absptr:
        return cfi->word_size == 8 ? op_cursor_u64(cursor) : op_cursor_u32(cursor);
    case DW_EH_PE_uleb128:
        return op_cursor_uleb(cursor);
    case DW_EH_PE_udata2:
        return op_cursor_u16(cursor);
    case DW_EH_PE_udata4:
        return op_cursor_u32(cursor);
    case DW_EH_PE_udata8:
    case DW_EH_PE_sdata8:
        return op_cursor_u64(cursor);
    case DW_EH_PE_sleb128:
        return (uint64_t)op_cursor_sleb(cursor);
    case DW_EH_PE_sdata2:
        return (uint64_t)(int16_t)op_cursor_u16(cursor);
    case DW_EH_PE_sdata4:
        return (uint64_t)(int32_t)op_cursor_u32(cursor);
    default:
        op_cursor_fail(cursor);
        return 0;
    }
}

uint64_t op_cfi_pointer(const struct op_cfi *cfi, struct op_cursor *cursor, uint8_t encoding)
{
    uint64_t here = cfi->address + position_of(cfi, cursor);
    uint64_t value = read_encoded(cfi, cursor, encoding);
    if ((encoding & 0xf0) == DW_EH_PE_pcrel)
        value += here;
    else if (encoding & 0xf0)
        op_cursor_fail(cursor);
    return cfi->word_size == 8 ? value : (uint32_t)value;
}

/* An entry of length 0, which ends one object's part of the section, has a failed body. */
static bool read_entry(const struct op_cfi *cfi, uint64_t position, struct entry *entry)
{
    struct op_cursor cursor = cfi->bytes;
    op_cursor_bytes(&cursor, position);
    uint64_t length = op_cursor_u32(&cursor);
    bool wide = length == UINT32_MAX;
    if (wide)
        length = op_cursor_u64(&cursor);
    uint64_t id_position = position_of(cfi, &cursor);
    entry->body = op_cursor_take(&cursor, length);
    entry->end = position_of(cfi, &cursor);

    uint64_t id = wide ? op_cursor_u64(&entry->body) : op_cursor_u32(&entry->body);
    entry->is_cie = id == (!cfi->is_debug_frame ? 0 : wide ? UINT64_MAX : UINT32_MAX);
    entry->cie_position = cfi->is_debug_frame ? id : id_position - id;
    return !cursor.failed;
}

static bool read_augmentation(const struct op_cfi *cfi, const char *letters, struct op_cursor data,
                              struct op_cie *cie)
{
    for (; *letters; letters++) {
        switch (*letters) {
        case 'R':
            cie->address_encoding = op_cursor_u8(&data);
            break;
        case 'P': /* the personality routine */
            read_encoded(cfi, &data, op_cursor_u8(&data));
            break;
        case 'L': /* the encoding of exception tables */
            op_cursor_u8(&data);
            break;
        case 'S':
            cie->is_signal = true;
            break;
        case 'B': /* Arm's second signing key */
        case 'G': /* Arm's memory tags */
            break;
        default:
            return false;
        }
    }
    return !data.failed;
}

static bool select_cie(struct op_cfi *cfi, uint64_t position)
{
    if (cfi->cie_position_plus_one && position == cfi->cie_position_plus_one - 1)
        return true;
    struct entry entry;
    if (!read_entry(cfi, position, &entry) || !entry.is_cie ||
        op_cursor_left(&entry.body) > CIE_SIZE_LIMIT)
        return false;

    struct op_cursor *body = &entry.body;
    uint8_t version = op_cursor_u8(body);
    const char *augmentation = op_cursor_string(body);
    if (version != 1 && version != 3 && version != 4)
        return false;
    if (version == 4 && (op_cursor_u8(body) != cfi->word_size || op_cursor_u8(body) != 0))
        return false;

    struct op_cie cie = {.has_augmentation_data = augmentation[0] == 'z'};
    cie.code_factor = op_cursor_uleb(body);
    cie.data_factor = op_cursor_sleb(body);
    cie.return_column = version == 1 ? op_cursor_u8(body) : op_cursor_uleb(body);
    struct op_cursor data =
        op_cursor_take(body, cie.has_augmentation_data ? op_cursor_uleb(body) : 0);
    if (!read_augmentation(cfi, augmentation + cie.has_augmentation_data, data, &cie))
        return false;
    cie.program = *body;
    cfi->cie = cie;
    cfi->cie_position_plus_one = position + 1;
    return true;
}

bool op_cfi_next(struct op_cfi *cfi, uint64_t *position, struct op_fde *fde)
{
    struct entry entry;
    while (read_entry(cfi, *position, &entry)) {
        fde->position = *position;
        *position = entry.end;
        if (entry.body.failed || entry.is_cie || !select_cie(cfi, entry.cie_position))
            continue;
        fde->address = op_cfi_pointer(cfi, &entry.body, cfi->cie.address_encoding);
        fde->size = read_encoded(cfi, &entry.body, cfi->cie.address_encoding);
        if (cfi->cie.has_augmentation_data)
            op_cursor_bytes(&entry.body, op_cursor_uleb(&entry.body));
        fde->program = entry.body;
        if (!entry.body.failed && fde->size)
            return true;
    }
    return false;
}

struct op_extent op_cfi_locate_eh_frame(const struct op_elf *elf, uint64_t *address)
{
    Elf_Scn *section = NULL;
    GElf_Shdr header;
    for (const char *name; (name = op_elf_next_section(elf, &section, &header));) {
        if (!strcmp(name, ".eh_frame")) {
            *address = header.sh_addr;
            return op_section_extent(&header); /* empty in a debug file */
        }
    }
    /* Without section headers, .eh_frame_hdr points to it, as it does for the exception runtime. */
    uint8_t bytes[12];
    const GElf_Phdr *segment = &elf->eh_frame_header;
    size_t size = OP_MIN(segment->p_filesz, sizeof bytes);
    if (!op_elf_read(elf, segment->p_offset, bytes, size))
        return (struct op_extent){0};
    struct op_cursor cursor = op_elf_cursor(elf, bytes, size);
    struct op_cfi index = {cursor, segment->p_vaddr, .word_size = op_elf_word_size(elf)};
    uint8_t version = op_cursor_u8(&cursor), encoding = op_cursor_u8(&cursor);
    op_cursor_u16(&cursor); /* the encodings of its search table */
    *address = op_cfi_pointer(&index, &cursor, encoding);
    return version != 1 || cursor.failed ? (struct op_extent){0}
                                         : op_elf_extent_from(elf, *address);
}
