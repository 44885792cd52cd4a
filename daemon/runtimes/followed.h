/*
 * One runtime in one process, from the moment at which its file is found mapped. It belongs to the
 * collector's thread.
 */
#ifndef DAEMON_RUNTIMES_FOLLOWED_H
#define DAEMON_RUNTIMES_FOLLOWED_H

#include "daemon/model/processes.h"
#include "daemon/runtimes/descriptions.h"
#include "daemon/runtimes/recogniser.h"
#include "libruntime/inspectors.h"

enum op_follow_state {
    OP_ATTACHING,
    OP_FOLLOWED,
    OP_REFUSED,
};

struct op_followed {
    struct op_shared shared;
    TAILQ_ENTRY(op_followed) link;
    struct op_process *process; /* a reference; its `runtime` leads here */
    /* A process may map several runtimes. At most one is followed, and that one comes first. */
    struct op_followed *next;
    struct op_runtime_image *image; /* a reference */
    enum op_language language;
    uint64_t bias, code_address;
    uint64_t generation; /* see struct op_walk_target */

    enum op_follow_state state;
    struct op_shared_text *reason; /* why it is not followed; may be NULL while it is attaching */
    bool is_by_choice;             /* the flags say so, so that no notice is due */
    uint32_t noticed_segment;      /* the last one that has its notice */
    struct op_attachment attachment;
    bool is_walked; /* by the BPF program */

    struct op_descriptions descriptions;
    uint64_t replies; /* rises whenever its waiting samples may get further */
    bool has_job;     /* a request about it is on its way */
    bool is_listed;   /* for having questions to send, or an attach to try */
    bool is_dropped;  /* it is kept only for that request or that list */
    uint32_t sampled_tid;
    uint64_t found_at, last_try;
    uint64_t next_try; /* while it is listed for an attach */
};

/* Returns the runtime whose frames the process's samples get, or NULL. */
static inline struct op_followed *op_followed_in(const struct op_process *process)
{
    struct op_followed *first = process->runtime;
    return first && first->state == OP_FOLLOWED ? first : NULL;
}

static inline const struct op_inspector *op_inspector_of(const struct op_followed *followed)
{
    return op_languages[followed->language].inspector;
}

TAILQ_HEAD(op_followed_list, op_followed);

#endif
