/* Gives the collector the code around the core text: modules, BPF programs and trampolines. */
#include "daemon/feeds/kernel/kernel_private.h"

#define BATCH_SIZE 4096

static void flush(void *context)
{
    struct op_kernel *kernel = context;
    if (kernel->batch)
        op_inbox_submit(kernel->inbox, kernel->batch);
    kernel->batch = NULL;
}

/* Without memory a range is left out, and its samples stay unknown. */
static void gather(void *context, const struct op_range_op *op)
{
    struct op_kernel *kernel = context;
    if (kernel->batch || (kernel->batch = op_range_batch_create()))
        op_range_batch_add(kernel->batch, op);
}

static void gather_and_pass_on(void *context, const struct op_range_op *op)
{
    struct op_kernel *kernel = context;
    gather(kernel, op);
    if (kernel->batch && op_range_batch_count(kernel->batch) >= BATCH_SIZE)
        flush(kernel);
}

static void gather_generated_code(struct op_kernel *kernel)
{
    struct op_ksymbol symbol;
    for (size_t position = 0; op_kallsyms_next(kernel->kallsyms, &position, &symbol);) {
        if (symbol.kind != OP_KSYMBOL_BPF && symbol.kind != OP_KSYMBOL_GENERATED)
            continue;
        const char *image = symbol.kind == OP_KSYMBOL_BPF ? "[bpf]" : "[kernel-generated]";
        gather(kernel, &(struct op_range_op){
                           .verb = OP_RANGE_ADD,
                           .scope = OP_SCOPE_KERNEL,
                           .on_demand = true,
                           .start = symbol.start,
                           .end = symbol.end,
                           .label = {.name = symbol.name, .image = image, .flags = OP_RANGE_EXACT},
                       });
    }
}

static void notice_miss(void *context, uint32_t pid, uint64_t address, uint64_t time)
{
    const struct op_kernel *kernel = context;
    (void)address, (void)time;
    if (!pid && kernel->watch)
        op_module_watch_hint(kernel->watch);
}

int op_kernel_watch(struct op_kernel *kernel, struct op_inbox *inbox,
                    struct op_observers *observers, struct op_error *error)
{
    if (!kernel || !kernel->kallsyms)
        return 0;
    kernel->inbox = inbox;
    /* In one batch, since nobody empties the inbox yet. */
    op_module_history_emit(&kernel->history, kernel->kallsyms, SIZE_MAX, gather, kernel);
    gather_generated_code(kernel);
    flush(kernel);
    op_kallsyms_keep_core(kernel->kallsyms);
    if (!kernel->has_modules)
        return 0;

    struct op_range_outlet outlet = {gather_and_pass_on, flush, kernel};
    int status = op_module_watch_start(kernel->root, &kernel->history, &outlet, &kernel->watch);
    if (status)
        return op_fail(error, status, "cannot start the thread that follows modules: %m");
    struct op_observer observer = {.context = kernel, .miss = notice_miss};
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
