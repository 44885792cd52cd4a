#include "libimage/dwarf/source.h"

#include "libimage/dwarf/dwarf_index.h"
#include "libimage/elf/function_index.h"
#include "libimage/elf/go_table.h"
#include "libutil/intern.h"

/* An address in Go code with more inlined functions than this has only its function's name. */
#define GO_FRAME_LIMIT 128

struct op_source {
    struct op_elf *image; /* the debug file, if the image is gone */
    const char *path;
    struct op_debug_search search;
    OP_ARRAY(const char *) folders;
    struct op_intern strings;

    struct op_debug_file separate, embedded, supplement;
    struct op_elf *symtab_file, *dwarf_file;
    struct op_function_index *functions; /* built only if the symbols are in another file */
    struct op_data_index *data;
    struct op_dwarf_index *dwarf;
    const char *paths[3]; /* those beside which split DWARF may lie, up to a NULL */
    bool has_warned;
    struct op_elf_go_table go; /* loaded when DWARF first has no answer */
    bool has_tried_go;
    op_source_frame_array frames;
};

static bool copy_string(struct op_source *source, const char *text, const char **copy)
{
    *copy = text ? op_intern_string(&source->strings, text) : NULL;
    return !text || *copy;
}

static bool copy_search(struct op_source *source, const struct op_debug_search *search)
{
    for (size_t i = 0; i < search->folder_count; i++) {
        const char **folder = OP_ARRAY_PUSH(&source->folders);
        if (!folder || !copy_string(source, search->folders[i], folder))
            return false;
    }
    source->search = *search;
    source->search.folders = source->folders.items;
    return copy_string(source, search->root, &source->search.root);
}

static struct op_source *create(const char *path, const struct op_debug_search *search)
{
    struct op_source *source = calloc(1, sizeof *source);
    if (source && copy_string(source, path, &source->path) &&
        (!search || copy_search(source, search)))
        return source;
    op_source_close(source);
    return NULL;
}

static int choose_files(struct op_source *source)
{
    struct op_elf *separate = source->separate.elf;
    if (op_elf_has_dwarf(source->image))
        source->dwarf_file = source->image;
    else if (separate && op_elf_has_dwarf(separate))
        source->dwarf_file = separate;

    source->symtab_file = separate && op_elf_has_symtab(separate) ? separate : source->image;
    if (op_elf_has_symtab(source->symtab_file))
        return 0;
    int status = op_debug_file_unpack(source->image, &source->embedded);
    if (source->embedded.elf)
        source->symtab_file = source->embedded.elf;
    return status;
}

int op_source_open(struct op_elf *elf, const char *path, const struct op_debug_search *search,
                   struct op_source **source, struct op_error *error)
{
    struct op_source *opened = create(path, search);
    *source = NULL;
    if (!opened)
        return op_fail_memory(error);
    opened->image = elf;
    bool is_complete = op_elf_has_dwarf(elf) && op_elf_has_symtab(elf);
    if ((!is_complete &&
         op_debug_file_find(elf, op_elf_build_id(elf), path, &opened->search, &opened->separate)) ||
        choose_files(opened)) {
        op_source_close(opened);
        return op_fail_memory(error);
    }
    *source = opened;
    return 0;
}

int op_source_open_build_id(const char *build_id, const char *path,
                            const struct op_debug_search *search, struct op_source **source,
                            struct op_error *error)
{
    struct op_source *opened = create(path, search);
    *source = NULL;
    if (!opened)
        return op_fail_memory(error);
    int status = op_debug_file_find(NULL, build_id, path, &opened->search, &opened->separate);
    opened->image = opened->separate.elf;
    if (!status)
        status = opened->image ? choose_files(opened) : -ENOENT;
    if (!status) {
        *source = opened;
        return 0;
    }
    op_source_close(opened);
    if (status == -ENOMEM)
        return op_fail_memory(error);
    return op_fail(error, status,
                   "no debug file has build id %s: install it, or set DEBUGINFOD_URLS",
                   build_id ?: "(none)");
}

void op_source_close(struct op_source *source)
{
    if (!source)
        return;
    op_dwarf_index_close(source->dwarf);
    op_elf_go_table_free(&source->go);
    op_data_index_free(source->data);
    op_function_index_free(source->functions);
    op_debug_file_close(&source->supplement);
    op_debug_file_close(&source->embedded);
    op_debug_file_close(&source->separate);
    OP_ARRAY_FREE(&source->frames);
    OP_ARRAY_FREE(&source->folders);
    op_intern_free(&source->strings);
    free(source);
}

struct op_elf *op_source_image(const struct op_source *source)
{
    return source->image;
}

const char *op_source_debug_path(const struct op_source *source)
{
    return source->separate.path;
}

bool op_source_has_lines(const struct op_source *source)
{
    return source->dwarf_file || op_elf_is_go(source->image);
}

int op_source_function_at(struct op_source *source, uint64_t address,
                          struct op_elf_function *function)
{
    if (source->symtab_file == source->image)
        return op_elf_function_at(source->image, address, function);
    if (!source->functions &&
        op_function_index_build(source->image, source->symtab_file, &source->functions))
        return -ENOMEM;
    return op_function_index_find(source->functions, address, function);
}

int op_source_find_symbol(struct op_source *source, const char *name, struct op_elf_symbol *symbol)
{
    int status = op_elf_find_symbol(source->image, name, symbol);
    if (status == -ENOENT && source->symtab_file != source->image)
        status = op_elf_find_symbol(source->symtab_file, name, symbol);
    if (status == -ENOENT)
        status = op_elf_find_source_name(source->symtab_file, name, symbol);
    if (status == -ENOENT && source->symtab_file != source->image)
        status = op_elf_find_source_name(source->image, name, symbol);
    return status;
}

int op_source_data_at(struct op_source *source, uint64_t address, struct op_source_data *data)
{
    if (!source->data && op_data_index_build(source->image, source->symtab_file, &source->data))
        return -ENOMEM;
    uint64_t bound;
    if (!op_data_index_find(source->data, address, data, &bound))
        return -ENOENT;
    if (data->name)
        return 0;
    struct op_elf_function function;
    struct op_source_data variable;
    uint64_t unused;
    int status = op_source_function_at(source, bound, &function);
    if (!status && function.entry == bound)
        data->name = function.name;
    else if (op_data_index_find(source->data, bound, &variable, &unused) && variable.start == bound)
        data->name = variable.name;
    return status == -ENOMEM ? status : data->name ? 0 : -ENOENT;
}

static int open_dwarf(struct op_source *source)
{
    bool is_separate = source->dwarf_file == source->separate.elf;
    op_debug_file_close(&source->supplement);
    if (op_debug_file_find_supplement(source->dwarf_file,
                                      is_separate ? source->separate.path : source->path,
                                      &source->search, &source->supplement))
        return -ENOMEM;
    source->paths[0] = source->path;
    source->paths[source->path ? 1 : 0] = source->separate.path;
    return op_dwarf_index_open(source->dwarf_file, source->supplement.elf, source->paths,
                               &source->search, &source->dwarf);
}

static int find_go_frames(struct op_source *source, uint64_t address)
{
    if (!source->has_tried_go && op_elf_go_table_load(source->image, true, &source->go)) {
        op_elf_go_table_free(&source->go);
        return -ENOMEM;
    }
    source->has_tried_go = true;
    struct op_go_function function;
    struct op_go_frame frames[GO_FRAME_LIMIT];
    size_t count = op_go_function_at(&source->go.table, address, &function)
                       ? op_go_frames(&source->go.table, &function, address, frames, GO_FRAME_LIMIT)
                       : 0;
    for (size_t i = 0; i < count; i++) {
        struct op_source_frame frame = {
            .function = frames[i].function, .file = frames[i].file, .line = frames[i].line};
        if (OP_ARRAY_APPEND(&source->frames, frame))
            return -ENOMEM;
    }
    return 0;
}

int op_source_frames(struct op_source *source, uint64_t address,
                     const struct op_source_frame **frames)
{
    op_source_frame_array *chain = &source->frames;
    chain->count = 0;
    if (source->dwarf_file && ((!source->dwarf && open_dwarf(source)) ||
                               op_dwarf_index_find(source->dwarf, address, chain)))
        return -ENOMEM;
    if (!chain->count && find_go_frames(source, address))
        return -ENOMEM;

    /*
     * The real function goes by its symbol, as in reports. DWARF has only "operator()" for a lambda
     * and "__GI___libc_malloc" for malloc, and does not tell "f.cold" from "f".
     */
    struct op_elf_function function;
    int status = op_source_function_at(source, address, &function);
    if (status == -ENOMEM)
        return status;
    if (!status && function.name) {
        if (!chain->count && !OP_ARRAY_PUSH(chain))
            return -ENOMEM;
        chain->items[chain->count - 1].function = function.name;
    }
    *frames = chain->items;
    return (int)chain->count;
}

bool op_source_take_warning(struct op_source *source, struct op_error *warning)
{
    const char *missing = source->dwarf ? op_dwarf_index_missing_file(source->dwarf) : NULL;
    if (!missing || source->has_warned)
        return false;
    source->has_warned = true;
    op_error_format(
        warning, 0,
        "%s lacks inlined calls, because its split DWARF in %s is missing, unreadable or of "
        "another build; put such files, or their .dwp package, beside it",
        source->paths[0] ?: "a file", missing);
    return true;
}
