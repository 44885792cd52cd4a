#include "libsession/read/contents.h"

#include <errno.h>
#include <unistd.h>

#include "libutil/io.h"
#include "libutil/queue.h"

enum {
    PLAIN_LIMIT = 32 << 20 /* bytes to decompress ahead; further frames wait until they are read */
};

static int read_file(struct op_contents *contents)
{
    const struct op_contents_request *request = &contents->request;
    int fd = op_segment_open(request->folder, &request->name);
    if (fd < 0)
        return fd;
    op_buffer_clear(&contents->file);
    uint8_t *room = op_buffer_room(&contents->file, request->size);
    ssize_t got = room ? op_pread_all(fd, room, request->size, 0) : -ENOMEM;
    close(fd);
    if (got < 0)
        return (int)got;
    contents->file.size = (size_t)got;
    return 0;
}

static bool is_wanted(const struct op_profile_visitor *visitor, const struct op_frame *frame,
                      bool is_first_slice)
{
    if (frame->type != OP_FRAME_SAMPLES)
        return frame->type < OP_FRAME_RANGES ||
               ((frame->type == OP_FRAME_RANGES || frame->type == OP_FRAME_REPEATS) &&
                !(visitor->omits & OP_WITHOUT_CODE));
    bool is_before_end = !visitor->until || frame->time < visitor->until;
    /* The live heap is the sum of a segment's slices, from the first, which holds older blocks. */
    return visitor->live_heap
               ? is_before_end || (is_first_slice && !op_follows_heap_over_time(visitor))
               : is_before_end && frame->time >= visitor->since;
}

/* Lists the wanted frames, and the first damaged one. */
static int list_frames(struct op_contents *contents)
{
    struct op_cursor file = op_cursor_over(contents->file.data, contents->file.size);
    uint32_t version;
    bool is_damaged = op_cursor_left(&file) && !op_segment_header_is_intact(&file, &version);
    if (OP_ARRAY_RESERVE(&contents->frames, 1))
        return -ENOMEM;
    contents->frames.items[0] = (struct op_listed_frame){.result = OP_FRAME_DAMAGED};
    contents->frames.count = is_damaged;
    for (bool has_slice = false; op_cursor_left(&file);) {
        struct op_listed_frame next = {.offset = contents->file.size - op_cursor_left(&file)};
        next.result = op_frame_next(&file, &next.frame);
        bool is_intact = next.result == OP_FRAME_FOUND;
        if (is_intact ? !is_wanted(contents->request.visitor, &next.frame, !has_slice) : is_damaged)
            continue;
        is_damaged |= !is_intact;
        has_slice |= is_intact && next.frame.type == OP_FRAME_SAMPLES;
        if (OP_ARRAY_APPEND(&contents->frames, next))
            return -ENOMEM;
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

void op_contents_load(struct op_contents *contents, struct op_contents_request request, bool ahead)
{
    contents->request = request;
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
