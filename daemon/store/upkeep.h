/*
 * The thread that works on closed segments: it thins them, deletes what that has replaced, and
 * keeps their index and summaries up to date. It runs at a low priority, and nothing that records
 * ever waits for it.
 */
#ifndef DAEMON_STORE_UPKEEP_H
#define DAEMON_STORE_UPKEEP_H

#include "daemon/store/folder.h"

struct op_upkeep;

/* Borrows the options. Returns 0 or a negative errno. */
int op_upkeep_start(const struct op_writer_options *options, struct op_upkeep **result);
/* Tells it that a segment was closed. It never blocks. */
void op_upkeep_wake(struct op_upkeep *upkeep);
/* Gives the work that is due a moment to finish, and abandons the rest. Takes NULL. */
void op_upkeep_stop(struct op_upkeep *upkeep);

#endif
