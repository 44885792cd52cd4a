/* Gathers the range operations that name one segment's samples: its own, and late ones. */
#ifndef LIBSESSION_READ_SEGMENT_RANGES_H
#define LIBSESSION_READ_SEGMENT_RANGES_H

#include "libsession/read/definitions.h"
#include "libsession/read/footprint.h"
#include "libsession/read/history.h"
#include "libsession/read/outline.h"

/* Set the first three members and zero the rest. It serves one segment after another. */
struct op_segment_ranges {
    const struct op_outline *outline;
    struct op_profile *profile;
    bool without_machine_code;

    struct op_range_history *history; /* NULL if the segment's boot is unknown */
    struct op_footprint footprint;
    /* Questions to the history read later segments too, so check this after the last one. */
    int failure;
    const struct op_outlined_segment *later; /* the one that was read last, or that failed */
    /* Private. */
    uint64_t boot, start, end;    /* the last two are the segment's monotonic times */
    OP_ARRAY(uint64_t) addresses; /* the sampled ones outside files, sorted */
    OP_ARRAY(struct op_candidate) candidates;
    struct op_table first_adds; /* (scope, address) -> struct op_history_op */
    struct op_table asked;      /* (scope, address) */
    struct op_frame_file file;
};

/* Takes a segment's finished definitions. Returns 0 or -ENOMEM. */
int op_segment_ranges_start(struct op_segment_ranges *ranges,
                            const struct op_outlined_segment *segment,
                            const struct op_definitions *definitions);
/* Takes one of its ranges or repeats frames, with a plain payload. 0, -EBADMSG or -ENOMEM. */
int op_segment_ranges_add(struct op_segment_ranges *ranges, const struct op_frame *frame);
/* Adds what later segments have for it, after which the history answers. Returns `failure`. */
int op_segment_ranges_seal(struct op_segment_ranges *ranges,
                           const struct op_outlined_segment *segment);
/* Completes the footprint, once all samples are named. Returns `failure`. */
int op_segment_ranges_finish(struct op_segment_ranges *ranges);
void op_segment_ranges_free(struct op_segment_ranges *ranges);

#endif
