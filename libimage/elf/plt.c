/*
 * Each linker lays out its PLT differently, and none promises that stubs come in the order of their
 * relocations. So nothing is assumed: a stub's code tells which GOT slot it jumps through, and the
 * relocation of that slot tells the function.
 */
#include "libimage/elf/plt.h"

#include "libutil/sort.h"

enum {
    MAX_PLT_SIZE = 16 << 20,     /* the stubs of a larger section have no names */
    MAX_SECTIONS_OF_A_KIND = 16, /* further PLT or relocation sections are not read */
    STUB_SIZE = 16,
};

struct plt {
    const struct op_elf *elf;
    const uint8_t *code;
    uint64_t size, address;
    uint64_t got;                  /* what i386 code keeps in %ebx */
    struct op_extent jump_entries; /* the relocations that lazy stubs count in */
};

static struct op_cursor code_at(const struct plt *plt, uint64_t position)
{
    struct op_cursor code = op_cursor_over(plt->code, plt->size);
    op_cursor_bytes(&code, position);
    return code;
}

static bool accept(struct op_cursor *code, const char *opcode)
{
    size_t length = strlen(opcode);
    return op_cursor_left(code) >= length && !memcmp(code->next, opcode, length) &&
           op_cursor_bytes(code, length);
}

static uint64_t read_word(const struct op_elf *elf, uint64_t offset)
{
    uint8_t bytes[8] = {0};
    struct op_cursor word = op_elf_cursor(elf, bytes, sizeof bytes);
    return op_elf_read(elf, offset, bytes, op_elf_word_size(elf)) ? op_elf_word(elf, &word) : 0;
}

/* With Intel's IBT, the code that binds a stub lazily lies apart, and gives only a relocation. */
static uint64_t lazy_slot(const struct plt *plt, uint64_t pushed)
{
    if (plt->elf->header.e_machine == EM_X86_64)
        pushed *= 3 * op_elf_word_size(plt->elf);
    return pushed < plt->jump_entries.size ? read_word(plt->elf, plt->jump_entries.offset + pushed)
                                           : 0;
}

/* These return the slot of the stub at `position`, or 0 if none begins there. */
static uint64_t x86_slot(const struct plt *plt, uint64_t position)
{
    struct op_cursor code = code_at(plt, position);
    bool is_i386 = plt->elf->header.e_machine == EM_386;
    bool has_endbr = accept(&code, is_i386 ? "\xf3\x0f\x1e\xfb" : "\xf3\x0f\x1e\xfa");
    if (has_endbr && accept(&code, "\x68")) /* push $N */
        return lazy_slot(plt, op_cursor_u32(&code));
    if (accept(&code, is_i386 ? "\xb9" : "\x41\xbb")) /* mold: mov $N, %ecx or %r11d */
        op_cursor_u32(&code);
    accept(&code, "\xf2"); /* bnd */

    if (is_i386 && accept(&code, "\xff\xa3")) /* jmp *N(%ebx) */
        return (uint32_t)(plt->got + op_cursor_u32(&code));
    if (!accept(&code, "\xff\x25")) /* jmp *N, or jmp *N(%rip) */
        return 0;
    uint32_t operand = op_cursor_u32(&code);
    return is_i386 ? operand : plt->address + (uint64_t)(code.next - plt->code) + (int32_t)operand;
}

static uint64_t aarch64_slot(const struct plt *plt, uint64_t position)
{
    struct op_cursor code = code_at(plt, position);
    if (accept(&code, "\x5f\x24\x03\xd5")) /* bti c */
        position += 4;
    uint32_t adrp = op_cursor_u32(&code), ldr = op_cursor_u32(&code);
    if ((adrp & 0x9f00001f) != 0x90000010 || (ldr & 0xffc003ff) != 0xf9400211)
        return 0; /* not adrp x16, PAGE; ldr x17, [x16, OFFSET] */
    uint64_t pages = (adrp >> 3 & 0x1ffffc) | (adrp >> 29 & 3);
    pages = (pages ^ 0x100000) - 0x100000;
    return (((plt->address + position) >> 12) + pages) * 4096 + (ldr >> 10 & 0xfff) * 8;
}

static int decode_stubs(const struct plt *plt, op_plt_stubs *stubs)
{
    bool is_arm = plt->elf->header.e_machine == EM_AARCH64;
    uint64_t (*slot_at)(const struct plt *, uint64_t) = is_arm ? aarch64_slot : x86_slot;
    for (uint64_t position = 0, size; position < plt->size; position += size) {
        size = 8;
        uint64_t slot = slot_at(plt, position);
        if (!slot)
            continue;
        uint64_t longest = is_arm ? STUB_SIZE + 8 : STUB_SIZE;
        while (size < longest && position + size < plt->size && !slot_at(plt, position + size))
            size += 8;
        struct op_plt_stub stub = {.slot = slot,
                                   .start = plt->address + position,
                                   .size = OP_MIN(size, plt->size - position)};
        if (OP_ARRAY_APPEND(stubs, stub))
            return -ENOMEM;
    }
    return 0;
}

bool op_plt_is_section(const char *name)
{
    return !strcmp(name, ".plt") || !strncmp(name, ".plt.", 5) || !strcmp(name, ".iplt");
}

/* On i386, mold points %ebx at .got where the others use .got.plt. Its PLT header shows which. */
static uint64_t find_got(const struct op_elf *elf)
{
    static const uint8_t molds_header[] = {0xf3, 0x0f, 0x1e, 0xfb, 0x51}; /* endbr32; push %ecx */
    uint8_t code[sizeof molds_header];
    GElf_Shdr header;
    bool is_mold = !op_elf_find_section(elf, ".plt", &header) ||
                   (op_elf_read(elf, header.sh_offset, code, sizeof code) &&
                    !memcmp(code, molds_header, sizeof code));
    if (is_mold && op_elf_find_section(elf, ".got", &header))
        return header.sh_addr;
    return op_elf_dynamic_value(elf, DT_PLTGOT);
}

static int find_stubs(const struct op_elf *elf, op_plt_stubs *stubs)
{
    struct plt plt = {.elf = elf, .got = elf->header.e_machine == EM_386 ? find_got(elf) : 0};
    GElf_Shdr header;
    if (op_elf_find_section(elf, ".rela.plt", &header) ||
        op_elf_find_section(elf, ".rel.plt", &header))
        plt.jump_entries = op_section_extent(&header);

    Elf_Scn *section = NULL;
    int budget = MAX_SECTIONS_OF_A_KIND;
    for (const char *name; budget && (name = op_elf_next_section(elf, &section, &header));) {
        if (!op_plt_is_section(name) || header.sh_size > MAX_PLT_SIZE)
            continue;
        budget--;
        uint8_t *code;
        int status = op_elf_load(elf, op_section_extent(&header), &code);
        plt.code = code;
        plt.size = code ? header.sh_size : 0;
        plt.address = header.sh_addr;
        status = status ?: decode_stubs(&plt, stubs);
        free(code);
        if (status)
            return status;
    }
    return 0;
}

static bool is_irelative(const struct op_elf *elf, uint32_t type)
{
    switch (elf->header.e_machine) {
    case EM_X86_64:
        return type == R_X86_64_IRELATIVE;
    case EM_386:
        return type == R_386_IRELATIVE;
    default:
        return type == R_AARCH64_IRELATIVE;
    }
}

static void apply_relocations(const struct op_elf *elf, const GElf_Shdr *header,
                              op_plt_stubs *stubs)
{
    bool has_addend = header->sh_type == SHT_RELA;
    struct op_elf_table_reader reader = {.elf = elf,
                                         .left = op_section_extent(header),
                                         .entry_size = (2 + has_addend) * op_elf_word_size(elf)};
    for (struct op_cursor entry; op_elf_table_next(&reader, &entry);) {
        uint64_t slot = op_elf_word(elf, &entry), info = op_elf_word(elf, &entry);
        uint32_t symbol = elf->wide ? ELF64_R_SYM(info) : ELF32_R_SYM(info);
        bool indirect = is_irelative(elf, elf->wide ? ELF64_R_TYPE(info) : ELF32_R_TYPE(info));
        if (!symbol && !indirect)
            continue;
        uint64_t resolver = indirect && has_addend ? op_elf_word(elf, &entry) : 0, offset;
        if (indirect && !has_addend && op_elf_offset_of(elf, slot, &offset))
            resolver = read_word(elf, offset);
        for (size_t i = OP_COUNT_UP_TO(stubs, slot); i-- && stubs->items[i].slot == slot;) {
            struct op_plt_stub *stub = &stubs->items[i];
            if (stub->symbol || stub->resolver)
                break;
            stub->symbol = symbol;
            stub->resolver = resolver;
        }
    }
}

int op_plt_read(const struct op_elf *elf, op_plt_stubs *stubs)
{
    unsigned machine = elf->header.e_machine;
    if (machine != EM_X86_64 && machine != EM_386 && machine != EM_AARCH64)
        return 0;
    if (find_stubs(elf, stubs) || OP_SORT_BY_ADDRESS(stubs))
        return -ENOMEM;

    Elf_Scn *section = NULL;
    GElf_Shdr header;
    int budget = stubs->count ? MAX_SECTIONS_OF_A_KIND : 0;
    while (budget && op_elf_next_section(elf, &section, &header)) {
        if ((header.sh_type == SHT_RELA || header.sh_type == SHT_REL) &&
            (header.sh_flags & SHF_ALLOC)) {
            apply_relocations(elf, &header, stubs);
            budget--;
        }
    }
    return 0;
}
