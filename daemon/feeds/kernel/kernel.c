#include "daemon/feeds/kernel/kernel.h"

#include <inttypes.h>

#include "daemon/feeds/batcher.h"
#include "daemon/feeds/kernel/module_watch.h"
#include "libkernel/perf/support.h"
#include "libutil/clock.h"
#include "libutil/io.h"

struct op_kernel {
    int root;
    struct op_kernel_text text;
    struct op_kallsyms *kallsyms; /* NULL if it is hidden */
    struct op_elf *vmlinux;       /* NULL unless it has the names */
    char *vmlinux_path;
    char build_id[OP_BUILD_ID_TEXT_SIZE];

    bool has_modules;
    struct op_module_history history; /* as of the reading of kallsyms, until the watch takes it */
    struct op_module_watch *watch;
    struct op_batcher batcher;
};

bool op_kernel_build_id(int root, char hex[OP_BUILD_ID_TEXT_SIZE])
{
    struct op_buffer notes = {0};
    bool found = !op_read_file(root, "sys/kernel/notes", 1 << 16, &notes) &&
                 op_build_id_from_notes(notes.data, notes.size, hex);
    op_buffer_free(&notes);
    return found;
}

/* The modules are listed first, so that each of them is in kallsyms or has been unloaded since. */
static int read_kallsyms(struct op_kernel *kernel)
{
    struct op_module_list modules = {0};
    uint64_t time = op_now();
    kernel->has_modules = op_modules_read(kernel->root, &modules) != -ENOENT;
    int status = op_module_history_update(&kernel->history, &modules, time);
    OP_ARRAY_FREE(&modules);
    if (status)
        return status;
    struct op_kallsyms_options options = {.root = kernel->root, .kinds = OP_KSYMBOL_ALL};
    status = op_kallsyms_load(&options, &kernel->kallsyms);
    if (!status && !op_kallsyms_text(kernel->kallsyms, &kernel->text.start, &kernel->text.end)) {
        op_kallsyms_destroy(kernel->kallsyms);
        kernel->kallsyms = NULL;
        kernel->text.start = kernel->text.end = 0;
        status = -ENODATA;
    }
    return status;
}

/* Finds the core text by link-time addresses. For a stripped file it returns false, and sets
 * `*start` to where its code begins. */
static bool find_linked_text(struct op_elf *elf, uint64_t *start, uint64_t *end)
{
    struct op_elf_symbol first, last;
    if (!op_elf_find_symbol(elf, "_stext", &first) && !op_elf_find_symbol(elf, "_etext", &last)) {
        *start = first.address;
        *end = last.address;
        return *start < *end;
    }
    size_t count;
    const struct op_elf_segment *segments = op_elf_segments(elf, &count);
    for (size_t i = 0; !*start && i < count; i++)
        if (segments[i].executable)
            *start = segments[i].address;
    return false;
}

static int open_vmlinux(struct op_kernel *kernel, const struct op_kernel_options *options,
                        struct op_error *error)
{
    const char *path = options->vmlinux;
    int status = op_elf_open_path(path, &kernel->vmlinux, error);
    if (status == -ENOEXEC)
        return op_fail(
            error, status,
            "%s is not an ELF file: give the uncompressed vmlinux, or leave --vmlinux out", path);
    if (status)
        return status;

    struct op_kernel_text *text = &kernel->text;
    uint64_t start = 0, end = 0;
    bool has_names = find_linked_text(kernel->vmlinux, &start, &end);
    const char *id = op_elf_build_id(kernel->vmlinux);
    bool matches = id && text->build_id
                       ? !strcmp(id, text->build_id)
                       : has_names && (!kernel->kallsyms || end - start == text->end - text->start);
    if (!matches)
        return op_fail(error, -EINVAL,
                       "%s is not the running kernel (build id %s): give that one's vmlinux, or "
                       "leave --vmlinux out",
                       path, text->build_id ? text->build_id : "unknown");
    if (!(kernel->vmlinux_path = realpath(path, NULL)))
        return op_fail(error, -errno, "cannot resolve %s: %m", path);
    text->path = kernel->vmlinux_path;
    text->link_start = start;
    if (!has_names) {
        op_elf_close(kernel->vmlinux);
        kernel->vmlinux = NULL;
    }
    return 0;
}

static void apply_range(struct op_kernel *kernel, const struct op_kernel_options *options)
{
    struct op_kernel_text *text = &kernel->text;
    uint64_t start = options->range_start, end = options->range_end;
    if (kernel->kallsyms) {
        /* Scripts take the range from the file, which is not where a randomised kernel runs. */
        bool is_linked_range = start == text->link_start && start != text->start;
        if (is_linked_range || end <= text->start || start >= text->end) {
            op_log(options->notices,
                   "--kernel-range is ignored: this kernel's text is at %" PRIx64 ",%" PRIx64,
                   text->start, text->end);
            return;
        }
        start = OP_MAX(start, text->start);
        end = OP_MIN(end, text->end);
        text->link_start += start - text->start;
    } else if (!kernel->vmlinux_path) {
        text->link_start = start;
    }
    text->start = start;
    text->end = end;
}

static void explain_missing_names(const struct op_kernel_options *options, int status)
{
    struct op_perf_support support;
    bool has_kernel_samples =
        op_perf_support_probe(options->root, &support, NULL) || support.may_sample_kernel;
    op_perf_support_free(&support);
    if (!has_kernel_samples && !options->vmlinux)
        return;
    op_log(
        options->notices, "kernel samples go to /no-vmlinux, since %s, or give %s--kernel-range",
        status == -EPERM
            ? "/proc/kallsyms hides its addresses: set kernel.kptr_restrict to 0 (1 for root)"
            : "/proc/kallsyms does not show the kernel's text: use a kernel with CONFIG_KALLSYMS",
        options->vmlinux ? "" : "--vmlinux and ");
}

static int locate_text(struct op_kernel *kernel, const struct op_kernel_options *options,
                       struct op_error *error)
{
    bool has_range = options->range_start || options->range_end;
    if (has_range && options->range_start >= options->range_end)
        return op_fail(error, -EINVAL, "--kernel-range must be START,END with START below END");
    if (op_kernel_build_id(kernel->root, kernel->build_id))
        kernel->text.build_id = kernel->build_id;
    int kallsyms_status = read_kallsyms(kernel);
    if (kallsyms_status == -ENOMEM)
        return op_fail_memory(error);
    kernel->text.link_start = kernel->text.start;
    int status = options->vmlinux ? open_vmlinux(kernel, options, error) : 0;
    if (status)
        return status;
    if (has_range)
        apply_range(kernel, options);
    else if (kallsyms_status)
        explain_missing_names(options, kallsyms_status);
    return 0;
}

int op_kernel_open(const struct op_kernel_options *options, struct op_kernel **result,
                   struct op_error *error)
{
    *result = NULL;
    if (options->no_vmlinux)
        return 0;
    struct op_kernel *kernel = malloc(sizeof *kernel);
    if (!kernel)
        return op_fail_memory(error);
    *kernel = (struct op_kernel){.root = options->root, .text.path = "vmlinux"};
    int status = locate_text(kernel, options, error);
    kernel->text.function_at = op_kernel_function_at;
    kernel->text.kernel = kernel;
    if (status || !kernel->text.end)
        op_kernel_close(kernel);
    else
        *result = kernel;
    return status;
}

void op_kernel_close(struct op_kernel *kernel)
{
    if (!kernel)
        return;
    op_module_watch_stop(kernel->watch);
    op_module_history_free(&kernel->history);
    op_kallsyms_destroy(kernel->kallsyms);
    op_elf_close(kernel->vmlinux);
    free(kernel->vmlinux_path);
    free(kernel);
}

const struct op_kernel_text *op_kernel_text(const struct op_kernel *kernel)
{
    return &kernel->text;
}

int op_kernel_function_at(struct op_kernel *kernel, uint64_t address,
                          struct op_elf_function *function)
{
    const struct op_kernel_text *text = &kernel->text;
    if (address < text->start || address >= text->end)
        return -ENOENT;
    struct op_ksymbol symbol;
    if (kernel->vmlinux) {
        uint64_t shift = text->start - text->link_start;
        if (op_elf_function_at(kernel->vmlinux, address - shift, function))
            return -ENOENT;
        function->start += shift;
        function->end += shift;
        function->entry += shift;
    } else if (kernel->kallsyms && op_kallsyms_at(kernel->kallsyms, address, &symbol)) {
        *function = (struct op_elf_function){symbol.start, symbol.end, symbol.start, symbol.name};
    } else {
        return -ENOENT;
    }
    function->start = OP_MAX(function->start, text->start);
    function->end = OP_MIN(function->end, text->end);
    return 0;
}

/* Without memory a range is left out, and its samples stay unknown. */
static void put_range(void *batcher, const struct op_range_op *op)
{
    op_batcher_put(batcher, op);
}

static void flush_ranges(void *batcher)
{
    op_batcher_flush(batcher);
}

static void put_generated_code(struct op_kernel *kernel)
{
    struct op_ksymbol symbol;
    for (size_t position = 0; op_kallsyms_next(kernel->kallsyms, &position, &symbol);) {
        if (symbol.kind != OP_KSYMBOL_BPF && symbol.kind != OP_KSYMBOL_GENERATED)
            continue;
        const char *image = symbol.kind == OP_KSYMBOL_BPF ? "[bpf]" : "[kernel-generated]";
        struct op_range_op op = {
            .verb = OP_RANGE_ADD,
            .scope = OP_SCOPE_KERNEL,
            .on_demand = true,
            .start = symbol.start,
            .end = symbol.end,
            .label = {.name = symbol.name, .image = image, .flags = OP_RANGE_EXACT},
        };
        put_range(&kernel->batcher, &op);
    }
}

static void on_miss(void *context, uint32_t pid, uint64_t address, uint64_t time)
{
    const struct op_kernel *kernel = context;
    (void)address, (void)time;
    if (!pid && kernel->watch)
        op_module_watch_hint(kernel->watch);
}

static void on_slice(void *context, bool has_samples)
{
    const struct op_kernel *kernel = context;
    if (has_samples && kernel->watch)
        op_module_watch_hint(kernel->watch);
}

int op_kernel_watch(struct op_kernel *kernel, struct op_inbox *inbox,
                    struct op_observers *observers, struct op_error *error)
{
    if (!kernel || !kernel->kallsyms)
        return 0;
    /* The collector does not empty its inbox yet, so several batches could wait for ever. */
    kernel->batcher = (struct op_batcher){.inbox = inbox, .single_batch = true};
    struct op_range_sink sink = {&kernel->batcher, .put = put_range, .flush = flush_ranges};
    op_module_history_emit(&kernel->history, kernel->kallsyms, SIZE_MAX, &sink);
    put_generated_code(kernel);
    op_batcher_flush(&kernel->batcher);
    kernel->batcher.single_batch = false;
    op_kallsyms_keep_core(kernel->kallsyms);
    if (!kernel->has_modules)
        return 0;

    int status = op_module_watch_start(kernel->root, &kernel->history, &sink, &kernel->watch);
    if (status)
        return op_fail(error, status, "cannot start the thread that follows modules: %m");
    struct op_observer observer = {.context = kernel, .miss = on_miss, .slice = on_slice};
    return op_observers_add(observers, &observer) ? op_fail_memory(error) : 0;
}

void op_kernel_catch_up(struct op_kernel *kernel)
{
    if (kernel && kernel->watch)
        op_module_watch_catch_up(kernel->watch);
}

void op_kernel_unwatch(struct op_kernel *kernel)
{
    if (!kernel)
        return;
    op_module_watch_stop(kernel->watch);
    kernel->watch = NULL;
}
