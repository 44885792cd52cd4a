/* Tells the user which runtimes are followed, and why the others are not. */
#ifndef DAEMON_RUNTIMES_REPORTING_H
#define DAEMON_RUNTIMES_REPORTING_H

#include "daemon/runtimes/followed.h"
#include "daemon/store/store.h"
#include "libsession/control/runtime_list.h"

/* Set the store and the log, and zero the rest. */
struct op_runtime_notices {
    struct op_store *store;
    struct op_log *log;
    struct op_table given;   /* by the text's hash: the last segment that has it */
    uint32_t checked_bpf_id; /* see op_bpf_find_tracer() */
};

/* Says why the runtime is not followed: once in the log, and once in each segment. */
void op_notice_refusal(struct op_runtime_notices *notices, struct op_followed *followed);
/* The kernel drops a sample, and does not count it, if our BPF program would have to run inside
 * another tracing program. Says so in the same way, if such a program is loaded now. */
void op_notice_other_tracers(struct op_runtime_notices *notices);
void op_list_runtimes(const struct op_followed_list *all, struct op_runtimes_status *status);

#endif
