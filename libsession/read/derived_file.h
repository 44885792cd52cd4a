/*
 * Indexes and summaries are derived files: they lie beside the segments, and no answer depends on
 * having them. Each is a row of frames, as in a segment, so damage shows in a checksum. It is
 * written under another name and then renamed, so a reader never meets half of one.
 */
#ifndef LIBSESSION_READ_DERIVED_FILE_H
#define LIBSESSION_READ_DERIVED_FILE_H

#include "libsession/read/frame_file.h"

/*
 * A file of another version is not used. Raise it with any change to the layout of these files, or
 * to the names that a reader gives to samples.
 */
#define OP_DERIVED_VERSION 1

enum op_derived_frame {
    OP_DERIVED_INDEX = 64,
    OP_DERIVED_HEAD = 65,
    OP_DERIVED_TABLE = 66,
    OP_DERIVED_DICTIONARY = 67,
    OP_DERIVED_CELLS = 68,
    OP_DERIVED_FOOTPRINT = 69,
};

struct op_derived_name {
    char text[80];
};

/* Retention finds a derived file by this name, which is the segment's with another suffix. */
struct op_derived_name op_derived_name(const struct op_segment_name *segment, const char *suffix);
/*
 * Returns whether the folder is this user's alone to write. Anyone else who may write there could
 * link to segments that only this user may read, and would find their content in what is added.
 */
bool op_derived_may_write(int folder);
/* Opens a regular file and points `file` at it. The caller closes `file->fd`. Returns 0 or a
 * negative errno. */
int op_derived_open(int folder, const struct op_derived_name *name, int access,
                    struct op_frame_file *file);
/* Writes a frame uncompressed, over one of the same size. Returns 0 or a negative errno. */
int op_derived_overwrite(int fd, uint64_t offset, uint32_t type, const struct op_buffer *payload);

struct op_derived_writer {
    int folder, fd;
    struct op_derived_name name, draft;
    uint64_t size;
    int status; /* the first failure; nothing is written after it */
    ZSTD_CCtx *zstd;
};

/*
 * Starts a file, whose first `skipped` bytes are left for op_derived_overwrite(). Returns the
 * writer's status, which is -EWOULDBLOCK if another process is writing that file. Call
 * op_derived_finish() whatever the result.
 */
int op_derived_start(struct op_derived_writer *writer, int folder, struct op_derived_name name,
                     uint64_t skipped);
/* Appends a frame, and returns its offset. */
uint64_t op_derived_put(struct op_derived_writer *writer, uint32_t type,
                        const struct op_buffer *payload);
/* Gives the file its name, or deletes it if the writer's status is not 0. Returns that status. */
int op_derived_finish(struct op_derived_writer *writer);

#endif
