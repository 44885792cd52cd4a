/* The thread that follows the loading and unloading of modules. */
#ifndef DAEMON_FEEDS_KERNEL_MODULE_WATCH_H
#define DAEMON_FEEDS_KERNEL_MODULE_WATCH_H

#include "daemon/feeds/kernel/module_history.h"

struct op_module_watch;

/* Takes over the history, and leaves it empty. Calls of the sink never overlap. Returns 0 or a
 * negative errno. */
int op_module_watch_start(int root, struct op_module_history *history,
                          const struct op_range_sink *sink, struct op_module_watch **result);
/* Takes NULL. */
void op_module_watch_stop(struct op_module_watch *watch);
/* Asks for an early poll, and never waits. For one thread. */
void op_module_watch_hint(struct op_module_watch *watch);
/* Polls now, and returns once all changes have gone to the sink. */
void op_module_watch_catch_up(struct op_module_watch *watch);

#endif
