/*
 * A tracer has the kernel write a breakpoint at the site and a count at the semaphore, so a wrong
 * address would damage the running program. Hence nothing is taken on trust: a site must be a nop
 * in a section of code, and a semaphore must be writable data that the file holds.
 */
#include "libimage/sdt/notes.h"

#include <inttypes.h>

#include "libimage/elf/elf_private.h"
#include "libimage/sdt/variables.h"

#define NOTE_TYPE 3
/* These bound the memory that a hostile file costs. */
#define MAX_SITES (1 << 20)          /* further sites are left out, with a warning */
#define MAX_SECTION_SIZE (256 << 20) /* a larger section is treated as damaged */

struct reader {
    struct op_sdt_notes *notes;
    const struct op_elf *elf;
    const char *label;
    struct op_log *warnings;
    uint64_t base; /* where .stapsdt.base lies; 0 if it is gone */
};

/* Returns the loaded section whose bytes in the file hold `address`. */
static Elf_Scn *section_at(Elf *elf, uint64_t address, GElf_Shdr *header)
{
    for (Elf_Scn *section = NULL; (section = elf_nextscn(elf, section));)
        if (gelf_getshdr(section, header) && (header->sh_flags & SHF_ALLOC) &&
            header->sh_type != SHT_NOBITS && address - header->sh_addr < header->sh_size)
            return section;
    return NULL;
}

static bool lies_in(const struct reader *reader, uint64_t address, uint64_t flag, uint64_t *offset)
{
    GElf_Shdr header;
    return section_at(reader->elf->handle, address, &header) && (header.sh_flags & flag) &&
           op_elf_offset_of(reader->elf, address, offset);
}

static bool is_nop(const struct reader *reader, uint64_t offset)
{
    unsigned machine = reader->notes->machine;
    if (machine != EM_X86_64 && machine != EM_386 && machine != EM_AARCH64)
        return true;
    uint8_t bytes[4];
    size_t size = machine == EM_AARCH64 ? 4 : 2;
    if (!op_elf_read(reader->elf, offset, bytes, size))
        return false;
    struct op_cursor code = op_cursor_over(bytes, size);
    if (machine == EM_AARCH64)
        return op_cursor_u32(&code) == 0xd503201f;
    uint16_t start = op_cursor_u16(&code);
    return (start & 0xff) == 0x90 || start == 0x1f0f || start == 0x9066;
}

/* A linker that drops a function but not its note leaves -1, or the site's offset from 0. */
static bool was_discarded(const struct reader *reader, uint64_t address)
{
    size_t count;
    const struct op_elf_segment *segments = op_elf_segments(reader->elf, &count);
    uint64_t first_code = UINT64_MAX;
    for (size_t i = 0; i < count; i++)
        if (segments[i].executable)
            first_code = OP_MIN(first_code, segments[i].address);
    return address < OP_MIN(OP_MAX(first_code, 0x100), 0x10000) ||
           address == (reader->elf->wide ? UINT64_MAX : UINT32_MAX);
}

static int read_site(struct reader *reader, struct op_cursor payload)
{
    struct op_sdt_site site = {.address = op_elf_word(reader->elf, &payload)};
    uint64_t noted_base = op_elf_word(reader->elf, &payload);
    site.semaphore = op_elf_word(reader->elf, &payload);
    site.provider = op_cursor_string(&payload);
    site.name = op_cursor_string(&payload);
    site.operands = op_cursor_string(&payload);
    if (payload.failed || !*site.provider || !*site.name) {
        op_log(reader->warnings, "%s: skipping a damaged probe note", reader->label);
        return 0;
    }

    /* Tools that move a linked file's sections leave the notes as they were. */
    uint64_t shift = noted_base && reader->base ? reader->base - noted_base : 0;
    site.address += shift;
    site.semaphore += site.semaphore ? shift : 0;

    if (!lies_in(reader, site.address, SHF_EXECINSTR, &site.offset) ||
        !is_nop(reader, site.offset)) {
        if (!was_discarded(reader, site.address - shift))
            op_log(reader->warnings,
                   "%s: skipping a damaged note of %s:%s: there is no nop at 0x%" PRIx64,
                   reader->label, site.provider, site.name, site.address);
        return 0;
    }
    if (site.semaphore && (site.semaphore % 2 ||
                           !lies_in(reader, site.semaphore, SHF_WRITE, &site.semaphore_offset))) {
        op_log(reader->warnings,
               "%s: %s:%s may never fire: its semaphore at 0x%" PRIx64 " is not initialized data",
               reader->label, site.provider, site.name, site.semaphore);
        site.semaphore = site.semaphore_offset = 0;
    }
    return OP_ARRAY_APPEND(&reader->notes->sites, site);
}

/* A field is padded to four bytes, unless it ends the section. */
static struct op_cursor take_field(struct op_cursor *cursor, uint32_t size)
{
    struct op_cursor field = op_cursor_take(cursor, size);
    op_cursor_bytes(cursor, OP_MIN(-size % 4, op_cursor_left(cursor)));
    return field;
}

/* Moves to the next stapsdt note, or to the end. It searches, since a size may be damaged. */
static void find_next_note(struct op_cursor *cursor)
{
    for (op_cursor_u32(cursor); op_cursor_left(cursor); op_cursor_u32(cursor)) {
        struct op_cursor ahead = *cursor;
        op_cursor_bytes(&ahead, 12);
        const void *owner = op_cursor_bytes(&ahead, sizeof "stapsdt");
        if (owner && !memcmp(owner, "stapsdt", sizeof "stapsdt"))
            return;
    }
}

static int read_section(struct reader *reader, Elf_Scn *section, const GElf_Shdr *header)
{
    Elf_Data *data = header->sh_size <= MAX_SECTION_SIZE ? elf_rawdata(section, NULL) : NULL;
    if (!data) {
        op_log(reader->warnings, "%s: skipping a damaged .note.stapsdt section", reader->label);
        return 0;
    }
    struct op_cursor cursor = op_elf_cursor(reader->elf, data->d_buf, data->d_size);
    while (op_cursor_left(&cursor)) {
        if (reader->notes->sites.count == MAX_SITES) {
            op_log(reader->warnings, "%s: reading only %d probe sites", reader->label, MAX_SITES);
            break;
        }
        struct op_cursor note = cursor;
        uint32_t owner_size = op_cursor_u32(&note), payload_size = op_cursor_u32(&note);
        uint32_t type = op_cursor_u32(&note);
        struct op_cursor owner = take_field(&note, owner_size);
        struct op_cursor payload = take_field(&note, payload_size);
        if (note.failed || type != NOTE_TYPE || strcmp(op_cursor_string(&owner), "stapsdt") != 0) {
            if (owner_size || payload_size || type) /* else it is padding */
                op_log(reader->warnings, "%s: skipping a damaged probe note", reader->label);
        } else if (read_site(reader, payload)) {
            return -ENOMEM;
        }
        find_next_note(&cursor);
    }
    return 0;
}

static int compare_sites(const void *left, const void *right)
{
    const struct op_sdt_site *a = left, *b = right;
    int order = strcmp(a->provider, b->provider);
    if (!order)
        order = strcmp(a->name, b->name);
    return order ? order : OP_COMPARE(a->address, b->address);
}

/* Identical code folding leaves several notes for one nop, which would count each hit twice. */
static void drop_duplicates(struct op_sdt_notes *notes)
{
    struct op_sdt_site *sites = notes->sites.items;
    size_t kept = 0;
    for (size_t i = 0; i < notes->sites.count; i++)
        if (!kept || compare_sites(&sites[kept - 1], &sites[i]))
            sites[kept++] = sites[i];
    notes->sites.count = kept;
}

int op_sdt_read(struct op_elf *elf, const char *label, struct op_log *warnings,
                struct op_sdt_notes *notes)
{
    *notes = (struct op_sdt_notes){.elf = elf};
    struct reader reader = {.notes = notes, .elf = elf, .label = label, .warnings = warnings};
    if (elf->header.e_type == ET_REL) {
        op_log(warnings, "%s: an object file's probes have no addresses yet; link it first", label);
        return 0;
    }
    notes->machine = elf->header.e_machine;
    GElf_Shdr header;
    if (op_elf_find_section(elf, ".stapsdt.base", &header))
        reader.base = header.sh_addr;

    Elf_Scn *section = NULL;
    for (const char *name; (name = op_elf_next_section(elf, &section, &header));) {
        if (!strcmp(name, ".note.stapsdt") && read_section(&reader, section, &header)) {
            op_sdt_free(notes);
            return -ENOMEM;
        }
    }
    OP_ARRAY_SORT(&notes->sites, compare_sites);
    drop_duplicates(notes);
    return 0;
}

void op_sdt_free(struct op_sdt_notes *notes)
{
    OP_ARRAY_FREE(&notes->sites);
}

struct place {
    const struct op_elf *elf;
    uint64_t site;
};

static bool resolve_symbol(void *context, const char *name, size_t length, uint64_t *address)
{
    const struct place *place = context;
    return op_sdt_find_variable(place->elf, place->site, name, length, address);
}

size_t op_sdt_arguments(const struct op_sdt_notes *notes, const struct op_sdt_site *site,
                        struct op_sdt_argument arguments[OP_SDT_MAX_ARGUMENTS])
{
    size_t count = op_sdt_parse_arguments(notes->machine, site->operands, resolve_symbol,
                                          &(struct place){notes->elf, site->address}, arguments);
    return OP_MIN(count, OP_SDT_MAX_ARGUMENTS);
}

const uint8_t *op_sdt_constant_data(const struct op_sdt_notes *notes, uint64_t address,
                                    size_t *size)
{
    GElf_Shdr header;
    Elf_Scn *section = section_at(op_elf_handle(notes->elf), address, &header);
    if (!section || (header.sh_flags & (SHF_WRITE | SHF_EXECINSTR)) ||
        header.sh_size > MAX_SECTION_SIZE)
        return NULL;
    Elf_Data *data = elf_rawdata(section, NULL);
    if (!data)
        return NULL;
    struct op_cursor cursor = op_cursor_over(data->d_buf, data->d_size);
    op_cursor_bytes(&cursor, address - header.sh_addr);
    *size = op_cursor_left(&cursor);
    return *size ? cursor.next : NULL;
}
