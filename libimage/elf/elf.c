#include "libimage/elf/elf.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libimage/elf/elf_private.h"
#include "libimage/elf/function_index.h"
#include "libutil/io.h"

enum {
    MAX_LOADED_SIZE = 512 << 20,
    MAX_SEGMENTS = 4096,
    MAX_SECTIONS = 1 << 18,
    MAX_SECTION_NAMES_SIZE = 16 << 20,
    MAX_NOTES_SIZE = 1 << 12,
    MAX_DYNAMIC_SIZE = 1 << 20,
};

static bool holds(const struct op_elf *elf, uint64_t offset, uint64_t size)
{
    return offset <= elf->size && size <= elf->size - offset;
}

/* The change time would not do: deleting or renaming a file moves it, and harms nothing. */
bool op_elf_is_unchanged(const struct op_elf *elf)
{
    struct stat status;
    if (elf->bytes)
        return true;
    return !fstat(elf->fd, &status) && (uint64_t)status.st_size == elf->size &&
           status.st_mtim.tv_sec == elf->modified.tv_sec &&
           status.st_mtim.tv_nsec == elf->modified.tv_nsec;
}

bool op_elf_read(const struct op_elf *elf, uint64_t offset, void *bytes, size_t size)
{
    if (!holds(elf, offset, size))
        return false;
    if (elf->bytes) {
        memcpy(bytes, elf->bytes + offset, size);
        return true;
    }
    return op_pread_all(elf->fd, bytes, size, offset) == (ssize_t)size && op_elf_is_unchanged(elf);
}

int op_elf_load(const struct op_elf *elf, struct op_extent extent, uint8_t **bytes)
{
    *bytes = NULL;
    if (!extent.size || extent.size > MAX_LOADED_SIZE || !holds(elf, extent.offset, extent.size))
        return -ENOENT;
    uint8_t *content = malloc(extent.size + 1);
    if (!content)
        return -ENOMEM;
    if (!op_elf_read(elf, extent.offset, content, extent.size)) {
        free(content);
        return -ENOENT;
    }
    content[extent.size] = 0;
    *bytes = content;
    return 0;
}

bool op_elf_table_next(struct op_elf_table_reader *reader, struct op_cursor *entry)
{
    if (!reader->unread.next || !op_cursor_left(&reader->unread)) {
        size_t size = OP_MIN(reader->left.size, sizeof reader->window);
        size -= size % reader->entry_size;
        if (!size || reader->left.size > MAX_LOADED_SIZE ||
            !op_elf_read(reader->elf, reader->left.offset, reader->window, size))
            return false;
        reader->left.offset += size;
        reader->left.size -= size;
        reader->unread = op_elf_cursor(reader->elf, reader->window, size);
    }
    *entry = op_cursor_take(&reader->unread, reader->entry_size);
    return true;
}

const char *op_elf_next_section(const struct op_elf *elf, Elf_Scn **section, GElf_Shdr *header)
{
    size_t names;
    *section = elf_nextscn(elf->handle, *section);
    if (!*section || !gelf_getshdr(*section, header) || elf_getshdrstrndx(elf->handle, &names))
        return NULL;
    return elf_strptr(elf->handle, names, header->sh_name) ?: "";
}

Elf_Scn *op_elf_find_section(const struct op_elf *elf, const char *name, GElf_Shdr *header)
{
    Elf_Scn *section = NULL;
    for (const char *found; (found = op_elf_next_section(elf, &section, header));)
        if (op_section_extent(header).size && !strcmp(found, name))
            return section;
    return NULL;
}

uint64_t op_elf_dynamic_value(const struct op_elf *elf, uint64_t tag)
{
    struct op_elf_table_reader reader = {
        .elf = elf,
        .left = {elf->dynamic.p_offset, OP_MIN(elf->dynamic.p_filesz, MAX_DYNAMIC_SIZE)},
        .entry_size = 2 * op_elf_word_size(elf),
    };
    for (struct op_cursor entry; op_elf_table_next(&reader, &entry);) {
        uint64_t found = op_elf_word(elf, &entry);
        if (found == DT_NULL)
            break;
        if (found == tag)
            return op_elf_word(elf, &entry);
    }
    return 0;
}

static void skip_padding(struct op_cursor *notes, const uint8_t *start, size_t alignment)
{
    size_t padding = -(size_t)(notes->next - start) % alignment;
    op_cursor_bytes(notes, OP_MIN(padding, op_cursor_left(notes)));
}

static bool find_in_notes(struct op_cursor notes, size_t alignment, char hex[OP_BUILD_ID_TEXT_SIZE])
{
    for (const uint8_t *start = notes.next; op_cursor_left(&notes);) {
        uint32_t owner_size = op_cursor_u32(&notes);
        uint32_t size = op_cursor_u32(&notes);
        uint32_t type = op_cursor_u32(&notes);
        const char *owner = op_cursor_bytes(&notes, owner_size);
        skip_padding(&notes, start, alignment);
        const uint8_t *content = op_cursor_bytes(&notes, size);
        skip_padding(&notes, start, alignment);
        if (owner && content && type == NT_GNU_BUILD_ID && owner_size == 4 &&
            !memcmp(owner, "GNU", 4) && size && size <= OP_BUILD_ID_TEXT_SIZE / 2) {
            for (size_t i = 0; i < size; i++)
                snprintf(hex + 2 * i, 3, "%02x", content[i]);
            return true;
        }
    }
    return false;
}

bool op_build_id_from_notes(const void *notes, size_t size, char hex[OP_BUILD_ID_TEXT_SIZE])
{
    struct op_cursor cursor = op_cursor_over(notes, size);
    cursor.swap = __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__;
    return find_in_notes(cursor, 4, hex);
}

static int find_build_id(struct op_elf *elf, struct op_extent extent, uint64_t alignment)
{
    uint8_t *bytes;
    extent.size = OP_MIN(extent.size, MAX_NOTES_SIZE);
    int status = elf->build_id ? -EEXIST : op_elf_load(elf, extent, &bytes);
    if (status)
        return status == -ENOMEM ? status : 0;
    /* Some linkers put notes of both alignments into one segment, so its own is only a guess. */
    struct op_cursor notes = op_elf_cursor(elf, bytes, extent.size);
    if ((alignment == 8 && find_in_notes(notes, 8, elf->build_id_text)) ||
        find_in_notes(notes, 4, elf->build_id_text))
        elf->build_id = elf->build_id_text;
    free(bytes);
    return 0;
}

/* Sections come first, because a debug file keeps program headers whose offsets are stale. */
static int read_note_sections(struct op_elf *elf)
{
    Elf_Scn *section = NULL;
    GElf_Shdr header;
    int status = 0;
    while (!status && !elf->build_id && op_elf_next_section(elf, &section, &header))
        if (header.sh_type == SHT_NOTE)
            status = find_build_id(elf, op_section_extent(&header), header.sh_addralign);
    return status;
}

static int read_program_headers(struct op_elf *elf)
{
    size_t count;
    if (elf_getphdrnum(elf->handle, &count) || count > MAX_SEGMENTS)
        return 0;
    GElf_Phdr header;
    for (size_t i = 0; i < count && gelf_getphdr(elf->handle, (int)i, &header); i++) {
        if (header.p_type == PT_LOAD) {
            struct op_elf_segment *segment = OP_ARRAY_PUSH(&elf->segments);
            if (!segment)
                return -ENOMEM;
            *segment = (struct op_elf_segment){header.p_offset, header.p_vaddr, header.p_filesz,
                                               header.p_memsz, header.p_flags & PF_X};
        } else if (header.p_type == PT_NOTE) {
            struct op_extent notes = {header.p_offset, header.p_filesz};
            if (find_build_id(elf, notes, header.p_align))
                return -ENOMEM;
        } else if (header.p_type == PT_DYNAMIC) {
            elf->dynamic = header;
        } else if (header.p_type == PT_GNU_EH_FRAME) {
            elf->eh_frame_header = header;
        }
    }
    return 0;
}

/* libelf allocates for each section at once, and a sparse file can claim millions at no cost. */
static bool has_too_many_sections(const struct op_elf *elf)
{
    uint8_t bytes[sizeof(Elf64_Ehdr)];
    size_t word = op_elf_word_size(elf);
    if (!op_elf_read(elf, 0, bytes, sizeof bytes))
        return false;
    struct op_cursor header = op_elf_cursor(elf, bytes, sizeof bytes);
    op_cursor_bytes(&header, offsetof(Elf32_Ehdr, e_entry) + 2 * word);
    uint64_t table = op_elf_word(elf, &header);
    /* A count that overflows the file header stands in the size field of section 0. */
    if (!table || !op_elf_read(elf, table + 8 + 3 * word, bytes, word))
        return false;
    struct op_cursor count = op_elf_cursor(elf, bytes, word);
    return op_elf_word(elf, &count) > MAX_SECTIONS;
}

/* It also reads all section names at once, and would inflate them. */
static bool has_oversized_names(const struct op_elf *elf)
{
    size_t index;
    GElf_Shdr names;
    return !elf_getshdrstrndx(elf->handle, &index) && index &&
           gelf_getshdr(elf_getscn(elf->handle, index), &names) &&
           (names.sh_size > MAX_SECTION_NAMES_SIZE || (names.sh_flags & SHF_COMPRESSED));
}

static int read_headers(struct op_elf *elf, struct op_error *error)
{
    uint8_t identity[EI_NIDENT];
    if (!op_elf_read(elf, 0, identity, sizeof identity) || memcmp(identity, ELFMAG, SELFMAG) != 0)
        return op_fail(error, -ENOEXEC, "not an ELF file");
    elf->wide = identity[EI_CLASS] == ELFCLASS64;
    elf->swap = identity[EI_DATA] == ELFDATA2MSB;
    if (has_too_many_sections(elf))
        return op_fail(error, -ENOEXEC, "an ELF file with more than %d sections", MAX_SECTIONS);

    elf_version(EV_CURRENT);
    elf->handle = elf->bytes ? elf_memory((char *)elf->bytes, elf->size)
                             : elf_begin(elf->fd, ELF_C_READ, NULL);
    if (!elf->handle || !gelf_getehdr(elf->handle, &elf->header))
        return op_fail(error, -ENOEXEC, "a damaged ELF file (%s)", elf_errmsg(-1));
    if (has_oversized_names(elf))
        return op_fail(error, -ENOEXEC, "a damaged ELF file (its section names are too large)");
    if (read_note_sections(elf) || read_program_headers(elf))
        return op_fail_memory(error);
    return 0;
}

static int finish_opening(struct op_elf *opened, struct op_elf **elf, struct op_error *error)
{
    int status = read_headers(opened, error);
    if (status)
        op_elf_close(opened);
    else
        *elf = opened;
    return status;
}

int op_elf_open(int fd, struct op_elf **elf, struct op_error *error)
{
    *elf = NULL;
    struct stat status;
    if (fstat(fd, &status))
        return op_fail(error, -errno, "cannot examine the file: %m");
    if (!S_ISREG(status.st_mode))
        return op_fail(error, -ENOEXEC, "not a regular file");
    int duplicate = fcntl(fd, F_DUPFD_CLOEXEC, 3);
    if (duplicate < 0)
        return op_fail(error, -errno, "cannot keep the file open: %m");
    struct op_elf *opened = malloc(sizeof *opened);
    if (!opened) {
        close(duplicate);
        return op_fail_memory(error);
    }
    *opened = (struct op_elf){.fd = duplicate, .size = status.st_size, .modified = status.st_mtim};
    return finish_opening(opened, elf, error);
}

int op_elf_open_path(const char *path, struct op_elf **elf, struct op_error *error)
{
    *elf = NULL;
    struct stat kind;
    if (!stat(path, &kind) && !S_ISREG(kind.st_mode))
        return op_fail(error, -ENOEXEC, "%s is not a regular file", path);
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return op_fail(error, -errno, "cannot open %s: %m", path);
    struct op_error cause;
    int status = op_elf_open(fd, elf, &cause);
    close(fd);
    return status ? op_fail(error, status, "%s: %s", path, cause.text) : 0;
}

int op_elf_open_memory(const void *bytes, size_t size, struct op_elf **elf, struct op_error *error)
{
    *elf = NULL;
    if (!size)
        return op_fail(error, -ENOEXEC, "not an ELF file");
    struct op_elf *opened = malloc(sizeof *opened);
    uint8_t *copy = malloc(size);
    if (!opened || !copy) {
        free(opened);
        free(copy);
        return op_fail_memory(error);
    }
    *opened = (struct op_elf){.fd = -1, .bytes = memcpy(copy, bytes, size), .size = size};
    return finish_opening(opened, elf, error);
}

void op_elf_close(struct op_elf *elf)
{
    if (!elf)
        return;
    op_function_index_free(elf->functions);
    elf_end(elf->handle);
    op_close(&elf->fd);
    OP_ARRAY_FREE(&elf->segments);
    free(elf->bytes);
    free(elf);
}

struct Elf *op_elf_handle(struct op_elf *elf)
{
    return elf->handle;
}

const char *op_elf_build_id(const struct op_elf *elf)
{
    return elf->build_id;
}

bool op_elf_is_cut_short(const struct op_elf *elf)
{
    return !holds(elf, elf->header.e_shoff,
                  (uint64_t)elf->header.e_shnum * elf->header.e_shentsize);
}

const struct op_elf_segment *op_elf_segments(const struct op_elf *elf, size_t *count)
{
    *count = elf->segments.count;
    return elf->segments.items;
}

bool op_elf_address_of(const struct op_elf *elf, uint64_t offset, uint64_t *address)
{
    bool found = false;
    for (size_t i = 0; i < elf->segments.count; i++) {
        const struct op_elf_segment *segment = &elf->segments.items[i];
        if (offset < segment->offset || offset - segment->offset >= segment->file_size)
            continue;
        if (!found || segment->executable)
            *address = offset - segment->offset + segment->address;
        if (segment->executable)
            return true;
        found = true;
    }
    return found;
}

struct op_extent op_elf_extent_from(const struct op_elf *elf, uint64_t address)
{
    for (size_t i = 0; i < elf->segments.count; i++) {
        const struct op_elf_segment *segment = &elf->segments.items[i];
        uint64_t skipped = address - segment->address;
        if (address >= segment->address && skipped < segment->file_size)
            return (struct op_extent){segment->offset + skipped, segment->file_size - skipped};
    }
    return (struct op_extent){0};
}

bool op_elf_offset_of(const struct op_elf *elf, uint64_t address, uint64_t *offset)
{
    struct op_extent extent = op_elf_extent_from(elf, address);
    if (extent.size)
        *offset = extent.offset;
    return extent.size != 0;
}

bool op_elf_find_code(const struct op_elf *elf, uint64_t address, struct op_elf_code *code)
{
    Elf_Scn *section = NULL;
    GElf_Shdr header;
    bool has_sections = false;
    for (const char *name; (name = op_elf_next_section(elf, &section, &header));) {
        has_sections = true;
        struct op_extent extent = op_section_extent(&header);
        uint64_t skipped = address - header.sh_addr;
        if (header.sh_flags & SHF_EXECINSTR && address >= header.sh_addr && skipped < extent.size) {
            *code = (struct op_elf_code){extent.offset + skipped, extent.size - skipped, name};
            return true;
        }
    }
    /* eu-strip copies the segments into a debug file, where they describe other bytes. */
    struct op_extent extent = op_elf_extent_from(elf, address);
    *code = (struct op_elf_code){extent.offset, extent.size, NULL};
    return !has_sections && extent.size;
}

unsigned op_elf_machine(const struct op_elf *elf)
{
    return elf->header.e_machine;
}

int op_elf_function_at(struct op_elf *elf, uint64_t address, struct op_elf_function *function)
{
    int status = elf->functions ? 0 : op_function_index_build(elf, elf, &elf->functions);
    return status ?: op_function_index_find(elf->functions, address, function);
}
