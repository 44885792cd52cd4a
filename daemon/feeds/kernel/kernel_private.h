#ifndef DAEMON_FEEDS_KERNEL_KERNEL_PRIVATE_H
#define DAEMON_FEEDS_KERNEL_KERNEL_PRIVATE_H

#include "daemon/feeds/kernel/kernel.h"
#include "daemon/feeds/kernel/module_watch.h"

struct op_kernel {
    int root;
    struct op_kernel_text text;
    struct op_kallsyms *kallsyms; /* NULL if it is hidden */
    struct op_elf *vmlinux;       /* NULL unless it has the names */
    char *vmlinux_path;
    char build_id[129];

    bool has_modules;
    struct op_module_history history; /* as of the reading of kallsyms, until the watch takes it */
    struct op_module_watch *watch;
    struct op_inbox *inbox;
    struct op_range_batch *batch;
};

#endif
