#include "libsession/thin/changes.h"

#include <errno.h>

#include "libsession/read/stored_range.h"
#include "libutil/io.h"
#include "libutil/sort.h"

enum {
    CHANGE_LIMIT = 1 << 20
};

int op_changes_seal(struct op_changes *changes)
{
    return changes->list.count ? OP_SORT_BY_ADDRESS(&changes->list) : 0;
}

static int forget_later_half(struct op_changes *changes)
{
    if (op_changes_seal(changes))
        return -ENOMEM;
    changes->last = OP_MAX(changes->list.items[CHANGE_LIMIT / 2].time, 1) - 1;
    changes->list.count = OP_MIN(OP_COUNT_UP_TO(&changes->list, changes->last), CHANGE_LIMIT / 2);
    return 0;
}

static int gather_frame(struct op_changes *changes, struct op_cursor stored, ZSTD_DCtx *zstd)
{
    struct op_frame frame;
    int status = op_frame_next(&stored, &frame) == OP_FRAME_FOUND
                     ? op_frame_unpack(&frame, zstd, &changes->plain)
                     : -EBADMSG;
    if (status)
        return status == -EBADMSG ? 0 : status;
    struct op_range_parser parser = op_range_parser_start(&frame);
    if (strcmp(op_cursor_string(&frame.payload), changes->boot_id) != 0)
        return 0;
    while (!status && op_range_parser_next(&parser)) {
        const struct op_history_op *op = &parser.range.op;
        if (op->order.time >= changes->first && op->order.time <= changes->last)
            status = OP_ARRAY_APPEND(&changes->list,
                                     (struct op_change){op->order.time, op->start, op->end});
        if (!status && changes->list.count == CHANGE_LIMIT)
            status = forget_later_half(changes);
    }
    return status;
}

int op_changes_gather(struct op_changes *changes, int fd, bool with_repeats, ZSTD_DCtx *zstd)
{
    struct op_frame header;
    uint64_t offset = OP_SEGMENT_HEADER_SIZE;
    for (size_t size; (size = op_frame_peek(fd, offset, &header)); offset += size) {
        if (header.type != OP_FRAME_RANGES && !(with_repeats && header.type == OP_FRAME_REPEATS))
            continue;
        op_buffer_clear(&changes->stored);
        uint8_t *room = op_buffer_room(&changes->stored, size);
        ssize_t got = room ? op_pread_all(fd, room, size, offset) : -ENOMEM;
        int status =
            got < 0 ? (int)got : gather_frame(changes, op_cursor_over(room, (size_t)got), zstd);
        if (status)
            return status;
    }
    return 0;
}

uint64_t op_changes_latest(const struct op_changes *changes, uint64_t time)
{
    size_t rank = OP_COUNT_UP_TO(&changes->list, time);
    return rank ? changes->list.items[rank - 1].time : 0;
}

int op_changes_focus(struct op_changes *changes, uint64_t from, uint64_t to)
{
    changes->touched.count = 0;
    for (size_t i = OP_COUNT_UP_TO(&changes->list, to);
         i-- && changes->list.items[i].time >= from;) {
        const struct op_change *change = &changes->list.items[i];
        if (OP_ARRAY_APPEND(&changes->touched,
                            (struct op_address_span){change->start, change->end}))
            return -ENOMEM;
    }
    OP_ARRAY_SORT(&changes->touched, op_compare_addresses);
    /* Each span now ends where the furthest of those up to it does. */
    struct op_address_span *spans = changes->touched.items;
    for (size_t i = 1; i < changes->touched.count; i++)
        spans[i].end = OP_MAX(spans[i].end, spans[i - 1].end);
    return 0;
}

bool op_changes_touch(const struct op_changes *changes, uint64_t address)
{
    size_t rank = OP_COUNT_UP_TO(&changes->touched, address);
    return rank && address < changes->touched.items[rank - 1].end;
}

void op_changes_free(struct op_changes *changes)
{
    OP_ARRAY_FREE(&changes->list);
    OP_ARRAY_FREE(&changes->touched);
    op_buffer_free(&changes->stored);
    op_buffer_free(&changes->plain);
}
