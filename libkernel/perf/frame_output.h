/*
 * Carries what the BPF program records (an interpreter's frames, and the rest of a deep stack) to
 * the sample that it belongs to. The program writes through an event of its own into the sampling
 * event's ring, so its record lies directly before that sample, and keeps its order among the
 * records of forks and execs.
 */
#ifndef LIBKERNEL_PERF_FRAME_OUTPUT_H
#define LIBKERNEL_PERF_FRAME_OUTPUT_H

#include <linux/perf_event.h>

#include "libkernel/bpf/frames.h"
#include "libkernel/perf/record.h"
#include "libutil/array.h"
#include "libutil/buffer.h"

/* Descriptors from op_bpf_attach(). */
struct op_bpf_links {
    int *items;
    size_t count, capacity;
};

void op_bpf_links_close(struct op_bpf_links *links);

/* All zeroes is an output that is not open. */
struct op_frame_output {
    bool is_open;
    /* A hit can have frames and no sample, or be preempted between the two. */
    bool checks_thread;
    int fd;
    uint32_t data_offset;      /* in its records */
    struct op_buffer frames;   /* of the ring's previous record */
    uint32_t tid;              /* of that record */
    struct op_bpf_links links; /* to the probes that write into this ring */
    /* The parts of a stack since the last sample, each at its offset from the stack pointer. The
     * bytes below `stack_start` are left for the sample's own copy. */
    struct op_buffer stack;
    uint32_t stack_start;
};

/* `sampling` is the event whose ring `ring_fd` holds. An output that is open is replaced. */
int op_frame_output_open(struct op_frame_output *output, const struct op_bpf_program *program,
                         const struct perf_event_attr *sampling, uint32_t cpu, int ring_fd);
void op_frame_output_close(struct op_frame_output *output);

/* Returns true, and keeps its content, if the ring's next record is the BPF program's. */
bool op_frame_output_take(struct op_frame_output *output, const struct perf_event_header *header);
/* Call it with every other record. A sample gets what was kept, until the next take. */
void op_frame_output_give(struct op_frame_output *output, struct op_record *record);

#endif
