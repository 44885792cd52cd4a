#include "tools/opimport/perf_kernel.h"

#include <fcntl.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "cli/cli.h"
#include "daemon/feeds/kernel/kernel.h"
#include "libkernel/symbols/kallsyms.h"
#include "libutil/io.h"
#include "libutil/text.h"

#define CORE "[kernel.kallsyms]"

bool op_perf_kernel_is_running(struct op_perf_file *file, const struct op_mmap *mapping)
{
    const struct op_perf_build_id *listed = op_perf_file_build_id(file, CORE);
    const uint8_t *bytes = listed ? listed->bytes : mapping->build_id;
    size_t size = listed ? listed->size : mapping->build_id_size;
    char running[OP_BUILD_ID_TEXT_SIZE];
    int root = open("/", O_PATH | O_CLOEXEC);
    bool has_ids = size && op_kernel_build_id(root, running);
    op_close(&root);
    if (has_ids)
        return op_hex_begins_with(running, bytes, size);
    struct utsname system;
    return !uname(&system) && file->kernel_release &&
           !strcmp(file->kernel_release, system.release) && file->host &&
           !strcmp(file->host, system.nodename);
}

/* perf ends this mapping's name with a symbol, and gives that symbol's address as the offset. */
static void map_core(struct op_perf_kernel *kernel, struct op_perf_file *file,
                     const struct op_mmap *mapping)
{
    kernel->is_recorded = true;
    kernel->root = open("/", O_PATH | O_CLOEXEC);
    kernel->is_running = op_perf_kernel_is_running(file, mapping);
    uint64_t symbol = kernel->is_running && mapping->offset
                          ? op_kallsyms_address_of(kernel->root, mapping->path + strlen(CORE))
                          : 0;
    struct op_error error;
    if (symbol &&
        op_kernel_open(&(struct op_kernel_options){.root = kernel->root}, &kernel->running, &error))
        op_die("%s", error.text);
    if (!kernel->running)
        return;
    const struct op_kernel_text *text = op_kernel_text(kernel->running);
    kernel->shift = symbol - mapping->offset;
    kernel->text_start = text->start - kernel->shift;
    kernel->text_end = text->end - kernel->shift;
}

static void add_range(struct op_perf_kernel *kernel, const char *module, const char *function,
                      uint64_t start, uint64_t end)
{
    struct op_range_op op = {
        .scope = OP_SCOPE_KERNEL,
        .on_demand = true,
        .start = start,
        .end = end,
        .label = {.name = function, .image = module, .flags = OP_RANGE_MODULE | OP_RANGE_EXACT}};
    if (!kernel->modules)
        kernel->modules = op_must(op_range_batch_create());
    if (op_range_batch_add(kernel->modules, &op))
        op_die("out of memory");
}

/* A module's functions are known only while it is still loaded in the same place. */
static void map_module(struct op_perf_kernel *kernel, const struct op_mmap *mapping)
{
    const char *slash = strrchr(mapping->path, '/'),
               *base = slash ? slash + 1 : mapping->path + (mapping->path[0] == '[');
    char *module = op_must(strndup(base, strcspn(base, ".]")));
    for (char *dash = module; (dash = strchr(dash, '-'));)
        *dash = '_';
    add_range(kernel, module, NULL, mapping->start, mapping->end);
    struct op_kallsyms_options options = {.root = kernel->root, .kinds = OP_KSYMBOL_MODULE};
    if (kernel->running && !kernel->shift &&
        (kernel->module_symbols || !op_kallsyms_load(&options, &kernel->module_symbols))) {
        struct op_ksymbol symbol;
        size_t position = op_kallsyms_seek(kernel->module_symbols, mapping->start);
        bool same = op_kallsyms_at(kernel->module_symbols, mapping->start + 64, &symbol) &&
                    symbol.start >= mapping->start;
        while (same && op_kallsyms_next(kernel->module_symbols, &position, &symbol) &&
               symbol.start < mapping->end) {
            if ((same = symbol.module && !strcmp(symbol.module, module)))
                add_range(kernel, module, symbol.name, symbol.start, symbol.end);
        }
    }
    free(module);
}

void op_perf_kernel_map(struct op_perf_kernel *kernel, struct op_perf_file *file,
                        const struct op_mmap *mapping)
{
    if (!strncmp(mapping->path, CORE, strlen(CORE))) {
        if (!kernel->is_recorded)
            map_core(kernel, file, mapping);
    } else if (mapping->path[0] == '[' || strstr(mapping->path, ".ko")) {
        map_module(kernel, mapping);
    }
}

void op_perf_kernel_free(struct op_perf_kernel *kernel)
{
    op_kernel_close(kernel->running);
    op_range_batch_destroy(kernel->modules);
    op_kallsyms_destroy(kernel->module_symbols);
    if (kernel->is_recorded)
        close(kernel->root);
}
