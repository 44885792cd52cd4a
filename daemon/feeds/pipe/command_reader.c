#include "daemon/feeds/pipe/command_reader.h"

#include "libproc/proc.h"
#include "libsession/control/status.h"
#include "libutil/clock.h"
#include "libutil/io.h"
#include "libutil/text.h"

/* The log quotes this much of a rejected line. */
#define SHOWN_LENGTH 160
/* Past this many cached stamps, the cache starts anew. */
#define STAMP_LIMIT 65536
/* A time further ahead than this can only be from another clock, so its line is rejected. */
#define FUTURE_LIMIT (3600 * OP_SECOND)

void op_command_reader_set_boot(struct op_command_reader *reader, const struct op_session_dir *dir,
                                const char *boot_id)
{
    uint64_t boot = 0;
    op_parse_hex(boot_id, strnlen(boot_id, 8), &boot);
    reader->boot = (uint32_t)boot;
    struct op_status last;
    reader->has_run_in_this_boot =
        !op_status_read(dir->fd, &last) && !strcmp(last.boot_id, boot_id);
}

void op_command_reader_free(struct op_command_reader *reader)
{
    op_table_free(&reader->stamp_of_pid);
    op_table_free(&reader->outsiders);
    OP_ARRAY_FREE(&reader->stamps);
    op_buffer_free(&reader->unrecorded);
    op_buffer_free(&reader->suffix);
}

static void forget_stamps(struct op_command_reader *reader)
{
    if (reader->stamps.count)
        op_table_clear(&reader->stamp_of_pid);
    reader->stamps.count = 0;
}

void op_command_reader_begin(struct op_command_reader *reader)
{
    reader->arrival = op_now();
    op_buffer_clear(&reader->suffix);
    op_table_free(&reader->outsiders);
    forget_stamps(reader);
}

/* Returns the stamp that the current command's process has now. */
static struct op_stamp present_stamp(struct op_command_reader *reader)
{
    uint32_t pid = reader->command.range.pid;
    struct op_stamp stamp = {.has_boot = true, .boot = reader->boot};
    if (!pid)
        return stamp;
    uint64_t known = op_table_get(&reader->stamp_of_pid, pid, 0);
    if (known)
        return reader->stamps.items[known - 1];

    struct op_proc_stat process;
    if (!op_proc_stat(reader->root, pid, 0, &process)) {
        stamp.has_process = true;
        stamp.start_ticks = process.start_ticks;
        stamp.layout = process.layout;
    }
    if (reader->stamps.count == STAMP_LIMIT)
        forget_stamps(reader);
    if (!OP_ARRAY_APPEND(&reader->stamps, stamp))
        op_table_put(&reader->stamp_of_pid, pid, 0, reader->stamps.count);
    return stamp;
}

static void reject(struct op_command_reader *reader, const struct op_line *line, const char *source,
                   const char *reason)
{
    struct op_buffer shown = {0};
    op_text_printable(&shown, line->text, OP_MIN(line->length, SHOWN_LENGTH));
    op_log(reader->log, "%s: rejected '%s%s': %s", source, op_buffer_text(&shown),
           line->length > SHOWN_LENGTH ? "..." : "", reason);
    op_buffer_free(&shown);
    atomic_fetch_add_explicit(&reader->rejected, 1, memory_order_relaxed);
}

bool op_command_reader_parse(struct op_command_reader *reader, const struct op_line *line,
                             const char *source)
{
    const struct op_command *command = &reader->command;
    struct op_error error;
    const char *reason = NULL;
    if (line->overlong)
        reason = "the line is too long; the limit is 4096 bytes with the newline";
    else if (op_command_parse(line->text, line->length, &reader->command, &error))
        reason = error.text;
    else if (command->range.time > reader->arrival + FUTURE_LIMIT && !command->stamp.has_boot)
        reason = "time= lies in the future; it takes nanoseconds of CLOCK_MONOTONIC";
    if (reason && source)
        reject(reader, line, source, reason);
    return !reason;
}

bool op_command_reader_is_current(struct op_command_reader *reader)
{
    const struct op_stamp *stamp = &reader->command.stamp;
    if (!stamp->has_boot)
        return true;
    if (stamp->boot != reader->boot)
        return false;
    if (!reader->command.range.pid)
        return true;
    struct op_stamp present = present_stamp(reader);
    return stamp->has_process && present.has_process && stamp->start_ticks == present.start_ticks &&
           stamp->layout == present.layout;
}

void op_command_reader_stamp(struct op_command_reader *reader)
{
    struct op_command *command = &reader->command;
    if (!command->has_time)
        command->range.time = reader->arrival;
    if (!command->stamp.has_boot)
        command->stamp = present_stamp(reader);
}

/* Queues the line for the commands file as it was written, plus the time and stamp it lacks. */
static void record(struct op_command_reader *reader, const struct op_line *line)
{
    const struct op_command *command = &reader->command;
    struct op_buffer *out = &reader->unrecorded, *suffix = &reader->suffix;
    const uint64_t *time = command->has_time ? NULL : &reader->arrival;
    op_buffer_put(out, line->text, (size_t)(command->text_end - line->text));
    reader->unrecorded_lines++;
    if (command->stamp.has_boot) {
        op_stamp_format(out, time, &(struct op_stamp){0});
        return;
    }
    if (!suffix->size || reader->suffix_pid != command->range.pid ||
        reader->suffix_lacks_time != command->has_time) {
        struct op_stamp stamp = present_stamp(reader);
        op_buffer_clear(suffix);
        op_stamp_format(suffix, time, &stamp);
        reader->suffix_pid = command->range.pid;
        reader->suffix_lacks_time = command->has_time;
    }
    op_buffer_put(out, suffix->data, suffix->size);
    out->failed |= suffix->failed;
}

static bool is_in_scope(struct op_command_reader *reader, uint32_t pid)
{
    if (!pid || !reader->is_in_scope || op_table_get(&reader->stamp_of_pid, pid, 0))
        return true;
    if (!op_table_get(&reader->outsiders, pid, 0) && reader->is_in_scope(reader->sink.context, pid))
        return true;
    op_table_put(&reader->outsiders, pid, 0, 1);
    return false;
}

enum op_verb op_command_reader_take(struct op_command_reader *reader, const struct op_line *line,
                                    const char *source, bool should_record)
{
    struct op_command *command = &reader->command;
    if (!op_command_reader_parse(reader, line, source))
        return OP_VERB_NONE;
    if (command->verb != OP_VERB_MAPPING)
        return command->verb;
    if (!op_command_reader_is_current(reader)) {
        reject(reader, line, source, "it is stamped for an earlier boot or process");
        return OP_VERB_NONE;
    }
    if (!command->has_time)
        command->range.time = reader->arrival;
    reader->sink.put(reader->sink.context, &command->range);
    if (should_record && is_in_scope(reader, command->range.pid))
        record(reader, line);
    atomic_fetch_add_explicit(&reader->accepted, 1, memory_order_relaxed);
    return OP_VERB_NONE;
}

bool op_command_reader_predates_boot(const struct op_command_reader *reader, time_t changed)
{
    /* A file's date is the last resort: after the clock is stepped forward, all files look old. */
    if (reader->has_run_in_this_boot)
        return false;
    uint64_t boot = op_clock_read(CLOCK_REALTIME) - op_clock_read(CLOCK_BOOTTIME);
    return changed < (time_t)(boot / OP_SECOND);
}

static bool is_complete_mapping(const struct op_line *line)
{
    struct op_command command;
    return !line->overlong && !op_command_parse(line->text, line->length, &command, NULL) &&
           command.verb == OP_VERB_MAPPING;
}

int op_read_command_lines(int fd, uint64_t *offset, uint64_t end, enum op_last_line last,
                          void (*visit)(void *context, const struct op_line *line), void *context)
{
    char chunk[64 << 10];
    struct op_line_reader lines = {.limit = OP_STORED_LINE_LIMIT};
    struct op_line line;
    uint64_t position = *offset;
    ssize_t got = 0;
    while (position < end &&
           (got = op_pread_all(fd, chunk, OP_MIN(sizeof chunk, end - position), position)) > 0) {
        op_replace_lone_cr(chunk, (size_t)got);
        op_line_reader_feed(&lines, chunk, (size_t)got);
        while (op_line_reader_next(&lines, &line)) {
            *offset = position + (uint64_t)(lines.next - chunk);
            visit(context, &line);
        }
        position += (uint64_t)got;
    }
    if (got >= 0 && last != OP_LAST_LINE_WAITS && op_line_reader_finish(&lines, &line) &&
        (last == OP_LAST_LINE_COUNTS || is_complete_mapping(&line))) {
        *offset = position;
        visit(context, &line);
    }
    op_line_reader_free(&lines);
    return got < 0 ? (int)got : 0;
}
