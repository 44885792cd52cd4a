/*
 * Turns looks at /proc/modules into timed ranges. The kernel gives no times, so a module counts
 * from the last look that did not show it until the first that no longer does. Not thread-safe.
 */
#ifndef DAEMON_FEEDS_KERNEL_MODULE_HISTORY_H
#define DAEMON_FEEDS_KERNEL_MODULE_HISTORY_H

#include "libkernel/symbols/kallsyms.h"
#include "libkernel/symbols/modules.h"
#include "libutil/range_op.h"

struct op_module_stay {
    struct op_kernel_module module;
    uint64_t since, until; /* `until` is 0 while it is loaded */
    uint64_t text_end;     /* 0 until its ranges have been added */
};

/* All zeroes is a history before its first look. */
struct op_module_history {
    OP_ARRAY(struct op_module_stay) stays; /* in order of arrival */
    uint64_t last_look;
};

typedef void op_range_sink(void *context, const struct op_range_op *op);

void op_module_history_free(struct op_module_history *history);
/* Takes in a list that was read at `time`. Returns 0 or -ENOMEM. */
int op_module_history_look(struct op_module_history *history, const struct op_module_list *modules,
                           uint64_t time);
/* Whether a module still waits for its names. */
bool op_module_history_needs_names(const struct op_module_history *history);
/*
 * Emits what has changed. `names` is NULL, or was read when the history had `named` stays; later
 * arrivals go on waiting.
 */
void op_module_history_emit(struct op_module_history *history, const struct op_kallsyms *names,
                            size_t named, op_range_sink *sink, void *context);

#endif
