/* The loaded modules, from /proc/modules. */
#ifndef LIBKERNEL_SYMBOLS_MODULES_H
#define LIBKERNEL_SYMBOLS_MODULES_H

#include <stdint.h>

#include "libutil/array.h"

enum op_module_state {
    OP_MODULE_LIVE,
    OP_MODULE_LOADING,
    OP_MODULE_UNLOADING
};

struct op_kernel_module {
    char name[64];
    uint64_t start; /* of its text; 0 if the kernel hides it */
    uint64_t size;  /* of text and data, which need not be neighbours: only a bound for the text */
    uint64_t instance; /* differs for each load of one name; 0 if sysfs does not tell */
    enum op_module_state state;
};

struct op_module_list {
    struct op_kernel_module *items;
    size_t count, capacity;
};

/*
 * Replaces the list; free it with OP_ARRAY_FREE. `root` is a descriptor of "/", or of a stand-in.
 * Returns 0 or a negative errno: -ENOENT, with an empty list, for a kernel without modules.
 */
int op_modules_read(int root, struct op_module_list *modules);

#endif
