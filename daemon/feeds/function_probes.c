/*
 * One name may stand for many entry points: overloads, static functions of several source files,
 * symbol versions, and the clones that a compiler makes. Calls would be missed unless each gets a
 * uprobe, and counted twice if two names of one address each got one.
 */
#include "daemon/feeds/function_probes.h"

#include <fnmatch.h>

#include "libimage/dwarf/debug_file.h"
#include "libimage/elf/demangle.h"
#include "libutil/io.h"
#include "libutil/nearest.h"
#include "libutil/table.h"

int op_probed_file_open(const char *name, struct op_probed_file *file, struct op_error *error)
{
    *file = (struct op_probed_file){0};
    int fd = op_probes_open_file(name, &file->path, error);
    if (fd < 0)
        return fd;
    struct op_error cause = {""};
    int status = op_elf_open(fd, &file->elf, &cause);
    op_close(&fd);
    if (status)
        return op_fail(error, status, "cannot read the functions of %s: %s", file->path,
                       cause.text);
    struct op_debug_file debug = {0};
    if (!op_elf_has_symtab(file->elf) &&
        op_debug_file_find(file->elf, op_elf_build_id(file->elf), file->path,
                           &(struct op_debug_search){.offline = true}, &debug))
        return op_fail_memory(error);
    file->debug_elf = debug.elf;
    free(debug.path);
    return 0;
}

void op_probed_file_close(struct op_probed_file *file)
{
    op_elf_close(file->debug_elf);
    op_elf_close(file->elf);
    free(file->path);
}

/* Returns the length of a name without the suffixes that mark a clone or a renamed function. */
static size_t length_without_clone(const char *name)
{
    static const char *const marks[] = {".constprop.", ".isra.",  ".lto_priv.",   ".llvm.",
                                        ".__uniq.",    ".clone.", ".specialized."};
    size_t length = strlen(name);
    for (size_t i = 0; i < OP_COUNT_OF(marks); i++) {
        const char *mark = strstr(name, marks[i]);
        length = mark ? OP_MIN(length, (size_t)(mark - name)) : length;
    }
    return length;
}

struct listing {
    const struct op_probed_file *file;
    op_probed_function_visitor *visit;
    void *context;
    struct op_buffer stem;
};

static int visit_symbol(void *context, const char *name, const struct op_elf_symbol *symbol)
{
    struct listing *listing = context;
    struct op_probed_function function = {.raw_name = name, .is_indirect = symbol->indirect};
    /* These are the rest of a function that was already entered. */
    if (strstr(name, ".cold") || strstr(name, ".part.") ||
        !op_elf_offset_of(listing->file->elf, symbol->address, &function.offset))
        return 0;
    op_buffer_clear(&listing->stem);
    op_buffer_put(&listing->stem, name, length_without_clone(name));
    const char *stem = op_buffer_text(&listing->stem);
    if (listing->stem.failed)
        return -ENOMEM;
    char *readable = op_demangle(stem, OP_DEMANGLE_PLAIN);
    function.name = readable ? readable : stem;
    int status = listing->visit(listing->context, &function);
    free(readable);
    return status;
}

int op_probed_file_list(const struct op_probed_file *file, op_probed_function_visitor *visit,
                        void *context)
{
    struct listing listing = {file, visit, context, {0}};
    int status = op_elf_list_functions(file->elf, visit_symbol, &listing);
    if (!status && file->debug_elf)
        status = op_elf_list_functions(file->debug_elf, visit_symbol, &listing);
    op_buffer_free(&listing.stem);
    return status;
}

struct search {
    const char *wanted;
    struct op_table offsets;
    bool has_indirect;
    struct op_nearest nearest;
};

/* Only a name with parameters, such as "vm::run(int)", needs the slower, whole demangling. */
static bool has_signature(const struct op_probed_function *function, const char *wanted)
{
    size_t length = strlen(function->name);
    if (strncmp(wanted, function->name, length) != 0 || wanted[length] != '(')
        return false;
    char *whole = op_demangle(function->raw_name, OP_DEMANGLE_NORMAL);
    length = strlen(wanted);
    bool same = whole && !strncmp(whole, wanted, length) && strchr(" ", whole[length]);
    free(whole);
    return same;
}

static int take_if_wanted(void *context, const struct op_probed_function *function)
{
    struct search *search = context;
    const char *wanted = search->wanted;
    if (strcmp(wanted, function->name) != 0 && strcmp(wanted, function->raw_name) != 0 &&
        fnmatch(wanted, function->name, 0) != 0 && !has_signature(function, wanted))
        return 0;
    search->has_indirect |= function->is_indirect;
    return function->is_indirect ? 0 : op_table_put(&search->offsets, function->offset, 0, 1);
}

static int consider(void *context, const struct op_probed_function *function)
{
    struct search *search = context;
    if (!function->is_indirect)
        op_nearest_add(&search->nearest, function->name,
                       op_name_distance(search->wanted, function->name));
    return 0;
}

static int fail_unknown(const struct op_probed_file *file, const char *file_name,
                        struct search *search, struct op_error *error)
{
    op_probed_file_list(file, consider, search);
    struct op_buffer names = {0};
    op_nearest_list(&search->nearest, &names);
    bool is_stripped = !op_elf_has_symtab(file->elf) && !file->debug_elf;
    int status =
        op_fail(error, -ENOENT, "no function %s in %s%s%s%s (\"ophelp uprobe:%s\" lists them)",
                search->wanted, file->path,
                is_stripped ? ", which without its debug symbols shows only those that it "
                              "exports"
                            : "",
                names.size ? "; nearest: " : "", op_buffer_text(&names), file_name);
    op_buffer_free(&names);
    return status;
}

static int keep_sites(struct op_probes *probes, const char *path, const struct op_table *offsets,
                      const struct op_uprobe_site **sites, size_t *count)
{
    struct op_uprobe_site *found = op_probes_keep(probes, calloc(offsets->count, sizeof *found));
    const char *kept_path = op_probes_keep(probes, strdup(path));
    if (!found || !kept_path)
        return -ENOMEM;
    *sites = found;
    *count = offsets->count;
    size_t position = 0;
    for (const struct op_table_entry *entry; (entry = op_table_next(offsets, &position));)
        *found++ = (struct op_uprobe_site){.path = kept_path, .offset = entry->a};
    return 0;
}

static int search_file(struct op_probes *probes, const struct op_probed_file *file,
                       const char *file_name, struct search *search, struct op_error *error)
{
    const char *wanted = search->wanted;
    int status = op_probed_file_list(file, take_if_wanted, search);
    if (status)
        return op_fail(error, status, "cannot read the functions of %s: %m", file->path);
    if (search->has_indirect && (!search->offsets.count || !strpbrk(wanted, "*?[")))
        return op_fail(error, -ENOTSUP,
                       "%s in %s only chooses an implementation when a program starts, so a probe "
                       "on it sees no calls; probe the implementations, such as '__%s_*', which "
                       "needs the file's debug symbols",
                       wanted, file->path, wanted);
    if (search->has_indirect)
        op_log(probes->warnings,
               "some functions that match %s only choose an implementation, and are left out",
               wanted);
    return search->offsets.count ? 0 : fail_unknown(file, file_name, search, error);
}

int op_probes_find_function(void *context, const char *file_name, const char *function,
                            const struct op_uprobe_site **sites, size_t *count,
                            struct op_error *error)
{
    struct op_probed_file file;
    struct search search = {.wanted = function};
    int status = op_probed_file_open(file_name, &file, error);
    if (!status)
        status = search_file(context, &file, file_name, &search, error);
    if (!status && keep_sites(context, file.path, &search.offsets, sites, count))
        status = op_fail_memory(error);
    op_table_free(&search.offsets);
    op_probed_file_close(&file);
    return status;
}
