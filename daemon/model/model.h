/*
 * The model of the machine: which processes run, and what code lies at each of their addresses. It
 * follows the kernel's records and the feeds' batches, and reports its changes to listeners. It
 * knows nothing of how they are stored. All of it belongs to the collector's thread.
 */
#ifndef DAEMON_MODEL_MODEL_H
#define DAEMON_MODEL_MODEL_H

#include "daemon/model/batch.h"
#include "daemon/model/ranges.h"
#include "daemon/model/scan.h"

/* All that these point to is borrowed. */
struct op_model_options {
    int root; /* a descriptor of "/", or -1 to leave /proc alone */
    struct op_images_options images;
    struct op_record_source *source;
    const uint32_t *pids; /* the processes of --pid; none for all */
    size_t pid_count;
    const struct op_cgroup_path *cgroup; /* of --cgroup, or NULL */
    const struct op_observers *observers;
    struct op_process_listener process_listener;
    struct op_range_listener range_listener;
    struct op_log *log;
};

struct op_model {
    struct op_record_source *source;
    struct op_images images;
    struct op_processes processes;
    struct op_ranges ranges;
    struct op_scan scan;
    struct op_mapping *placeholders[64]; /* a cache, for pages that no known mapping holds */
};

/* The model must be zeroed. Returns 0 or a negative errno; call op_model_stop() in either case. */
int op_model_start(struct op_model *model, const struct op_model_options *options);
/* Call it before the loader stops. It may be called again. */
void op_model_stop(struct op_model *model);

/* Follows a mmap, comm, fork, exit or ksymbol record. */
void op_model_handle(struct op_model *model, const struct op_record *record);
void op_model_apply(struct op_model *model, const struct op_range_batch *batch);

/* Returns a sample's thread, which is made up if it is unknown, or NULL if memory runs out. */
struct op_task *op_model_task(struct op_model *model, const struct op_record *sample);
/* Returns the path of the cgroup that a sample has as `id`, or NULL. The result is borrowed. */
struct op_shared_text *op_model_cgroup(struct op_model *model, struct op_task *task, uint64_t id);

/* These return a borrowed mapping, which lasts until the model is next called. */
struct op_mapping *op_model_kernel_mapping(const struct op_model *model, uint64_t address);
/*
 * For an address that no mapping holds, as happens after an mremap, which has no record, or after a
 * loss. If /proc does not help, the result is a placeholder for the page. NULL means no memory.
 */
struct op_mapping *op_model_missing_mapping(struct op_model *model, struct op_process *process,
                                            uint64_t address);

#endif
