/* With any of its perf flags, V8 also opens a log in the working directory. */
#ifndef DAEMON_FEEDS_JIT_V8_LOG_H
#define DAEMON_FEEDS_JIT_V8_LOG_H

#include "libproc/proc.h"

/* Removes that process's logs from `folder`, unless they hold something that a user asked for. */
void op_jit_remove_v8_logs(const struct op_proc_owner *owner, int folder);

#endif
