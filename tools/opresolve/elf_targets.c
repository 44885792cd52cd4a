/* The targets that are made of ELF files: one file, or all those of a process. */
#include "tools/opresolve/target.h"

#include "cli/cli.h"
#include "libutil/array.h"
#include "libutil/io.h"
#include "libutil/table.h"

static void resolve_in(struct op_source *source, uint64_t address, struct answer *answer)
{
    int count = op_source_frames(source, address, &answer->frames);
    if (count < 0)
        op_die("cannot read the debug information of %s: %s", answer->module, strerror(-count));
    answer->frame_count = count;
    struct op_error warning;
    if (op_source_take_warning(source, &warning))
        op_notice("%s", warning.text);
    struct op_elf_function function;
    if (!count && !op_source_function_at(source, address, &function)) {
        answer->has_entry = true;
        answer->entry = function.entry;
    }
}

static int check_lookup(int status, const char *name)
{
    if (status && status != -ENOENT && status != -ENXIO)
        op_die("cannot look for %s: %s", name, strerror(-status));
    return status;
}

struct file_target {
    struct target target;
    struct op_loaded_module module;
    struct op_elf *elf;
    struct op_source *source;
};

static void resolve_in_file(struct target *target, uint64_t address, struct answer *answer)
{
    struct file_target *file = (struct file_target *)target;
    *answer = (struct answer){.module = file->module.path};
    resolve_in(file->source, address, answer);
    if (!answer->frame_count && (address < file->module.start || address >= file->module.end))
        answer->module = NULL;
}

static bool module_of_file(struct target *target, size_t index, struct op_loaded_module *module)
{
    *module = ((struct file_target *)target)->module;
    return index == 0;
}

static int symbol_of_file(struct target *target, const char *module, const char *name,
                          struct symbol_answer *answer)
{
    struct file_target *file = (struct file_target *)target;
    answer->module = file->module.path;
    if (module && !op_loaded_module_is_called(file->module.path, module))
        return -ENXIO;
    return check_lookup(op_source_find_symbol(file->source, name, &answer->symbol), name);
}

static void close_file(struct target *target)
{
    struct file_target *file = (struct file_target *)target;
    op_source_close(file->source);
    op_elf_close(file->elf);
    free(file);
}

struct target *open_file_target(const char *path, const struct op_debug_search *search)
{
    struct file_target *file = op_must(calloc(1, sizeof *file));
    file->target =
        (struct target){NULL, resolve_in_file, module_of_file, symbol_of_file, close_file};
    struct op_error error;
    if (op_elf_open_path(path, &file->elf, &error))
        op_die("%s; give -e a program, a library or a debug file", error.text);
    if (op_elf_is_cut_short(file->elf))
        op_notice("%s is cut short, so names and lines are missing: copy it again", path);
    if (op_source_open(file->elf, path, search, &file->source, &error))
        op_die("%s", error.text);

    file->module = (struct op_loaded_module){.path = path, .build_id = op_elf_build_id(file->elf)};
    size_t count;
    const struct op_elf_segment *segments = op_elf_segments(file->elf, &count);
    for (size_t i = 0; i < count; i++) {
        uint64_t start = segments[i].address;
        file->module.start = i ? OP_MIN(file->module.start, start) : start;
        file->module.end = OP_MAX(file->module.end, start + segments[i].memory_size);
    }
    return &file->target;
}

struct process_target {
    struct target target;
    struct op_live_process *process;
    bool is_stale;
    struct op_table reported; /* the start addresses of modules that were said to be missing */
};

/* Once the process has ended, its last list of modules is kept, because its pid may be reused. */
static bool refresh_process(struct target *target)
{
    struct process_target *live = (struct process_target *)target;
    struct op_error error;
    int status = live->is_stale ? 0 : op_process_refresh(live->process, &error);
    if (status < 0) {
        op_notice("%s; going by what it had loaded before", error.text);
        live->is_stale = true;
    }
    return status > 0;
}

static void resolve_in_process(struct target *target, uint64_t address, struct answer *answer)
{
    struct process_target *live = (struct process_target *)target;
    struct op_loaded_module *module = op_process_module_at(live->process, address);
    *answer = (struct answer){.module = module ? module->path : NULL};
    if (!module)
        return;
    struct op_source *source;
    int status = op_process_source(live->process, module, &source);
    if (!status)
        resolve_in(source, address - module->bias, answer);
    else if (status != -ENOENT)
        op_die("cannot open %s: %s", module->path, strerror(-status));
    else if (!op_table_add(&live->reported, module->start, 0, 1) &&
             op_table_get(&live->reported, module->start, 0) == 1)
        op_notice("%s was deleted, replaced or is unreadable: run as root to have its names",
                  module->path);
}

static bool module_of_process(struct target *target, size_t index, struct op_loaded_module *module)
{
    const struct op_loaded_module *found =
        op_process_module(((struct process_target *)target)->process, index);
    if (found)
        *module = *found;
    return found != NULL;
}

static int symbol_of_process(struct target *target, const char *module, const char *name,
                             struct symbol_answer *answer)
{
    struct op_loaded_module *found;
    int status = op_process_find_symbol(((struct process_target *)target)->process, module, name,
                                        &found, &answer->symbol);
    if (!status)
        answer->module = found->path;
    return check_lookup(status, name);
}

static void close_process(struct target *target)
{
    struct process_target *live = (struct process_target *)target;
    op_process_close(live->process);
    op_table_free(&live->reported);
    free(live);
}

struct target *open_process_target(uint32_t pid, const struct op_debug_search *search)
{
    struct process_target *live = op_must(calloc(1, sizeof *live));
    live->target = (struct target){refresh_process, resolve_in_process, module_of_process,
                                   symbol_of_process, close_process};
    struct op_error error;
    op_raise_descriptor_limit();
    if (op_process_open(pid, search, &live->process, &error))
        op_die("%s", error.text);
    return &live->target;
}
