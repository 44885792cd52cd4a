#include "daemon/feeds/pipe/intake.h"

#include "libproc/proc.h"
#include "libsession/control/status.h"
#include "libutil/clock.h"
#include "libutil/text.h"

enum {
    SHOWN_LENGTH = 160,
    STAMP_LIMIT = 1 << 16
};

/* A time beyond this can only be from another clock. */
#define FUTURE_LIMIT (3600 * OP_SECOND)

void op_intake_init(struct op_intake *intake, const struct op_ipc_options *options)
{
    uint64_t boot = 0;
    op_parse_hex(options->boot_id, strnlen(options->boot_id, 8), &boot);
    *intake = (struct op_intake){.handler = options->handler,
                                 .log = options->log,
                                 .root = options->root,
                                 .boot = (uint32_t)boot};
    struct op_status last;
    intake->boot_has_had_a_run =
        !op_status_read(options->dir->fd, &last) && !strcmp(last.boot_id, options->boot_id);
}

void op_intake_free(struct op_intake *intake)
{
    op_table_free(&intake->stamp_of_pid);
    OP_ARRAY_FREE(&intake->stamps);
    op_buffer_free(&intake->unrecorded);
    op_buffer_free(&intake->ending);
}

static void forget_stamps(struct op_intake *intake)
{
    if (intake->stamps.count)
        op_table_clear(&intake->stamp_of_pid);
    intake->stamps.count = 0;
}

void op_intake_arrive(struct op_intake *intake)
{
    intake->arrival = op_now();
    op_buffer_clear(&intake->ending);
    forget_stamps(intake);
}

static struct op_stamp present_stamp(struct op_intake *intake)
{
    uint32_t pid = intake->command.range.pid;
    struct op_stamp stamp = {.has_boot = true, .boot = intake->boot};
    if (!pid)
        return stamp;
    uint64_t known = op_table_get(&intake->stamp_of_pid, pid, 0);
    if (known)
        return intake->stamps.items[known - 1];

    struct op_proc_stat process;
    if (!op_proc_stat(intake->root, pid, 0, &process)) {
        stamp.has_process = true;
        stamp.start_ticks = process.start_ticks;
        stamp.layout = process.layout;
    }
    if (intake->stamps.count == STAMP_LIMIT)
        forget_stamps(intake);
    struct op_stamp *kept = OP_ARRAY_PUSH(&intake->stamps);
    if (kept) {
        *kept = stamp;
        op_table_put(&intake->stamp_of_pid, pid, 0, intake->stamps.count);
    }
    return stamp;
}

static void reject(struct op_intake *intake, const struct op_line *line, const char *source,
                   const char *reason)
{
    struct op_buffer shown = {0};
    op_text_printable(&shown, line->text, OP_MIN(line->length, SHOWN_LENGTH));
    op_log(intake->log, "%s: rejected '%s%s': %s", source, op_buffer_text(&shown),
           line->length > SHOWN_LENGTH ? "..." : "", reason);
    op_buffer_free(&shown);
    atomic_fetch_add_explicit(&intake->rejected, 1, memory_order_relaxed);
}

bool op_intake_parse(struct op_intake *intake, const struct op_line *line, const char *source)
{
    const struct op_command *command = &intake->command;
    struct op_error error;
    const char *reason = NULL;
    if (line->overlong)
        reason = "the line is too long; the limit is 4096 bytes with the newline";
    else if (op_command_parse(line->text, line->length, &intake->command, &error))
        reason = error.text;
    else if (command->range.time > intake->arrival + FUTURE_LIMIT && !command->stamp.has_boot)
        reason = "time= lies in the future; it takes nanoseconds of CLOCK_MONOTONIC";
    if (reason)
        reject(intake, line, source, reason);
    return !reason;
}

bool op_intake_is_current(struct op_intake *intake)
{
    const struct op_stamp *stamp = &intake->command.stamp;
    if (!stamp->has_boot)
        return true;
    if (stamp->boot != intake->boot)
        return false;
    if (!intake->command.range.pid)
        return true;
    struct op_stamp present = present_stamp(intake);
    return stamp->has_process && present.has_process && stamp->start_ticks == present.start_ticks &&
           stamp->layout == present.layout;
}

void op_intake_stamp(struct op_intake *intake)
{
    struct op_command *command = &intake->command;
    if (!command->has_time)
        command->range.time = intake->arrival;
    if (!command->stamp.has_boot)
        command->stamp = present_stamp(intake);
}

/* The line as it was written, with what it lacks. */
static void record(struct op_intake *intake, const struct op_line *line)
{
    const struct op_command *command = &intake->command;
    struct op_buffer *out = &intake->unrecorded, *ending = &intake->ending;
    const uint64_t *time = command->has_time ? NULL : &intake->arrival;
    op_buffer_put(out, line->text, (size_t)(command->text_end - line->text));
    intake->unrecorded_lines++;
    if (command->stamp.has_boot) {
        op_stamp_format(out, time, &(struct op_stamp){0});
        return;
    }
    if (!ending->size || intake->ending_pid != command->range.pid ||
        intake->ending_lacks_time != command->has_time) {
        struct op_stamp stamp = present_stamp(intake);
        op_buffer_clear(ending);
        op_stamp_format(ending, time, &stamp);
        intake->ending_pid = command->range.pid;
        intake->ending_lacks_time = command->has_time;
    }
    op_buffer_put(out, ending->data, ending->size);
    out->failed |= ending->failed;
}

enum op_verb op_intake_line(struct op_intake *intake, const struct op_line *line,
                            const char *source, enum op_intake_mode mode)
{
    struct op_command *command = &intake->command;
    if (!op_intake_parse(intake, line, source))
        return OP_VERB_NONE;
    if (command->verb != OP_VERB_MAPPING)
        return command->verb;
    if (!op_intake_is_current(intake)) {
        reject(intake, line, source, "it is stamped for an earlier boot or process");
        return OP_VERB_NONE;
    }
    if (mode == OP_INTAKE_APPLY_AND_RECORD)
        record(intake, line);
    if (!command->has_time)
        command->range.time = intake->arrival;
    intake->handler.range(intake->handler.context, &command->range);
    atomic_fetch_add_explicit(&intake->accepted, 1, memory_order_relaxed);
    return OP_VERB_NONE;
}

bool op_intake_predates_boot(const struct op_intake *intake, const struct stat *file)
{
    /* Dates are the last resort: once the clock is stepped forward, all of them look old. */
    if (intake->boot_has_had_a_run)
        return false;
    uint64_t boot = op_clock_read(CLOCK_REALTIME) - op_clock_read(CLOCK_BOOTTIME);
    return file->st_ctime < (time_t)(boot / OP_SECOND);
}
