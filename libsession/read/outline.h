/*
 * The first pass over a folder. It learns each segment's times, decides which segments to decode,
 * and gathers the range operations that may name their samples. Those include the operations of
 * later segments, because a name can arrive late. Of a closed segment it reads only the index, the
 * summary and the ranges.
 */
#ifndef LIBSESSION_READ_OUTLINE_H
#define LIBSESSION_READ_OUTLINE_H

#include "libsession/read/history.h"
#include "libsession/read/profile.h"

struct op_outlined_segment {
    struct op_segment_name name;
    uint64_t size; /* how much to read, so that no sample is newer than the gathered ranges */
    struct op_time_span span;
    bool wanted;
    int failure;      /* a negative errno if it cannot be read at all */
    uint32_t version; /* 0 if unknown */
};

/* Set the first three members and zero the rest. */
struct op_outline {
    struct op_profile *profile;
    const struct op_profile_visitor *visitor;
    const char *path;

    int folder;
    OP_ARRAY(struct op_outlined_segment) segments;
    ZSTD_DCtx *zstd;
    struct op_buffer plain; /* scratch space for a decompressed frame */
    /* Private. */
    struct op_buffer file;
    struct op_table histories; /* (the profile's copy of a boot id, 0) -> struct op_range_history */
    struct op_table wanted_pids; /* the processes of the wanted segments so far */
    bool has_wanted, wants_every_pid;
};

/* Free the outline whatever the result. */
int op_outline_folder(struct op_outline *outline, struct op_error *error);
void op_outline_free(struct op_outline *outline);
/* `boot_id` is the profile's copy. Returns NULL if that boot has no ranges. */
struct op_range_history *op_outline_history(const struct op_outline *outline, const char *boot_id);

/* These tell the visitor. The first takes "is damaged" or the like, the second uses `failure`. */
void op_outline_warn_of_damage(const struct op_outline *outline,
                               const struct op_outlined_segment *segment, const char *what,
                               uint64_t offset);
void op_outline_warn_of_failure(const struct op_outline *outline,
                                const struct op_outlined_segment *segment);

#endif
