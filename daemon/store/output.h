/*
 * The collector's side of the current segment: gives its things their ids there, ends a slice every
 * second, hands frames to the writer and new addresses to the loader, and begins new segments.
 */
#ifndef DAEMON_STORE_OUTPUT_H
#define DAEMON_STORE_OUTPUT_H

#include "daemon/model/processes.h"
#include "daemon/store/writer.h"

struct op_output {
    const struct op_collector_options *options;
    struct op_writer *writer;
    struct op_loader *loader;
    struct op_collector_counters *counters;

    struct op_encoder *encoder; /* NULL for a while if memory has run out */
    uint32_t segment, slice;    /* each rises with every new one */
    int64_t wall_offset;
    uint64_t segment_start, slice_start, slice_end;
    uint64_t slice_samples;             /* counted in this slice */
    uint64_t amounts[OP_COUNTER_COUNT]; /* of this slice */
    uint32_t locations;                 /* distinct addresses in this segment */
    bool ends_early;                    /* to keep the tables small */
    bool spoiled;                       /* the encoder has failed */

    struct op_names_order order;
    OP_ARRAY(struct op_image *) ordered; /* references, in step with the order */
};

/* Set the first four members, then start it. Returns 0 or -ENOMEM. */
int op_output_start(struct op_output *output, uint64_t now);
void op_output_free(struct op_output *output);

enum op_slice_ending {
    OP_END_SLICE,
    OP_END_SEGMENT,
    OP_END_RECORDING, /* may wait for the other threads */
};

/* `written` is completed once the slice and its names are on disk. */
void op_output_end_slice(struct op_output *output, uint64_t now, enum op_slice_ending ending,
                         struct op_completion written);
/* True if the slice should end before its time. */
bool op_output_is_full(const struct op_output *output);
void op_output_add_counter(struct op_output *output, enum op_counter counter, uint64_t amount);

/* These return ids in the current segment, or 0 if memory has run out. */
uint32_t op_output_process(struct op_output *output, struct op_process *process);
uint32_t op_output_task(struct op_output *output, struct op_task *task);
uint32_t op_output_frame(struct op_output *output, uint32_t caller, struct op_mapping *mapping,
                         uint64_t address);
void op_output_expect(struct op_output *output, const struct op_mapping *mapping, uint64_t address);

void op_output_process_end(struct op_output *output, const struct op_process *process);
/* Stores which files the process maps, hit or not. */
void op_output_memory_map(struct op_output *output, struct op_process *process);

#endif
