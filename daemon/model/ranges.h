/*
 * The ranges of generated code that are in force now. The reader has the last word on names. The
 * daemon needs these to notice misses, to carry out moves, to unwind, and to repeat in a new
 * segment what an older one introduced.
 */
#ifndef DAEMON_MODEL_RANGES_H
#define DAEMON_MODEL_RANGES_H

#include "daemon/model/batch.h"
#include "daemon/model/processes.h"

/* An add or a remove that the model has accepted. A move is reported as one of each. */
struct op_range_news {
    struct op_process *process; /* NULL outside OP_SCOPE_PROCESS */
    enum op_range_scope scope;
    uint32_t author;
    struct op_range_order order;
    uint64_t start, end;
    struct op_live_range *range; /* NULL for a remove */
    bool on_demand;
};

struct op_range_listener {
    void *context;
    void (*changed)(void *context, const struct op_range_news *news);
};

/* A process's own ranges are in its struct op_space. */
struct op_ranges {
    struct op_range_listener listener;
    struct op_log *log;
    struct op_timed_map global, kernel;
    uint64_t next_serial;
    uint64_t refused; /* operations so far */
    struct op_range_usage usage;
    struct op_allowance steps, copied_bytes;
};

void op_ranges_init(struct op_ranges *ranges, struct op_range_listener listener,
                    struct op_log *log);
/* Call it after the processes are freed. */
void op_ranges_free(struct op_ranges *ranges);

/* Applies one of the batch's changes. `process` is the one that has the change's pid, or NULL
 * outside OP_SCOPE_PROCESS. */
void op_ranges_apply(struct op_ranges *ranges, struct op_process *process,
                     const struct op_range_batch *batch, const struct op_range_change *change,
                     uint64_t now);
/* Does the same for a remove that is in no batch. */
void op_ranges_remove(struct op_ranges *ranges, struct op_process *process,
                      const struct op_range_change *removal, uint32_t author, uint64_t now);
/* Counts a change as refused, and logs the reason. */
void op_ranges_refuse(struct op_ranges *ranges, const struct op_range_change *change,
                      const char *reason);

/* Finds the piece of a range that names an address. `space` is the process's, or an older copy. */
static inline bool op_ranges_find(const struct op_ranges *ranges, const struct op_process *process,
                                  const struct op_space *space, uint64_t address, bool in_file,
                                  struct op_range_entry *piece)
{
    /* This runs for each frame, and most frames lie in a file of a process that has no ranges. */
    if (in_file && !space->ranges.map.count && !ranges->global.map.count)
        return false;
    struct op_range_site site = {address, in_file, process->key.birth, 0};
    return op_timed_maps_find(&site, &space->ranges, &ranges->global, &ranges->kernel, piece);
}

#endif
