/*
 * This chooses what to thin. Joining many segments at once saves the most, so the oldest may wait
 * a little past its time for the next ones. A thinned segment is joined again with those after it
 * while it is no larger than they are, so each sample is rewritten only a few times.
 */
#include "libsession/thin/thin.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libsession/thin/batch.h"
#include "libsession/write/retention.h"
#include "libutil/clock.h"

#define HOUR (3600 * OP_SECOND)
/* A segment waits for at most this fraction of --thin-after, and at most this long. */
#define WAIT_FRACTION 8
#define WAIT_LIMIT (3 * HOUR)
/* A report on one minute decodes all of a segment's definitions, so segments end at these. */
#define SPAN_LIMIT (8 * HOUR)
#define SIZE_LIMIT (UINT64_C(32) << 20)
/* A thinned segment of this size is cheap enough to join again every time. */
#define SMALL_SIZE (256 << 10)

struct facts {
    bool is_usable; /* it is closed, and has not been refused */
    uint64_t size, inode;
    uint64_t first, last; /* the wall times of its samples */
};

static struct facts examine(const struct op_thinner *thinner, int folder,
                            const struct op_segment_name *name)
{
    struct facts facts = {0};
    struct stat file;
    if (fstatat(folder, name->text, &file, AT_SYMLINK_NOFOLLOW))
        return facts;
    facts.size = (uint64_t)file.st_size;
    facts.inode = file.st_ino;
    if (op_table_get(&thinner->refused, name->first, facts.inode))
        return facts;
    int fd = op_batch_open(folder, name);
    struct flock lock = {.l_type = F_RDLCK};
    facts.is_usable = fd < 0 || fcntl(fd, F_OFD_GETLK, &lock) || lock.l_type == F_UNLCK;
    facts.first = op_nanoseconds(file.st_mtim);
    struct op_frame header;
    uint64_t offset = OP_SEGMENT_HEADER_SIZE;
    for (size_t size; fd >= 0 && facts.is_usable && (size = op_frame_peek(fd, offset, &header));
         offset += size) {
        if (header.type == OP_FRAME_SAMPLES) {
            facts.first = OP_MIN(facts.first, header.time);
            facts.last = OP_MAX(facts.last, header.time);
        }
    }
    /* Samples are dated after their file's last write if the clock has been set back. */
    if (!facts.last || facts.last > op_nanoseconds(file.st_mtim))
        facts.last = op_nanoseconds(file.st_mtim);
    if (fd >= 0)
        close(fd);
    return facts;
}

struct round {
    struct op_thinner *thinner;
    int folder;
    uint64_t now, span_limit;
    struct op_segment_names names;
    struct op_error *error;
};

static uint64_t age_of(const struct round *round, const struct facts *facts)
{
    return round->now - OP_MIN(facts->last, round->now);
}

static int refuse(struct round *round, const struct op_segment_name *name, int reason)
{
    op_log(round->thinner->log, "segment %s is not thinned, because %s", name->text,
           reason == -EBADMSG   ? "it is damaged"
           : reason == -ENOTSUP ? "it holds something that only a later release can keep"
           : reason == -EFBIG   ? "it is too large"
                                : "it is a link, or is not the recorder's to read");
    uint64_t inode = examine(round->thinner, round->folder, name).inode;
    return op_table_put(&round->thinner->refused, name->first, inode, 1)
               ? op_fail_memory(round->error)
               : 0;
}

/* Thins the segments from `start` up to `end`, of which those before `oldest` are thinned ones. */
static int thin_run(struct round *round, size_t start, size_t oldest, size_t end)
{
    const struct op_thinner *thinner = round->thinner;
    uint64_t size_limit = thinner->max_size / OP_SEGMENTS_IN_RETENTION;
    while (start <= oldest) {
        struct op_batch_request request = {.folder = round->folder,
                                           .names = &round->names.items[start],
                                           .candidates = end - start,
                                           .count = round->names.count - start,
                                           .span_limit = round->span_limit,
                                           .size_limit = size_limit ? OP_MIN(size_limit, SIZE_LIMIT)
                                                                    : SIZE_LIMIT,
                                           .stop = thinner->stop};
        struct op_batch_result result;
        int status = op_batch_thin(&request, &result, round->error);
        if (!status && result.refusal)
            status = refuse(round, &request.names[result.taken], result.refusal);
        if (status || result.published)
            return status ? status : 1;
        start += result.taken + (result.refusal != 0);
    }
    return 0;
}

/* Finds what to thin together with the recorded segment `oldest`, and thins that. */
static int thin_around(struct round *round, size_t oldest, struct facts facts)
{
    const struct op_segment_name *names = round->names.items;
    size_t start = oldest, end = oldest + 1;
    for (; end < round->names.count && !names[end].thinned; end++) {
        struct facts next = examine(round->thinner, round->folder, &names[end]);
        if (!next.is_usable || age_of(round, &next) < round->thinner->after ||
            next.last > facts.first + round->span_limit)
            break;
        facts.size += next.size;
        facts.last = next.last;
    }
    for (; start && names[start - 1].thinned; start--) {
        struct facts earlier = examine(round->thinner, round->folder, &names[start - 1]);
        if (!earlier.is_usable || earlier.size > OP_MAX(facts.size, SMALL_SIZE) ||
            facts.last > earlier.first + round->span_limit)
            break;
        facts.size += earlier.size;
    }
    return thin_run(round, start, oldest, end);
}

int op_thin_next(struct op_thinner *thinner, int folder, uint64_t now, struct op_error *error)
{
    uint64_t span_limit = thinner->max_age / OP_SEGMENTS_IN_RETENTION;
    struct round round = {thinner, folder, now,
                          span_limit ? OP_MIN(span_limit, SPAN_LIMIT) : SPAN_LIMIT, .error = error};
    uint64_t wait = OP_MIN(thinner->after / WAIT_FRACTION, WAIT_LIMIT);
    int status = op_segments_list(folder, &round.names);
    if (status)
        status = op_fail(error, status, "cannot list the segments: %m");
    for (size_t i = 0; !status && i < round.names.count; i++) {
        if (round.names.items[i].thinned)
            continue;
        struct facts facts = examine(thinner, folder, &round.names.items[i]);
        if (!facts.is_usable)
            continue;
        if (age_of(&round, &facts) < wait || age_of(&round, &facts) - wait < thinner->after)
            break;
        status = thin_around(&round, i, facts);
    }
    OP_ARRAY_FREE(&round.names);
    return status == -ECANCELED ? 0 : status;
}

void op_thinner_free(struct op_thinner *thinner)
{
    op_table_free(&thinner->refused);
}
