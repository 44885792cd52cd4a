#include "daemon/store/writer.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <unistd.h>

#include "daemon/store/upkeep.h"
#include "libsession/format/frame.h"
#include "libsession/write/retention.h"
#include "libsession/write/segment.h"
#include "libutil/clock.h"
#include "libutil/io.h"
#include "libutil/queue.h"
#include "libutil/table.h"

/* The jobs that may wait for the disk. Past it, live slices are dropped and counted as lost. */
#define QUEUE_LIMIT 32
/* The bytes of unwritten range operations that are kept for a later segment. Further ones are
 * dropped, which is logged. */
#define UNWRITTEN_RANGES_LIMIT (16 << 20)
/* How often the open segment is synced, and old ones are deleted. */
#define SYNC_INTERVAL (30 * OP_SECOND)

struct op_writer {
    const struct op_writer_options *options;
    struct op_queue *queue;
    pthread_t thread;
    struct op_upkeep *upkeep; /* or NULL */

    struct op_table open; /* number -> struct op_segment */
    uint64_t next_sync, unpruned_bytes;
    int failure; /* of the newest segment */
    struct op_error error;

    /* Other threads read these. No segment up to the number `broken` can be continued. */
    _Atomic uint32_t newest, broken;
    _Atomic uint64_t newest_size;
    _Atomic uint64_t lost; /* samples, since the log last said that all is well */

    pthread_mutex_t lock; /* guards `unwritten` */
    struct op_unwritten unwritten;
};

static void mark_broken(struct op_writer *writer, uint32_t segment)
{
    uint32_t known = writer->broken;
    while (known < segment && !atomic_compare_exchange_weak(&writer->broken, &known, segment))
        continue;
}

/* Range operations are kept, because a lost removal would give later samples a wrong name. */
static void keep_ranges(struct op_writer *writer, const struct op_buffer *frames)
{
    struct op_buffer *kept = &writer->unwritten.ranges;
    struct op_cursor staged = op_cursor_over(frames->data, frames->size);
    const uint8_t *start = staged.next;
    for (struct op_frame frame; op_frame_unstage(&staged, &frame); start = staged.next) {
        size_t size = (size_t)(staged.next - start);
        if (frame.type != OP_FRAME_RANGES)
            continue;
        if (kept->size + size <= UNWRITTEN_RANGES_LIMIT)
            op_buffer_put(kept, start, size);
        else
            op_log(writer->options->log, "too many mappings wait for the disk; some are dropped");
    }
}

static void give_up(struct op_writer *writer, const struct op_write *write, int cause)
{
    writer->lost += write->account.samples;
    pthread_mutex_lock(&writer->lock);
    writer->unwritten.account.samples += write->account.samples;
    writer->unwritten.deleted += cause == -ENOENT ? write->account.samples : 0;
    for (size_t i = 0; i < OP_COUNTER_COUNT; i++)
        writer->unwritten.account.counters[i] += write->account.counters[i];
    if (!write->frames.failed)
        keep_ranges(writer, &write->frames);
    pthread_mutex_unlock(&writer->lock);
}

static struct op_segment *take_segment(struct op_writer *writer, uint32_t number)
{
    return (struct op_segment *)(uintptr_t)op_table_remove(&writer->open, number, 0);
}

static int open_segment(struct op_writer *writer, uint32_t number)
{
    writer->newest_size = 0;
    writer->newest = number;
    writer->next_sync = 0;
    int folder = writer->options->open_folder(writer->options->folder_context);
    if (folder < 0)
        return op_fail(&writer->error, folder, "cannot open the folder for samples: %m");
    struct op_segment *segment;
    int status = op_segment_create(folder, &segment, &writer->error);
    if (op_segments_make_room(folder, writer->options->max_size, status))
        status = op_segment_create(folder, &segment, &writer->error);
    close(folder);
    if (!status && op_table_put(&writer->open, number, 0, (uintptr_t)segment)) {
        op_segment_close(segment, NULL);
        return op_fail_memory(&writer->error);
    }
    return status;
}

static void note_result(struct op_writer *writer, uint32_t number, int status)
{
    if (status && status != writer->failure)
        op_log(writer->options->log, "%s; samples are dropped until a new segment can be written",
               writer->error.text);
    if (status) {
        mark_broken(writer, number);
        op_segment_close(take_segment(writer, number), NULL);
    }
    if (number != writer->newest)
        return;
    /* The log is on the same disk and may have lost the first message, so the cause is repeated. */
    if (writer->failure && !status)
        op_log(writer->options->log,
               "samples are written again; about %" PRIu64 " were lost to: %s",
               atomic_exchange(&writer->lost, 0), strerror(-writer->failure));
    writer->failure = status;
}

/* The folder is opened anew: the one that has our segment may be a saved profile by now. */
static void prune(struct op_writer *writer)
{
    const struct op_writer_options *options = writer->options;
    writer->unpruned_bytes = 0;
    if (!options->max_size && !options->max_age)
        return;
    struct op_error error;
    int folder = options->open_folder(options->folder_context);
    if (folder >= 0 && op_segments_prune(folder, options->max_size, options->max_age, &error) < 0)
        op_log(options->log, "%s", error.text);
    op_close(&folder);
}

static void append(struct op_writer *writer, struct op_write *write)
{
    int status = write->segment > writer->newest ? open_segment(writer, write->segment) : 0;
    struct op_segment *segment = op_table_get_pointer(&writer->open, write->segment, 0);
    if (segment && op_segment_is_gone(segment))
        status = op_fail(&writer->error, -ENOENT,
                         "the segment that was being written has been deleted or emptied");
    if (segment && !status) {
        uint64_t before = op_segment_size(segment);
        status = op_segment_append(segment, &write->frames, &writer->error);
        writer->unpruned_bytes += op_segment_size(segment) - before;
        if (write->segment == writer->newest)
            writer->newest_size = op_segment_size(segment);
    }
    if (!segment || status)
        give_up(writer, write, status ? status : writer->failure);
    if (segment || status)
        note_result(writer, write->segment, status);
}

static void sync_segment(struct op_writer *writer, uint32_t number)
{
    struct op_segment *segment = op_table_get_pointer(&writer->open, number, 0);
    if (segment)
        note_result(writer, number, op_segment_sync(segment, &writer->error));
}

/* A full queue drops a segment's close like any other write, and leaves the segment broken. */
static void close_broken_before(struct op_writer *writer, uint32_t number)
{
    size_t position = 0;
    for (struct op_table_entry *entry; (entry = op_table_next(&writer->open, &position));) {
        uint32_t older = (uint32_t)entry->a;
        if (older < number && op_writer_has_broken(writer, older)) {
            op_segment_close((struct op_segment *)(uintptr_t)entry->value, NULL);
            op_table_remove_current(&writer->open, &position);
        }
    }
}

static void carry_out(struct op_writer *writer, struct op_write *write)
{
    if (write->frames.size || write->frames.failed)
        append(writer, write);
    uint64_t now = op_now();
    bool is_time = now >= writer->next_sync;
    if (write->synced.done || write->close || (is_time && writer->next_sync))
        sync_segment(writer, write->segment);
    if (write->close) {
        op_segment_close(take_segment(writer, write->segment), NULL);
        close_broken_before(writer, write->segment);
    }
    uint64_t max_size = writer->options->max_size;
    bool due = is_time || (max_size && writer->unpruned_bytes > max_size / 32);
    /* An older segment that is still open waits for its names, and its close comes soon. */
    if (write->close || (due && writer->open.count <= 1))
        prune(writer);
    if (write->close && writer->upkeep)
        op_upkeep_wake(writer->upkeep);
    if (is_time)
        writer->next_sync = now + SYNC_INTERVAL;
    int failure = writer->failure ? writer->failure : -EIO;
    op_complete(write->synced, op_writer_has_broken(writer, write->segment) ? failure : 0);
}

static void *run(void *context)
{
    struct op_writer *writer = context;
    for (struct op_write *write; (write = op_queue_pop(writer->queue, true));) {
        carry_out(writer, write);
        op_buffer_free(&write->frames);
        free(write);
    }
    return NULL;
}

static void destroy(struct op_writer *writer)
{
    size_t position = 0;
    for (struct op_segment *segment; (segment = op_table_next_pointer(&writer->open, &position));)
        op_segment_close(segment, NULL);
    op_upkeep_stop(writer->upkeep);
    op_table_free(&writer->open);
    op_queue_destroy(writer->queue);
    op_buffer_free(&writer->unwritten.ranges);
    free(writer);
}

int op_writer_start(const struct op_writer_options *options, struct op_writer **result,
                    struct op_error *error)
{
    struct op_writer *writer = calloc(1, sizeof *writer);
    if (!writer)
        return op_fail_memory(error);
    writer->options = options;
    pthread_mutex_init(&writer->lock, NULL);
    writer->queue = op_queue_create(QUEUE_LIMIT);
    int status = writer->queue ? open_segment(writer, 1) : op_fail_memory(&writer->error);
    if (!status && ((options->has_upkeep && (status = op_upkeep_start(options, &writer->upkeep))) ||
                    (status = op_thread_start(&writer->thread, "op-writer", run, writer))))
        op_error_format(&writer->error, status, "cannot start a thread: %m");
    if (status) {
        status = op_fail(error, status, "%s", writer->error.text);
        destroy(writer);
        return status;
    }
    *result = writer;
    return 0;
}

int op_writer_stop(struct op_writer *writer, struct op_error *error)
{
    if (!writer)
        return 0;
    op_queue_close(writer->queue);
    pthread_join(writer->thread, NULL);
    int status = writer->failure ? op_fail(error, writer->failure, "%s", writer->error.text) : 0;
    /* No later slice is left to count these as lost. */
    if (!status &&
        writer->unwritten.account.samples + op_samples_lost(writer->unwritten.account.counters))
        status = op_fail(error, -EIO, "the last samples could not be written");
    destroy(writer);
    return status;
}

void op_writer_send(struct op_writer *writer, struct op_write *write, bool wait)
{
    struct op_write *copy = malloc(sizeof *copy);
    if (copy)
        *copy = *write;
    int status = copy ? op_queue_push(writer->queue, copy, wait) : -ENOMEM;
    if (status) {
        op_log(writer->options->log, "the disk does not keep up; samples are dropped");
        give_up(writer, write, status);
        mark_broken(writer, write->segment);
        op_complete(write->synced, status);
        op_buffer_free(&write->frames);
        free(copy);
    }
    write->frames = (struct op_buffer){0};
}

bool op_writer_has_broken(struct op_writer *writer, uint32_t segment)
{
    return writer->broken >= segment;
}

uint64_t op_writer_segment_size(struct op_writer *writer, uint32_t segment)
{
    return writer->newest == segment ? writer->newest_size : 0;
}

struct op_unwritten op_writer_take_unwritten(struct op_writer *writer)
{
    pthread_mutex_lock(&writer->lock);
    struct op_unwritten unwritten = writer->unwritten;
    writer->unwritten = (struct op_unwritten){0};
    pthread_mutex_unlock(&writer->lock);
    return unwritten;
}
