/* The kernel's tracepoints, whose names and numbers only tracefs gives. */
#ifndef LIBKERNEL_PERF_TRACEPOINTS_H
#define LIBKERNEL_PERF_TRACEPOINTS_H

#include <stdbool.h>
#include <stdint.h>

#include "libutil/array.h"
#include "libutil/error.h"
#include "libutil/intern.h"

struct op_tracepoints {
    int tracefs;
    OP_ARRAY(const char *) names; /* each is "SUBSYSTEM:NAME"; they are sorted */
    struct op_intern strings;
};

/*
 * Lists the tracepoints. Where tracefs is not mounted, root gets a mount that no other process
 * sees and that ends with the list. The error says how this user can get access. Free the list even
 * on failure.
 */
int op_tracepoints_open(int root, struct op_tracepoints *tracepoints, struct op_error *error);
void op_tracepoints_free(struct op_tracepoints *tracepoints);
/* Reads the number that is the config of a listed tracepoint's perf_event_attr. */
int op_tracepoint_id(const struct op_tracepoints *tracepoints, const char *name, uint64_t *id,
                     struct op_error *error);

/* How a tracepoint's samples differ from those of most. */
enum op_tracepoint_trait {
    /* Its samples have the registers of user code, so they need no right to sample the kernel. */
    OP_TRACEPOINT_IN_USER_CODE = 1,
    /* Every system call passes it at the same place, so only its user frames tell anything. */
    OP_TRACEPOINT_ANY_SYSTEM_CALL = 2,
    /* A hit also goes to the per-task events of the task that it is about, which would get another
     * process's stack, or the same hit twice. */
    OP_TRACEPOINT_REACHES_OTHER_TASK = 4,
    /* A hit adds some nanoseconds to the event's count, and not 1. */
    OP_TRACEPOINT_COUNTS_TIME = 8,
};

unsigned op_tracepoint_traits(const char *name);
const char *op_tracepoint_description(const char *name);

#endif
