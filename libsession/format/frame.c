#include "libsession/format/frame.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

#include "libutil/io.h"
#include "libutil/text.h"

static const char frame_mark[4] = {'\xf5', 'O', 'P', 'F'};

enum {
    CODEC_NONE = 0,
    CODEC_ZSTD = 1,
    HASHED_HEADER_SIZE = 24,
    WORTH_COMPRESSING = 64, /* bytes; zstd seldom shrinks a shorter payload */
    ZSTD_LEVEL = 1
};

void op_frame_put_block(struct op_buffer *payload, const struct op_buffer *block)
{
    payload->failed |= block->failed;
    op_buffer_uleb(payload, block->size);
    op_buffer_put(payload, block->data, block->size);
}

int op_frame_stage(struct op_buffer *staged, enum op_frame_type type, uint64_t time,
                   struct op_buffer *payload)
{
    staged->failed |= payload->failed || payload->size > OP_FRAME_SIZE_LIMIT;
    op_buffer_u32(staged, type);
    op_buffer_u64(staged, time);
    op_buffer_u64(staged, payload->size);
    op_buffer_put(staged, payload->data, payload->size);
    op_buffer_clear(payload);
    return staged->failed ? -ENOMEM : 0;
}

bool op_frame_unstage(struct op_cursor *staged, struct op_frame *frame)
{
    frame->type = op_cursor_u32(staged);
    frame->version = OP_FORMAT_VERSION;
    frame->time = op_cursor_u64(staged);
    frame->payload = op_cursor_take(staged, op_cursor_u64(staged));
    return !staged->failed;
}

void op_frame_pack(struct op_buffer *out, const struct op_frame *frame, ZSTD_CCtx *zstd)
{
    size_t plain = op_cursor_left(&frame->payload);
    /* With this room reserved, the buffer does not move while the header is written. */
    uint8_t *header = op_buffer_room(out, OP_FRAME_HEADER_SIZE + plain);
    if (!header)
        return;
    uint8_t *body = header + OP_FRAME_HEADER_SIZE;
    size_t stored = plain;
    if (zstd && plain >= WORTH_COMPRESSING)
        stored = ZSTD_compressCCtx(zstd, body, plain, frame->payload.next, plain, ZSTD_LEVEL);
    if (ZSTD_isError(stored) || stored >= plain) {
        stored = plain;
        memcpy(body, frame->payload.next, plain);
    }
    op_buffer_put(out, frame_mark, sizeof frame_mark);
    op_buffer_u16(out, (uint16_t)frame->type);
    op_buffer_u8(out, stored < plain ? CODEC_ZSTD : CODEC_NONE);
    op_buffer_u8(out, (uint8_t)(frame->version - 1));
    op_buffer_u32(out, (uint32_t)stored);
    op_buffer_u32(out, (uint32_t)plain);
    op_buffer_u64(out, frame->time);
    op_buffer_u64(out, XXH3_64bits_withSeed(body, stored, XXH3_64bits(header, HASHED_HEADER_SIZE)));
    out->size += stored;
}

/* Returns the payload's stored size, or -1. */
static int64_t read_header(struct op_cursor *file, struct op_frame *frame)
{
    const void *mark = op_cursor_bytes(file, sizeof frame_mark);
    frame->type = op_cursor_u16(file);
    frame->codec = op_cursor_u8(file);
    frame->version = op_cursor_u8(file) + 1U;
    uint32_t stored = op_cursor_u32(file);
    frame->plain_size = op_cursor_u32(file);
    frame->time = op_cursor_u64(file);
    frame->checksum = op_cursor_u64(file);
    if (!mark || file->failed || memcmp(mark, frame_mark, sizeof frame_mark) != 0 ||
        frame->version > OP_FORMAT_VERSION || stored > frame->plain_size ||
        frame->plain_size > OP_FRAME_SIZE_LIMIT)
        return -1;
    frame->header_hash = XXH3_64bits(mark, HASHED_HEADER_SIZE);
    return stored;
}

size_t op_frame_stored_size(struct op_cursor header)
{
    struct op_frame frame;
    int64_t stored = read_header(&header, &frame);
    return stored < 0 ? 0 : OP_FRAME_HEADER_SIZE + (size_t)stored;
}

size_t op_frame_peek(int fd, uint64_t offset, struct op_frame *frame)
{
    uint8_t bytes[OP_FRAME_HEADER_SIZE];
    ssize_t got = op_pread_all(fd, bytes, sizeof bytes, offset);
    struct op_cursor header = op_cursor_over(bytes, got < 0 ? 0 : (size_t)got);
    int64_t stored = read_header(&header, frame);
    return stored < 0 ? 0 : OP_FRAME_HEADER_SIZE + (size_t)stored;
}

enum op_frame_result op_frame_next(struct op_cursor *file, struct op_frame *frame)
{
    if (!op_cursor_left(file))
        return OP_FRAME_END;
    struct op_cursor rest = *file;
    int64_t stored = read_header(&rest, frame);
    if (stored >= 0) {
        frame->payload = op_cursor_take(&rest, (uint64_t)stored);
        if (!rest.failed &&
            frame->checksum ==
                XXH3_64bits_withSeed(frame->payload.next, (size_t)stored, frame->header_hash)) {
            *file = rest;
            return OP_FRAME_FOUND;
        }
    }
    const uint8_t *next =
        memmem(file->next + 1, op_cursor_left(file) - 1, frame_mark, sizeof frame_mark);
    file->next = next ? next : file->end;
    return rest.failed && !next ? OP_FRAME_TORN : OP_FRAME_DAMAGED;
}

int op_frame_unpack_into(struct op_frame *frame, ZSTD_DCtx *zstd, uint8_t *room)
{
    if (frame->codec != CODEC_ZSTD)
        return frame->codec == CODEC_NONE ? 0 : -EBADMSG;
    if (ZSTD_decompressDCtx(zstd, room, frame->plain_size, frame->payload.next,
                            op_cursor_left(&frame->payload)) != frame->plain_size)
        return -EBADMSG;
    frame->payload = op_cursor_over(room, frame->plain_size);
    frame->codec = CODEC_NONE;
    return 0;
}

int op_frame_unpack(struct op_frame *frame, ZSTD_DCtx *zstd, struct op_buffer *space)
{
    if (frame->codec == CODEC_NONE)
        return 0;
    op_buffer_clear(space);
    uint8_t *room = op_buffer_room(space, frame->plain_size);
    return room ? op_frame_unpack_into(frame, zstd, room) : -ENOMEM;
}

void op_time_span_add_slice(struct op_time_span *span, const struct op_frame *samples)
{
    struct op_cursor payload = samples->payload;
    uint64_t duration = op_cursor_uleb(&payload), start = samples->time - duration / 2;
    span->first = span->last ? OP_MIN(span->first, start) : start;
    span->last = OP_MAX(span->last, start + duration);
}

bool op_segment_header_is_intact(struct op_cursor *file, uint32_t *version)
{
    const void *magic = op_cursor_bytes(file, 8);
    *version = op_cursor_u32(file);
    return op_cursor_u32(file) == ~*version && magic && !memcmp(magic, OP_SEGMENT_MAGIC, 8);
}

int op_segment_open(int folder, const struct op_segment_name *name)
{
    int fd = openat(folder, name->text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    return fd < 0 ? -errno : fd;
}

struct op_segment_name op_segment_name(uint64_t number)
{
    struct op_segment_name name = {.first = number, .last = number};
    snprintf(name.text, sizeof name.text, "%010" PRIu64 OP_SEGMENT_SUFFIX, number);
    return name;
}

struct op_segment_name op_thinned_segment_name(uint64_t first, uint64_t last)
{
    struct op_segment_name name = {.first = first, .last = last, .thinned = true};
    snprintf(name.text, sizeof name.text, "%010" PRIu64 "-%010" PRIu64 OP_SEGMENT_SUFFIX, first,
             last);
    return name;
}

bool op_segment_of_file(const char *file, struct op_segment_name *segment)
{
    size_t stem = strcspn(file, "."), dash = strcspn(file, "-.");
    uint64_t first, last;
    if (!op_parse_decimal(file, dash, &first))
        return false;
    if (dash == stem)
        *segment = op_segment_name(first);
    else if (op_parse_decimal(file + dash + 1, stem - dash - 1, &last) && first <= last)
        *segment = op_thinned_segment_name(first, last);
    else
        return false;
    return !strncmp(file, segment->text, stem + 1);
}

bool op_segment_replaces(const struct op_segment_name *thinned,
                         const struct op_segment_name *segment)
{
    return thinned->thinned && thinned->first <= segment->first && segment->last <= thinned->last &&
           strcmp(thinned->text, segment->text) != 0;
}

int op_compare_segment_names(const void *left, const void *right)
{
    const struct op_segment_name *a = left, *b = right;
    if (a->first != b->first)
        return OP_COMPARE(a->first, b->first);
    return a->last != b->last ? OP_COMPARE(b->last, a->last) : b->thinned - a->thinned;
}

int op_segments_list(int folder, struct op_segment_names *names)
{
    /* Nobody can open a folder for writing and lock it for that, so this lock is never refused. */
    fcntl(folder, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK});
    DIR *listing = op_open_listing(folder, ".");
    if (!listing)
        return -errno;
    int status = 0;
    names->count = 0;
    for (const struct dirent *entry; !status && (entry = readdir(listing));) {
        struct op_segment_name name;
        if (op_segment_of_file(entry->d_name, &name) && !strcmp(entry->d_name, name.text))
            status = OP_ARRAY_APPEND(names, name);
    }
    closedir(listing);
    OP_ARRAY_SORT(names, op_compare_segment_names);
    size_t kept = 0;
    for (size_t i = 0; i < names->count; i++) {
        if (!kept || !op_segment_replaces(&names->items[kept - 1], &names->items[i]))
            names->items[kept++] = names->items[i];
    }
    names->count = kept;
    return status;
}

bool op_segments_are_listed(int folder)
{
    struct flock lock = {.l_type = F_WRLCK};
    return !fcntl(folder, F_OFD_GETLK, &lock) && lock.l_type != F_UNLCK;
}

bool op_segment_was_replaced(int folder, const struct op_segment_name *name)
{
    struct op_segment_names names = {0};
    bool replaced = false;
    op_segments_list(folder, &names);
    for (size_t i = 0; i < names.count; i++)
        replaced |= op_segment_replaces(&names.items[i], name);
    OP_ARRAY_FREE(&names);
    return replaced;
}
