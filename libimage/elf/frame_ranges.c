/* libdw finds the frame for one address but lists no ranges, so the FDE headers are decoded here.
 */
#include "libimage/elf/frame_ranges.h"

#include <dwarf.h>

#include "libutil/sort.h"

enum {
    MAX_RANGES = 1 << 22,
    MAX_SECTION_SIZE = 64 << 20,
    MAX_CIE_HEADER_SIZE = 128,
    FORMAT_MASK = 0x0f,
};

struct frames {
    const struct op_elf *elf;
    const uint8_t *bytes;
    uint64_t size, address;
};

/* Fails the cursor for what is neither absolute nor relative to its own place. */
static uint64_t read_pointer(const struct frames *frames, struct op_cursor *cursor,
                             uint8_t encoding)
{
    uint64_t value = 0;
    if ((encoding & ~FORMAT_MASK) == DW_EH_PE_pcrel)
        value = frames->address + (uint64_t)(cursor->next - frames->bytes);
    else if (encoding & ~FORMAT_MASK)
        op_cursor_fail(cursor);

    switch (encoding & FORMAT_MASK) {
    case DW_EH_PE_absptr:
        value += op_elf_word(frames->elf, cursor);
        break;
    case DW_EH_PE_uleb128:
        value += op_cursor_uleb(cursor);
        break;
    case DW_EH_PE_sleb128:
        value += op_cursor_sleb(cursor);
        break;
    case DW_EH_PE_udata2:
        value += op_cursor_u16(cursor);
        break;
    case DW_EH_PE_sdata2:
        value += (int16_t)op_cursor_u16(cursor);
        break;
    case DW_EH_PE_udata4:
        value += op_cursor_u32(cursor);
        break;
    case DW_EH_PE_sdata4:
        value += (int32_t)op_cursor_u32(cursor);
        break;
    case DW_EH_PE_udata8:
    case DW_EH_PE_sdata8:
        value += op_cursor_u64(cursor);
        break;
    default:
        op_cursor_fail(cursor);
    }
    return frames->elf->wide ? value : (uint32_t)value;
}

static struct op_cursor take_record(struct op_cursor *cursor)
{
    uint64_t length = op_cursor_u32(cursor);
    return op_cursor_take(cursor, length == UINT32_MAX ? op_cursor_u64(cursor) : length);
}

/* How the FDEs of the CIE at `offset` encode their addresses. */
static uint8_t read_encoding(const struct frames *frames, uint64_t offset)
{
    struct op_cursor all = op_elf_cursor(frames->elf, frames->bytes, frames->size);
    op_cursor_bytes(&all, offset);
    struct op_cursor record = take_record(&all);
    struct op_cursor cie =
        op_cursor_take(&record, OP_MIN(op_cursor_left(&record), MAX_CIE_HEADER_SIZE));
    if (op_cursor_u32(&cie))
        return DW_EH_PE_omit;
    uint8_t version = op_cursor_u8(&cie);
    const char *augmentation = op_cursor_string(&cie);
    if (version >= 4)
        op_cursor_u16(&cie); /* address and segment size */
    op_cursor_uleb(&cie);    /* code alignment */
    op_cursor_sleb(&cie);    /* data alignment */
    if (version == 1)        /* return address register */
        op_cursor_u8(&cie);
    else
        op_cursor_uleb(&cie);

    uint8_t encoding = DW_EH_PE_absptr;
    for (const char *letter = augmentation; *letter && !cie.failed; letter++) {
        if (*letter == 'z')
            op_cursor_uleb(&cie);
        else if (*letter == 'L')
            op_cursor_u8(&cie);
        else if (*letter == 'P')
            read_pointer(frames, &cie, op_cursor_u8(&cie) & FORMAT_MASK);
        else if (*letter == 'R')
            encoding = op_cursor_u8(&cie);
    }
    return cie.failed ? DW_EH_PE_omit : encoding;
}

static int read_ranges(const struct frames *frames, op_frame_ranges *ranges)
{
    struct op_cursor all = op_elf_cursor(frames->elf, frames->bytes, frames->size);
    uint64_t known_cie = UINT64_MAX;
    uint8_t encoding = DW_EH_PE_omit;
    while (ranges->count < MAX_RANGES) {
        struct op_cursor record = take_record(&all);
        if (!op_cursor_left(&record))
            break;
        uint64_t here = (uint64_t)(record.next - frames->bytes);
        uint32_t distance_to_cie = op_cursor_u32(&record);
        if (!distance_to_cie)
            continue;
        if (here - distance_to_cie != known_cie) {
            known_cie = here - distance_to_cie;
            encoding = read_encoding(frames, known_cie);
        }
        uint64_t start = read_pointer(frames, &record, encoding);
        uint64_t end = start + read_pointer(frames, &record, encoding & FORMAT_MASK);
        if (record.failed || !start || end <= start)
            continue;
        struct op_frame_range *range = OP_ARRAY_PUSH(ranges);
        if (!range)
            return -ENOMEM;
        *range = (struct op_frame_range){start, end};
    }
    return 0;
}

static struct op_extent locate(const struct op_elf *elf, uint64_t *address)
{
    GElf_Shdr section;
    if (op_elf_find_section(elf, ".eh_frame", &section)) {
        *address = section.sh_addr;
        return op_section_extent(&section);
    }
    uint8_t bytes[12];
    const GElf_Phdr *segment = &elf->eh_frame_header;
    if (elf_nextscn(elf->handle, NULL) || segment->p_filesz < sizeof bytes ||
        !op_elf_read(elf, segment->p_offset, bytes, sizeof bytes))
        return (struct op_extent){0};
    struct frames header = {elf, bytes, sizeof bytes, segment->p_vaddr};
    struct op_cursor pointer = op_elf_cursor(elf, bytes + 4, sizeof bytes - 4);
    *address = read_pointer(&header, &pointer, bytes[1]);
    return pointer.failed ? (struct op_extent){0} : op_elf_extent_from(elf, *address);
}

int op_frame_ranges_read(const struct op_elf *elf, op_frame_ranges *ranges)
{
    if (elf->header.e_type == ET_REL) /* its pointers are yet to be relocated */
        return 0;
    struct frames frames = {.elf = elf};
    struct op_extent extent = locate(elf, &frames.address);
    extent.size = OP_MIN(extent.size, MAX_SECTION_SIZE);
    uint8_t *bytes;
    int status = op_elf_load(elf, extent, &bytes);
    if (status)
        return status == -ENOMEM ? status : 0;
    frames.bytes = bytes;
    frames.size = extent.size;
    status = read_ranges(&frames, ranges);
    free(bytes);
    if (status || OP_SORT_BY_ADDRESS(ranges))
        return -ENOMEM;

    size_t kept = 0;
    for (size_t i = 0; i < ranges->count; i++)
        if (!kept || ranges->items[i].start >= ranges->items[kept - 1].end)
            ranges->items[kept++] = ranges->items[i];
    ranges->count = kept;
    return 0;
}
