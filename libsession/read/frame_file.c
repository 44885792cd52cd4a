#include "libsession/read/frame_file.h"

#include <errno.h>

#include "libutil/io.h"

enum {
    USUAL_FRAME_SIZE = 512 /* bytes; most ranges frames are shorter, and take only one read */
};

int op_frame_file_bytes(struct op_frame_file *file, uint64_t offset, uint64_t size,
                        struct op_cursor *bytes)
{
    op_buffer_clear(&file->stored);
    uint8_t *room = op_buffer_room(&file->stored, size);
    ssize_t got = room ? op_pread_all(file->fd, room, size, offset) : -ENOMEM;
    *bytes = op_cursor_over(room, got < 0 ? 0 : (size_t)got);
    return got < 0 ? (int)got : 0;
}

int op_frame_file_unpack(struct op_frame_file *file, struct op_frame *frame)
{
    if (frame->codec && !file->zstd && !(file->zstd = ZSTD_createDCtx()))
        return -ENOMEM;
    return op_frame_unpack(frame, file->zstd, &file->plain);
}

int op_frame_file_read(struct op_frame_file *file, uint64_t offset, uint32_t type,
                       struct op_frame *frame)
{
    if (offset >= file->size)
        return -EBADMSG;
    struct op_cursor bytes;
    int status = op_frame_file_bytes(file, offset, USUAL_FRAME_SIZE, &bytes);
    size_t size = status ? 0 : op_frame_stored_size(bytes);
    if (size > USUAL_FRAME_SIZE)
        status = op_frame_file_bytes(file, offset, OP_MIN(size, file->size), &bytes);
    if (!status && (op_frame_next(&bytes, frame) != OP_FRAME_FOUND || frame->type != type))
        status = -EBADMSG;
    return status ? status : op_frame_file_unpack(file, frame);
}

void op_frame_file_free(struct op_frame_file *file)
{
    op_buffer_free(&file->stored);
    op_buffer_free(&file->plain);
    ZSTD_freeDCtx(file->zstd);
    *file = (struct op_frame_file){0};
}
