/* The running kernel: names from kallsyms, and lines for the core if its debug file is there. */
#include "tools/opresolve/target.h"

#include <fcntl.h>
#include <sys/utsname.h>

#include "cli/cli.h"
#include "libkernel/symbols/kallsyms.h"
#include "libkernel/symbols/modules.h"
#include "libutil/intern.h"
#include "libutil/io.h"

#define CORE_NAME "vmlinux"

struct kernel_target {
    struct target target;
    int root;
    struct op_kallsyms *symbols;
    struct op_module_list modules;
    struct op_loaded_module core;
    struct op_source *source; /* or NULL */
    char core_id[OP_BUILD_ID_TEXT_SIZE], module_id[OP_BUILD_ID_TEXT_SIZE];
    struct op_source_frame frame;
    struct op_intern names; /* those that were given out, which must outlive a reload */
    bool is_fresh;          /* the symbols were loaded since the last refresh */
};

static const char *read_build_id(int root, const char *path, char hex[OP_BUILD_ID_TEXT_SIZE])
{
    struct op_buffer notes = {0};
    bool found = !op_read_file(root, path, 1 << 16, &notes) &&
                 op_build_id_from_notes(notes.data, notes.size, hex);
    op_buffer_free(&notes);
    return found ? hex : NULL;
}

static void load_symbols(struct kernel_target *kernel)
{
    op_kallsyms_destroy(kernel->symbols);
    struct op_kallsyms_options options = {.root = kernel->root, .kinds = OP_KSYMBOL_ALL};
    int status = op_kallsyms_load(&options, &kernel->symbols);
    if (status == -EPERM)
        op_die("the kernel hides its addresses: run as root, with kernel.kptr_restrict below 2");
    if (status)
        op_die("cannot read /proc/kallsyms: %s", strerror(-status));
    kernel->is_fresh = true;
}

static bool is_same_list(const struct op_module_list *a, const struct op_module_list *b)
{
    bool same = a->count == b->count;
    for (size_t i = 0; same && i < a->count; i++)
        same = a->items[i].start == b->items[i].start &&
               a->items[i].instance == b->items[i].instance &&
               !strcmp(a->items[i].name, b->items[i].name);
    return same;
}

static bool refresh_kernel(struct target *target)
{
    struct kernel_target *kernel = (struct kernel_target *)target;
    struct op_module_list modules = {0};
    int status = op_modules_read(kernel->root, &modules);
    if (status && status != -ENOENT)
        op_die("cannot read /proc/modules: %s", strerror(-status));
    bool changed = !kernel->symbols || !is_same_list(&modules, &kernel->modules);
    OP_ARRAY_FREE(&kernel->modules);
    kernel->modules = modules;
    kernel->is_fresh = false;
    if (changed)
        load_symbols(kernel);
    return false;
}

static const char *owner_of(const struct op_ksymbol *symbol)
{
    switch (symbol->kind) {
    case OP_KSYMBOL_MODULE:
        return symbol->module;
    case OP_KSYMBOL_BPF:
        return "[bpf]";
    default:
        return CORE_NAME;
    }
}

/* BPF programs and trampolines come and go unannounced, so the symbols are read again for them. */
static bool find_current(struct kernel_target *kernel, uint64_t address, struct op_ksymbol *symbol)
{
    bool found = op_kallsyms_at(kernel->symbols, address, symbol);
    bool is_final =
        found ? symbol->kind & (OP_KSYMBOL_CORE | OP_KSYMBOL_MODULE) : address <= INT64_MAX;
    if (is_final || kernel->is_fresh)
        return found;
    load_symbols(kernel);
    return op_kallsyms_at(kernel->symbols, address, symbol);
}

static const char *keep(struct kernel_target *kernel, const char *name)
{
    return op_must((void *)op_intern_string(&kernel->names, name));
}

static void resolve_in_kernel(struct target *target, uint64_t address, struct answer *answer)
{
    struct kernel_target *kernel = (struct kernel_target *)target;
    bool in_core = address >= kernel->core.start && address < kernel->core.end;
    *answer = (struct answer){.module = in_core ? CORE_NAME : NULL};
    if (in_core && kernel->source) {
        int count = op_source_frames(kernel->source, address - kernel->core.bias, &answer->frames);
        if (count < 0)
            op_die("cannot read %s: %s", op_source_debug_path(kernel->source), strerror(-count));
        answer->frame_count = count;
        struct op_error warning;
        if (op_source_take_warning(kernel->source, &warning))
            op_notice("%s", warning.text);
    }
    struct op_ksymbol symbol;
    if (!answer->frame_count && find_current(kernel, address, &symbol)) {
        kernel->frame.function = keep(kernel, symbol.name);
        *answer = (struct answer){
            .module = keep(kernel, owner_of(&symbol)), .frames = &kernel->frame, .frame_count = 1};
    }
}

static bool module_of_kernel(struct target *target, size_t index, struct op_loaded_module *module)
{
    struct kernel_target *kernel = (struct kernel_target *)target;
    *module = kernel->core;
    if (!index || index > kernel->modules.count)
        return !index;
    const struct op_kernel_module *loaded = &kernel->modules.items[index - 1];
    char notes[128];
    snprintf(notes, sizeof notes, "sys/module/%s/notes/.note.gnu.build-id", loaded->name);
    *module = (struct op_loaded_module){
        .path = loaded->name,
        .build_id = read_build_id(kernel->root, notes, kernel->module_id),
        .bias = loaded->start,
        .start = loaded->start,
        .end = loaded->start + loaded->size,
    };
    return true;
}

static bool has_module(const struct kernel_target *kernel, const char *name)
{
    for (size_t i = 0; i < kernel->modules.count; i++)
        if (!strcmp(kernel->modules.items[i].name, name))
            return true;
    return !strcmp(name, CORE_NAME);
}

static int symbol_of_kernel(struct target *target, const char *module, const char *name,
                            struct symbol_answer *answer)
{
    struct kernel_target *kernel = (struct kernel_target *)target;
    if (module && !has_module(kernel, module))
        return -ENXIO;
    struct op_ksymbol symbol;
    bool found = op_kallsyms_named(kernel->symbols, name, &symbol) &&
                 (!module || !strcmp(owner_of(&symbol), module));
    for (size_t position = 0;
         module && !found && op_kallsyms_next(kernel->symbols, &position, &symbol);)
        found = !strcmp(symbol.name, name) && !strcmp(owner_of(&symbol), module);
    if (found) {
        *answer = (struct symbol_answer){owner_of(&symbol), {.address = symbol.start}};
        return 0;
    }
    if (!kernel->source || (module && strcmp(module, CORE_NAME) != 0))
        return -ENOENT;
    *answer = (struct symbol_answer){.module = CORE_NAME};
    int status = op_source_find_symbol(kernel->source, name, &answer->symbol);
    answer->symbol.address += kernel->core.bias;
    /* Per-CPU variables are linked at 0, and have no one address. */
    return status || answer->symbol.address < kernel->core.start ? -ENOENT : 0;
}

static void close_kernel(struct target *target)
{
    struct kernel_target *kernel = (struct kernel_target *)target;
    op_source_close(kernel->source);
    op_kallsyms_destroy(kernel->symbols);
    OP_ARRAY_FREE(&kernel->modules);
    op_intern_free(&kernel->names);
    op_close(&kernel->root);
    free(kernel);
}

static void open_debug_file(struct kernel_target *kernel, const struct op_debug_search *search)
{
    struct utsname system;
    if (!kernel->core.build_id || uname(&system))
        return;
    char debian[128], fedora[128];
    snprintf(debian, sizeof debian, "/boot/vmlinux-%s", system.release);
    snprintf(fedora, sizeof fedora, "/lib/modules/%s/vmlinux", system.release);
    struct op_debug_search local = *search;
    local.offline = true;
    if (op_source_open_build_id(kernel->core.build_id, debian, &local, &kernel->source, NULL) &&
        op_source_open_build_id(kernel->core.build_id, fedora, search, &kernel->source, NULL))
        return;

    struct op_elf_symbol text;
    if (op_source_find_symbol(kernel->source, "_stext", &text)) {
        op_source_close(kernel->source);
        kernel->source = NULL;
        return;
    }
    kernel->core.bias = kernel->core.start - text.address;
}

struct target *open_kernel_target(const struct op_debug_search *search)
{
    struct kernel_target *kernel = op_must(calloc(1, sizeof *kernel));
    kernel->target = (struct target){refresh_kernel, resolve_in_kernel, module_of_kernel,
                                     symbol_of_kernel, close_kernel};
    kernel->root = open("/", O_PATH | O_CLOEXEC);
    refresh_kernel(&kernel->target);
    kernel->core = (struct op_loaded_module){
        .path = CORE_NAME,
        .build_id = read_build_id(kernel->root, "sys/kernel/notes", kernel->core_id),
        .bias = UNKNOWN_BIAS,
    };
    if (op_kallsyms_text(kernel->symbols, &kernel->core.start, &kernel->core.end))
        open_debug_file(kernel, search);
    return &kernel->target;
}
