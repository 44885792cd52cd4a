/* Finds the frames of one sample: the kernel's from its chain, the user's by chain or by walk. */
#ifndef DAEMON_SAMPLE_FRAMES_H
#define DAEMON_SAMPLE_FRAMES_H

#include "daemon/model/ranges.h"
#include "daemon/sample/source_frames.h"
#include "daemon/sample/tables.h"

/* All that it points to is borrowed. */
struct op_frame_finder {
    const struct op_ranges *ranges;
    struct op_unwind_tables *tables;
    struct op_mapping *truncated;
    struct op_runtimes *runtimes;       /* NULL if none is followed */
    struct op_source_function *unknown; /* for a function whose name could not be read */
    bool live;
    bool leaf_only; /* no call stacks are recorded, but a runtime may name the leaf */
    uint64_t now;
    uint32_t chain_limit; /* the kernel's perf_event_max_stack */
    uint32_t depth_limit;
    /* Each of these has room for `depth_limit` and a marker. */
    struct op_sample_frame *frames, *merged;
    uint64_t *stack_pointers;
};

struct op_found_frames {
    struct op_walked_sample sample; /* its frames last until the finder's next use */
    /* These say why a later try might get further. */
    const struct op_image *awaited; /* its table is on the way */
    bool met_unnamed_code;          /* generated code that its runtime may yet describe */
    bool awaits_answers; /* about a runtime's code; the sample must not be counted as it is */
};

/* `leaf` is the sample with its first frame alone. */
void op_find_frames(const struct op_frame_finder *finder, const struct op_walked_sample *leaf,
                    const struct op_sample *sample, bool may_await_answers,
                    struct op_found_frames *found);

#endif
