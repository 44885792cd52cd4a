#include "libquery/binaries.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "libquery/filter.h"
#include "libutil/clock.h"
#include "libutil/cursor.h"
#include "libutil/io.h"
#include "libutil/table.h"

struct entry {
    struct op_binary binary;
    bool warned;
};

/* The kernel is moved at boot by a whole number of pages, so NO_SHIFT cannot be a real shift. */
enum {
    PAGE = 4096,
    NO_SHIFT = 2
};

typedef OP_ARRAY(const char *) path_list; /* of the query's strings */

/* A listing asks for ascending addresses, so a lookup in a line table resumes where the last ended.
 */
struct last_lookup {
    const void *table;
    uint64_t offset; /* in the code */
    size_t position;
};

struct op_binaries {
    path_list roots, folders;
    struct op_table entries; /* by image */
    struct last_lookup last_lookup;
    struct op_table shifts; /* (the kernel's symbol) to its shift plus one, or NO_SHIFT */
    struct op_table starts; /* (function) to its start's file, and (function, 1) to line plus one */
};

struct op_binaries *op_binaries_create(void)
{
    return calloc(1, sizeof(struct op_binaries));
}

void op_binaries_destroy(struct op_binaries *binaries)
{
    if (!binaries)
        return;
    struct entry *entry;
    for (size_t position = 0; (entry = op_table_next_pointer(&binaries->entries, &position));) {
        if (entry->binary.source)
            op_source_close(entry->binary.source);
        if (entry->binary.elf)
            op_elf_close(entry->binary.elf);
        free(entry->binary.path);
        free(entry);
    }
    op_table_free(&binaries->entries);
    op_table_free(&binaries->shifts);
    op_table_free(&binaries->starts);
    OP_ARRAY_FREE(&binaries->roots);
    OP_ARRAY_FREE(&binaries->folders);
    free(binaries);
}

static int add_paths(struct op_query *query, path_list *paths, const struct op_spec *spec,
                     enum op_spec_key key)
{
    for (size_t i = 0; i < spec->values[key].count; i++) {
        const char *path = op_query_string(query, spec->values[key].items[i].text);
        size_t at = 0;
        while (at < paths->count && paths->items[at] != path)
            at++;
        if (!path || (at == paths->count && OP_ARRAY_APPEND(paths, path)))
            return -ENOMEM;
    }
    return 0;
}

int op_binaries_search(struct op_query *query, const struct op_spec *spec)
{
    struct op_binaries *binaries = query->binaries;
    if (add_paths(query, &binaries->roots, spec, OP_SPEC_ARCHIVE) ||
        add_paths(query, &binaries->roots, spec, OP_SPEC_ROOT))
        return -ENOMEM;
    return add_paths(query, &binaries->folders, spec, OP_SPEC_IMAGE_PATH);
}

/* Returns NULL unless the file is the one that was sampled. */
static struct op_elf *open_if_sampled(const struct op_profile_image *image, int fd)
{
    struct op_elf *elf;
    struct stat facts;
    if (fstat(fd, &facts) || !S_ISREG(facts.st_mode) || op_elf_open(fd, &elf, NULL))
        return NULL;
    const char *build_id = op_elf_build_id(elf);
    /* Times are compared to the second, since tar and many file systems keep no more. */
    if (image->build_id ? build_id && strcmp(build_id, image->build_id) == 0
                        : !build_id && (uint64_t)facts.st_size == image->file_size &&
                              (uint64_t)facts.st_mtime == image->modified / OP_SECOND)
        return elf;
    op_elf_close(elf);
    return NULL;
}

bool op_image_is_file(const struct op_profile_image *image, int fd)
{
    struct op_elf *elf = open_if_sampled(image, fd);
    if (elf)
        op_elf_close(elf);
    return elf != NULL;
}

static bool try_file(struct op_binary *binary, const struct op_profile_image *image,
                     const char *folder, const char *name)
{
    char path[PATH_MAX];
    struct stat facts;
    /* Other users chose these paths, and merely opening a device can do harm. */
    if (snprintf(path, sizeof path, "%s%s%s", folder, *name == '/' ? "" : "/", name) >= PATH_MAX ||
        stat(path, &facts) || !S_ISREG(facts.st_mode))
        return false;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd < 0)
        return false;
    struct op_elf *elf = open_if_sampled(image, fd);
    op_close(&fd);
    binary->replaced = !elf;
    binary->path = elf ? strdup(path) : NULL;
    if (binary->path)
        binary->elf = elf;
    else if (elf)
        op_elf_close(elf);
    return binary->path != NULL;
}

static void open_binary(const struct op_binaries *binaries, const struct op_profile_image *image,
                        struct op_binary *binary)
{
    struct op_debug_search search = {.folders = binaries->folders.items,
                                     .folder_count = binaries->folders.count};
    bool found = false;
    for (size_t i = 0; i < binaries->roots.count && !found; i++) {
        search.root = binaries->roots.items[i];
        found = try_file(binary, image, search.root, image->path);
    }
    const char *path = image->path;
    for (size_t i = 0; i < search.folder_count && !found; i++) {
        found = try_file(binary, image, search.folders[i], op_short_name(image->path)) ||
                try_file(binary, image, search.folders[i], image->path);
        path = found ? binary->path : path;
    }
    if (!found && *image->path == '/')
        found = try_file(binary, image, "", image->path);

    struct op_source *source;
    if (found ? op_source_open(binary->elf, path, &search, &source, NULL) == 0
              : image->build_id &&
                    op_source_open_build_id(image->build_id, path, &search, &source, NULL) == 0)
        binary->source = source;
}

static struct entry *find_entry(struct op_query *query, uint32_t id)
{
    const struct op_profile_image *image = &query->profile->images.items[id];
    if (image->type != OP_IMAGE_FILE && (image->type != OP_IMAGE_KERNEL || !image->build_id))
        return NULL;
    struct entry *entry = op_table_get_pointer(&query->binaries->entries, id, 0);
    if (entry)
        return entry;
    entry = calloc(1, sizeof *entry);
    if (!entry || op_table_put(&query->binaries->entries, id, 0, (uintptr_t)entry)) {
        free(entry);
        return NULL;
    }
    open_binary(query->binaries, image, &entry->binary);
    return entry;
}

const struct op_binary *op_query_binary(struct op_query *query, uint32_t image)
{
    struct entry *entry = find_entry(query, image);
    return entry ? &entry->binary : NULL;
}

bool op_binaries_name(struct op_query *query, uint32_t image, uint64_t address,
                      struct op_elf_function *function)
{
    if (query->options.stored_names || query->profile->images.items[image].type != OP_IMAGE_FILE)
        return false;
    const struct op_binary *binary = op_query_binary(query, image);
    return binary && binary->source &&
           op_source_function_at(binary->source, address, function) == 0 && function->name;
}

bool op_query_link_shift(struct op_query *query, uint32_t symbol_id, uint64_t *shift)
{
    const struct op_profile_symbol *symbol = &query->profile->symbols.items[symbol_id];
    const struct op_binary *binary = op_query_binary(query, symbol->image);
    *shift = 0;
    if (!binary || !binary->source)
        return false;
    if (query->profile->images.items[symbol->image].type != OP_IMAGE_KERNEL)
        return true;
    uint64_t known = op_table_get(&query->binaries->shifts, symbol_id, 0);
    if (!known) {
        struct op_elf_symbol linked;
        bool same = symbol->named &&
                    !op_source_find_symbol(binary->source, symbol->name, &linked) &&
                    linked.size <= symbol->size && (linked.address - symbol->address) % PAGE == 0;
        known = same ? linked.address - symbol->address + 1 : NO_SHIFT;
        (void)op_table_put(&query->binaries->shifts, symbol_id, 0, known);
    }
    *shift = known - 1;
    return known != NO_SHIFT;
}

static void warn_of_file(struct op_query *query, const struct op_profile_image *image,
                         struct entry *entry)
{
    if (entry->warned || image->type != OP_IMAGE_FILE)
        return;
    entry->warned = true;
    struct op_error problem;
    op_error_format(&problem, 0,
                    "%s %s, so it has no source lines; give the sampled file's folder with -p",
                    image->path,
                    entry->binary.replaced ? "has changed since it was sampled" : "cannot be read");
    op_query_warn(query, problem.text);
}

const char *op_query_readable(struct op_query *query, const char *raw)
{
    enum op_demangling style = query->options.demangling;
    char *demangled = raw && style != OP_DEMANGLE_NONE ? op_demangle(raw, style) : NULL;
    const char *name = demangled ? op_query_string(query, demangled) : NULL;
    free(demangled);
    return name ? name : raw;
}

static size_t locate_announced(struct op_query *query, const struct op_profile_symbol *symbol,
                               uint64_t address, struct op_location chain[OP_INLINE_LIMIT])
{
    struct op_cursor table = op_cursor_over(symbol->lines.data, symbol->lines.size);
    struct op_range_line row;
    struct last_lookup *mark = &query->binaries->last_lookup;
    uint64_t offset = address - symbol->address;
    if (mark->table == symbol->lines.data && mark->offset <= offset)
        op_cursor_bytes(&table, mark->position);
    size_t count = 0;
    for (size_t left = op_cursor_left(&table);
         op_range_line_next(&table, &row) && row.offset <= offset; left = op_cursor_left(&table)) {
        if (!row.depth) {
            count = 0;
            *mark = (struct last_lookup){symbol->lines.data, offset, symbol->lines.size - left};
        }
        if (count < OP_INLINE_LIMIT)
            chain[count++] =
                (struct op_location){.function = row.function, .file = row.file, .line = row.line};
    }
    if (!count && symbol->file)
        chain[count++] = (struct op_location){.file = symbol->file, .line = symbol->line};
    return count;
}

size_t op_query_locate(struct op_query *query, uint32_t symbol_id, uint64_t address,
                       struct op_location chain[OP_INLINE_LIMIT])
{
    const struct op_profile_symbol *symbol = &query->profile->symbols.items[symbol_id];
    const struct op_profile_image *image = &query->profile->images.items[symbol->image];
    if (!address)
        address = symbol->address;
    struct entry *entry = find_entry(query, symbol->image);
    if (!entry)
        return locate_announced(query, symbol, address, chain);
    struct op_source *source = entry->binary.source;
    if (!source)
        warn_of_file(query, image, entry);
    uint64_t shift;
    if (!address || !op_query_link_shift(query, symbol_id, &shift))
        return 0;
    const struct op_source_frame *frames;
    int found = op_source_frames(source, address + shift, &frames);
    struct op_error warning;
    if (op_source_take_warning(source, &warning))
        op_query_warn(query, warning.text);
    size_t count = found < 0 ? 0 : OP_MIN((size_t)found, OP_INLINE_LIMIT);
    for (size_t i = 0; i < count; i++) {
        bool own = i + 1 == count;
        const struct op_source_frame *frame = &frames[own ? (size_t)found - 1 : i];
        chain[i] = (struct op_location){own ? NULL : frame->function, frame->file, frame->line,
                                        frame->first_line, frame->file_md5};
    }
    return count;
}

size_t op_query_frame_chain(struct op_query *query, uint32_t id,
                            struct op_location chain[OP_INLINE_LIMIT])
{
    const struct op_profile_frame *frame = &query->profile->frames.items[id];
    const struct op_profile_symbol *symbol = &query->profile->symbols.items[frame->symbol];
    if (!symbol->inlined && !op_is_runtime_image(&query->profile->images.items[symbol->image]))
        return op_query_locate(query, frame->symbol, frame->address, chain);
    chain[0] = (struct op_location){.file = symbol->file, .line = frame->line};
    return symbol->file != NULL;
}

struct op_location op_query_locate_frame(struct op_query *query, uint32_t id)
{
    struct op_location chain[OP_INLINE_LIMIT];
    return op_query_frame_chain(query, id, chain) ? chain[0] : (struct op_location){0};
}

struct op_location op_announced_start(const struct op_profile_symbol *symbol)
{
    struct op_cursor table = op_cursor_over(symbol->lines.data, symbol->lines.size);
    struct op_range_line row;
    if (!symbol->file || !symbol->line)
        while (op_range_line_next(&table, &row))
            if (row.file && !row.function)
                return (struct op_location){.file = row.file, .line = row.line};
    return (struct op_location){.file = symbol->file, .line = symbol->line};
}

struct op_location op_query_locate_function(struct op_query *query, uint32_t id)
{
    struct op_table *starts = &query->binaries->starts;
    uint64_t line = op_table_get(starts, id, 1);
    if (line)
        return (struct op_location){.file = op_table_get_pointer(starts, id, 0),
                                    .line = (uint32_t)(line - 1)};

    const struct op_function *function = &query->functions.items[id];
    struct op_location chain[OP_INLINE_LIMIT];
    struct op_location start = op_announced_start(&query->profile->symbols.items[function->symbol]);
    size_t count =
        start.file ? 0 : op_query_locate(query, function->symbol, function->address, chain);
    if (count)
        start = chain[count - 1];
    if (!start.file || op_table_put(starts, id, 0, (uintptr_t)start.file) == 0)
        (void)op_table_put(starts, id, 1, (uint64_t)start.line + 1);
    return start;
}
