#include "libimage/dwarf/debug_file.h"

#include <dlfcn.h>
#include <limits.h>
#include <lzma.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#ifdef HAVE_DEBUGINFOD
#include <elfutils/debuginfod.h>
#endif

#include "libimage/elf/elf_private.h"
#include "libutil/buffer.h"

#define SYSTEM_FOLDER "/usr/lib/debug"

enum {
    MAX_UNPACKED_SIZE = 256 << 20, /* larger MiniDebugInfo is not used */
    CHUNK_SIZE = 1 << 14,
};

/* What a section says about another file. */
struct link {
    char name[PATH_MAX];
    char id[OP_BUILD_ID_TEXT_SIZE];
    uint32_t checksum;
};

/* How a file is known to belong to the image. */
enum match {
    BY_BUILD_ID,
    BY_CHECKSUM,
    BY_SUPPLEMENT_ID,
};

struct lookup {
    const struct op_debug_search *search;
    const struct op_elf *image;
    enum match match;
    const char *id;
    uint32_t checksum;

    struct op_debug_file *best;
    bool done; /* a file with only symbols is kept, but the lookup goes on for one with DWARF */
    int status;
};

void op_debug_file_close(struct op_debug_file *file)
{
    op_elf_close(file->elf);
    free(file->path);
    *file = (struct op_debug_file){0};
}

bool op_elf_has_dwarf(const struct op_elf *elf)
{
    GElf_Shdr header;
    return op_elf_find_section(elf, ".debug_info", &header) ||
           op_elf_find_section(elf, ".zdebug_info", &header);
}

static void read_id(struct op_cursor *content, uint64_t size, struct link *link)
{
    if (size > sizeof link->id / 2)
        op_cursor_fail(content);
    for (size_t i = 0; i < size && !content->failed; i++)
        snprintf(link->id + 2 * i, 3, "%02x", op_cursor_u8(content));
}

/* Reads .gnu_debuglink, .gnu_debugaltlink or .debug_sup, each of which has its own layout. */
static bool read_link(const struct op_elf *elf, const char *section, struct link *link)
{
    GElf_Shdr header;
    uint8_t bytes[PATH_MAX];
    if (!op_elf_find_section(elf, section, &header) || header.sh_size > sizeof bytes ||
        !op_elf_read(elf, header.sh_offset, bytes, header.sh_size))
        return false;
    struct op_cursor content = op_elf_cursor(elf, bytes, header.sh_size);
    bool is_standard = !strcmp(section, ".debug_sup");
    if (is_standard)
        op_cursor_bytes(&content, 3); /* version and role */
    *link = (struct link){0};
    snprintf(link->name, sizeof link->name, "%s", op_cursor_string(&content));
    if (is_standard) {
        read_id(&content, op_cursor_uleb(&content), link);
    } else if (!strcmp(section, ".gnu_debugaltlink")) {
        read_id(&content, op_cursor_left(&content), link);
    } else {
        op_cursor_bytes(&content, -(size_t)(content.next - bytes) % 4);
        link->checksum = op_cursor_u32(&content);
    }
    return !content.failed;
}

static bool has_checksum(const struct op_elf *elf, uint32_t expected)
{
    uint8_t chunk[CHUNK_SIZE];
    uLong checksum = 0;
    for (uint64_t offset = 0; offset < elf->size; offset += sizeof chunk) {
        size_t size = OP_MIN(sizeof chunk, elf->size - offset);
        if (!op_elf_read(elf, offset, chunk, size))
            return false;
        checksum = crc32(checksum, chunk, size);
    }
    return checksum == expected;
}

void op_debug_link_read(const struct op_elf *image, struct op_debug_link *link)
{
    struct link section;
    *link = (struct op_debug_link){0};
    snprintf(link->build_id, sizeof link->build_id, "%s", image->build_id ?: "");
    if (read_link(image, ".gnu_debuglink", &section)) {
        snprintf(link->name, sizeof link->name, "%.*s", NAME_MAX, section.name);
        link->checksum = section.checksum;
    }
}

bool op_debug_link_matches(const struct op_debug_link *link, const struct op_elf *file)
{
    if (*link->build_id)
        return file->build_id && !strcmp(file->build_id, link->build_id);
    return *link->name && has_checksum(file, link->checksum);
}

static bool is_same_file(const struct op_elf *a, const struct op_elf *b)
{
    struct stat first, second;
    return !fstat(a->fd, &first) && !fstat(b->fd, &second) && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static bool is_match(const struct lookup *lookup, const struct op_elf *elf)
{
    struct link link;
    if (lookup->image && is_same_file(lookup->image, elf))
        return false;
    if (lookup->match == BY_BUILD_ID)
        return elf->build_id && !strcasecmp(elf->build_id, lookup->id);
    if (lookup->match == BY_CHECKSUM)
        return has_checksum(elf, lookup->checksum);
    return read_link(elf, ".debug_sup", &link) && !strcmp(link.id, lookup->id);
}

__attribute__((format(printf, 2, 3))) static void try_path(struct lookup *lookup,
                                                           const char *format, ...)
{
    if (lookup->done)
        return;
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(path, sizeof path, format, arguments);
    va_end(arguments);
    if (length < 0 || (size_t)length >= sizeof path)
        return;

    struct op_debug_file file = {0};
    int status = op_elf_open_path(path, &file.elf, NULL);
    if (!status && is_match(lookup, file.elf)) {
        GElf_Shdr strings; /* all that a supplement may hold */
        lookup->done =
            op_elf_has_dwarf(file.elf) || op_elf_find_section(file.elf, ".debug_str", &strings);
        if (lookup->done || (!lookup->best->elf && op_elf_has_symtab(file.elf))) {
            op_debug_file_close(lookup->best);
            *lookup->best = (struct op_debug_file){file.elf, strdup(path)};
            file.elf = NULL;
            status = lookup->best->path ? 0 : -ENOMEM;
        }
    }
    op_debug_file_close(&file);
    if (status == -ENOMEM) {
        lookup->status = status;
        lookup->done = true;
    }
}

/* Tries an absolute path below the root, and then as it is. */
static void try_rooted(struct lookup *lookup, const char *folder, const char *middle,
                       const char *name)
{
    if (lookup->search->root)
        try_path(lookup, "%s/%s%s/%s", lookup->search->root, folder + (*folder == '/'), middle,
                 name);
    try_path(lookup, "%s%s/%s", folder, middle, name);
}

static void try_debug_folders(struct lookup *lookup, const char *subfolder, const char *name)
{
    for (size_t i = 0; i < lookup->search->folder_count; i++)
        try_path(lookup, "%s%s/%s", lookup->search->folders[i], subfolder, name);
    try_rooted(lookup, SYSTEM_FOLDER, subfolder, name);
}

static bool is_hex_id(const char *id)
{
    size_t length = id ? strlen(id) : 0;
    return length > 2 && length < OP_BUILD_ID_TEXT_SIZE &&
           strspn(id, "0123456789abcdefABCDEF") == length;
}

static void try_build_id(struct lookup *lookup)
{
    char name[160];
    if (!is_hex_id(lookup->id))
        return;
    snprintf(name, sizeof name, "%.2s/%s.debug", lookup->id, lookup->id + 2);
    for (char *letter = name; *letter; letter++)
        if (*letter >= 'A' && *letter <= 'F')
            *letter += 'a' - 'A';
    try_debug_folders(lookup, "/.build-id", name);
}

/* Cuts `path` down to its folder, and returns what was its last part. */
static const char *split_path(const char *path, char folder[PATH_MAX])
{
    const char *slash = strrchr(path, '/');
    snprintf(folder, PATH_MAX, "%.*s", slash ? (int)(slash - path) : 1, slash ? path : ".");
    return slash ? slash + 1 : path;
}

/* Looks near the image for the name in its .gnu_debuglink, or else for NAME.debug and NAME. */
static void try_near(struct lookup *lookup, const char *path, const char *link)
{
    char folder[PATH_MAX], suffixed[PATH_MAX];
    const char *own_name = split_path(path, folder);
    snprintf(suffixed, sizeof suffixed, "%s.debug", own_name);
    const char *names[] = {link ?: suffixed, link ? NULL : own_name};
    for (size_t i = 0; i < OP_COUNT_OF(names) && names[i]; i++) {
        try_rooted(lookup, folder, "", names[i]);
        try_rooted(lookup, folder, "/.debug", names[i]);
        if (*path == '/')
            try_debug_folders(lookup, folder, names[i]);
        try_debug_folders(lookup, "", names[i]);
    }
}

/* libdebuginfod is loaded on demand: with curl and TLS it costs more than most lookups take. */
char *op_debug_file_fetch(const char *build_id, const char *source)
{
    char *path = NULL;
#ifdef HAVE_DEBUGINFOD
    const char *urls = secure_getenv("DEBUGINFOD_URLS");
    if (!urls || !*urls || !is_hex_id(build_id) || (source && *source != '/'))
        return NULL;
    void *library = dlopen(DEBUGINFOD_SONAME, RTLD_NOW | RTLD_NODELETE);
    if (!library)
        return NULL;
    __typeof__(debuginfod_begin) *begin = dlsym(library, "debuginfod_begin");
    __typeof__(debuginfod_find_debuginfo) *find = dlsym(library, "debuginfod_find_debuginfo");
    __typeof__(debuginfod_find_source) *find_source = dlsym(library, "debuginfod_find_source");
    __typeof__(debuginfod_end) *end = dlsym(library, "debuginfod_end");
    debuginfod_client *client = begin && find && find_source && end ? begin() : NULL;
    if (client) {
        const unsigned char *id = (const unsigned char *)build_id;
        int fd = source ? find_source(client, id, 0, source, &path) : find(client, id, 0, &path);
        if (fd >= 0)
            close(fd);
        else
            path = NULL;
        end(client);
    }
    dlclose(library);
#else
    (void)build_id, (void)source;
#endif
    return path;
}

static void try_servers(struct lookup *lookup)
{
    char *path =
        lookup->done || lookup->search->offline ? NULL : op_debug_file_fetch(lookup->id, NULL);
    if (path)
        try_path(lookup, "%s", path);
    free(path);
}

int op_debug_file_find(const struct op_elf *image, const char *build_id, const char *path,
                       const struct op_debug_search *search, struct op_debug_file *file)
{
    struct link link;
    bool has_link = image && read_link(image, ".gnu_debuglink", &link);
    if (!build_id && !has_link)
        return 0;
    struct lookup lookup = {
        .search = search,
        .image = image,
        .match = build_id ? BY_BUILD_ID : BY_CHECKSUM,
        .id = build_id,
        .checksum = has_link ? link.checksum : 0,
        .best = file,
    };
    try_build_id(&lookup);
    char real_path[PATH_MAX];
    if (path)
        try_near(&lookup, path, has_link ? link.name : NULL);
    if (path && realpath(path, real_path) && strcmp(path, real_path) != 0)
        try_near(&lookup, real_path, has_link ? link.name : NULL);
    try_servers(&lookup);
    return lookup.status;
}

int op_debug_file_find_supplement(const struct op_elf *owner, const char *path,
                                  const struct op_debug_search *search, struct op_debug_file *file)
{
    struct link link;
    struct lookup lookup = {.search = search, .image = owner, .id = link.id, .best = file};
    if (read_link(owner, ".debug_sup", &link))
        lookup.match = BY_SUPPLEMENT_ID;
    else if (!read_link(owner, ".gnu_debugaltlink", &link))
        return 0;

    char folder[PATH_MAX], real_path[PATH_MAX];
    const char *name = split_path(link.name, folder);
    if (!strncmp(link.name, SYSTEM_FOLDER "/", sizeof SYSTEM_FOLDER))
        try_debug_folders(&lookup, folder + strlen(SYSTEM_FOLDER), name);
    else if (link.name[0] == '/')
        try_rooted(&lookup, folder, "", name);
    try_build_id(&lookup);
    if (path) {
        /* The name is relative to the file itself, not to a link to it under .build-id. */
        const char *relative = link.name[0] == '/' ? name : link.name;
        split_path(path, folder);
        try_rooted(&lookup, folder, "", relative);
        split_path(realpath(path, real_path) ?: path, folder);
        try_rooted(&lookup, folder, "", relative);
    }
    try_debug_folders(&lookup, "", name);
    try_servers(&lookup);
    return lookup.status;
}

static lzma_ret unpack_xz(const uint8_t *packed, size_t size, struct op_buffer *unpacked)
{
    lzma_stream stream = {.next_in = packed, .avail_in = size};
    lzma_ret result = lzma_stream_decoder(&stream, MAX_UNPACKED_SIZE, 0);
    while (result == LZMA_OK && unpacked->size < MAX_UNPACKED_SIZE) {
        stream.next_out = op_buffer_room(unpacked, CHUNK_SIZE);
        stream.avail_out = CHUNK_SIZE;
        result = stream.next_out ? lzma_code(&stream, LZMA_FINISH) : LZMA_MEM_ERROR;
        unpacked->size = stream.total_out;
    }
    lzma_end(&stream);
    return result;
}

int op_debug_file_unpack(const struct op_elf *image, struct op_debug_file *file)
{
    GElf_Shdr header;
    if (!op_elf_find_section(image, ".gnu_debugdata", &header))
        return 0;
    uint8_t *packed;
    struct op_buffer unpacked = {0};
    int status = op_elf_load(image, op_section_extent(&header), &packed);
    lzma_ret result = packed ? unpack_xz(packed, header.sh_size, &unpacked) : LZMA_DATA_ERROR;
    if (result == LZMA_STREAM_END)
        status = op_elf_open_memory(unpacked.data, unpacked.size, &file->elf, NULL);
    free(packed);
    op_buffer_free(&unpacked);

    const char *id = file->elf ? file->elf->build_id : NULL;
    if (id && image->build_id && strcmp(id, image->build_id) != 0)
        op_debug_file_close(file);
    return status == -ENOMEM || result == LZMA_MEM_ERROR ? -ENOMEM : 0;
}
