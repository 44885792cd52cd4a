/*
 * The memory map says what is loaded, since it works for any loader and needs the least privilege.
 * Where memory may be read as well, the headers found there give build ids that no replaced file
 * can falsify, files are not opened before they are needed, and the loader's list gives the order.
 */
#include "libimage/live/process.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "libimage/elf/elf_private.h"
#include "libimage/live/process_files.h"
#include "libutil/io.h"
#include "libutil/sort.h"

enum {
    MAX_MODULES = 1 << 16,      /* further modules of a process are not listed */
    MAX_DYNAMIC_ENTRIES = 1024, /* if DT_DEBUG comes later, the order of loading is guessed */
};

struct module {
    struct op_loaded_module public;
    struct op_live_mapping first; /* owns its path */
    uint64_t limit;               /* the end of its zero-filled data */
    size_t rank;                  /* its place in the order of loading */
    struct op_elf *headers;       /* read from the process's memory */
    struct op_elf *file;
    struct op_source *source;
    bool is_missing;
};

struct placed_module {
    uint64_t start;
    struct module *module;
};

typedef OP_ARRAY(struct placed_module) module_list;

struct op_live_process {
    uint32_t pid;
    uint32_t thread; /* whose folder in /proc shows the address space */
    struct op_debug_search search;
    module_list by_address, by_rank;
};

static void free_module(struct module *module)
{
    if (!module)
        return;
    op_source_close(module->source);
    op_elf_close(module->file);
    op_elf_close(module->headers);
    free((char *)module->first.path);
    free(module);
}

static struct module *module_at(const module_list *list, uint64_t address)
{
    size_t count = OP_COUNT_UP_TO(list, address);
    struct module *module = count ? list->items[count - 1].module : NULL;
    return module && address < module->limit ? module : NULL;
}

static bool is_same_file(const struct op_live_mapping *a, const struct op_live_mapping *b)
{
    return a->inode == b->inode && !strcmp(a->path, b->path);
}

/* Finding modules */

/* Data files are ruled out unopened, because closing one would drop the caller's locks on it. */
static bool may_begin_module(const struct op_process_files *files, size_t index)
{
    const struct op_live_mapping *mapping = &files->mappings.items[index];
    if (!strcmp(mapping->path, "[vdso]"))
        return true;
    if (mapping->path[0] != '/' || mapping->offset || mapping->shared ||
        (!strncmp(mapping->path, "/dev/", 5) && strncmp(mapping->path, "/dev/shm/", 9) != 0))
        return false;
    for (size_t i = index + 1; i < files->mappings.count && i <= index + 4; i++)
        if (is_same_file(mapping, &files->mappings.items[i]))
            return true;
    return mapping->executable;
}

/* Finds the bias and extent. Returns false for a file that is only mapped as data. */
static bool place_module(const struct op_process_files *files, const struct op_elf *elf,
                         struct module *module)
{
    uint64_t page_mask = (uint64_t)sysconf(_SC_PAGESIZE) - 1;
    const struct op_live_mapping *first = &module->first;
    if (!elf->segments.count)
        return false;
    uint64_t bias = first->start - (elf->segments.items[0].address & ~page_mask);
    module->public.bias = bias;
    module->public.start = first->start;
    module->public.end = module->limit = first->end;
    for (size_t i = 0; i < elf->segments.count; i++) {
        const struct op_elf_segment *segment = &elf->segments.items[i];
        uint64_t start = bias + segment->address;
        module->limit = OP_MAX(module->limit, start + segment->memory_size);
        if (!segment->file_size)
            continue;
        const struct op_live_mapping *last =
            op_process_mapping_at(files, start + segment->file_size - 1);
        /* Code may have been copied to huge pages, so only its permission is looked at. */
        if (!last || (segment->executable && !last->executable))
            return false;
        if (is_same_file(first, last))
            module->public.end = OP_MAX(module->public.end, last->end);
    }
    module->limit = OP_MAX(module->limit, module->public.end);
    return true;
}

static int open_module(const struct op_process_files *files, struct module *module)
{
    int status = op_process_open_memory(files, &module->first, &module->headers);
    if (op_lacks_resources(status) || status == -ENOEXEC)
        return status;
    module->public.path = module->first.path;
    module->public.is_vdso = module->first.path[0] == '[';
    const char *build_id = module->headers ? module->headers->build_id : NULL;
    if (!build_id && !module->public.is_vdso) {
        status = op_process_open_file(files->pid, &module->first, NULL, &module->file);
        if (op_lacks_resources(status))
            return status;
    }
    const struct op_elf *elf = module->file ?: module->headers;
    module->public.build_id = elf ? elf->build_id : NULL;
    return elf && place_module(files, elf, module) ? 0 : -ENOEXEC;
}

/* Path and inode are not enough, because a plugin that is rebuilt may get both back. */
static bool is_same_module(const struct module *known, const struct module *seen)
{
    return known->first.start == seen->first.start && is_same_file(&known->first, &seen->first) &&
           !strcmp(known->public.build_id ?: "", seen->public.build_id ?: "") &&
           (!known->file || op_elf_is_unchanged(known->file));
}

/* Sets `*found` to the module that is known at `mapping`, to a new one, or to NULL. */
static int module_for(const struct op_live_process *process, const struct op_process_files *files,
                      const struct op_live_mapping *mapping, struct module **found)
{
    struct module *module = calloc(1, sizeof *module);
    if (!module)
        return -ENOMEM;
    module->first = *mapping;
    module->first.path = strdup(mapping->path);
    int status = module->first.path ? open_module(files, module) : -ENOMEM;

    struct module *known = module_at(&process->by_address, mapping->start);
    *found = NULL;
    if (!status)
        *found = known && is_same_module(known, module) ? known : module;
    if (*found != module)
        free_module(module);
    return op_lacks_resources(status) ? status : 0;
}

static int list_modules(const struct op_live_process *process, const struct op_process_files *files,
                        module_list *list)
{
    uint64_t covered = 0;
    for (size_t i = 0; i < files->mappings.count && list->count < MAX_MODULES; i++) {
        const struct op_live_mapping *mapping = &files->mappings.items[i];
        if (mapping->start < covered || !may_begin_module(files, i))
            continue;
        struct module *module;
        int status = OP_ARRAY_RESERVE(list, list->count + 1);
        if (!status)
            status = module_for(process, files, mapping, &module);
        if (status)
            return status;
        if (module) {
            list->items[list->count++] = (struct placed_module){mapping->start, module};
            covered = module->limit;
        }
    }
    return 0;
}

/* Ordering modules */

static uint64_t read_word(const struct op_process_files *files, const struct op_elf *abi,
                          uint64_t address, size_t word_index)
{
    uint8_t bytes[8];
    size_t size = op_elf_word_size(abi);
    if (op_pread_all(files->memory, bytes, size, address + word_index * size) != (ssize_t)size)
        return 0;
    struct op_cursor word = op_elf_cursor(abi, bytes, size);
    return op_elf_word(abi, &word);
}

/* The loader leaves its r_debug in the program's DT_DEBUG. Returns the first link_map, or 0. */
static uint64_t find_link_map(const struct op_process_files *files, const struct module *module)
{
    const struct op_elf *elf = module->headers;
    if (!elf || elf->dynamic.p_type != PT_DYNAMIC)
        return 0;
    uint64_t dynamic = module->public.bias + elf->dynamic.p_vaddr, tag;
    for (size_t i = 0; i < MAX_DYNAMIC_ENTRIES && (tag = read_word(files, elf, dynamic, 2 * i));
         i++)
        if (tag == DT_DEBUG)
            return read_word(files, elf, read_word(files, elf, dynamic, 2 * i + 1), 1);
    return 0;
}

/* Ranks the modules by the loader's list, if `program` leads to it. Returns its first, or NULL. */
static struct module *rank_as_the_loader_does(const struct op_process_files *files,
                                              const module_list *list, const struct module *program)
{
    enum {
        DYNAMIC_WORD = 2,
        NEXT_WORD = 3
    };
    struct module *first = NULL;
    uint64_t link = find_link_map(files, program);
    for (size_t rank = 0; link && rank < list->count + 16; rank++) {
        struct module *module =
            module_at(list, read_word(files, program->headers, link, DYNAMIC_WORD));
        if (module)
            module->rank = OP_MIN(module->rank, rank);
        if (!rank)
            first = module;
        link = read_word(files, program->headers, link, NEXT_WORD);
    }
    return first;
}

static void rank_modules(const struct op_process_files *files, const module_list *list)
{
    struct module *program = NULL;
    for (size_t i = 0; i < list->count; i++) {
        struct module *module = list->items[i].module;
        /* This guesses the order of loading from the addresses, because mmap works downwards. */
        module->rank = 2 * MAX_MODULES + list->count - i;
        module->public.is_program = false;
        if (!program && op_process_is_program(files, &module->first))
            program = module;
    }
    struct module *first = program ? rank_as_the_loader_does(files, list, program) : NULL;
    /* After "ld.so PROGRAM", the kernel takes the loader for the program. */
    for (size_t i = 0; !first && i < list->count; i++)
        first = rank_as_the_loader_does(files, list, list->items[i].module);
    program = first ?: program;
    if (program) {
        program->public.is_program = true;
        program->rank = 0;
    }
}

static int compare_ranks(const void *a, const void *b)
{
    const struct placed_module *left = a, *right = b;
    return OP_COMPARE(left->module->rank, right->module->rank);
}

/* Frees `list`, and those of its modules that `kept` lacks. Returns how many those were. */
static size_t drop_modules(module_list *list, const module_list *kept)
{
    size_t dropped = 0;
    for (size_t i = 0; i < list->count; i++) {
        if (module_at(kept, list->items[i].start) != list->items[i].module) {
            free_module(list->items[i].module);
            dropped++;
        }
    }
    OP_ARRAY_FREE(list);
    return dropped;
}

static int replace_modules(struct op_live_process *process, const struct op_process_files *files)
{
    module_list list = {0};
    int status = list_modules(process, files, &list);
    if (!status)
        status = OP_ARRAY_RESERVE(&process->by_rank, list.count);
    if (status) {
        drop_modules(&list, &process->by_address);
        return status;
    }
    size_t old_count = process->by_address.count;
    bool changed = drop_modules(&process->by_address, &list) || list.count != old_count;
    process->by_address = list;
    process->thread = files->pid;
    if (changed) {
        rank_modules(files, &list);
        process->by_rank.count = list.count;
        for (size_t i = 0; i < list.count; i++)
            process->by_rank.items[i] = list.items[i];
        OP_ARRAY_SORT(&process->by_rank, compare_ranks);
    }
    return changed;
}

int op_process_refresh(struct op_live_process *process, struct op_error *error)
{
    struct op_process_files files;
    int status = op_process_files_open(process->pid, &files, error);
    if (!status) {
        status = replace_modules(process, &files);
        if (status < 0)
            op_error_format(error, status, "cannot list what process %u has loaded: %m",
                            process->pid);
    }
    op_process_files_close(&files);
    return status;
}

int op_process_open(uint32_t pid, const struct op_debug_search *search,
                    struct op_live_process **process, struct op_error *error)
{
    *process = calloc(1, sizeof **process);
    if (!*process)
        return op_fail_memory(error);
    (*process)->pid = pid;
    if (search)
        (*process)->search = *search;
    int status = op_process_refresh(*process, error);
    if (status >= 0)
        return 0;
    op_process_close(*process);
    *process = NULL;
    return status;
}

void op_process_close(struct op_live_process *process)
{
    if (!process)
        return;
    drop_modules(&process->by_address, &(module_list){0});
    OP_ARRAY_FREE(&process->by_rank);
    free(process);
}

/* Lookups */

struct op_loaded_module *op_process_module(const struct op_live_process *process, size_t index)
{
    return index < process->by_rank.count ? &process->by_rank.items[index].module->public : NULL;
}

struct op_loaded_module *op_process_module_at(const struct op_live_process *process,
                                              uint64_t address)
{
    struct module *module = module_at(&process->by_address, address);
    return module ? &module->public : NULL;
}

static int open_source(const struct op_live_process *process, struct module *module)
{
    char root[64];
    snprintf(root, sizeof root, "/proc/%u/root", process->thread);
    struct op_debug_search search = process->search;
    search.root = process->pid ? root : NULL;
    const struct op_loaded_module *public = &module->public;
    if (public->is_vdso)
        return op_source_open(module->headers, NULL, &search, &module->source, NULL);

    int status = module->file ? 0
                              : op_process_open_file(process->thread, &module->first,
                                                     public->build_id, &module->file);
    if (status == -ENOENT)
        return op_source_open_build_id(public->build_id, public->path, &search, &module->source,
                                       NULL);
    return status ?: op_source_open(module->file, public->path, &search, &module->source, NULL);
}

int op_process_source(struct op_live_process *process, struct op_loaded_module *module,
                      struct op_source **source)
{
    struct module *whole = (struct module *)module;
    int status = whole->is_missing ? -ENOENT : 0;
    if (!status && !whole->source)
        status = open_source(process, whole);
    whole->is_missing = status == -ENOENT;
    *source = whole->source;
    return status;
}

bool op_loaded_module_is_called(const char *path, const char *name)
{
    char real_path[PATH_MAX];
    if (strchr(name, '/'))
        return !strcmp(path, name) || (realpath(name, real_path) && !strcmp(path, real_path));
    const char *slash = strrchr(path, '/'), *file = slash ? slash + 1 : path;
    size_t length = strlen(name);
    if (!length || strncmp(file, name, length) != 0)
        return false;
    const char *rest = file + length;
    return !*rest || *rest == '.' || (*rest == '-' && isdigit((unsigned char)rest[1]));
}

int op_process_find_symbol(struct op_live_process *process, const char *library, const char *name,
                           struct op_loaded_module **module, struct op_elf_symbol *symbol)
{
    int result = library ? -ENXIO : -ENOENT;
    struct op_loaded_module *candidate;
    for (size_t i = 0; (candidate = op_process_module(process, i)); i++) {
        if (library && !op_loaded_module_is_called(candidate->path, library))
            continue;
        struct op_source *source;
        struct op_elf_symbol found;
        int status = op_process_source(process, candidate, &source);
        if (!status)
            status = op_source_find_symbol(source, name, &found);
        if (op_lacks_resources(status))
            return status;
        if (status) {
            result = result ? -ENOENT : 0;
            continue;
        }
        /* Programs never bind to the vdso's own names: libc calls them. */
        bool is_final = candidate->is_program || (!found.local && !candidate->is_vdso);
        if (is_final || result) {
            found.address += candidate->bias;
            *symbol = found;
            *module = candidate;
            result = 0;
        }
        if (is_final)
            break;
    }
    return result;
}
