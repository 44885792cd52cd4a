/* oprofiled.commands: our record of the pipe's mappings, which users may also write and edit. */
#ifndef DAEMON_FEEDS_PIPE_COMMANDS_FILE_H
#define DAEMON_FEEDS_PIPE_COMMANDS_FILE_H

#include "daemon/feeds/pipe/intake.h"

struct op_commands_file;

/* `dir` and `intake` are borrowed. The other calls hand ranges to the intake, but do not commit. */
int op_commands_file_open(const struct op_session_dir *dir, struct op_intake *intake, bool reset,
                          struct op_commands_file **result, struct op_error *error);
/* Takes NULL. */
void op_commands_file_close(struct op_commands_file *file);

/* Once, first: applies what earlier runs left in force. */
void op_commands_file_replay(struct op_commands_file *file);
/*
 * Applies what others have written since the last look; if nothing, it costs one stat. With
 * `settle`, a last line counts without its newline, if it is a whole command.
 */
void op_commands_file_catch_up(struct op_commands_file *file, bool settle);
/*
 * Appends the intake's unrecorded lines, and compacts the file if that has become worthwhile. Lines
 * that cannot be written wait for the next call, up to a limit.
 */
void op_commands_file_record(struct op_commands_file *file);
/* Whether the last op_commands_file_record() has failed. For any thread. */
bool op_commands_file_is_behind(const struct op_commands_file *file);
/* About once a second. */
void op_commands_file_tick(struct op_commands_file *file);

/* For poll(): readable when the file may have changed. -1 where the kernel will not tell. */
int op_commands_file_watch_fd(const struct op_commands_file *file);
void op_commands_file_clear_watch(struct op_commands_file *file);

#endif
