/*
 * A segment's footprint is what a range operation must touch to rename one of its samples. It
 * chooses the operations that are loaded for the segment. A summary stores it, so that it can tell
 * without the segment that an operation which came later has made it stale.
 */
#ifndef LIBSESSION_READ_FOOTPRINT_H
#define LIBSESSION_READ_FOOTPRINT_H

#include "libsession/read/reach.h"

/* All zeroes is empty. It may claim too much, but never too little. */
struct op_footprint {
    uint64_t horizon;           /* an operation after this time can only name what has no name */
    OP_ARRAY(uint64_t) scopes;  /* sorted; its processes, their ancestors, and the two for all */
    struct op_spans anonymous;  /* the sampled addresses outside files */
    struct op_spans files;      /* those in files, roughly */
    struct op_spans missed;     /* anonymous ones that had no name, and found none later */
    struct op_table known;      /* (op_range_hash(), 0) of operations that are taken into account */
    OP_ARRAY(uint64_t) sources; /* op_segment_hash() of the later segments that those came from */
};

/* A recorder may store one operation in many segments. Each copy has the same hash. */
uint64_t op_range_hash(const struct op_stored_range *range);
uint64_t op_segment_hash(const struct op_segment_name *name);

bool op_footprint_has_scope(const struct op_footprint *footprint, uint64_t scope);
/* Returns whether an operation has one of the scopes, and covers one of the addresses. */
bool op_footprint_touches(const struct op_footprint *footprint,
                          const struct op_stored_range *range);
/* Returns whether an operation of a later segment may change a name, and is not known yet. */
bool op_footprint_is_changed_by(const struct op_footprint *footprint,
                                const struct op_stored_range *range);
/* Returns false if that is true of no operation in a segment's reach. */
bool op_footprint_is_within(const struct op_footprint *footprint, struct op_bytes reach);

/* Appends all but the sources. `missed` must be sorted. */
void op_footprint_put(struct op_buffer *out, const struct op_footprint *footprint);
/* Fills an empty footprint. Returns 0, -EBADMSG or -ENOMEM. */
int op_footprint_load(struct op_footprint *footprint, struct op_cursor in);
void op_footprint_free(struct op_footprint *footprint);

#endif
