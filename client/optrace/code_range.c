/*
 * This does not share libimage's reader: it runs inside the traced program, without a C library,
 * and searches .eh_frame_hdr in memory where that one lists a file's entries. It knows only the
 * encodings that x86-64 toolchains write, and takes any other for "no unwind data".
 */
#include "client/optrace/code_range.h"

#include "libutil/x86_instruction.h"

enum {
    EH_PE_UDATA4 = 0x03,
    EH_PE_PCREL_SDATA4 = 0x1b,
    EH_PE_DATAREL_SDATA4 = 0x3b,
    DWARF_RBP = 6,
    DWARF_RSP = 7,
    INDEX_ENTRY_BYTES = 8,
};

enum {
    CFA_NOP = 0x00,
    CFA_ADVANCE_LOC1 = 0x02,
    CFA_ADVANCE_LOC2 = 0x03,
    CFA_ADVANCE_LOC4 = 0x04,
    CFA_OFFSET_EXTENDED = 0x05,
    CFA_RESTORE_EXTENDED = 0x06,
    CFA_UNDEFINED = 0x07,
    CFA_SAME_VALUE = 0x08,
    CFA_REGISTER = 0x09,
    CFA_REMEMBER_STATE = 0x0a,
    CFA_RESTORE_STATE = 0x0b,
    CFA_DEF_CFA = 0x0c,
    CFA_DEF_CFA_REGISTER = 0x0d,
    CFA_DEF_CFA_OFFSET = 0x0e,
    CFA_OFFSET_EXTENDED_SF = 0x11,
    CFA_GNU_ARGS_SIZE = 0x2e,
    CFA_ADVANCE_LOC = 0x40,
    CFA_OFFSET = 0x80,
    CFA_RESTORE = 0xc0,
};

static uint8_t read_base_register(struct op_cursor *program)
{
    uint64_t number = op_cursor_uleb(program);
    return number == DWARF_RSP ? OP_RSP : number == DWARF_RBP ? OP_RBP : OP_NO_REGISTER;
}

static int32_t read_frame_size(struct op_cursor *program)
{
    uint64_t size = op_cursor_uleb(program);
    if (size > INT32_MAX)
        op_cursor_fail(program);
    return (int32_t)(size & INT32_MAX);
}

static void run_one_instruction(struct op_code_range *range)
{
    struct op_cursor *program = &range->program;
    uint8_t opcode = op_cursor_u8(program);
    switch (opcode & 0xc0 ? opcode & 0xc0 : opcode) {
    case CFA_NOP:
    case CFA_RESTORE:
        return;
    case CFA_ADVANCE_LOC:
        range->location += opcode & 0x3f;
        return;
    case CFA_ADVANCE_LOC1:
        range->location += op_cursor_u8(program);
        return;
    case CFA_ADVANCE_LOC2:
        range->location += op_cursor_u16(program);
        return;
    case CFA_ADVANCE_LOC4:
        range->location += op_cursor_u32(program);
        return;
    case CFA_OFFSET_EXTENDED:
    case CFA_OFFSET_EXTENDED_SF:
    case CFA_REGISTER:
        op_cursor_uleb(program);
        __attribute__((fallthrough));
    case CFA_OFFSET:
    case CFA_RESTORE_EXTENDED:
    case CFA_UNDEFINED:
    case CFA_SAME_VALUE:
    case CFA_GNU_ARGS_SIZE:
        op_cursor_uleb(program);
        return;
    case CFA_DEF_CFA:
        range->rule.base = read_base_register(program);
        __attribute__((fallthrough));
    case CFA_DEF_CFA_OFFSET:
        range->rule.offset = read_frame_size(program);
        return;
    case CFA_DEF_CFA_REGISTER:
        range->rule.base = read_base_register(program);
        return;
    case CFA_REMEMBER_STATE:
        if (range->remembered_count == OP_REMEMBERED_RULES)
            break;
        range->remembered[range->remembered_count++] = range->rule;
        return;
    case CFA_RESTORE_STATE:
        if (!range->remembered_count)
            break;
        range->rule = range->remembered[--range->remembered_count];
        return;
    default:
        break;
    }
    op_cursor_fail(program);
}

struct op_frame_rule op_frame_rule_at(struct op_code_range *range, const uint8_t *address)
{
    /* The rule in hand holds until an advance has been run that passes the address. */
    while (op_cursor_left(&range->program) && range->location <= (uintptr_t)address)
        run_one_instruction(range);
    if (range->program.failed)
        range->rule.base = OP_NO_REGISTER;
    return range->rule;
}

/* Returns the bytes from `address` to the end of its readable segment, or none. */
static struct op_cursor bytes_from(const struct op_layout *layout, uintptr_t address)
{
    for (size_t i = 0; i < layout->segment_count; i++) {
        const Elf64_Phdr *segment = &layout->segments[i];
        uintptr_t offset = address - layout->bias - segment->p_vaddr;
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_R && offset < segment->p_filesz)
            return op_cursor_over((const void *)address, segment->p_filesz - offset);
    }
    return op_cursor_over(NULL, 0);
}

/* Returns what follows the length of a CIE or an FDE. */
static struct op_cursor entry_at(const struct op_layout *layout, uintptr_t address)
{
    struct op_cursor bytes = bytes_from(layout, address);
    return op_cursor_take(&bytes, op_cursor_u32(&bytes));
}

static uintptr_t read_address(struct op_cursor *bytes, uintptr_t base)
{
    return base + (uintptr_t)(int32_t)op_cursor_u32(bytes);
}

/* Runs a CIE's instructions. Returns false unless its FDEs have the usual form. */
static bool read_cie(struct op_cursor cie, struct op_code_range *range)
{
    op_cursor_bytes(&cie, 5); /* id and version */
    if (op_cursor_u8(&cie) != 'z')
        return false;
    while (op_cursor_u8(&cie))
        continue;
    uint64_t code_alignment = op_cursor_uleb(&cie);
    op_cursor_uleb(&cie); /* data alignment */
    op_cursor_uleb(&cie); /* return address column */
    /* "R" has the last byte of the data in zR, zRS, zPR and zPLR. */
    op_cursor_bytes(&cie, op_cursor_uleb(&cie) - 1);
    if (code_alignment != 1 || op_cursor_u8(&cie) != EH_PE_PCREL_SDATA4)
        return false;
    range->program = cie;
    op_frame_rule_at(range, range->start);
    return true;
}

/* Returns the index's entry for the last function that starts at or before `address`, if any. */
static struct op_cursor search_index(const struct op_layout *layout, uintptr_t address)
{
    struct op_cursor index = bytes_from(layout, layout->unwind_index);
    struct op_cursor found = op_cursor_over(NULL, 0);
    uint8_t version = op_cursor_u8(&index);
    uint8_t frames_encoding = op_cursor_u8(&index);
    uint8_t count_encoding = op_cursor_u8(&index);
    uint8_t entry_encoding = op_cursor_u8(&index);
    if (version != 1 || frames_encoding != EH_PE_PCREL_SDATA4 || count_encoding != EH_PE_UDATA4 ||
        entry_encoding != EH_PE_DATAREL_SDATA4)
        return found;
    op_cursor_u32(&index); /* where .eh_frame starts */
    size_t low = 0, high = op_cursor_u32(&index);
    const uint8_t *entries = op_cursor_bytes(&index, high * INDEX_ENTRY_BYTES);
    while (entries && low < high) {
        size_t middle = (low + high) / 2;
        const uint8_t *entry = entries + middle * INDEX_ENTRY_BYTES;
        struct op_cursor start = op_cursor_over(entry, INDEX_ENTRY_BYTES);
        if (read_address(&start, layout->unwind_index) <= address) {
            found = op_cursor_over(entry, INDEX_ENTRY_BYTES);
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return found;
}

bool op_find_code_range(const struct op_layout *layout, const uint8_t *address,
                        struct op_code_range *range)
{
    if (!layout || !layout->unwind_index)
        return false;
    struct op_cursor entry = search_index(layout, (uintptr_t)address);
    struct op_cursor code = bytes_from(layout, read_address(&entry, layout->unwind_index));
    struct op_cursor fde = entry_at(layout, read_address(&entry, layout->unwind_index));
    uintptr_t cie = (uintptr_t)fde.next;
    cie -= op_cursor_u32(&fde);
    op_cursor_u32(&fde); /* the start again */
    code = op_cursor_take(&code, op_cursor_u32(&fde));
    op_cursor_bytes(&fde, op_cursor_uleb(&fde)); /* augmentation data */
    if (entry.failed || fde.failed || address < code.next || address >= code.end)
        return false;

    *range = (struct op_code_range){.start = code.next,
                                    .end = code.end,
                                    .location = (uintptr_t)code.next,
                                    .rule.base = OP_NO_REGISTER};
    if (!read_cie(entry_at(layout, cie), range))
        return false;
    range->program = fde;
    return true;
}
