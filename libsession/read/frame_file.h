/* Reads single frames from a file, by their offsets. */
#ifndef LIBSESSION_READ_FRAME_FILE_H
#define LIBSESSION_READ_FRAME_FILE_H

#include "libsession/format/frame.h"

/* All zeroes is ready for use. It serves one file after another, and does not own `fd`. */
struct op_frame_file {
    int fd;
    uint64_t size; /* no frame begins past it */
    /* Private. */
    struct op_buffer stored, plain;
    ZSTD_DCtx *zstd;
};

/*
 * What these two yield is valid until the next call. They return 0 or a negative errno; the second
 * returns -EBADMSG if no intact frame of that type is there, and yields a plain payload.
 */
int op_frame_file_bytes(struct op_frame_file *file, uint64_t offset, uint64_t size,
                        struct op_cursor *bytes);
int op_frame_file_read(struct op_frame_file *file, uint64_t offset, uint32_t type,
                       struct op_frame *frame);
/* Makes the payload of a frame among the file's bytes plain. Returns 0, -EBADMSG or -ENOMEM. */
int op_frame_file_unpack(struct op_frame_file *file, struct op_frame *frame);
void op_frame_file_free(struct op_frame_file *file);

#endif
