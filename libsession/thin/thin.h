/*
 * Thinning: old segments are joined into one whose slices last a minute. Reports on whole minutes
 * stay the same. doc/history.md says what is kept, and doc/session-format.md how it is stored.
 *
 * The new segment is written under a name that readers ignore, and one rename publishes it under a
 * name that hides those it replaces. So a reader, or a recorder that was killed, always finds each
 * sample once. op_segments_tidy() deletes the hidden files later.
 */
#ifndef LIBSESSION_THIN_THIN_H
#define LIBSESSION_THIN_THIN_H

#include <stdatomic.h>

#include "libutil/error.h"
#include "libutil/log.h"
#include "libutil/table.h"

/* Set the first five members and zero the rest. Only one may work on a folder at a time. */
struct op_thinner {
    uint64_t after;             /* the age in nanoseconds from which samples are thinned */
    uint64_t max_size, max_age; /* of retention, which deletes whole segments; 0 for no limit */
    const atomic_bool *stop;    /* another thread sets it to end the work early */
    struct op_log *log;         /* hears once of each segment that can never be thinned */

    struct op_table refused; /* (a segment's number, its inode) */
};

/*
 * Makes the next thinned segment, if one is due at the wall time `now`. Returns 1 if it has, 0 if
 * there is nothing to do, or a negative errno.
 */
int op_thin_next(struct op_thinner *thinner, int folder, uint64_t now, struct op_error *error);
void op_thinner_free(struct op_thinner *thinner);

#endif
