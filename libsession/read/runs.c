#include "libsession/read/runs.h"

#include <fcntl.h>

#include "libsession/read/catalog.h"
#include "libsession/read/definitions.h"
#include "libutil/io.h"

enum {
    RUN_SIZE_LIMIT = 1 << 20 /* far more than a recorder writes */
};

struct run_reader {
    struct op_profile *profile;
    struct op_definitions definitions;
    struct op_buffer stored, plain;
    ZSTD_DCtx *zstd;
};

/* Returns 0, -ENOMEM or -EBADMSG. */
static int read_run(struct run_reader *reader, int fd)
{
    uint8_t head[OP_SEGMENT_HEADER_SIZE + OP_FRAME_HEADER_SIZE];
    if (op_pread_all(fd, head, sizeof head, 0) != sizeof head)
        return -EBADMSG;
    struct op_cursor file = op_cursor_over(head, sizeof head);
    op_cursor_bytes(&file, OP_SEGMENT_HEADER_SIZE);
    size_t size = op_frame_stored_size(file);
    if (!size || size > RUN_SIZE_LIMIT)
        return -EBADMSG;
    uint8_t *room = op_buffer_room(&reader->stored, size);
    if (!room)
        return -ENOMEM;
    file = op_cursor_over(room, size);
    struct op_frame frame;
    if (op_pread_all(fd, room, size, OP_SEGMENT_HEADER_SIZE) != (ssize_t)size ||
        op_frame_next(&file, &frame) != OP_FRAME_FOUND || frame.type != OP_FRAME_RUN ||
        frame.version > OP_FORMAT_VERSION)
        return -EBADMSG;
    return op_frame_unpack(&frame, reader->zstd, &reader->plain)
               ?: op_definitions_load(&reader->definitions, reader->profile, &frame);
}

int op_profile_read_runs(struct op_profile *profile, const char *folder, int64_t *latest,
                         struct op_error *error)
{
    struct run_reader reader = {.profile = profile, .zstd = ZSTD_createDCtx()};
    struct op_segment_names names = {0};
    *latest = -1;
    int directory = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int status = directory < 0 ? -errno : op_segments_list(directory, &names);
    if (!status)
        status = reader.zstd ? op_definitions_start(&reader.definitions) : -ENOMEM;
    for (size_t i = 0; i < names.count && !status; i++) {
        int fd = op_segment_open(directory, &names.items[i]);
        int result = fd < 0 ? fd : read_run(&reader, fd);
        op_close(&fd);
        if (!result)
            *latest = op_catalog_run(profile, &reader.definitions.run);
        if (result == -ENOMEM || profile->index->failed)
            status = -ENOMEM;
    }
    op_close(&directory);
    OP_ARRAY_FREE(&names);
    op_definitions_free(&reader.definitions);
    op_buffer_free(&reader.stored);
    op_buffer_free(&reader.plain);
    ZSTD_freeDCtx(reader.zstd);
    return status ? op_fail(error, status, "cannot read %s: %m", folder) : 0;
}
