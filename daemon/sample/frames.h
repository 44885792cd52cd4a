/* Finds the frames of one sample: the kernel's from its chain, the user's by chain or by walk. */
#ifndef DAEMON_SAMPLE_FRAMES_H
#define DAEMON_SAMPLE_FRAMES_H

#include "daemon/model/ranges.h"
#include "daemon/sample/sample.h"
#include "daemon/sample/tables.h"

/* All that it points to is borrowed. */
struct op_frame_finder {
    const struct op_ranges *ranges;
    struct op_unwind_tables *tables;
    struct op_mapping *truncated;
    bool live;
    uint64_t now;
    uint32_t chain_limit; /* the kernel's perf_event_max_stack */
    uint32_t depth_limit;
    struct op_sample_frame *frames; /* room for `depth_limit` and a marker */
};

struct op_found_frames {
    struct op_walked_sample sample; /* its frames last until the finder's next use */
    /* These say why a later try might get further. */
    const struct op_image *awaited; /* its table is on the way */
    bool met_unnamed_code;          /* generated code that its runtime may yet describe */
};

/* `leaf` is the sample with its first frame alone. */
struct op_found_frames op_find_frames(const struct op_frame_finder *finder,
                                      const struct op_walked_sample *leaf,
                                      const struct op_sample *sample);

#endif
