/*
 * Gives the model's processes, threads, images and mappings their ids in the current segment. Each
 * is defined there when a sample first needs it. The id is kept in a struct that hangs from the
 * object's `store_data`, so an object that is never sampled costs the store nothing.
 */
#ifndef DAEMON_STORE_IDS_H
#define DAEMON_STORE_IDS_H

#include "daemon/model/processes.h"
#include "daemon/store/store.h"

/* An id is void once the store has moved on to another segment. */
struct op_segment_id {
    uint32_t segment, id;
};

struct op_stored_process {
    struct op_shared shared;
    struct op_segment_id defined;
    uint64_t files_listed; /* the process's `files_mapped` when its memory map was stored */

    /* These belong to store/ranges.c. */
    struct op_table sampled; /* the blocks outside files in which it was sampled */
    struct op_removals {
        struct op_range_order missing; /* the newest that this segment lacks; or all zeroes */
        struct op_range_order newest;  /* of a forked process */
        uint32_t newest_segment;
    } removals;
    uint64_t late_ranges;                  /* stored for earlier samples, past the allowance */
    bool has_lost_details, has_lost_names; /* the log has said so */
};

/* Creates it at the first call. Returns NULL if memory runs out. */
struct op_stored_process *op_stored_process(struct op_process *process);
struct op_process_listener op_store_process_listener(struct op_store *store);

/* These return an id, or 0 if memory has run out. `cgroup` may be NULL. */
uint32_t op_store_thread(struct op_store *store, struct op_task *task,
                         const char command[OP_COMMAND_SIZE], struct op_shared_text *cgroup);
uint32_t op_store_mapping(struct op_store *store, struct op_mapping *mapping);
/* Puts a frame on top of the stack `caller`. If its address is new, it has it named in `mapping`,
 * which is NULL for a runtime's function. */
uint32_t op_store_frame(struct op_store *store, uint32_t caller, const struct op_path_frame *frame,
                        const struct op_mapping *mapping);

/* Stores which files the process maps, sampled or not, unless the segment already has them. */
void op_store_memory_map(struct op_store *store, struct op_process *process);

#endif
