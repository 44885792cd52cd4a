/*
 * The first pass over a folder. It learns each segment's times and reach, and decides which
 * segments are wanted. The folder's index knows that of most closed segments, which then cost one
 * stat() each. Once it is made, an outline does not change, so threads may share it.
 */
#ifndef LIBSESSION_READ_OUTLINE_H
#define LIBSESSION_READ_OUTLINE_H

#include "libsession/read/profile.h"
#include "libsession/read/reach.h"
#include "libutil/intern.h"

struct op_outlined_segment {
    struct op_segment_name name;
    uint64_t size; /* how much to read, so that no sample is newer than the reach of any segment */
    uint64_t identity; /* changes with the file's content; 0 while it is being written */
    struct op_time_span span;
    struct op_bytes reach; /* its data is NULL if it cannot concern a wanted segment */
    bool wanted;
    bool is_indexable; /* it is closed and, as far as the outline saw, intact */
    int failure;       /* a negative errno if it cannot be read at all */
    uint32_t version;  /* 0 if unknown */
};

/* Set the first three members and zero the rest. */
struct op_outline {
    const struct op_profile_visitor *visitor;
    const char *path; /* for messages */
    int folder;       /* borrowed */

    OP_ARRAY(struct op_outlined_segment) segments;
    bool uses_derived, writes_derived; /* the visitor's wish, if it pays and is allowed */
    /* Private. */
    struct op_frame_file index;
    struct op_intern reaches; /* those that are not in the index */
};

/* Free the outline whatever the result. */
int op_outline_folder(struct op_outline *outline, struct op_error *error);
void op_outline_free(struct op_outline *outline);

/*
 * Calls op_reach_visit() for a segment. One that retention has deleted has no operations, but one
 * that thinning has replaced yields -ESTALE.
 */
int op_outline_visit_ranges(const struct op_outline *outline,
                            const struct op_outlined_segment *segment, struct op_frame_file *file,
                            uint64_t from,
                            int (*visit)(void *context, const struct op_stored_range *range),
                            void *context);

/* Describes a failure to read a segment, and returns it. */
int op_outline_fail(const struct op_outline *outline, const struct op_outlined_segment *segment,
                    int failure, struct op_error *error);
/* These tell a visitor. The first takes "is damaged" or the like. */
void op_outline_warn_of_damage(const struct op_outline *outline,
                               const struct op_profile_visitor *visitor,
                               const struct op_outlined_segment *segment, const char *what,
                               uint64_t offset);
void op_outline_warn_of_failure(const struct op_outline *outline,
                                const struct op_profile_visitor *visitor,
                                const struct op_outlined_segment *segment, int failure);

#endif
