/*
 * A segment's reach says, in a few hundred bytes, which samples its ranges frames could rename, and
 * where those frames are. With it a reader passes over nearly all later segments unopened.
 */
#ifndef LIBSESSION_READ_REACH_H
#define LIBSESSION_READ_REACH_H

#include "libsession/read/frame_file.h"
#include "libsession/read/spans.h"
#include "libsession/read/stored_range.h"
#include "libutil/table.h"

/* Some operations of one scope. It may claim too much, but never too little. */
struct op_reach_entry {
    uint64_t scope;
    uint64_t earliest;      /* of their times */
    bool names_earlier;     /* true of at least one */
    struct op_cursor spans; /* their addresses, for op_spans_next() */
};

/* All zeroes is empty. */
struct op_reach_builder {
    struct op_buffer offsets;
    uint64_t last_offset;
    OP_ARRAY(struct op_scope_reach) scopes;
    struct op_table places; /* (scope, 0) -> index plus one */
};

/* Adds the ranges frame at `offset`, with a plain payload. Returns 0, -EBADMSG or -ENOMEM. */
int op_reach_add(struct op_reach_builder *builder, const struct op_frame *frame, uint64_t offset);
/* Appends the reach, and frees the builder. */
void op_reach_finish(struct op_reach_builder *builder, struct op_buffer *reach);

/* Returns whether any of a reach's frames begins at `from` or later. */
bool op_reach_has_frames(struct op_bytes reach, uint64_t from);
/* Returns a cursor over a reach's entries, for op_reach_next(). */
struct op_cursor op_reach_entries(struct op_bytes reach);
bool op_reach_next(struct op_cursor *entries, struct op_reach_entry *entry);
bool op_reach_overlaps(const struct op_reach_entry *entry, const struct op_spans *addresses);

/*
 * Calls `visit` for each operation in the frames of a reach that begin at `from` or later. Damaged
 * frames are passed over. Returns 0, a negative errno, or the first non-zero result of `visit`.
 */
int op_reach_visit(struct op_bytes reach, struct op_frame_file *file, uint64_t from,
                   int (*visit)(void *context, const struct op_stored_range *range), void *context);

#endif
