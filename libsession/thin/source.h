/*
 * A segment that is to be thinned, in memory. A report makes what it can of a damaged segment, and
 * skips what a later release has added. Thinning would lose both for good, so it is all or nothing.
 */
#ifndef LIBSESSION_THIN_SOURCE_H
#define LIBSESSION_THIN_SOURCE_H

#include "libsession/read/definitions.h"
#include "libsession/write/slice.h"

struct op_source_slice {
    uint64_t start, end;
    int64_t wall_offset;
    uint64_t counters[OP_COUNTER_COUNT];
    struct op_cursor event_counters; /* as they are stored */
    OP_ARRAY(struct op_encoder_sample) samples;
    bool carries_heap; /* it has blocks that were allocated in an earlier segment */
};

struct op_stack_use {
    uint32_t process; /* the first that has a sample of it */
    uint32_t samples; /* at most UINT32_MAX */
};

/* Set the first two members and zero the rest. It serves one segment after another. */
struct op_thin_source {
    struct op_profile *texts; /* holds the strings, so that equal ones have one address */
    ZSTD_DCtx *zstd;

    struct op_definitions definitions;
    uint64_t recorder;   /* see op_names_recorder(); 0 if it is not stored */
    uint64_t start, end; /* of its slices, if it has any */
    int64_t wall_offset;
    bool has_heap, carries_heap;
    OP_ARRAY(struct op_stack_use) uses;           /* by stack */
    OP_ARRAY(struct op_frame) slices, operations; /* as stored; the slices by time */

    struct op_source_slice slice; /* the one that was decoded last */
    struct op_buffer file, plain;
};

/*
 * Reads and checks a whole segment, so that every id in it can be followed. Returns 0, -EBADMSG for
 * damage, -ENOTSUP for what a later release has stored, -EFBIG, or another negative errno.
 */
int op_source_load(struct op_thin_source *source, int fd);
/* Fills `source->slice`, which lasts until the next call. Returns 0 or -ENOMEM. */
int op_source_decode_slice(struct op_thin_source *source, size_t index);
void op_source_free(struct op_thin_source *source);

#endif
