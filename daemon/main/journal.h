/* A recorder's messages. They go to its log file, and also to stderr while `echo` is set. */
#ifndef DAEMON_MAIN_JOURNAL_H
#define DAEMON_MAIN_JOURNAL_H

#include <stdatomic.h>

#include "daemon/collector.h"
#include "libsession/control/log_file.h"

struct op_journal {
    struct op_log *log;
    struct op_log_file *file;
    const char *program;
    char file_name[32];
    atomic_bool echo;
};

/* Opens samples/PROGRAM.log, with `echo` set. All zeroes may be closed too. */
int op_journal_open(struct op_journal *journal, const struct op_session_dir *dir,
                    const char *program, struct op_error *error);
void op_journal_close(struct op_journal *journal);

/* These write the lines that scripts know from OProfile: "oprofiled started DATE", and
 * statistics. */
void op_journal_milestone(struct op_journal *journal, const char *what);
void op_journal_statistics(struct op_journal *journal, const struct op_collector_counters *counters,
                           uint64_t accepted, uint64_t rejected);

/* These serve --verbose. `verbosity` holds bits of enum op_verbosity. */
int op_journal_observe(struct op_journal *journal, struct op_collector *collector,
                       unsigned verbosity);
void op_journal_range(struct op_journal *journal, const struct op_range_op *op);

#endif
