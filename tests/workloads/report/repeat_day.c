/*
 * repeat-day FROM FOLDER DAYS: adds to FOLDER the DAYS days before the profile in FROM, as copies
 * of it. Each is a boot of its own. Copying is several times as fast as generating and thinning.
 */
#include <fcntl.h>
#include <unistd.h>

#include "cli/cli.h"
#include "libsession/format/frame.h"
#include "libsession/write/segment.h"
#include "libutil/clock.h"
#include "libutil/io.h"

#define DAY (86400 * OP_SECOND)

struct copying {
    int from, to;
    uint64_t days_back;
    ZSTD_DCtx *zstd;
    struct op_buffer file, plain, payload, frames;
};

static void copy_frame(struct copying *copying, struct op_frame *frame)
{
    struct op_cursor *in = &frame->payload;
    struct op_buffer *out = &copying->payload;
    uint64_t shift = copying->days_back * DAY;
    if (frame->type == OP_FRAME_RUN)
        op_buffer_string(out, op_cursor_string(in));
    if (frame->type == OP_FRAME_RUN || frame->type == OP_FRAME_RANGES ||
        frame->type == OP_FRAME_REPEATS) {
        op_buffer_printf(out, "%s-%ju", op_cursor_string(in), (uintmax_t)copying->days_back);
        op_buffer_u8(out, 0);
    }
    op_buffer_put(out, in->next, op_cursor_left(in));
    op_frame_stage(&copying->frames, (enum op_frame_type)frame->type,
                   frame->time ? frame->time - shift : 0, out);
}

static void copy_segment(struct copying *copying, const struct op_segment_name *name)
{
    if (op_read_file(copying->from, name->text, SIZE_MAX / 2, &copying->file))
        op_die("cannot read %s", name->text);
    struct op_cursor file = op_cursor_over(copying->file.data, copying->file.size);
    op_cursor_bytes(&file, OP_SEGMENT_HEADER_SIZE);
    for (struct op_frame frame; op_cursor_left(&file);) {
        if (op_frame_next(&file, &frame) != OP_FRAME_FOUND ||
            op_frame_unpack(&frame, copying->zstd, &copying->plain))
            op_die("%s is damaged", name->text);
        if (frame.type != OP_FRAME_INDEX)
            copy_frame(copying, &frame);
    }
    struct op_segment *segment;
    struct op_error error;
    if (op_segment_create(copying->to, &segment, &error) ||
        op_segment_append(segment, &copying->frames, &error) || op_segment_close(segment, &error))
        op_die("%s", error.text);
    op_buffer_clear(&copying->frames);
}

int main(int argc, char **argv)
{
    static struct copying copying;
    static struct op_segment_names names;
    if (argc != 4 || (copying.from = open(argv[1], O_RDONLY | O_DIRECTORY)) < 0 ||
        (copying.to = open(argv[2], O_RDONLY | O_DIRECTORY)) < 0 ||
        op_segments_list(copying.from, &names))
        op_die("usage: repeat-day FROM FOLDER DAYS");
    copying.zstd = op_must(ZSTD_createDCtx());
    for (copying.days_back = op_cli_number("DAYS", argv[3], 1, 1000); copying.days_back;
         copying.days_back--) {
        for (size_t i = 0; i < names.count; i++)
            copy_segment(&copying, &names.items[i]);
    }
    return EXIT_SUCCESS;
}
