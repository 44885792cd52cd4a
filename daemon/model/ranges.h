/*
 * The ranges that are live. The reader has the last word on names; these serve to notice misses, to
 * resolve moves, to unwind, and to repeat in a new segment what an older one introduced.
 */
#ifndef DAEMON_MODEL_RANGES_H
#define DAEMON_MODEL_RANGES_H

#include "daemon/model/processes.h"

struct op_ranges {
    struct op_live_ranges global, kernel;
    uint64_t next_serial;
    uint64_t announced; /* live ones, but for the kernel's own */
    struct op_quota memory;
    struct op_allowance storage, steps;
    struct op_table repeated; /* pieces of older ranges that `repeated_segment` holds */
    uint32_t repeated_segment;
};

/* Kept small: there may be millions. */
struct op_live_range {
    struct op_shared shared;
    struct op_ranges *owner; /* NULL until it is applied */
    uint64_t origin, size;
    uint64_t time, serial;
    uint32_t bytes, line;
    uint32_t author; /* pays for it */
    uint32_t stored_segment, details_segment;
    uint8_t flags, scope;
    bool has_details;
    bool is_on_record;            /* some segment holds all of it, under its owner */
    _Alignas(void *) char data[]; /* the details with their bytes, if any; name, image, file */
};

/* For any thread. NULL if memory runs out. */
struct op_live_range *op_live_range_create(const struct op_range_op *op);
/* NULL if it has none. Offsets in them count from `origin`. */
const struct op_range_details *op_live_range_details(const struct op_live_range *range);

/* Its strings are "" where the operation's were NULL. */
struct op_range_label op_live_range_label(const struct op_live_range *range);

/* An operation on its way to the collector. */
struct op_range_change {
    uint8_t verb, scope;
    bool on_demand;
    uint32_t pid;
    uint64_t time, start, end;
    struct op_live_range *range; /* a reference, for an add */
};

struct op_range_batch {
    OP_ARRAY(struct op_range_change) changes;
    uint32_t author;
};

void op_ranges_apply(struct op_collector *collector, const struct op_range_batch *batch);
void op_ranges_handle_ksymbol(struct op_collector *collector, const struct op_record *record);
/* Ends a process's ranges where a file has been mapped over them. */
void op_ranges_unmapped(struct op_collector *collector, struct op_process *process, uint64_t start,
                        uint64_t end, uint64_t time);
void op_ranges_free(struct op_ranges *ranges);

/* The piece of a range that covers an address in this process, as the reader will choose it. */
bool op_ranges_find(const struct op_ranges *ranges, const struct op_process *process,
                    const struct op_space *space, uint64_t address, bool in_file,
                    struct op_range_entry *piece);
/* Notes a sample at an address outside files, or in `piece`, and has that in the current segment.
 */
void op_ranges_hit(struct op_collector *collector, struct op_process *process, uint64_t address,
                   const struct op_range_entry *piece);

#endif
