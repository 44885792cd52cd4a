#include "daemon/feeds/kernel/module_history.h"

#include "libutil/clock.h"

/* The modules that are loaded, or wait for their names. Further ones load unnamed. */
#define LOAD_LIMIT 32768
#define SMALLEST_TEXT 4096 /* a module's text takes at least a page */
/* After a longer gap between two polls, whole modules may have come and gone unseen. */
#define LONGEST_TRUSTED_GAP (5 * OP_SECOND)

void op_module_history_free(struct op_module_history *history)
{
    OP_ARRAY_FREE(&history->loads);
}

static bool is_same_load(const struct op_kernel_module *a, const struct op_kernel_module *b)
{
    /* `instance` comes from sysfs, which lists a module late and drops it early, so it may be 0. */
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

static bool is_loaded(const struct op_module_history *history,
                      const struct op_kernel_module *module)
{
    for (size_t i = 0; i < history->loads.count; i++)
        if (!history->loads.items[i].until && is_same_load(&history->loads.items[i].module, module))
            return true;
    return false;
}

static bool overlaps(const struct op_module_load *load, const struct op_kernel_module *module)
{
    uint64_t end = load->text_end ? load->text_end : load->module.start + load->module.size;
    return module->start < end && load->module.start < module->start + module->size;
}

static int add_load(struct op_module_history *history, const struct op_kernel_module *module,
                    uint64_t since)
{
    if (history->loads.count == LOAD_LIMIT)
        return 0;
    return OP_ARRAY_APPEND(&history->loads,
                           (struct op_module_load){.module = *module, .since = since});
}

/* Where one module has replaced another between two polls, that time belongs to neither.
 * Returns the time from which the new module counts. */
static uint64_t end_replaced_loads(struct op_module_history *history,
                                   const struct op_kernel_module *new_module, uint64_t time)
{
    uint64_t since = history->last_poll;
    for (size_t i = 0; i < history->loads.count; i++) {
        struct op_module_load *load = &history->loads.items[i];
        if (load->until > history->last_poll && overlaps(load, new_module)) {
            load->until = history->last_poll + 1;
            since = time;
        }
    }
    return since;
}

int op_module_history_update(struct op_module_history *history,
                             const struct op_module_list *modules, uint64_t time)
{
    bool stalled = history->last_poll && time - history->last_poll > LONGEST_TRUSTED_GAP;
    int status = 0;
    for (size_t i = 0, count = history->loads.count; i < count; i++) {
        struct op_module_load *load = &history->loads.items[i];
        if (load->until)
            continue;
        const struct op_kernel_module *current = find_in_list(modules, &load->module);
        if (!current) {
            load->until = stalled ? history->last_poll + 1 : time;
        } else if (load->text_end && load->module.state == OP_MODULE_LOADING &&
                   current->state == OP_MODULE_LIVE) {
            /* Its init code has been freed, so it is named anew. */
            load->until = history->last_poll;
            status = add_load(history, current, history->last_poll);
        } else {
            uint64_t instance = current->instance ? current->instance : load->module.instance;
            load->module = *current;
            load->module.instance = instance;
        }
    }
    for (size_t i = 0; !status && i < modules->count; i++) {
        const struct op_kernel_module *module = &modules->items[i];
        if (!module->start || is_loaded(history, module))
            continue;
        uint64_t since = end_replaced_loads(history, module, time);
        status = add_load(history, module, stalled ? time : since);
    }
    history->last_poll = time;
    return status;
}

bool op_module_history_needs_names(const struct op_module_history *history)
{
    for (size_t i = 0; i < history->loads.count; i++)
        if (!history->loads.items[i].text_end)
            return true;
    return false;
}

static bool next_function(const struct op_kallsyms *names, const struct op_kernel_module *module,
                          size_t *position, struct op_ksymbol *symbol)
{
    /* A module's text is in one piece, so another's function lies past its end. */
    return op_kallsyms_next(names, position, symbol) && symbol->module &&
           symbol->start - module->start < module->size && !strcmp(symbol->module, module->name);
}

static void emit_functions(struct op_module_load *load, const struct op_kallsyms *names,
                           const struct op_range_sink *sink)
{
    const struct op_kernel_module *module = &load->module;
    const uint64_t limit = module->start + OP_MAX(module->size, 1);
    const size_t first = op_kallsyms_seek(names, module->start);
    struct op_ksymbol symbol;
    /* If it was unloaded before its names were read, only its first page was surely text. */
    load->text_end = OP_MIN(module->start + SMALLEST_TEXT, limit);
    for (size_t position = first; next_function(names, module, &position, &symbol);)
        load->text_end = OP_MIN(symbol.end, limit);

    struct op_range_op op = {
        .verb = OP_RANGE_ADD,
        .scope = OP_SCOPE_KERNEL,
        .on_demand = !load->since,
        .time = load->since,
        .start = module->start,
        .end = load->text_end,
        .label = {.image = module->name, .flags = OP_RANGE_MODULE | OP_RANGE_EXACT},
    };
    sink->put(sink->context, &op);
    for (size_t position = first; next_function(names, module, &position, &symbol);) {
        op.start = symbol.start;
        op.end = OP_MIN(symbol.end, limit);
        op.label.name = symbol.name;
        sink->put(sink->context, &op);
    }
}

void op_module_history_emit(struct op_module_history *history, const struct op_kallsyms *names,
                            size_t named, const struct op_range_sink *sink)
{
    size_t kept = 0;
    for (size_t i = 0; i < history->loads.count; i++) {
        struct op_module_load *load = &history->loads.items[i];
        if (!load->text_end && names && i < named)
            emit_functions(load, names, sink);
        if (load->text_end && load->until)
            sink->put(sink->context, &(struct op_range_op){.verb = OP_RANGE_REMOVE,
                                                           .scope = OP_SCOPE_KERNEL,
                                                           .time = load->until,
                                                           .start = load->module.start,
                                                           .end = load->text_end});
        else
            history->loads.items[kept++] = *load;
    }
    history->loads.count = kept;
}
