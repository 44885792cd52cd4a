/*
 * repeat-profile FROM FOLDER HOURS FIRST LAST: writes to FOLDER the copies numbered FIRST to LAST
 * of the profile in FROM, which lasts HOURS. Copy N is N times that much later, and is a boot of
 * its own. Only the frames that name the boot are compressed anew, so a month takes seconds.
 */
#include <fcntl.h>
#include <unistd.h>
#include <xxhash.h>

#include "cli/cli.h"
#include "libsession/read/catalog.h"
#include "libsession/read/definitions.h"
#include "libsession/write/encoder.h"
#include "libutil/clock.h"
#include "libutil/io.h"

enum {
    TIME_OFFSET = 16, /* in a frame's header; the checksum follows the time */
};

struct copying {
    int from, to;
    uint64_t copy, shift;
    struct op_profile *profile;
    ZSTD_DCtx *unpacker;
    ZSTD_CCtx *packer;
    struct op_buffer file, plain, payload, out;
    struct op_table offsets; /* (a frame's old offset, 0) -> its new one */
};

static void shift_stored_frame(struct copying *copying, const struct op_frame *frame)
{
    struct op_buffer *out = &copying->out;
    size_t start = out->size, size = op_cursor_left(&frame->payload);
    op_buffer_put(out, frame->payload.next - OP_FRAME_HEADER_SIZE, TIME_OFFSET);
    op_buffer_u64(out, frame->time ? frame->time + copying->shift : 0);
    if (out->failed)
        op_die("out of memory");
    uint64_t seed = XXH3_64bits(out->data + start, out->size - start);
    op_buffer_u64(out, XXH3_64bits_withSeed(frame->payload.next, size, seed));
    op_buffer_put(out, frame->payload.next, size);
}

static const char *boot_of_copy(const struct copying *copying, const char *boot)
{
    return op_catalog_format(copying->profile, "%s-%ju", boot, (uintmax_t)copying->copy);
}

static void shift_index(struct copying *copying, struct op_cursor *in)
{
    struct op_buffer *payload = &copying->payload;
    op_buffer_u64(payload, op_cursor_u64(in) + copying->shift);
    op_buffer_u64(payload, op_cursor_u64(in) + copying->shift);
    for (int list = 0; list < 2; list++) {
        struct op_buffer moved = {0};
        for (struct op_cursor old = op_frame_block(in); op_cursor_left(&old);)
            op_buffer_uleb(&moved, op_table_get(&copying->offsets, op_cursor_uleb(&old), 0));
        op_frame_put_block(payload, &moved);
        op_buffer_free(&moved);
    }
    op_buffer_uleb(payload, op_table_get(&copying->offsets, op_cursor_uleb(in), 0));
    op_buffer_u64(payload, copying->out.size);
}

static void rewrite_frame(struct copying *copying, struct op_frame *frame)
{
    struct op_buffer *payload = &copying->payload;
    struct op_cursor *in = &frame->payload;
    op_buffer_clear(payload);
    if (op_frame_unpack(frame, copying->unpacker, &copying->plain))
        op_die("a frame is damaged");
    if (frame->type == OP_FRAME_RUN) {
        struct op_run_info run = op_read_run(copying->profile, in, frame->version);
        run.boot_id = boot_of_copy(copying, run.boot_id);
        op_encode_run(payload, &run);
        op_buffer_zigzag(payload, op_cursor_zigzag(in) + (int64_t)copying->shift);
    } else if (frame->type == OP_FRAME_INDEX) {
        shift_index(copying, in);
    } else {
        op_buffer_string(payload, boot_of_copy(copying, op_cursor_string(in)));
        op_buffer_put(payload, in->next, op_cursor_left(in));
    }
    copying->out.failed |= payload->failed;
    frame->payload = op_cursor_over(payload->data, payload->size);
    op_frame_pack(&copying->out, frame, frame->type == OP_FRAME_INDEX ? NULL : copying->packer);
}

/* `numbers` is how many segment numbers each copy takes. */
static void copy_segment(struct copying *copying, const struct op_segment_name *name,
                         uint64_t numbers)
{
    struct op_cursor file = op_cursor_over(copying->file.data, copying->file.size);
    op_buffer_clear(&copying->out);
    op_buffer_put(&copying->out, op_cursor_bytes(&file, OP_SEGMENT_HEADER_SIZE),
                  OP_SEGMENT_HEADER_SIZE);
    for (struct op_frame frame; op_cursor_left(&file);) {
        if (op_table_put(&copying->offsets, (uint64_t)(file.next - copying->file.data), 0,
                         copying->out.size) ||
            op_frame_next(&file, &frame) != OP_FRAME_FOUND)
            op_die("%s is damaged", name->text);
        if (frame.type == OP_FRAME_RUN || frame.type == OP_FRAME_INDEX ||
            frame.type == OP_FRAME_RANGES || frame.type == OP_FRAME_REPEATS)
            rewrite_frame(copying, &frame);
        else
            shift_stored_frame(copying, &frame);
    }
    uint64_t added = copying->copy * numbers;
    struct op_segment_name copy =
        name->thinned ? op_thinned_segment_name(name->first + added, name->last + added)
                      : op_segment_name(name->first + added);
    int fd = openat(copying->to, copy.text, O_WRONLY | O_CREAT | O_EXCL, 0640);
    if (fd < 0 || copying->out.failed || op_write_all(fd, copying->out.data, copying->out.size))
        op_die("cannot write %s: %m", copy.text);
    close(fd);
}

int main(int argc, char **argv)
{
    static struct copying copying;
    static struct op_segment_names names;
    if (argc != 6 || (copying.from = open(argv[1], O_RDONLY | O_DIRECTORY)) < 0 ||
        (copying.to = open(argv[2], O_RDONLY | O_DIRECTORY)) < 0 ||
        op_segments_list(copying.from, &names))
        op_die("usage: repeat-profile FROM FOLDER HOURS FIRST LAST");
    uint64_t length = op_cli_number("HOURS", argv[3], 1, 1000) * 3600 * OP_SECOND;
    uint64_t first = op_cli_number("FIRST", argv[4], 0, 1000);
    uint64_t last = op_cli_number("LAST", argv[5], first, 1000);
    copying.profile = op_must(op_profile_create(OP_KEEP_SYMBOLS));
    copying.unpacker = op_must(ZSTD_createDCtx());
    copying.packer = op_must(ZSTD_createCCtx());
    for (size_t i = 0; i < names.count; i++) {
        if (op_read_file(copying.from, names.items[i].text, SIZE_MAX / 2, &copying.file))
            op_die("cannot read %s", names.items[i].text);
        for (copying.copy = first; copying.copy <= last; copying.copy++) {
            copying.shift = copying.copy * length;
            copy_segment(&copying, &names.items[i], names.items[names.count - 1].last);
        }
    }
    return EXIT_SUCCESS;
}
