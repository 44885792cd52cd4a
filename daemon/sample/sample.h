/* A sample with its frames found: what every kind of event comes to before it is counted. */
#ifndef DAEMON_SAMPLE_SAMPLE_H
#define DAEMON_SAMPLE_SAMPLE_H

#include "daemon/model/processes.h"

enum op_frame_kind {
    OP_KIND_NATIVE,      /* machine code of a file, the vdso or the kernel's core text */
    OP_KIND_GENERATED,   /* machine code outside those, which only a range can name */
    OP_KIND_INTERPRETED, /* a function of a runtime, at a made-up address in a made-up mapping */
    OP_KIND_MARKER,      /* no code at all, but a word such as "[truncated]" */
};

struct op_sample_frame {
    uint64_t address; /* that of a caller lies inside its call instruction */
    /* Borrowed. If it is NULL, the address is machine code, and counting finds mapping and kind. */
    struct op_mapping *mapping;
    enum op_frame_kind kind;
    bool in_kernel;
};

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
    uint32_t cpu, event;
    uint64_t count;  /* of equal samples that it stands for; at least 1 */
    uint64_t weight; /* of all of them together */
    enum op_sample_state state;
    const struct op_sample_frame *frames; /* leaf first, and at least one */
    size_t frame_count;
    bool truncated;        /* its last frame is the marker that says so */
    enum op_counter cause; /* why, if it is */
};

#endif
