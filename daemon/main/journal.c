#include "daemon/main/journal.h"

#include <inttypes.h>
#include <time.h>

#include "cli/cli.h"
#include "daemon/main/flags.h"
#include "libsession/format/shortfall.h"

#define OPROFILE_DATE "%a %b %e %H:%M:%S %Y"

static const char *format_now(char (*text)[32], const char *format)
{
    struct tm fields;
    time_t now = time(NULL);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    size_t length = strftime(*text, sizeof *text, format, localtime_r(&now, &fields));
#pragma GCC diagnostic pop
    return length ? *text : "";
}

static void write_line(void *context, const char *line)
{
    struct op_journal *journal = context;
    char now[32], dated[4200];
    snprintf(dated, sizeof dated, "%s %s", format_now(&now, "%F %T"), line);
    op_log_file_write(journal->file, dated);
    if (journal->echo)
        op_notice("%s", line);
}

int op_journal_open(struct op_journal *journal, const struct op_session_dir *dir,
                    const char *program, struct op_error *error)
{
    journal->program = program;
    journal->echo = true;
    snprintf(journal->file_name, sizeof journal->file_name, "%s.log", program);
    int status = op_log_file_open(dir, journal->file_name, &journal->file, error);
    if (status)
        return status;
    journal->log = op_log_create(write_line, journal);
    return journal->log ? 0 : op_fail_memory(error);
}

void op_journal_close(struct op_journal *journal)
{
    op_log_destroy(journal->log);
    op_log_file_close(journal->file);
    journal->log = NULL;
    journal->file = NULL;
}

void op_journal_milestone(struct op_journal *journal, const char *what)
{
    char now[32], line[96];
    snprintf(line, sizeof line, "%s %s %s", journal->program, what,
             format_now(&now, OPROFILE_DATE));
    op_log_file_write(journal->file, line);
}

void op_journal_statistics(struct op_journal *journal, const struct op_collector_counters *counters,
                           uint64_t accepted, uint64_t rejected)
{
    const uint64_t *totals = counters->totals;
    const struct {
        const char *what;
        uint64_t count;
    } rows[] = {
        {"samples", counters->samples},
        {"samples without a name when taken", counters->unknown},
        {"samples filtered out", totals[OP_COUNTER_FILTERED]},
        {"samples lost due to buffer overflow", totals[OP_COUNTER_LOST_RING]},
        {"samples lost at a memory limit", totals[OP_COUNTER_LOST_MEMORY]},
        {"samples lost to write errors", totals[OP_COUNTER_LOST_WRITE]},
        {"samples lost to a deleted profile", totals[OP_COUNTER_LOST_DELETED]},
        {"process records lost", totals[OP_COUNTER_LOST_RECORDS]},
        {"times throttled", totals[OP_COUNTER_THROTTLED]},
        {"stacks cut at the end of the copy", totals[OP_COUNTER_CUT_STACK_COPY]},
        {"stacks cut for lack of a rule", totals[OP_COUNTER_CUT_NO_RULE]},
        {"stacks cut at a bad frame", totals[OP_COUNTER_CUT_BAD_FRAME]},
        {"stacks cut at the depth limit", totals[OP_COUNTER_CUT_DEPTH]},
        {"stacks cut for lack of a table", totals[OP_COUNTER_CUT_NO_TABLE]},
        {"stacks cut at an alternate signal stack", totals[OP_COUNTER_CUT_SIGNAL_STACK]},
        {"processes", counters->processes},
        {"live mappings", counters->mappings},
        {"mappings refused", counters->mappings_refused},
        {"files refused for lack of descriptors", totals[OP_COUNTER_FILES_REFUSED]},
        {"commands accepted", accepted},
        {"commands rejected", rejected},
    };
    char now[32];
    struct op_buffer text = {0};
    op_buffer_printf(&text, "\n%s\n\n-- OProfile Statistics --", format_now(&now, OPROFILE_DATE));
    for (size_t i = 0; i < OP_COUNT_OF(rows); i++)
        op_buffer_printf(&text, "\nNr. %s: %" PRIu64, rows[i].what, rows[i].count);
    op_log_file_write(journal->file, op_buffer_text(&text));
    op_buffer_free(&text);
    char shortfall[OP_SHORTFALL_SIZE];
    if (op_describe_multiplexing("each hardware event", totals[OP_COUNTER_TIME_ENABLED],
                                 totals[OP_COUNTER_TIME_RUNNING], shortfall))
        op_log(journal->log, "%s", shortfall);
    if (op_describe_missed_cpu_time(totals, shortfall))
        op_log(journal->log, "%s", shortfall);
}

static void log_process(void *log, const struct op_process_news *news)
{
    static const char *const verbs[] = {[OP_PROCESS_FOUND] = "was running",
                                        [OP_PROCESS_FORK] = "was forked",
                                        [OP_PROCESS_EXEC] = "called exec",
                                        [OP_PROCESS_EXIT] = "ended"};
    op_log(log, "process %" PRIu32 " %s", news->pid, verbs[news->what]);
}

static void log_mapping(void *log, uint32_t pid, uint64_t time, const struct op_mmap *mapping)
{
    (void)time;
    op_log(log, "process %" PRIu32 " has %s at %#" PRIx64 "-%#" PRIx64, pid, mapping->path,
           mapping->start, mapping->end);
}

static void log_miss(void *log, uint32_t pid, uint64_t address, uint64_t time)
{
    (void)time;
    op_log(log, "no name for %#" PRIx64 " in process %" PRIu32, address, pid);
}

int op_journal_observe(struct op_journal *journal, struct op_collector *collector,
                       unsigned verbosity)
{
    struct op_observer observer = {.context = journal->log,
                                   .process = verbosity & OP_LOG_PROCESSES ? log_process : NULL,
                                   .mapping = verbosity & OP_LOG_MAPPINGS ? log_mapping : NULL,
                                   .miss = verbosity & OP_LOG_MISSES ? log_miss : NULL};
    return verbosity ? op_observers_add(op_collector_observers(collector), &observer) : 0;
}

void op_journal_range(struct op_journal *journal, const struct op_range_op *op)
{
    const char *verb = op->verb == OP_RANGE_ADD    ? "added"
                       : op->verb == OP_RANGE_MOVE ? "moved"
                                                   : "removed";
    op_log(journal->log, "%s %s %#" PRIx64 " %#" PRIx64 " for pid %" PRIu32, verb,
           op->label.name ? op->label.name : "range", op->start, op->end, op->pid);
}
