/* Opens and closes an ELF file. Opening reads its headers and its build id, and nothing else. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libimage/elf/elf_private.h"
#include "libimage/elf/function_index.h"
#include "libutil/io.h"

/* The file's headers give these sizes, so the bounds keep a hostile file from costing much. */
enum {
    MAX_SEGMENTS = 4096,               /* a file with more is taken to have none */
    MAX_SECTIONS = 1 << 18,            /* a file with more is refused */
    MAX_SECTION_NAMES_SIZE = 16 << 20, /* a file with more is refused */
    MAX_NOTES_SIZE = 1 << 12,          /* a build id further into its notes is not found */
};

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
    int status = op_elf_load(elf, extent, &bytes);
    if (!bytes)
        return status;
    /* Some linkers put notes of both alignments into one segment, so both are tried. */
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
            struct op_elf_segment segment = {header.p_offset, header.p_vaddr, header.p_filesz,
                                             header.p_memsz, header.p_flags & PF_X};
            if (OP_ARRAY_APPEND(&elf->segments, segment))
                return -ENOMEM;
        } else if (header.p_type == PT_NOTE && !elf->build_id) {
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

/* libelf also reads all section names at once, and would decompress them. */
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
    for (size_t i = 0; i < elf->unpacked.count; i++)
        free(elf->unpacked.items[i].bytes);
    OP_ARRAY_FREE(&elf->unpacked);
    free(elf->bytes);
    free(elf);
}

int op_elf_function_at(struct op_elf *elf, uint64_t address, struct op_elf_function *function)
{
    int status = elf->functions ? 0 : op_function_index_build(elf, elf, &elf->functions);
    return status ?: op_function_index_find(elf->functions, address, function);
}

int op_elf_load_names(struct op_elf *elf)
{
    int status = elf->functions ? 0 : op_function_index_build(elf, elf, &elf->functions);
    return status ?: op_function_index_load_names(elf->functions);
}

int op_elf_replace_file(struct op_elf *elf, int fd)
{
    elf_cntl(elf->handle, ELF_C_FDDONE);
    op_close(&elf->fd);
    return fd >= 0 && (elf->fd = fcntl(fd, F_DUPFD_CLOEXEC, 3)) < 0 ? -errno : 0;
}
