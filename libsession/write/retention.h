/*
 * Deletes files from a profile folder. A segment's derived files, which have its name with another
 * suffix that begins with ".op", count towards its size and go with it.
 */
#ifndef LIBSESSION_WRITE_RETENTION_H
#define LIBSESSION_WRITE_RETENTION_H

#include <stdbool.h>
#include <stdint.h>

#include "libutil/error.h"

/* A segment ends at this fraction of --max-size or --max-age, so that deleting one loses little. */
#define OP_SEGMENTS_IN_RETENTION 8

/*
 * Deletes the oldest segments until the folder holds at most `max_bytes`, and those last written
 * more than `max_age` nanoseconds ago; 0 means no limit. The newest always stays, and those that
 * thinning has replaced go before any other. Returns how many segments it deleted.
 */
int op_segments_prune(int folder, uint64_t max_bytes, uint64_t max_age, struct op_error *error);
/* This is for a recorder that has no segment to write to. If `status` says that the disk is full,
 * it prunes the folder to `max_bytes`, even the newest segment. Returns whether any was deleted. */
bool op_segments_make_room(int folder, uint64_t max_bytes, int status);

/*
 * Deletes the derived files that have lost their segment, and the segments that thinning has
 * replaced. Those stay while a report is reading the folder, for an hour at most. Returns how many
 * stay, or a negative errno.
 */
int op_segments_tidy(int folder, struct op_error *error);

#endif
