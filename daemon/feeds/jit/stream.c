/*
 * A runtime may write a perf map and a jitdump at once, and `operf --jit` has Node do so. The map
 * is prompt, and complete even after a kill; the dump has lines, code and exact times. Each range
 * then comes twice, in either order, and the dump's must win.
 */
#include "daemon/feeds/jit/stream.h"

#include "libutil/clock.h"

/* The ranges that wait for their duplicate. Past it they are forgotten, and may be stored twice. */
#define UNPAIRED_LIMIT 4096
/* The same addresses in both files are the same code if their times are closer than this. */
#define DUPLICATE_WINDOW (200 * OP_MILLISECOND)
/* This many refusals are logged for each file, so that one bad file cannot fill the log. */
#define REFUSAL_LIMIT 5
/* Lines that were written this soon after a map's creation count as written at its creation. */
#define CREATION_WINDOW (250 * OP_MILLISECOND)
/* A record's time that lies further outside its process's life is from some other clock. */
#define CLOCK_SLACK (2 * OP_SECOND)

static void on_refusal(void *context, const char *reason)
{
    struct op_jit_stream *stream = context;
    struct op_jit_file *file = stream->file;
    if (file->logged_refusals == REFUSAL_LIMIT)
        return;
    bool is_last = ++file->logged_refusals == REFUSAL_LIMIT;
    op_jit_log(stream->context, stream->pid, "refused content of its %s%s: %s", file->format->name,
               is_last ? " (no more of these are logged)" : "", reason);
}

static void submit(struct op_jit_stream *stream, const struct op_range_op *op)
{
    if (op_jit_submit(stream->context, &stream->batcher, op))
        on_refusal(stream, "out of memory");
}

/* Estimates when the bytes that are being parsed were written. */
static uint64_t time_of_write(const struct op_jit_stream *stream)
{
    const struct op_jit_file *file = stream->file;
    uint64_t written = op_jit_tail_time(file->tail);
    if (!op_jit_tail_in_backlog(file->tail))
        return written;
    /* These bytes were there when we opened the file, so `written` is only an upper bound. */
    if (stream->has_map_and_dump && file->format != &op_jitdump_format)
        return file->birth; /* so that all that the jitdump says is newer, and wins */
    if (file->older_than_us)
        return OP_MIN(written, stream->context->start_time - 1);
    /* A fork may have followed the first lines at once, and its child must inherit them. */
    return written - file->first_code_time < CREATION_WINDOW ? file->first_code_time : written;
}

/* Returns the time that the other file gave this range, or 0 if it has not had it yet. */
static uint64_t find_duplicate(struct op_jit_stream *stream, const struct op_range_op *op,
                               bool in_dump)
{
    uint64_t other = op_table_remove(&stream->unpaired, op->start, op->end);
    uint64_t other_time = other / 2;
    bool other_in_dump = other % 2;
    if (other && other_in_dump != in_dump &&
        OP_MAX(other_time, op->time) - OP_MIN(other_time, op->time) < DUPLICATE_WINDOW)
        return other_time;
    if (stream->unpaired.count >= UNPAIRED_LIMIT)
        op_table_clear(&stream->unpaired);
    op_table_put(&stream->unpaired, op->start, op->end, 2 * op->time + in_dump);
    return 0;
}

static void on_operation(void *context, const struct op_range_op *parsed)
{
    struct op_jit_stream *stream = context;
    const struct op_jit_file *file = stream->file;
    struct op_range_op op = *parsed;
    op.pid = stream->pid;
    uint64_t now = op_now();
    if (op.time && op.time + CLOCK_SLACK >= file->birth && op.time <= now + CLOCK_SLACK) {
        op.time = OP_MIN(op.time, now);
    } else {
        op.time = time_of_write(stream);
        op.label.flags &= ~(uint32_t)OP_RANGE_EXACT;
    }
    if (file->inherited && op.time > file->birth)
        return;
    /* The collector finds the process by its pid and this time, which must lie within its life. */
    if (stream->death)
        op.time = OP_MIN(op.time, stream->death - 1);
    op.time = OP_MAX(op.time, file->birth + 1);
    op.on_demand = op.time < stream->context->start_time;

    if (stream->has_map_and_dump && op.verb == OP_RANGE_ADD) {
        bool in_dump = file->format == &op_jitdump_format;
        uint64_t duplicate = find_duplicate(stream, &op, in_dump);
        if (duplicate && !in_dump)
            return;
        /* The map's range is stored already, so the dump's goes just after it. If the code is
         * much older than that, the dump's range is needed at its own time as well. */
        if (duplicate > op.time + OP_MILLISECOND)
            submit(stream, &op);
        op.time = OP_MAX(op.time, duplicate + 1);
    }
    submit(stream, &op);
}

bool op_jit_stream_read(struct op_jit_stream *stream, struct op_jit_file *file)
{
    if (!file->tail)
        return false;
    struct op_range_sink sink = {stream, .put = on_operation, .refuse = on_refusal};
    stream->file = file;
    /* A process may write to a file of root's that it opened before it gave up root. */
    stream->batcher.author = op_user_of(file->status.st_uid ? file->status.st_uid : stream->uid);
    bool more = op_jit_tail_read(file->tail, &sink);
    if (!more && stream->death)
        more = op_jit_tail_finish(file->tail, &sink);
    submit(stream, NULL);
    return more;
}
