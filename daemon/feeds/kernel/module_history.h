/*
 * Turns polls of /proc/modules into timed ranges. The kernel gives no times, so a module counts
 * from the last poll that did not show it until the first that no longer does. Not thread-safe.
 */
#ifndef DAEMON_FEEDS_KERNEL_MODULE_HISTORY_H
#define DAEMON_FEEDS_KERNEL_MODULE_HISTORY_H

#include "libkernel/symbols/kallsyms.h"
#include "libkernel/symbols/modules.h"
#include "libutil/range_op.h"

/* One module, from its loading to its unloading. */
struct op_module_load {
    struct op_kernel_module module;
    uint64_t since, until; /* `until` is 0 while it is loaded */
    uint64_t text_end;     /* 0 until its ranges have been added */
};

/* All zeroes is a history before its first poll. */
struct op_module_history {
    OP_ARRAY(struct op_module_load) loads; /* in order of arrival */
    uint64_t last_poll;
};

void op_module_history_free(struct op_module_history *history);
/* Takes in a list that was read at `time`. Returns 0 or -ENOMEM. */
int op_module_history_update(struct op_module_history *history,
                             const struct op_module_list *modules, uint64_t time);
/* Whether a module still waits for its names. */
bool op_module_history_needs_names(const struct op_module_history *history);
/*
 * Emits what has changed. `names` is NULL, or was read when the history had `named` loads; later
 * ones go on waiting for their names.
 */
void op_module_history_emit(struct op_module_history *history, const struct op_kallsyms *names,
                            size_t named, const struct op_range_sink *sink);

#endif
