#include "daemon/feeds/kernel/module_history.h"

#include <errno.h>

#include "libutil/clock.h"

#define STAY_LIMIT 32768
#define SMALLEST_TEXT 4096
/* After a longer gap, whole modules may have come and gone unseen. */
#define LONGEST_TRUSTED_GAP (5 * OP_SECOND)

void op_module_history_free(struct op_module_history *history)
{
    OP_ARRAY_FREE(&history->stays);
}

static bool is_same_load(const struct op_kernel_module *a, const struct op_kernel_module *b)
{
    /* The folder in sysfs comes after the module, and goes before it. */
    return a->start == b->start && !strcmp(a->name, b->name) &&
           (a->instance == b->instance || !a->instance || !b->instance);
}

static const struct op_kernel_module *find_in_list(const struct op_module_list *modules,
                                                   const struct op_kernel_module *module)
{
    for (size_t i = 0; i < modules->count; i++)
        if (is_same_load(&modules->items[i], module))
            return &modules->items[i];
    return NULL;
}

static bool is_staying(const struct op_module_history *history,
                       const struct op_kernel_module *module)
{
    for (size_t i = 0; i < history->stays.count; i++)
        if (!history->stays.items[i].until && is_same_load(&history->stays.items[i].module, module))
            return true;
    return false;
}

static bool overlaps(const struct op_module_stay *stay, const struct op_kernel_module *module)
{
    uint64_t end = stay->text_end ? stay->text_end : stay->module.start + stay->module.size;
    return module->start < end && stay->module.start < module->start + module->size;
}

static int begin_stay(struct op_module_history *history, const struct op_kernel_module *module,
                      uint64_t since)
{
    if (history->stays.count == STAY_LIMIT)
        return 0;
    struct op_module_stay *stay = OP_ARRAY_PUSH(&history->stays);
    if (!stay)
        return -ENOMEM;
    *stay = (struct op_module_stay){.module = *module, .since = since};
    return 0;
}

/* Where one module has replaced another between two looks, that time belongs to neither. */
static uint64_t make_way(struct op_module_history *history, const struct op_kernel_module *newcomer,
                         uint64_t time)
{
    uint64_t since = history->last_look;
    for (size_t i = 0; i < history->stays.count; i++) {
        struct op_module_stay *stay = &history->stays.items[i];
        if (stay->until > history->last_look && overlaps(stay, newcomer)) {
            stay->until = history->last_look + 1;
            since = time;
        }
    }
    return since;
}

int op_module_history_look(struct op_module_history *history, const struct op_module_list *modules,
                           uint64_t time)
{
    bool stalled = history->last_look && time - history->last_look > LONGEST_TRUSTED_GAP;
    int status = 0;
    for (size_t i = 0, count = history->stays.count; i < count; i++) {
        struct op_module_stay *stay = &history->stays.items[i];
        if (stay->until)
            continue;
        const struct op_kernel_module *current = find_in_list(modules, &stay->module);
        if (!current) {
            stay->until = stalled ? history->last_look + 1 : time;
        } else if (stay->text_end && stay->module.state == OP_MODULE_LOADING &&
                   current->state == OP_MODULE_LIVE) {
            /* Its init code has been freed, so it is named anew. */
            stay->until = history->last_look;
            status = begin_stay(history, current, history->last_look);
        } else {
            uint64_t instance = current->instance ? current->instance : stay->module.instance;
            stay->module = *current;
            stay->module.instance = instance;
        }
    }
    for (size_t i = 0; !status && i < modules->count; i++) {
        const struct op_kernel_module *module = &modules->items[i];
        if (!module->start || is_staying(history, module))
            continue;
        uint64_t since = make_way(history, module, time);
        status = begin_stay(history, module, stalled ? time : since);
    }
    history->last_look = time;
    return status;
}

bool op_module_history_needs_names(const struct op_module_history *history)
{
    for (size_t i = 0; i < history->stays.count; i++)
        if (!history->stays.items[i].text_end)
            return true;
    return false;
}

static bool next_function(const struct op_kallsyms *names, const struct op_kernel_module *module,
                          size_t *position, struct op_ksymbol *symbol)
{
    /* A module's text is in one piece, so anyone else's function is past its end. */
    return op_kallsyms_next(names, position, symbol) && symbol->module &&
           symbol->start - module->start < module->size && !strcmp(symbol->module, module->name);
}

static void emit_arrival(struct op_module_stay *stay, const struct op_kallsyms *names,
                         op_range_sink *sink, void *context)
{
    const struct op_kernel_module *module = &stay->module;
    const uint64_t limit = module->start + OP_MAX(module->size, 1);
    const size_t first = op_kallsyms_seek(names, module->start);
    struct op_ksymbol symbol;
    /* If it left before its names could be read, only its first page is sure to have been text. */
    stay->text_end = OP_MIN(module->start + SMALLEST_TEXT, limit);
    for (size_t position = first; next_function(names, module, &position, &symbol);)
        stay->text_end = OP_MIN(symbol.end, limit);

    struct op_range_op op = {
        .verb = OP_RANGE_ADD,
        .scope = OP_SCOPE_KERNEL,
        .on_demand = !stay->since,
        .time = stay->since,
        .start = module->start,
        .end = stay->text_end,
        .label = {.image = module->name, .flags = OP_RANGE_MODULE | OP_RANGE_EXACT},
    };
    sink(context, &op);
    for (size_t position = first; next_function(names, module, &position, &symbol);) {
        op.start = symbol.start;
        op.end = OP_MIN(symbol.end, limit);
        op.label.name = symbol.name;
        sink(context, &op);
    }
}

void op_module_history_emit(struct op_module_history *history, const struct op_kallsyms *names,
                            size_t named, op_range_sink *sink, void *context)
{
    size_t kept = 0;
    for (size_t i = 0; i < history->stays.count; i++) {
        struct op_module_stay *stay = &history->stays.items[i];
        if (!stay->text_end && names && i < named)
            emit_arrival(stay, names, sink, context);
        if (stay->text_end && stay->until)
            sink(context, &(struct op_range_op){.verb = OP_RANGE_REMOVE,
                                                .scope = OP_SCOPE_KERNEL,
                                                .time = stay->until,
                                                .start = stay->module.start,
                                                .end = stay->text_end});
        else
            history->stays.items[kept++] = *stay;
    }
    history->stays.count = kept;
}
