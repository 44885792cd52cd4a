/* The entries of a session directory (doc/daemon.md). */
#ifndef LIBSESSION_CONTROL_LAYOUT_H
#define LIBSESSION_CONTROL_LAYOUT_H

#define OP_DAEMON_SESSION_DIR "/var/lib/oprofile"
#define OP_OPERF_SESSION_DIR "oprofile_data"

#define OP_PIPE_NAME "oprofiled.ipc"
#define OP_PIPE_LINK_NAME "opd_pipe"
/* Our tools' own pipe: in the shared one, their line could land inside a long write. */
#define OP_CONTROL_PIPE_NAME "oprofiled.control"
#define OP_COMMANDS_NAME "oprofiled.commands"
#define OP_STATUS_NAME "oprofiled.status"
#define OP_LOCK_NAME "lock"
#define OP_COMPLETE_DUMP_NAME "complete_dump"
#define OP_SAMPLES_NAME "samples"

/* Inside samples/. */
#define OP_CURRENT_PROFILE "current"
#define OP_PREVIOUS_PROFILE "previous"
#define OP_RUNTIMES_NAME "oprofiled.runtimes"

#endif
