/* What happens to a line wherever it came from: it is parsed, counted, stamped and handed on. */
#ifndef DAEMON_FEEDS_PIPE_INTAKE_H
#define DAEMON_FEEDS_PIPE_INTAKE_H

#include <stdatomic.h>

#include "daemon/feeds/pipe/ipc.h"
#include "libutil/line_reader.h"
#include "libutil/table.h"

struct op_intake {
    struct op_ipc_handler handler;
    struct op_log *log;
    int root;
    uint32_t boot;
    bool boot_has_had_a_run; /* which has cleared away what earlier boots left */
    atomic_uint_fast64_t accepted, rejected;

    uint64_t arrival;
    struct op_table stamp_of_pid; /* since the arrival; an index into `stamps`, plus one */
    OP_ARRAY(struct op_stamp) stamps;
    struct op_command command; /* the last one parsed */

    /* Stamped lines that wait to be appended to the commands file. */
    struct op_buffer unrecorded;
    size_t unrecorded_lines;
    /* What the last of them was given, as text: most lines of one arrival end alike. */
    struct op_buffer ending;
    uint32_t ending_pid;
    bool ending_lacks_time;
};

void op_intake_init(struct op_intake *intake, const struct op_ipc_options *options);
void op_intake_free(struct op_intake *intake);

/* The lines that follow have arrived now. */
void op_intake_arrive(struct op_intake *intake);
/* Fills `intake->command`. A bad line is logged under the name of its `source`, and counted. */
bool op_intake_parse(struct op_intake *intake, const struct op_line *line, const char *source);
/* Whether a parsed mapping's stamp, if it has one, fits this boot and the process as it is now. */
bool op_intake_is_current(struct op_intake *intake);
/* Gives a parsed mapping the stamp and the time that it lacks. */
void op_intake_stamp(struct op_intake *intake);

enum op_intake_mode {
    OP_INTAKE_APPLY,
    OP_INTAKE_APPLY_AND_RECORD
};

/* Parses, checks and hands on a mapping. Returns any other verb for the caller to act on. */
enum op_verb op_intake_line(struct op_intake *intake, const struct op_line *line,
                            const char *source, enum op_intake_mode mode);

/* Whether a file was last changed before this boot, so that its addresses mean nothing. */
bool op_intake_predates_boot(const struct op_intake *intake, const struct stat *file);

#endif
