/* Writes the segment files of one profile folder, such as samples/current/. */
#ifndef LIBSESSION_WRITE_SEGMENT_H
#define LIBSESSION_WRITE_SEGMENT_H

#include <time.h>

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

/* A draft is a segment that readers ignore until it is renamed. A folder has one at most. */
#define OP_DRAFT_NAME "thinning.tmp"
int op_segment_create_draft(int folder, struct op_segment **result, struct op_error *error);
/* Completes it, sets its time of modification and syncs it. It must still be closed. */
int op_segment_finish_draft(struct op_segment *segment, struct timespec written,
                            struct op_error *error);

#endif
