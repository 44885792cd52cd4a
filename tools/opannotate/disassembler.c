/*
 * Capstone gives the text. It lacks some newer x86 instructions, among them much of the AVX-512
 * that the C library's string functions spend their time in, and skipping a byte there would turn
 * the rest of the function into nonsense. All of those have one layout, though, so their length
 * can be measured without knowing what they do.
 */
#include "tools/opannotate/disassembler.h"

/* With this, Capstone 6 keeps the names that the earlier versions have for AArch64. */
#define CAPSTONE_AARCH64_COMPAT_HEADER
#include <capstone.h>
#include <elf.h>

#include "cli/cli.h"
#include "libutil/array.h"
#include "libutil/cursor.h"

struct disassembler {
    unsigned machine;
    csh handle;
    cs_insn *decoded;
};

static const struct machine {
    unsigned number;
    const char *format;
    cs_arch architecture;
    cs_mode mode;
} machines[] = {
    {EM_X86_64, "elf64-x86-64", CS_ARCH_X86, CS_MODE_64},
    {EM_386, "elf32-i386", CS_ARCH_X86, CS_MODE_32},
    {EM_AARCH64, "elf64-littleaarch64", CS_ARCH_ARM64, CS_MODE_LITTLE_ENDIAN},
};

static const struct machine *find_machine(unsigned number)
{
    for (size_t i = 0; i < OP_COUNT_OF(machines); i++)
        if (machines[i].number == number)
            return &machines[i];
    return NULL;
}

unsigned machine_named(const char *architecture)
{
    if (strcmp(architecture, "x86_64") == 0)
        return EM_X86_64;
    if (strcmp(architecture, "aarch64") == 0)
        return EM_AARCH64;
    bool is_x86 =
        strlen(architecture) == 4 && *architecture == 'i' && !strcmp(architecture + 2, "86");
    return is_x86 ? EM_386 : EM_NONE;
}

const char *machine_format(unsigned machine)
{
    const struct machine *found = find_machine(machine);
    return found ? found->format : NULL;
}

struct disassembler *disassembler_open(unsigned machine, bool intel_syntax)
{
    const struct machine *found = find_machine(machine);
    csh handle;
    if (!found || cs_open(found->architecture, found->mode, &handle) != CS_ERR_OK)
        return NULL;
    cs_option(handle, CS_OPT_DETAIL, CS_OPT_ON);
    if (found->architecture == CS_ARCH_X86)
        cs_option(handle, CS_OPT_SYNTAX, intel_syntax ? CS_OPT_SYNTAX_INTEL : CS_OPT_SYNTAX_ATT);
    struct disassembler *disassembler = op_must(malloc(sizeof *disassembler));
    *disassembler = (struct disassembler){machine, handle, op_must(cs_malloc(handle))};
    return disassembler;
}

void disassembler_close(struct disassembler *disassembler)
{
    if (!disassembler)
        return;
    cs_free(disassembler->decoded, 1);
    cs_close(&disassembler->handle);
    free(disassembler);
}

static void find_target(const struct disassembler *disassembler, struct instruction *instruction)
{
    const cs_insn *decoded = disassembler->decoded;
    bool transfers = cs_insn_group(disassembler->handle, decoded, CS_GRP_JUMP) ||
                     cs_insn_group(disassembler->handle, decoded, CS_GRP_CALL) ||
                     cs_insn_group(disassembler->handle, decoded, CS_GRP_BRANCH_RELATIVE);
    if (disassembler->machine == EM_AARCH64) {
        const cs_arm64 *arm = &decoded->detail->arm64;
        const cs_arm64_op *last = &arm->operands[arm->op_count ? arm->op_count - 1 : 0];
        instruction->branches = transfers && arm->op_count && last->type == ARM64_OP_IMM;
        instruction->target = instruction->branches ? (uint64_t)last->imm : 0;
        return;
    }
    const cs_x86 *x86 = &decoded->detail->x86;
    for (size_t i = 0; i < x86->op_count; i++) {
        const cs_x86_op *operand = &x86->operands[i];
        if (transfers && x86->op_count == 1 && operand->type == X86_OP_IMM) {
            instruction->branches = true;
            instruction->target = (uint64_t)operand->imm;
        } else if (operand->type == X86_OP_MEM && operand->mem.base == X86_REG_RIP) {
            instruction->refers = true;
            instruction->target = decoded->address + decoded->size + (uint64_t)operand->mem.disp;
        }
    }
}

static bool is_one_of(uint8_t byte, const char *bytes)
{
    return byte && strchr(bytes, byte);
}

/* Steps over the opcode. Returns the size of its immediate, or -1 if we leave it to capstone. */
static int skip_opcode(struct op_cursor *code, bool is_64_bit)
{
    uint8_t escape = op_cursor_u8(code), next = op_cursor_u8(code);
    if (escape == 0x0f) {
        /* These are the two three-byte maps, and the groups that get new members. */
        if (next == 0x38 || next == 0x3a)
            op_cursor_u8(code);
        return is_one_of(next, "\x38\x3a\x01\x1c\x1e\xae\xb9\xc7\xff") ? next == 0x3a : -1;
    }
    /* On i386, the escapes of VEX and EVEX are old instructions unless the next two bits are set.
     */
    if (!is_one_of(escape, "\xc5\xc4\x62") || (!is_64_bit && next < 0xc0))
        return -1;
    unsigned map = escape == 0xc5 ? 1 : next & 7;
    op_cursor_bytes(code, escape == 0xc5 ? 0 : escape == 0xc4 ? 1 : 2);
    uint8_t opcode = op_cursor_u8(code);
    if (!is_one_of(map, "\1\2\3\5\6") ||
        (map == 1 && opcode == 0x77)) /* vzeroupper has no operand */
        return -1;
    return map == 3 || (map == 1 && is_one_of(opcode, "\x70\x71\x72\x73\xc2\xc4\xc5\xc6"));
}

/*
 * Returns the length of a newer x86 instruction, or 0 for any other. Each has prefixes, an opcode,
 * a ModRM operand and perhaps an immediate byte. Capstone measures the operand as that of a mov.
 */
static size_t measure_x86(struct disassembler *disassembler, const uint8_t *start, size_t size)
{
    bool is_64_bit = disassembler->machine == EM_X86_64;
    struct op_cursor code = op_cursor_over(start, OP_MIN(size, MAX_INSTRUCTION_SIZE));
    bool short_address = false;
    while (op_cursor_left(&code) &&
           (is_one_of(*code.next, "\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3") ||
            (is_64_bit && (*code.next & 0xf0) == 0x40)))
        short_address |= op_cursor_u8(&code) == 0x67;
    int immediate = skip_opcode(&code, is_64_bit);
    if (immediate < 0)
        return 0;

    uint8_t mov[2 + MAX_INSTRUCTION_SIZE] = {short_address ? 0x67 : 0x3e, 0x8b};
    memcpy(mov + 2, code.next, op_cursor_left(&code));
    const uint8_t *next = mov;
    size_t left = sizeof mov;
    uint64_t address = 0;
    if (!cs_disasm_iter(disassembler->handle, &next, &left, &address, disassembler->decoded))
        return 0;
    op_cursor_bytes(&code, disassembler->decoded->size - 2 + immediate);
    return code.failed ? 0 : (size_t)(code.next - start);
}

void disassemble(struct disassembler *disassembler, const uint8_t *code, size_t size,
                 uint64_t address, struct instruction *instruction)
{
    size_t expected = disassembler->machine == EM_AARCH64 ? OP_MIN(size, 4)
                                                          : measure_x86(disassembler, code, size);
    const uint8_t *next = code;
    const cs_insn *decoded = disassembler->decoded;
    *instruction = (struct instruction){.size = OP_MAX(expected, 1)};
    if (cs_disasm_iter(disassembler->handle, &next, &size, &address, disassembler->decoded) &&
        (!expected || decoded->size == expected)) {
        instruction->size = decoded->size;
        snprintf(instruction->text, sizeof instruction->text, *decoded->op_str ? "%-6s %s" : "%s%s",
                 decoded->mnemonic, decoded->op_str);
        find_target(disassembler, instruction);
        return;
    }
    char *end = stpcpy(instruction->text, ".byte ");
    for (size_t i = 0; i < instruction->size; i++)
        end += sprintf(end, "%c0x%02x", i ? ',' : ' ', code[i]);
}
