/* A range of generated code as the daemon holds it in memory, with its names in one allocation. */
#ifndef DAEMON_MODEL_LIVE_RANGE_H
#define DAEMON_MODEL_LIVE_RANGE_H

#include "libsession/format/range_rule.h"
#include "libutil/quota.h"
#include "libutil/range_op.h"

/* What all the live ranges add up to. */
struct op_range_usage {
    struct op_quota memory;
    uint64_t announced; /* their number, without the kernel's own */
};

/* There may be millions of these, so every byte counts. */
struct op_live_range {
    struct op_timed_value timed;
    struct op_range_usage *usage; /* where it is counted; NULL until it is applied */
    uint64_t origin, size;        /* as it was announced; later ranges may have cut into it */
    uint64_t store_data;          /* the store keeps its own state here */
    uint32_t bytes, line;
    uint32_t author; /* the user whose quota it counts against */
    uint8_t flags, scope;
    bool has_details;
    _Alignas(void *) char data[]; /* the details with their bytes, if any; name, image, file */
};

/* Any thread may call this. Returns a reference, or NULL if memory runs out. */
struct op_live_range *op_live_range_create(const struct op_range_op *op);
/* Returns NULL if the range has none. Offsets in the details count from `origin`. */
const struct op_range_details *op_live_range_details(const struct op_live_range *range);
/* The label's strings are "" where those of the operation were NULL. */
struct op_range_label op_live_range_label(const struct op_live_range *range);

static inline size_t op_details_size(const struct op_range_details *details)
{
    return details->lines.size + details->code.size + details->unwind.size;
}

/* A struct op_range_op whose label and details have been packed. */
struct op_range_change {
    uint8_t verb, scope;
    bool on_demand;
    uint32_t pid;
    uint64_t time, start, end;
    struct op_live_range *range; /* for an add */
};

#endif
