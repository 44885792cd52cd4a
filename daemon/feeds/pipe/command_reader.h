/*
 * Handles a line, whether it came from a pipe or a file: parses it, counts it, and passes it on.
 * A mapping's stamp names its boot and its process, so that a restart can tell if it still holds.
 */
#ifndef DAEMON_FEEDS_PIPE_COMMAND_READER_H
#define DAEMON_FEEDS_PIPE_COMMAND_READER_H

#include <stdatomic.h>

#include "libsession/control/command.h"
#include "libsession/control/directory.h"
#include "libutil/line_reader.h"
#include "libutil/log.h"
#include "libutil/table.h"

/* Set the first four members, zero the rest, and call op_command_reader_set_boot(). */
struct op_command_reader {
    struct op_range_sink sink;
    struct op_log *log;
    int root;
    bool (*is_in_scope)(void *context, uint32_t pid); /* as in struct op_ipc_options */

    uint32_t boot;
    bool has_run_in_this_boot; /* if so, that run has cleared away what earlier boots left */
    atomic_uint_fast64_t accepted, rejected;

    uint64_t arrival;             /* when the current lines arrived */
    struct op_table stamp_of_pid; /* a cache for those lines: an index into `stamps`, plus one */
    OP_ARRAY(struct op_stamp) stamps;
    struct op_table outsiders; /* the pids in those lines that are not in the scope */
    struct op_command command; /* the last one parsed */

    /* Stamped lines that wait to be appended to the commands file. */
    struct op_buffer unrecorded;
    size_t unrecorded_lines;
    /* The text that was added to the last of them. Most lines that arrive together get the same. */
    struct op_buffer suffix;
    uint32_t suffix_pid;
    bool suffix_lacks_time;
};

void op_command_reader_set_boot(struct op_command_reader *reader, const struct op_session_dir *dir,
                                const char *boot_id);
void op_command_reader_free(struct op_command_reader *reader);
/* Whether a file was last changed before this boot, so that its addresses mean nothing. */
bool op_command_reader_predates_boot(const struct op_command_reader *reader, time_t changed);

/* Call it before lines that have just arrived, since they get the present time. */
void op_command_reader_begin(struct op_command_reader *reader);
/*
 * Parses a line. A mapping goes to the sink and, if it should be recorded, into `unrecorded`.
 * Any other verb is returned. `source` names the pipe or file in the log.
 */
enum op_verb op_command_reader_take(struct op_command_reader *reader, const struct op_line *line,
                                    const char *source, bool should_record);

/* Only fills `reader->command`. A bad line is logged and counted, unless `source` is NULL. */
bool op_command_reader_parse(struct op_command_reader *reader, const struct op_line *line,
                             const char *source);
/* Whether that command's stamp, if it has one, fits this boot and the process as it is now. */
bool op_command_reader_is_current(struct op_command_reader *reader);
/* Gives that command the stamp and the time that it lacks. */
void op_command_reader_stamp(struct op_command_reader *reader);

/* What to do with a file's last line if it has no newline: its writer may not have finished it. */
enum op_last_line {
    OP_LAST_LINE_WAITS,
    OP_LAST_LINE_IF_VALID,
    OP_LAST_LINE_COUNTS
};

/*
 * Visits the lines of a file from `*offset` to `end`, and moves `*offset` past each one before its
 * visit. Returns 0 or a negative errno.
 */
int op_read_command_lines(int fd, uint64_t *offset, uint64_t end, enum op_last_line last,
                          void (*visit)(void *context, const struct op_line *line), void *context);

#endif
