/* oprofiled.commands: our record of the pipe's mappings, which users may also write and edit. */
#ifndef DAEMON_FEEDS_PIPE_COMMANDS_FILE_H
#define DAEMON_FEEDS_PIPE_COMMANDS_FILE_H

#include "daemon/feeds/pipe/command_reader.h"

struct op_commands_file;

/*
 * `dir` and `reader` are borrowed. The calls below put ranges into the reader's sink, but do not
 * flush it. `live_ranges` is as in struct op_ipc_options.
 */
int op_commands_file_open(const struct op_session_dir *dir, struct op_command_reader *reader,
                          uint64_t (*live_ranges)(void *context), bool reset,
                          struct op_commands_file **result, struct op_error *error);
/* Takes NULL. */
void op_commands_file_close(struct op_commands_file *file);

/* Applies what earlier runs left in force. Call it once, before the others. */
void op_commands_file_replay(struct op_commands_file *file);
/*
 * Applies what others have written since the last call; if that is nothing, it costs one stat. With
 * `take_last_line`, a last line counts without its newline, if it is a whole command.
 */
void op_commands_file_catch_up(struct op_commands_file *file, bool take_last_line);
/*
 * Appends the reader's unrecorded lines, and compacts the file if that has become worthwhile. Lines
 * that cannot be written wait for the next call, up to a limit.
 */
void op_commands_file_record(struct op_commands_file *file);
/* Whether the last op_commands_file_record() has failed. For any thread. */
bool op_commands_file_is_behind(const struct op_commands_file *file);
/* Call it a second after any other call or change. Returns true if it needs another tick then. */
bool op_commands_file_tick(struct op_commands_file *file);

/* For poll(): readable when the file may have changed. -1 where the kernel will not tell. */
int op_commands_file_watch_fd(const struct op_commands_file *file);
void op_commands_file_clear_watch(struct op_commands_file *file);

#endif
