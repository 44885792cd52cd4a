/* A log in samples/. When it is full it becomes NAME.old, in place of the one before. */
#ifndef LIBSESSION_CONTROL_LOG_FILE_H
#define LIBSESSION_CONTROL_LOG_FILE_H

#include "libsession/control/directory.h"

enum {
    OP_LOG_FILE_LIMIT = 4 << 20 /* bytes, so the two files together take at most twice this */
};

struct op_log_file;

/* `dir` and `name` are borrowed. */
int op_log_file_open(const struct op_session_dir *dir, const char *name, struct op_log_file **log,
                     struct op_error *error);
/* Takes NULL. */
void op_log_file_close(struct op_log_file *log);

/* Appends a line, or lines, and a newline, to whatever file has the name by now. Thread-safe. */
void op_log_file_write(struct op_log_file *log, const char *text);
/* Starts a new file if the open one was moved or removed. */
void op_log_file_reopen(struct op_log_file *log);

#endif
