#include "libkernel/symbols/modules.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>

#include "libproc/lines.h"

enum {
    MODULE_LIMIT = 16384 /* far more than any kernel loads; further ones are left out */
};

static int visit_module(void *context, char *line)
{
    struct op_module_list *modules = context;
    struct op_kernel_module module = {0};
    const char *name = op_take_word(&line);
    if (strlen(name) >= sizeof module.name || !op_take_decimal(&line, &module.size))
        return 0;
    memcpy(module.name, name, strlen(name) + 1);
    op_take_word(&line); /* the number of users */
    op_take_word(&line); /* their names */
    const char *state = op_take_word(&line);
    module.state = !strcmp(state, "Loading")     ? OP_MODULE_LOADING
                   : !strcmp(state, "Unloading") ? OP_MODULE_UNLOADING
                                                 : OP_MODULE_LIVE;
    if (!op_take_hex(&line, &module.start) || modules->count == MODULE_LIMIT)
        return 0;
    struct op_kernel_module *item = OP_ARRAY_PUSH(modules);
    if (!item)
        return -ENOMEM;
    *item = module;
    return 0;
}

int op_modules_read(int root, struct op_module_list *modules)
{
    modules->count = 0;
    int status = op_visit_lines(root, "proc/modules", visit_module, modules);
    for (size_t i = 0; !status && i < modules->count; i++) {
        struct op_kernel_module *module = &modules->items[i];
        char path[sizeof "sys/module/" + sizeof module->name];
        struct stat folder;
        snprintf(path, sizeof path, "sys/module/%s", module->name);
        if (!fstatat(root, path, &folder, 0))
            module->instance = folder.st_ino;
    }
    return status;
}
