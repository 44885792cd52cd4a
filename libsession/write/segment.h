/* Writes the segment files of one profile folder, such as samples/current/. */
#ifndef LIBSESSION_WRITE_SEGMENT_H
#define LIBSESSION_WRITE_SEGMENT_H

#include "libutil/buffer.h"
#include "libutil/error.h"

struct op_segment;

/* Gives a new file the owner, the group and the read permissions of its folder. */
void op_segment_share(int folder, int fd);

/* Creates the folder's next segment, and shares it like that. */
int op_segment_create(int folder, struct op_segment **result, struct op_error *error);
/* Compresses and writes frames from an encoder. After a failure, close the segment. */
int op_segment_append(struct op_segment *segment, const struct op_buffer *frames,
                      struct op_error *error);
int op_segment_sync(struct op_segment *segment, struct op_error *error);
uint64_t op_segment_size(const struct op_segment *segment);
/* True if someone has deleted, emptied or shortened the file. */
bool op_segment_is_gone(const struct op_segment *segment);
/* Adds the summary and index that let readers skip the segment. Always frees it; takes NULL. */
int op_segment_close(struct op_segment *segment, struct op_error *error);

/*
 * Deletes the oldest segments until the folder holds at most `max_bytes`, and those last written
 * more than `max_age` nanoseconds ago; 0 means no limit. The newest always stays.
 * Returns how many it deleted.
 */
int op_segments_prune(int folder, uint64_t max_bytes, uint64_t max_age, struct op_error *error);
/* This is for a recorder that has no segment to write to. If `status` says that the disk is full,
 * it prunes the folder to `max_bytes`, even the newest segment. Returns whether any was deleted. */
bool op_segments_make_room(int folder, uint64_t max_bytes, int status);

#endif
