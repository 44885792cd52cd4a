/* A sample with its frames found: what every kind of event comes to before it is counted. */
#ifndef DAEMON_SAMPLE_SAMPLE_H
#define DAEMON_SAMPLE_SAMPLE_H

#include "daemon/model/processes.h"
#include "daemon/model/ranges.h"

enum op_frame_kind {
    OP_KIND_NATIVE,      /* machine code of a file, the vdso or the kernel's core text */
    OP_KIND_GENERATED,   /* machine code outside those, which only a range can name */
    OP_KIND_INTERPRETED, /* a function that a runtime interprets */
    OP_KIND_COMPILED,    /* a function that a runtime has compiled, and that its memory names */
    OP_KIND_MARKER,      /* no code at all, but a word such as "[truncated]" */
};

struct op_source_function;

struct op_sample_frame {
    /* That of a caller lies inside its call instruction. A runtime's function has its line here. */
    uint64_t address;
    union {
        /* Borrowed. If it is NULL, the address is machine code, and counting finds mapping and
         * kind. */
        struct op_mapping *mapping;
        struct op_source_function *function; /* borrowed, for a runtime's function */
    };
    enum op_frame_kind kind : 8;
    bool in_kernel;
    uint8_t language; /* of a runtime's function */
    uint32_t marks;   /* of enum op_frame_mark */
};

static inline bool op_frame_is_function(const struct op_sample_frame *frame)
{
    return frame->kind == OP_KIND_INTERPRETED || frame->kind == OP_KIND_COMPILED;
}

static inline enum op_frame_kind op_kind_of_code(const struct op_mapping *mapping)
{
    return op_image_is_anonymous(mapping->image) ? OP_KIND_GENERATED : OP_KIND_NATIVE;
}

/* All that it points to is borrowed. */
struct op_walked_sample {
    uint64_t time;
    struct op_task *task;
    const struct op_space *space;  /* the process's, or a copy from the sample's time */
    struct op_shared_text *cgroup; /* the thread's at the sample's time, or NULL */
    const char *command;           /* the same, or NULL for the one that it has now */
    uint32_t cpu, event;
    uint64_t count;  /* of equal samples that it stands for; at least 1 */
    uint64_t weight; /* of all of them together */
    enum op_sample_state state;
    uint32_t block; /* the number of an allocated one; see daemon/heap/heap.h */
    /* For waits.c, in place of the count and weight: the part of a long wait that is still to be
     * counted, and when in it the thread became runnable. A wait that goes on has only a start. */
    struct {
        uint64_t start, woken, end;
    } wait;
    const struct op_sample_frame *frames; /* leaf first, and at least one */
    size_t frame_count;
    bool truncated;        /* its last frame is the marker that says so */
    enum op_counter cause; /* why, if it is */
};

/* Finds the piece of a range that names an address at the sample's time. For generated code in a
 * sample that has waited, it may be one that was announced since. */
static inline bool op_sample_find_range(const struct op_walked_sample *sample,
                                        const struct op_ranges *ranges, uint64_t address,
                                        bool in_file, struct op_range_entry *piece)
{
    const struct op_process *process = sample->task->process;
    if (op_ranges_find(ranges, process, sample->space, address, in_file, piece))
        return true;
    if (in_file || sample->space == &process->space ||
        !op_range_map_find(&process->space.ranges.map, address, piece))
        return false;
    const struct op_live_range *range = piece->value;
    return range->timed.order.time <= sample->time ||
           !(op_live_range_label(range).flags & OP_RANGE_EXACT);
}

#endif
