/*
 * A runtime may write a perf map and a jitdump at once, and `operf --jit` has Node do so: the map
 * is prompt, and complete even after a kill; the dump has lines, code and exact times. Each range
 * then comes twice, in either order, and the dump's must win.
 */
#include "daemon/feeds/jit/stream.h"

#include <stdio.h>

#include "libutil/clock.h"

enum {
    BATCH_OPERATIONS = 2048,
    BATCH_BYTES = 1 << 20,
    UNPAIRED_LIMIT = 4096,
    COMPLAINT_LIMIT = 5,
};

#define TWIN_WINDOW (200 * OP_MILLISECOND)
#define OPENING_WINDOW (250 * OP_MILLISECOND)
#define CLOCK_SLACK (2 * OP_SECOND)

static void flush(struct op_jit_stream *stream)
{
    if (stream->batch) {
        /* A process may write to a file of root's that it opened before it gave up root. */
        uint32_t owner = stream->source->uid;
        op_range_batch_set_author(stream->batch, op_user_of(owner ? owner : stream->uid));
        op_jit_outlet_submit(stream->outlet, stream->batch);
    }
    stream->batch = NULL;
    stream->batch_bytes = 0;
}

static void on_refusal(void *context, const char *reason)
{
    struct op_jit_stream *stream = context;
    if (stream->source->complaints >= COMPLAINT_LIMIT)
        return;
    char what[64];
    snprintf(what, sizeof what, "content of its %s%s", stream->source->format->name,
             ++stream->source->complaints == COMPLAINT_LIMIT ? " (no more of these are logged)"
                                                             : "");
    op_jit_outlet_refuse(stream->outlet, stream->pid, what, reason);
}

static void send_on(struct op_jit_stream *stream, const struct op_range_op *op)
{
    if (!stream->batch)
        stream->batch = op_range_batch_create();
    if (!stream->batch || op_range_batch_add(stream->batch, op)) {
        on_refusal(stream, "out of memory");
        return;
    }
    stream->batch_bytes += op->details.code.size + op->details.lines.size + op->details.unwind.size;
    if (op_range_batch_count(stream->batch) >= BATCH_OPERATIONS ||
        stream->batch_bytes >= BATCH_BYTES)
        flush(stream);
}

/* A record's own time decides, unless it is evidently of some other clock. */
static uint64_t time_of(const struct op_jit_stream *stream, struct op_range_op *op)
{
    const struct op_jit_source *source = stream->source;
    uint64_t now = op_now();
    if (op->time && op->time + CLOCK_SLACK >= source->birth && op->time <= now + CLOCK_SLACK)
        return OP_MIN(op->time, now);

    op->label.flags &= ~(uint32_t)OP_RANGE_EXACT;
    uint64_t written = op_jit_tail_time(source->tail);
    if (!op_jit_tail_in_backlog(source->tail))
        return written;
    if (stream->has_map_and_dump && source->format != &op_jitdump_format)
        return source->birth; /* beneath all that the dump says */
    if (source->older_than_us)
        return OP_MIN(written, stream->outlet->began - 1);
    /* Nobody watched these lines being written, and a fork may have followed them at once. */
    return written - source->sign < OPENING_WINDOW ? source->sign : written;
}

/* Returns the time that the other file gave this range, or 0 if it has not yet. */
static uint64_t find_twin(struct op_jit_stream *stream, const struct op_range_op *op, bool in_dump)
{
    uint64_t twin = op_table_remove(&stream->unpaired, op->start, op->end);
    uint64_t time = twin >> 1;
    if (twin && (twin & 1) != in_dump &&
        OP_MAX(time, op->time) - OP_MIN(time, op->time) < TWIN_WINDOW)
        return time;
    if (stream->unpaired.count >= UNPAIRED_LIMIT)
        op_table_clear(&stream->unpaired);
    op_table_put(&stream->unpaired, op->start, op->end, op->time << 1 | in_dump);
    return 0;
}

static void on_operation(void *context, const struct op_range_op *parsed)
{
    struct op_jit_stream *stream = context;
    const struct op_jit_source *source = stream->source;
    struct op_range_op op = *parsed;
    op.pid = stream->pid;
    op.time = time_of(stream, &op);
    if (source->inherited && op.time > source->birth)
        return;
    if (stream->death)
        op.time = OP_MIN(op.time, stream->death - 1);
    op.time = OP_MAX(op.time, source->birth + 1);
    op.on_demand = op.time < stream->outlet->began;

    if (stream->has_map_and_dump && op.verb == OP_RANGE_ADD) {
        bool in_dump = source->format == &op_jitdump_format;
        uint64_t twin = find_twin(stream, &op, in_dump);
        if (twin && !in_dump)
            return;
        if (twin > op.time + OP_MILLISECOND)
            send_on(stream, &op);
        op.time = OP_MAX(op.time, twin + 1);
    }
    send_on(stream, &op);
}

bool op_jit_stream_read(struct op_jit_stream *stream, struct op_jit_source *source)
{
    if (!source->tail)
        return false;
    struct op_range_sink sink = {stream, on_operation, on_refusal, NULL};
    stream->source = source;
    bool more = op_jit_tail_read(source->tail, &sink);
    if (!more && stream->death)
        more = op_jit_tail_finish(source->tail, &sink);
    flush(stream);
    return more;
}

void op_jit_stream_free(struct op_jit_stream *stream)
{
    op_table_free(&stream->unpaired);
}
