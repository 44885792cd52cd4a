/*
 * Others append to this file with a plain >> and take no lock. So after each append of ours we ask
 * where it landed, and read whatever slipped in before it. Compaction replaces the file, which a
 * crash cannot tear; a writer that had the old one open goes on writing there, so we keep reading
 * the old one for as long as anybody has it open, and copy what arrives.
 */
#include "daemon/feeds/pipe/commands_file.h"

#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <unistd.h>

#include "daemon/feeds/pipe/replay.h"
#include "libutil/clock.h"
#include "libutil/io.h"

#define DRAFT_NAME "." OP_COMMANDS_NAME ".new"
#define DRAFT_CHUNK_SIZE (256 << 10) /* a compaction writes this many bytes at a time */
/* The file is compacted once it has this many lines more than twice the live ranges. The margin
 * is large because the count of those lags behind in a flood of commands. */
#define SPARE_LINES 150000
/* A replaced file is read for at least this long, since an open() of it may be under way. */
#define RETIREMENT_TIME (5 * OP_SECOND)
/* The replaced files that are still read. Past it one is closed, and appends to it are lost. */
#define RETIRED_LIMIT 16
/* The bytes of lines that wait for room on the disk. Past it they are dropped and that is logged:
 * they stay in force, but do not outlast a restart. */
#define UNRECORDED_LIMIT (16 << 20)
#define UNRECORDED_USUAL (1 << 20) /* a larger buffer is freed after use */
#define FINGERPRINT_SIZE 256       /* the bytes that are compared to tell an append from an edit */
#define SMALLEST_PAGE 4096

/* A file that a compaction has replaced. */
struct retired {
    int fd;
    uint64_t offset, last_change;
};

struct op_commands_file {
    const struct op_session_dir *dir;
    struct op_command_reader *reader;
    uint64_t (*live_ranges)(void *context);
    int fd, watch_fd, watch;
    int discarded; /* what --reset-mappings has replaced, until the replay */
    bool predates_boot;
    atomic_bool is_behind;

    struct stat seen; /* the status when we last read or wrote it */
    uint64_t offset;  /* all before it has been applied */
    /* The bytes just before `offset`. If a longer file still has them, it was appended to. */
    char fingerprint[FINGERPRINT_SIZE];
    size_t fingerprint_size;
    bool changed_since_tick;

    uint64_t lines;
    uint64_t compacted_lines;              /* what the last compaction left */
    struct retired retired[RETIRED_LIMIT]; /* oldest first */
    size_t retired_count;
};

static int open_entry(const struct op_commands_file *file, const char *name, int flags)
{
    return op_entry_claim(file->dir->fd, name, O_RDWR | O_APPEND | flags,
                          op_session_dir_ipc_access(file->dir, 0060));
}

static void switch_to(struct op_commands_file *file, int fd)
{
    op_close(&file->fd);
    file->fd = fd;
    fstat(fd, &file->seen);
    file->offset = file->fingerprint_size = file->lines = 0;

    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    if (file->watch >= 0)
        inotify_rm_watch(file->watch_fd, file->watch);
    file->watch = inotify_add_watch(file->watch_fd, path, IN_MODIFY | IN_ATTRIB | IN_MOVE_SELF);
}

static void take_fingerprint(struct op_commands_file *file)
{
    size_t size = OP_MIN(file->offset, FINGERPRINT_SIZE);
    ssize_t got = op_pread_all(file->fd, file->fingerprint, size, file->offset - size);
    file->fingerprint_size = got > 0 ? (size_t)got : 0;
}

static bool was_only_appended_to(const struct op_commands_file *file, const struct stat *now)
{
    char bytes[FINGERPRINT_SIZE];
    size_t size = file->fingerprint_size;
    return now->st_size > file->seen.st_size &&
           op_pread_all(file->fd, bytes, size, file->offset - size) == (ssize_t)size &&
           !memcmp(bytes, file->fingerprint, size);
}

static void apply_line(void *context, const struct op_line *line)
{
    struct op_commands_file *file = context;
    file->lines++;
    op_command_reader_take(file->reader, line, OP_COMMANDS_NAME, false);
}

static void read_until(struct op_commands_file *file, uint64_t end, enum op_last_line last)
{
    op_command_reader_begin(file->reader);
    int status = op_read_command_lines(file->fd, &file->offset, end, last, apply_line, file);
    if (status)
        op_log(file->reader->log, "cannot read %s: %s", OP_COMMANDS_NAME, strerror(-status));
    take_fingerprint(file);
}

/* What an earlier run left is stored only if a sample hits it. */
static void put_on_demand(void *context, const struct op_range_op *op)
{
    const struct op_range_sink *sink = context;
    struct op_range_op inherited = *op;
    inherited.on_demand = true;
    sink->put(sink->context, &inherited);
}

static void read_whole(struct op_commands_file *file, struct op_replay *replay)
{
    replay->reader = file->reader;
    replay->fd = file->fd;
    replay->size = (uint64_t)file->seen.st_size;
    replay->report_bad_lines = true;
    /* The removals are needed after an edit, and after a kill that kept them from the profile. */
    replay->with_removals = true;
    int status = op_replay_run(replay);
    if (status)
        op_log(file->reader->log, "cannot load the mappings in %s: %s", OP_COMMANDS_NAME,
               strerror(-status));
    file->offset = replay->consumed;
    file->lines = replay->lines;
    file->compacted_lines = 0;
    take_fingerprint(file);
}

static void copy_line(void *context, const struct op_line *line)
{
    op_command_reader_take(context, line, OP_COMMANDS_NAME, true);
}

static void read_retired(struct op_commands_file *file, struct retired *old, enum op_last_line last)
{
    struct stat now;
    if (fstat(old->fd, &now) || (uint64_t)now.st_size <= old->offset)
        return;
    uint64_t before = old->offset;
    op_command_reader_begin(file->reader);
    op_read_command_lines(old->fd, &old->offset, (uint64_t)now.st_size, last, copy_line,
                          file->reader);
    if (old->offset != before)
        old->last_change = file->reader->arrival;
}

static void drop_retired(struct op_commands_file *file, size_t index)
{
    struct retired *old = &file->retired[index];
    read_retired(file, old, OP_LAST_LINE_COUNTS);
    close(old->fd);
    memmove(old, old + 1, (--file->retired_count - index) * sizeof *old);
}

/* The kernel grants a lease only on a file that nobody else has open. */
static bool may_be_open_elsewhere(const struct retired *old)
{
    fcntl(old->fd, F_SETSIG, SIGURG); /* a broken lease sends a signal; this one is ignored */
    /* Where leases do not work, a file that has been quiet for long counts as closed. */
    if (fcntl(old->fd, F_SETLEASE, F_WRLCK))
        return errno == EAGAIN || op_now() - old->last_change < 100 * RETIREMENT_TIME;
    fcntl(old->fd, F_SETLEASE, F_UNLCK);
    return false;
}

static void retire(struct op_commands_file *file, uint64_t offset)
{
    if (file->retired_count == RETIRED_LIMIT) {
        size_t index = 0;
        while (index < RETIRED_LIMIT && may_be_open_elsewhere(&file->retired[index]))
            index++;
        drop_retired(file, index % RETIRED_LIMIT);
    }
    file->retired[file->retired_count++] = (struct retired){file->fd, offset, op_now()};
    file->fd = -1;
}

void op_commands_file_catch_up(struct op_commands_file *file, bool take_last_line)
{
    enum op_last_line last = take_last_line ? OP_LAST_LINE_IF_VALID : OP_LAST_LINE_WAITS;
    for (size_t i = 0; i < file->retired_count; i++)
        read_retired(file, &file->retired[i], last);

    struct stat now;
    bool replaced = fstatat(file->dir->fd, OP_COMMANDS_NAME, &now, AT_SYMLINK_NOFOLLOW) ||
                    now.st_ino != file->seen.st_ino || now.st_dev != file->seen.st_dev;
    if (replaced) {
        /* A missing file is not created at once, since an editor or an rm -r may be at work. */
        if (faccessat(file->dir->fd, OP_COMMANDS_NAME, F_OK, AT_SYMLINK_NOFOLLOW) &&
            !take_last_line)
            return;
        int fd = open_entry(file, OP_COMMANDS_NAME, 0);
        if (fd < 0)
            return;
        switch_to(file, fd);
        now = file->seen;
    } else if (now.st_size == file->seen.st_size && now.st_mtime == file->seen.st_mtime &&
               now.st_mtim.tv_nsec == file->seen.st_mtim.tv_nsec) {
        if (take_last_line && file->offset < (uint64_t)now.st_size)
            read_until(file, (uint64_t)now.st_size, last);
        return;
    }
    bool appended = !replaced && was_only_appended_to(file, &now);
    file->seen = now;
    file->changed_since_tick = true;
    if (appended)
        read_until(file, (uint64_t)now.st_size, last);
    else
        read_whole(file, &(struct op_replay){.sink = file->reader->sink});
}

/* The file that a compaction is writing. */
struct draft {
    const struct op_stamp *stamp; /* of the range that is being replayed */
    int fd, status;
    struct op_buffer text;
    uint64_t lines, size;
};

static void flush_draft(struct draft *draft)
{
    if (!draft->status)
        draft->status = draft->text.failed
                            ? -ENOMEM
                            : op_write_all(draft->fd, draft->text.data, draft->text.size);
    draft->size += draft->text.size;
    op_buffer_clear(&draft->text);
}

static void draft_line(void *context, const struct op_range_op *op)
{
    struct draft *draft = context;
    if (op->pid && !draft->stamp->has_process)
        return;
    op_command_format(&draft->text, op, draft->stamp);
    draft->lines++;
    if (draft->text.size >= DRAFT_CHUNK_SIZE)
        flush_draft(draft);
}

static void compact(struct op_commands_file *file, bool stamped_only)
{
    int directory = file->dir->fd;
    struct draft draft = {.stamp = &file->reader->command.stamp,
                          .fd = open_entry(file, DRAFT_NAME, O_EXCL)};
    struct op_replay replay = {.reader = file->reader,
                               .fd = file->fd,
                               .size = file->offset,
                               .sink = {&draft, .put = draft_line},
                               .stamped_only = stamped_only};
    int status = draft.fd < 0 ? draft.fd : op_replay_run(&replay);
    flush_draft(&draft);
    op_buffer_free(&draft.text);
    struct stat written;
    if (!status)
        status = fstat(draft.fd, &written) ? -errno : draft.status;
    if (!status && !op_entry_is(directory, OP_COMMANDS_NAME, file->fd))
        status = -EBUSY;
    if (!status && renameat(directory, DRAFT_NAME, directory, OP_COMMANDS_NAME))
        status = -errno;
    if (status) {
        op_log(file->reader->log, "cannot compact %s: %s", OP_COMMANDS_NAME, strerror(-status));
        unlinkat(directory, DRAFT_NAME, 0);
        op_close(&draft.fd);
    } else {
        retire(file, file->offset);
        switch_to(file, draft.fd);
        file->seen = written;
        file->offset = draft.size;
        file->lines = draft.lines;
        take_fingerprint(file);
    }
    file->compacted_lines = file->lines;
}

static void compact_if_worthwhile(struct op_commands_file *file)
{
    if (file->lines > 2 * file->compacted_lines + SPARE_LINES &&
        file->lines > 2 * file->live_ranges(file->reader->sink.context) + SPARE_LINES) {
        malloc_trim(0); /* Many ranges have gone, and the replay cannot use the memory they left. */
        compact(file, false);
    }
}

/* Returns where the bytes begin in the file, or a negative errno with none of them left there. */
static int64_t append(struct op_commands_file *file, const void *bytes, size_t size)
{
    ssize_t written = write(file->fd, bytes, size);
    if (written < 0)
        return -errno;
    off_t start = lseek(file->fd, 0, SEEK_CUR) - written;
    if ((size_t)written == size)
        return start;
    return ftruncate(file->fd, start) ? -errno : -ENOSPC;
}

static int append_lines(struct op_commands_file *file, const struct op_buffer *text, size_t lines)
{
    bool line_is_open =
        file->offset < (uint64_t)file->seen.st_size ||
        (file->fingerprint_size && file->fingerprint[file->fingerprint_size - 1] != '\n');
    int64_t start = line_is_open ? append(file, "\n", 1) : 0;
    if (start >= 0)
        start = append(file, text->data, text->size);
    if (start < 0)
        return (int)start;
    if ((uint64_t)start < file->offset) {
        file->seen.st_size = INT64_MAX; /* it was truncated, so have it read whole next time */
        return 0;
    }
    if ((uint64_t)start > file->offset)
        read_until(file, (uint64_t)start, OP_LAST_LINE_COUNTS);

    file->offset = (uint64_t)start + text->size;
    file->lines += lines;
    file->fingerprint_size = OP_MIN(text->size, FINGERPRINT_SIZE);
    memcpy(file->fingerprint, text->data + text->size - file->fingerprint_size,
           file->fingerprint_size);
    fstat(file->fd, &file->seen);
    file->seen.st_size = (off_t)file->offset;
    return 0;
}

void op_commands_file_record(struct op_commands_file *file)
{
    struct op_command_reader *reader = file->reader;
    if (!reader->unrecorded_lines) {
        file->is_behind = false;
        return;
    }
    op_commands_file_catch_up(file, true);
    int status = reader->unrecorded.failed
                     ? -ENOMEM
                     : append_lines(file, &reader->unrecorded, reader->unrecorded_lines);
    errno = -status;
    if (status && !reader->unrecorded.failed && reader->unrecorded.size < UNRECORDED_LIMIT) {
        if (!file->is_behind)
            op_log(reader->log, "cannot append to %s: %m; new mappings wait in memory",
                   OP_COMMANDS_NAME);
        file->is_behind = true;
        return;
    }
    if (status)
        op_log(reader->log, "cannot append to %s: %m; %zu mappings will not survive a restart",
               OP_COMMANDS_NAME, reader->unrecorded_lines);
    file->is_behind = status;
    if (reader->unrecorded.capacity > UNRECORDED_USUAL)
        op_buffer_free(&reader->unrecorded);
    op_buffer_clear(&reader->unrecorded);
    reader->unrecorded_lines = 0;
    compact_if_worthwhile(file);
}

bool op_commands_file_tick(struct op_commands_file *file)
{
    op_commands_file_catch_up(file, false);
    bool has_changed = file->changed_since_tick;
    if (!has_changed)
        op_commands_file_catch_up(file, true);
    file->changed_since_tick = false;
    for (size_t i = file->retired_count; i--;) {
        const struct retired *old = &file->retired[i];
        if (op_now() - old->last_change > RETIREMENT_TIME && !may_be_open_elsewhere(old))
            drop_retired(file, i);
    }
    compact_if_worthwhile(file);
    return has_changed || file->retired_count || file->is_behind || file->watch < 0;
}

/* A kill can cut our write short at a page boundary, and half a line may parse as another. */
static void remove_torn_line(struct op_commands_file *file)
{
    char bytes[OP_STORED_LINE_LIMIT];
    uint64_t end = (uint64_t)file->seen.st_size;
    size_t size = OP_MIN(end, sizeof bytes);
    if (!end || end % SMALLEST_PAGE ||
        op_pread_all(file->fd, bytes, size, end - size) != (ssize_t)size)
        return;
    op_replace_lone_cr(bytes, size);
    const char *newline = memrchr(bytes, '\n', size);
    size_t kept = newline ? (size_t)(newline + 1 - bytes) : 0;
    if (kept < size && !ftruncate(file->fd, (off_t)(end - size + kept)))
        fstat(file->fd, &file->seen);
}

static void revoke_range(void *context, const struct op_range_op *op)
{
    const struct op_range_sink *sink = context;
    struct op_range_op removal = {.verb = OP_RANGE_REMOVE,
                                  .scope = op->scope,
                                  .pid = op->pid,
                                  .time = op_now(),
                                  .start = op->start,
                                  .end = op->end};
    sink->put(sink->context, &removal);
}

void op_commands_file_replay(struct op_commands_file *file)
{
    /* The profile may hold the discarded ranges, and reports use a range until it is removed. */
    struct op_range_sink *sink = &file->reader->sink;
    struct stat discarded;
    if (file->discarded >= 0 && !fstat(file->discarded, &discarded))
        op_replay_run(&(struct op_replay){.reader = file->reader,
                                          .fd = file->discarded,
                                          .size = (uint64_t)discarded.st_size,
                                          .sink = {sink, .put = revoke_range}});
    op_close(&file->discarded);

    struct op_replay replay = {.sink = {sink, .put = put_on_demand},
                               .stamped_only = file->predates_boot};
    read_whole(file, &replay);
    if (replay.lines_of_other_boots)
        compact(file, file->predates_boot);
}

int op_commands_file_open(const struct op_session_dir *dir, struct op_command_reader *reader,
                          uint64_t (*live_ranges)(void *context), bool reset,
                          struct op_commands_file **result, struct op_error *error)
{
    struct op_commands_file *file = malloc(sizeof *file);
    if (!file)
        return op_fail_memory(error);
    *file = (struct op_commands_file){
        .dir = dir,
        .reader = reader,
        .live_ranges = live_ranges,
        .fd = -1,
        .watch_fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC),
        .watch = -1,
        .discarded = reset ? op_entry_open(dir->fd, OP_COMMANDS_NAME, O_RDONLY) : -1};
    struct stat before;
    file->predates_boot = !fstatat(dir->fd, OP_COMMANDS_NAME, &before, AT_SYMLINK_NOFOLLOW) &&
                          op_command_reader_predates_boot(reader, before.st_ctime);
    int fd = open_entry(file, OP_COMMANDS_NAME, reset ? O_EXCL : 0);
    if (fd < 0) {
        op_commands_file_close(file);
        return op_fail(error, fd, "cannot write %s/%s: %m; remove it, or check --ipc-group",
                       dir->path, OP_COMMANDS_NAME);
    }
    switch_to(file, fd);
    remove_torn_line(file);
    *result = file;
    return 0;
}

void op_commands_file_close(struct op_commands_file *file)
{
    if (!file)
        return;
    for (size_t i = 0; i < file->retired_count; i++)
        close(file->retired[i].fd);
    op_close(&file->fd);
    op_close(&file->watch_fd);
    op_close(&file->discarded);
    free(file);
}

bool op_commands_file_is_behind(const struct op_commands_file *file)
{
    return file->is_behind;
}

int op_commands_file_watch_fd(const struct op_commands_file *file)
{
    return file->watch_fd;
}

void op_commands_file_clear_watch(struct op_commands_file *file)
{
    char events[4096];
    while (read(file->watch_fd, events, sizeof events) == sizeof events)
        continue;
}
