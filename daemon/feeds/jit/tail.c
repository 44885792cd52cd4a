/*
 * A file can be rewritten between two reads, and be no shorter for it. So each read begins a little
 * before the new bytes, to check that the old ones are still there, and a file that was written to
 * without growing is compared in full.
 *
 * The parser lives in the sandbox. If that process has died, a new parser is brought to the same
 * state by reading the file again, and the operations that were passed on before are left out.
 */
#include "daemon/feeds/jit/tail.h"

#include <xxhash.h>

#include "libutil/clock.h"
#include "libutil/io.h"

#define OVERLAP 2048         /* how many of the old bytes each read checks */
#define CHUNK (256 << 10)    /* the usual size of one request to the parser */
#define READ_LIMIT (4 << 20) /* after this much of one file, the other files get their turn */
#define FAILURE_LIMIT 2      /* a file on which this many parsers have died is read no further */
/* In a longer file, a rewrite goes unnoticed if it keeps the size and the last bytes. */
#define FULL_COMPARISON_LIMIT (16 << 20)
/* A file with more unread bytes than this is not read, which is logged. */
#define MAP_BACKLOG_LIMIT (256 << 20)
#define DUMP_BACKLOG_LIMIT (UINT64_C(2) << 30)
/* In a virtual machine, the clock that stamps files can fall behind by about this much. */
#define LATE_TICK (10 * OP_MILLISECOND)

const struct op_jit_format op_perf_map_format = {"perf map", OP_FORMAT_PERF_MAP, MAP_BACKLOG_LIMIT};
const struct op_jit_format op_pypy_log_format = {"PyPy log", OP_FORMAT_PYPY_LOG, MAP_BACKLOG_LIMIT};
const struct op_jit_format op_jitdump_format = {"jitdump", OP_FORMAT_JITDUMP, DUMP_BACKLOG_LIMIT};

struct op_jit_tail {
    const struct op_jit_format *format;
    int fd;
    struct op_jit_watch *watch;
    struct op_parse_client *client;
    struct op_remote_parser parser;
    unsigned failures; /* how many parsers have died on this file */
    struct op_jit_growth growth;
    size_t next_mark; /* the first of the growth's marks whose bytes are not yet read */
    bool too_big;
    op_jit_write_check *is_own;
    void *check_context;
    bool held; /* `is_own` has turned down the last read */

    uint64_t offset;       /* of the first byte that the parser is not done with */
    uint64_t passed_on;    /* how far an earlier parser got */
    uint64_t cut_begin;    /* where the bytes begin whose operations the sink is getting */
    uint64_t backlog_end;  /* the size when it was opened */
    uint64_t time;         /* when the sink's bytes were written */
    uint64_t overlap_hash; /* of the bytes just before `offset` */
    uint64_t hashed_from;  /* `hash` is of the bytes from here to `offset` */
    XXH64_state_t *hash;
};

static size_t overlap_before(uint64_t offset)
{
    return (size_t)OP_MIN(offset, (uint64_t)OVERLAP);
}

static bool hash_overlap(const struct op_jit_tail *tail, uint64_t *hash)
{
    uint8_t bytes[OVERLAP];
    size_t size = overlap_before(tail->offset);
    if (op_pread_all(tail->fd, bytes, size, tail->offset - size) != (ssize_t)size)
        return false;
    *hash = XXH3_64bits(bytes, size);
    return true;
}

static void rewind_to(struct op_jit_tail *tail, uint64_t offset)
{
    op_remote_parser_end(tail->client, &tail->parser);
    tail->offset = tail->hashed_from = offset;
    XXH64_reset(tail->hash, 0);
    hash_overlap(tail, &tail->overlap_hash);
}

static void start_at(struct op_jit_tail *tail, uint64_t offset)
{
    rewind_to(tail, offset);
    tail->backlog_end = tail->passed_on = 0;
}

struct op_jit_tail *op_jit_tail_open(struct op_jit_context *context, int fd, uint32_t pid,
                                     const struct op_jit_format *format, uint64_t stale_before,
                                     op_jit_write_check *is_own, void *check_context)
{
    struct op_jit_tail *tail = calloc(1, sizeof *tail);
    if (!tail) {
        op_close(&fd);
        return NULL;
    }
    tail->format = format;
    tail->fd = fd;
    tail->is_own = is_own;
    tail->check_context = check_context;
    tail->client = &context->parsers;
    tail->parser.format = format->parser;
    tail->hash = XXH64_createState();
    tail->watch = op_jit_watch_file(context->watcher, fd, pid);
    if (!tail->hash || !tail->watch || op_jit_watch_take(tail->watch, &tail->growth)) {
        op_jit_tail_close(tail);
        return NULL;
    }
    bool stale = tail->growth.modified + LATE_TICK < stale_before;
    start_at(tail, stale ? tail->growth.size : 0);
    tail->backlog_end = tail->growth.size;
    return tail;
}

void op_jit_tail_close(struct op_jit_tail *tail)
{
    if (!tail)
        return;
    op_remote_parser_end(tail->client, &tail->parser);
    op_jit_watch_end(tail->watch);
    op_close(&tail->fd);
    OP_ARRAY_FREE(&tail->growth.marks);
    XXH64_freeState(tail->hash);
    free(tail);
}

static bool differs_anywhere(const struct op_jit_tail *tail, struct op_buffer *scratch)
{
    uint64_t size = tail->offset - tail->hashed_from;
    if (!size)
        return true; /* all of it was stale, so whatever was written has replaced that */
    if (size > FULL_COMPARISON_LIMIT)
        return false;
    uint8_t *bytes = op_buffer_room(scratch, size);
    return bytes && (op_pread_all(tail->fd, bytes, size, tail->hashed_from) != (ssize_t)size ||
                     XXH64(bytes, size, 0) != XXH64_digest(tail->hash));
}

static bool was_rewritten(const struct op_jit_tail *tail, uint64_t earlier_size,
                          struct op_buffer *scratch)
{
    uint64_t hash;
    if (tail->growth.least_size < tail->passed_on)
        return true;
    if (!tail->offset || !tail->growth.touched)
        return false;
    if (tail->growth.least_size < tail->offset || !hash_overlap(tail, &hash) ||
        hash != tail->overlap_hash)
        return true;
    return tail->growth.size == earlier_size && differs_anywhere(tail, scratch);
}

/* The bytes of one request, from the tail's offset on, cut where their time changes. */
struct chunk {
    struct op_jit_tail *tail;
    size_t count;
    uint64_t cuts[OP_LOADER_OFFSET_LIMIT], times[OP_LOADER_OFFSET_LIMIT];
};

static bool begin_cut(void *context, size_t cut)
{
    struct chunk *chunk = context;
    struct op_jit_tail *tail = chunk->tail;
    if (tail->offset + chunk->cuts[cut] <= tail->passed_on)
        return false;
    tail->cut_begin = tail->offset + (cut ? chunk->cuts[cut - 1] : 0);
    tail->time = OP_MAX(tail->time, chunk->times[cut]);
    return true;
}

/* Cuts `size` bytes at the watcher's marks. Returns the first mark that it has not used up. */
static size_t cut_by_marks(struct chunk *chunk, size_t size)
{
    const struct op_jit_tail *tail = chunk->tail;
    const struct op_jit_growth *growth = &tail->growth;
    size_t next = tail->next_mark;
    for (uint64_t offered = tail->offset, end = offered + size; offered < end;) {
        while (next < growth->marks.count && growth->marks.items[next].size <= offered)
            next++;
        struct op_jit_mark mark = next < growth->marks.count
                                      ? growth->marks.items[next]
                                      : (struct op_jit_mark){end, growth->modified};
        if (offered < tail->passed_on)
            mark.size = tail->passed_on;
        offered = chunk->count + 1 < OP_LOADER_OFFSET_LIMIT ? OP_MIN(mark.size, end) : end;
        chunk->cuts[chunk->count] = offered - tail->offset;
        chunk->times[chunk->count++] = mark.time;
    }
    return next;
}

static void restart_parser(struct op_jit_tail *tail, ssize_t status,
                           const struct op_range_sink *sink)
{
    if (status == -EAGAIN)
        sink->refuse(sink->context, "the loader cannot be started now, so it is read later");
    else if (status != -ESTALE && ++tail->failures == FAILURE_LIMIT)
        sink->refuse(sink->context, "the loader crashed or hung on it, so the rest is not read");
    tail->passed_on = OP_MAX(tail->passed_on, tail->offset);
    rewind_to(tail, tail->hashed_from);
}

/* Feeds `size` bytes, which begin at the offset. Returns how many were used, or an error. */
static ssize_t parse(struct op_jit_tail *tail, const uint8_t *bytes, size_t size,
                     const struct op_range_sink *sink)
{
    struct chunk chunk;
    chunk.tail = tail;
    chunk.count = 0;
    size_t next_mark = cut_by_marks(&chunk, size);
    struct op_parse_input input = {.bytes = {bytes, size},
                                   .cuts = chunk.cuts,
                                   .cut_count = chunk.count,
                                   .begin_cut = begin_cut,
                                   .context = &chunk};
    ssize_t used = op_remote_parser_feed(tail->client, &tail->parser, &input, sink);
    if (used < 0) {
        restart_parser(tail, used, sink);
    } else {
        tail->next_mark = next_mark;
        tail->cut_begin = tail->offset += (size_t)used;
    }
    return used;
}

/* Returns how many bytes count against READ_LIMIT, or 0 if nothing can be read for now. */
static size_t read_chunk(struct op_jit_tail *tail, struct op_buffer *scratch,
                         const struct op_range_sink *sink)
{
    if (tail->offset >= tail->growth.size || tail->failures >= FAILURE_LIMIT)
        return 0;
    size_t wanted;
    ssize_t used;
    do {
        wanted = tail->parser.wanted;
        size_t overlap = overlap_before(tail->offset);
        size_t size = OP_MIN(tail->growth.size - tail->offset, OP_MAX(wanted, (size_t)CHUNK));
        uint8_t *bytes = size >= wanted ? op_buffer_room(scratch, overlap + size) : NULL;
        ssize_t got =
            bytes ? op_pread_all(tail->fd, bytes, overlap + size, tail->offset - overlap) : 0;
        /* A rewrite that is under way is noticed in the next read. */
        if (got <= (ssize_t)overlap || XXH3_64bits(bytes, overlap) != tail->overlap_hash)
            return 0;
        struct stat status;
        tail->held =
            fstat(tail->fd, &status) || !tail->is_own(tail->check_context, tail->format, &status);
        if (tail->held)
            return 0;
        bytes += overlap;
        if ((used = parse(tail, bytes, (size_t)got - overlap, sink)) < 0)
            return used == -EAGAIN ? 0 : READ_LIMIT;
        XXH64_update(tail->hash, bytes, (size_t)used);
        overlap = overlap_before(tail->offset);
        tail->overlap_hash = XXH3_64bits(bytes + used - overlap, overlap);
    } while (!used && tail->parser.wanted > wanted);
    return (size_t)used;
}

/* Reads up to the size that was last taken. Returns true if READ_LIMIT came first. */
static bool read_to_known_size(struct op_jit_tail *tail, struct op_buffer *scratch,
                               const struct op_range_sink *sink)
{
    bool was_too_big = tail->too_big;
    tail->too_big =
        tail->growth.size > OP_MAX(tail->offset, tail->passed_on) + tail->format->backlog_limit;
    if (tail->too_big && !was_too_big)
        sink->refuse(sink->context, "it is too big: the limit is 256 MiB, for a jitdump 2 GiB");
    if (tail->too_big)
        return false;
    for (size_t total = 0, used; total < READ_LIMIT; total += used) {
        if (!(used = read_chunk(tail, scratch, sink)))
            return false;
    }
    return true;
}

bool op_jit_tail_read(struct op_jit_tail *tail, const struct op_range_sink *sink)
{
    struct op_buffer scratch = {0};
    uint64_t earlier_size = tail->growth.size;
    /* The marks that are left come first: they hold the times of bytes that are not yet read. */
    tail->held = false;
    bool more =
        tail->next_mark < tail->growth.marks.count && read_to_known_size(tail, &scratch, sink);
    if (!more && !tail->held) {
        tail->next_mark = 0;
        if (!op_jit_watch_take(tail->watch, &tail->growth)) {
            if (was_rewritten(tail, earlier_size, &scratch))
                start_at(tail, 0);
            more = read_to_known_size(tail, &scratch, sink);
        }
    }
    if (!more && !tail->held)
        tail->next_mark = tail->growth.marks.count;
    op_buffer_free(&scratch);
    return more;
}

bool op_jit_tail_finish(struct op_jit_tail *tail, const struct op_range_sink *sink)
{
    if (!tail->parser.id)
        return false;
    ssize_t status = op_remote_parser_feed(tail->client, &tail->parser,
                                           &(struct op_parse_input){.finish = true}, sink);
    if (status < 0)
        restart_parser(tail, status, sink);
    return status < 0;
}

uint64_t op_jit_tail_time(const struct op_jit_tail *tail)
{
    return tail->time;
}

bool op_jit_tail_in_backlog(const struct op_jit_tail *tail)
{
    return tail->cut_begin < tail->backlog_end;
}

struct timespec op_jit_tail_last_write(const struct op_jit_tail *tail)
{
    struct stat status = {0};
    fstat(tail->fd, &status);
    return status.st_mtim;
}

bool op_jit_tail_is_watched(const struct op_jit_tail *tail)
{
    return op_jit_watch_id(tail->watch) >= 0;
}
