#include "libsession/read/contents.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "libutil/io.h"
#include "libutil/queue.h"

enum {
    PLAIN_LIMIT = 32 << 20 /* frames beyond it stay packed */
};

static int read_file(struct op_contents *contents)
{
    const struct op_contents_order *order = &contents->order;
    int fd = op_segment_open(order->folder, &order->name);
    if (fd < 0)
        return fd;
    op_buffer_clear(&contents->file);
    uint8_t *room = op_buffer_room(&contents->file, order->size);
    ssize_t got = room ? op_pread_all(fd, room, order->size, 0) : -ENOMEM;
    close(fd);
    if (got < 0)
        return (int)got;
    contents->file.size = (size_t)got;
    return 0;
}

static bool is_wanted(const struct op_contents_order *order, const struct op_frame *frame)
{
    if (frame->type == OP_FRAME_SAMPLES)
        return frame->time >= order->since && (!order->until || frame->time < order->until);
    return frame->type < OP_FRAME_RANGES;
}

/* Of damage, only the first is listed. */
static int list_frames(struct op_contents *contents)
{
    struct op_cursor file = op_cursor_over(contents->file.data, contents->file.size);
    uint32_t version;
    bool is_damaged = op_cursor_left(&file) && !op_segment_header_is_intact(&file, &version);
    if (OP_ARRAY_RESERVE(&contents->frames, 1))
        return -ENOMEM;
    contents->frames.items[0] = (struct op_listed_frame){.result = OP_FRAME_DAMAGED};
    contents->frames.count = is_damaged;
    while (op_cursor_left(&file)) {
        struct op_listed_frame next = {.offset = contents->file.size - op_cursor_left(&file)};
        next.result = op_frame_next(&file, &next.frame);
        if (next.result == OP_FRAME_FOUND ? !is_wanted(&contents->order, &next.frame) : is_damaged)
            continue;
        is_damaged |= next.result != OP_FRAME_FOUND;
        if (OP_ARRAY_RESERVE(&contents->frames, contents->frames.count + 1))
            return -ENOMEM;
        contents->frames.items[contents->frames.count++] = next;
    }
    return 0;
}

/* A frame that cannot be unpacked here is tried again by its reader, who reports the failure. */
static void unpack_frames(struct op_contents *contents)
{
    if (!contents->zstd)
        contents->zstd = ZSTD_createDCtx();
    size_t left = PLAIN_LIMIT;
    uint8_t *room = contents->zstd ? op_buffer_room(&contents->plain, left) : NULL;
    for (size_t i = 0; room && i < contents->frames.count; i++) {
        struct op_frame *frame = &contents->frames.items[i].frame;
        if (contents->frames.items[i].result == OP_FRAME_FOUND && frame->plain_size <= left &&
            !op_frame_unpack_into(frame, contents->zstd, room)) {
            room += frame->plain_size;
            left -= frame->plain_size;
        }
    }
}

static void load(struct op_contents *contents)
{
    contents->status = read_file(contents);
    if (!contents->status)
        contents->status = list_frames(contents);
}

static void *load_ahead(void *context)
{
    struct op_contents *contents = context;
    load(contents);
    if (!contents->status)
        unpack_frames(contents);
    return NULL;
}

void op_contents_load(struct op_contents *contents, struct op_contents_order order, bool ahead)
{
    contents->order = order;
    contents->has_thread =
        ahead && !op_thread_start(&contents->thread, "read-ahead", load_ahead, contents);
}

int op_contents_wait(struct op_contents *contents)
{
    if (contents->has_thread)
        pthread_join(contents->thread, NULL);
    else
        load(contents);
    contents->has_thread = false;
    return contents->status;
}

void op_contents_free(struct op_contents *contents)
{
    if (contents->has_thread)
        pthread_join(contents->thread, NULL);
    OP_ARRAY_FREE(&contents->frames);
    op_buffer_free(&contents->file);
    op_buffer_free(&contents->plain);
    ZSTD_freeDCtx(contents->zstd);
    *contents = (struct op_contents){0};
}
