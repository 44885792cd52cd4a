/*
 * A range of generated code as the daemon holds it in memory. There may be millions of these, so
 * the usual one takes 32 bytes and its name, and whatever else a range has is optional.
 */
#ifndef DAEMON_MODEL_LIVE_RANGE_H
#define DAEMON_MODEL_LIVE_RANGE_H

#include "libsession/format/range_rule.h"
#include "libutil/quota.h"
#include "libutil/range_op.h"

/* Where live ranges are kept, and what they add up to. It must outlast them. */
struct op_range_usage {
    struct op_pool pool;
    struct op_quota memory;
    uint64_t announced; /* their number, without the kernel's own */
};

/* A copy of one range's details. Their offsets count from the range's origin. */
struct op_kept_details {
    struct op_shared shared;
    struct op_range_details details;
    uint32_t store_data; /* the store keeps its own state here */
    _Alignas(void *) char bytes[];
};

struct op_live_range {
    struct op_timed_value timed;
    uint32_t store_data;              /* the store keeps its own state here */
    uint16_t origin_low, last_offset; /* see op_live_range_extent() */
    char data[];                      /* the optional parts and the texts */
};

/* A range's addresses as they were announced. Later ranges may have cut into them. */
struct op_range_extent {
    uint64_t origin, size;
};

/* What a live range is made from. */
struct op_range_draft {
    enum op_range_scope scope;
    uint32_t author; /* the user whose quota it counts against */
    struct op_range_extent extent;
    struct op_range_label label;
    struct op_kept_details *details; /* or NULL; the range takes a reference */
};

void op_range_usage_init(struct op_range_usage *usage, uint64_t memory_limit);

/*
 * Any thread may call this. `*result` gets a reference, or NULL if the details are empty or too
 * large to keep. Returns 0 or -ENOMEM.
 */
int op_details_keep(const struct op_range_details *details, struct op_kept_details **result);

static inline size_t op_details_size(const struct op_range_details *details)
{
    return details->lines.size + details->code.size + details->unwind.size;
}

/* Returns the memory that the range would take, with its details. */
size_t op_range_draft_bytes(const struct op_range_draft *draft);
/*
 * Returns a reference to a range whose order is still zero, or NULL if memory or its author's quota
 * runs out. The range counts in `usage` until it is destroyed.
 */
struct op_live_range *op_live_range_create(struct op_range_usage *usage,
                                           const struct op_range_draft *draft);

enum op_range_scope op_live_range_scope(const struct op_live_range *range);
uint32_t op_live_range_author(const struct op_live_range *range);
/* `inside` is any address of the range, or of a piece of it. */
struct op_range_extent op_live_range_extent(const struct op_live_range *range, uint64_t inside);
/* Returns NULL if the range has none. */
struct op_kept_details *op_live_range_details(const struct op_live_range *range);
/* The label's strings are "" where those of the draft were NULL. */
struct op_range_label op_live_range_label(const struct op_live_range *range);

#endif
