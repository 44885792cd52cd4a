/* The framing of a segment file and the numbers in it, as doc/session-format.md specifies them. */
#ifndef LIBSESSION_FORMAT_FRAME_H
#define LIBSESSION_FORMAT_FRAME_H

#include <zstd.h>

#include "libutil/array.h"
#include "libutil/buffer.h"
#include "libutil/cursor.h"

#define OP_SEGMENT_MAGIC "OPSEGMNT"
#define OP_SEGMENT_SUFFIX ".opseg"

enum {
    OP_FORMAT_VERSION = 2,
    OP_SEGMENT_HEADER_SIZE = 16,
    OP_FRAME_HEADER_SIZE = 32,
    /* Bounds what a damaged size can make a reader allocate. A larger frame is not written. */
    OP_FRAME_SIZE_LIMIT = 1 << 28,
    /* This bounds a reader's tables. The encoder fails at it, so a recorder starts a new segment
     * before that. */
    OP_SEGMENT_ID_LIMIT = 1 << 22,
};

enum op_frame_type {
    OP_FRAME_RUN = 1,
    OP_FRAME_DEFINITIONS = 2,
    OP_FRAME_SAMPLES = 3,
    OP_FRAME_NAMES = 4,
    OP_FRAME_RANGES = 5,
    OP_FRAME_INDEX = 6,
    OP_FRAME_REPEATS = 7,
    OP_FRAME_SUMMARY = 8,
};

/* The sections of a definitions frame. */
enum op_section {
    OP_SECTION_PROCESSES = 0,
    OP_SECTION_THREADS = 1,
    OP_SECTION_IMAGES = 2,
    OP_SECTION_MAPPINGS = 3,
    OP_SECTION_LOCATIONS = 4,
    OP_SECTION_STACKS = 5,
    OP_SECTION_PROCESS_MAPPINGS = 6,
    OP_SECTION_PROCESS_ENDS = 7,
    OP_SECTION_COUNT
};

/* The records of a names frame. */
enum op_names_record {
    OP_NAMES_IMAGE = 0,
    OP_NAMES_SYMBOL = 1,
    OP_NAMES_SAME_FILE = 2,
    OP_NAMES_CONTAINER = 3,
    OP_NAMES_NOTICE = 4,
    OP_NAMES_RECORDER = 5,
};

struct op_frame {
    uint32_t type;
    uint32_t version; /* of the format; a frame has its own, in case the file's header is lost */
    uint64_t time;    /* of samples: the middle of the slice, since 1970 */
    struct op_cursor payload;
    /* Of a frame as it is stored. */
    uint32_t codec, plain_size;
    uint64_t checksum, header_hash;
};

/*
 * op_cursor_uleb() for the lists that make up most of a segment. Their numbers change length too
 * often for a processor to predict, so up to four bytes are read without a branch on it.
 */
static inline uint64_t op_frame_number(struct op_cursor *in)
{
    struct op_cursor ahead = {.next = in->next, .end = in->end};
    uint32_t bytes = op_cursor_u32(&ahead), last = ~bytes & 0x80808080;
    if (__builtin_expect(ahead.failed || !last, 0))
        return op_cursor_uleb(in);
    in->next += __builtin_ctz(last) / 8 + 1;
    bytes &= last ^ (last - 1);
    return (bytes & 0x7f) | (bytes >> 1 & 0x3f80) | (bytes >> 2 & 0x1fc000) |
           (bytes >> 3 & 0xfe00000);
}

static inline int64_t op_frame_signed(struct op_cursor *in)
{
    uint64_t number = op_frame_number(in);
    return (int64_t)((number >> 1) ^ -(number & 1));
}

static inline struct op_cursor op_frame_block(struct op_cursor *in)
{
    return op_cursor_take(in, op_cursor_uleb(in));
}

/*
 * Since format 2 a record ends with a block for later fields. A field that is not there reads as 0
 * or "", so the result's `failed` means nothing.
 */
static inline struct op_cursor op_frame_extension(struct op_cursor *in, uint32_t version)
{
    return op_cursor_take(in, version > 1 ? op_cursor_uleb(in) : 0);
}

static inline void op_frame_put_empty_extension(struct op_buffer *payload)
{
    op_buffer_uleb(payload, 0);
}

/* Appends a block: its size, then its bytes. The payload inherits its failure. */
void op_frame_put_block(struct op_buffer *payload, const struct op_buffer *block);

/* Queues a frame, uncompressed, on its way from the encoder to the file. It empties `payload`. */
int op_frame_stage(struct op_buffer *staged, enum op_frame_type type, uint64_t time,
                   struct op_buffer *payload);
bool op_frame_unstage(struct op_cursor *staged, struct op_frame *frame);
/* Appends a frame as it is stored; uncompressed if `zstd` is NULL. */
void op_frame_pack(struct op_buffer *out, const struct op_frame *frame, ZSTD_CCtx *zstd);

/* Returns the size of the stored frame that begins with this header, or 0 if it is invalid. */
size_t op_frame_stored_size(struct op_cursor header);
/*
 * Reads the header of the frame at this offset of a file, without its payload, and so without
 * checking it. Returns the frame's stored size, or 0 if none begins there.
 */
size_t op_frame_peek(int fd, uint64_t offset, struct op_frame *frame);

enum op_frame_result {
    OP_FRAME_FOUND,
    OP_FRAME_END,
    OP_FRAME_TORN,    /* the file ends inside a frame, as it does while one is written */
    OP_FRAME_DAMAGED, /* the cursor has moved on to what may be the next frame */
};

/* Steps over one stored frame, whose checksum it verifies. */
enum op_frame_result op_frame_next(struct op_cursor *file, struct op_frame *frame);
/* Decompresses a stored frame's payload, into `space` if need be. Returns 0, -EBADMSG or
 * -ENOMEM. */
int op_frame_unpack(struct op_frame *frame, ZSTD_DCtx *zstd, struct op_buffer *space);
/* Likewise, with `room` for its plain size. After a failure the frame is unchanged. */
int op_frame_unpack_into(struct op_frame *frame, ZSTD_DCtx *zstd, uint8_t *room);

/* The wall times that a segment's samples cover; zeroes if it has none. */
struct op_time_span {
    uint64_t first, last;
};

/* Widens the span to cover a samples frame, whose payload must be plain. */
void op_time_span_add_slice(struct op_time_span *span, const struct op_frame *samples);

/* Steps over a file's header. A version that its complement does not confirm is damage. */
bool op_segment_header_is_intact(struct op_cursor *file, uint32_t *version);

/* A recorder numbers its segments. A thinned one replaces those from `first` to `last`. */
struct op_segment_name {
    char text[48];
    uint64_t first, last;
    bool thinned;
};

struct op_segment_names {
    struct op_segment_name *items;
    size_t count, capacity;
};

struct op_segment_name op_segment_name(uint64_t number);
struct op_segment_name op_thinned_segment_name(uint64_t first, uint64_t last);
/*
 * Finds the segment that a file is, or is derived from: their names agree up to the first dot.
 * Returns false for any other file.
 */
bool op_segment_of_file(const char *file, struct op_segment_name *segment);
/* Returns whether `thinned` is another segment, which holds all the samples of `segment`. */
bool op_segment_replaces(const struct op_segment_name *thinned,
                         const struct op_segment_name *segment);
/* Orders segments for qsort(): the oldest first, and each before those that it replaces. */
int op_compare_segment_names(const void *left, const void *right);

/*
 * Lists the folder's segments, oldest first, without those that another one replaces. Returns 0 or
 * a negative errno. Until `folder` is closed, thinning leaves the listed files in place, within the
 * limits of write/retention.h.
 */
int op_segments_list(int folder, struct op_segment_names *names);
/* Returns whether anyone else has listed the folder's segments, and still has it open. */
bool op_segments_are_listed(int folder);
/* For a listed segment that has vanished: true if thinning took it, and not retention. */
bool op_segment_was_replaced(int folder, const struct op_segment_name *name);
/* Opens a segment for reading. Returns a descriptor or a negative errno. */
int op_segment_open(int folder, const struct op_segment_name *name);

#endif
