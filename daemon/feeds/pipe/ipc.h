/* The pipe thread: reads commands from the FIFOs and the commands file, and hands them on. */
#ifndef DAEMON_FEEDS_PIPE_IPC_H
#define DAEMON_FEEDS_PIPE_IPC_H

#include "libsession/control/command.h"
#include "libsession/control/directory.h"
#include "libutil/log.h"

/* All that the options point to must outlive the thread. */
struct op_ipc_options {
    const struct op_session_dir *dir;
    int root; /* a descriptor of "/", under which proc/ is read */
    const char *boot_id;
    bool reset_mappings;
    struct op_log *log;

    /* These are called on the pipe thread, in the order of the commands, with the sink's context.
     * They may wait. */
    struct op_range_sink ranges;
    /* All earlier ranges have been flushed by then. `dump_id` may be NULL. */
    void (*control)(void *context, enum op_verb verb, const char *dump_id);
    /* Returns roughly how many ranges are in force. A file with far more lines is compacted. */
    uint64_t (*live_ranges)(void *context);
    /* Is asked after a range of that process has been put. An outsider's line is not recorded, and
     * /proc is not read for it. NULL if every process is in the scope. */
    bool (*is_in_scope)(void *context, uint32_t pid);
};

struct op_ipc;

/* On return the pipe accepts input. The thread first replays the mappings of earlier runs. */
int op_ipc_start(const struct op_ipc_options *options, struct op_ipc **result,
                 struct op_error *error);
/* Removes the pipes, hands on what has been written so far, and ends the thread, if it runs. */
void op_ipc_finish(struct op_ipc *ipc);
/* Calls op_ipc_finish() first. Takes NULL. */
void op_ipc_destroy(struct op_ipc *ipc);

/* The rest is for any thread, and never waits. */

/* A sample had no name, so the commands file is checked for new lines. */
void op_ipc_note_miss(struct op_ipc *ipc);
/* Has the pipes and the commands file made again within a second, if they have been removed. */
void op_ipc_check_entries(struct op_ipc *ipc);
/* Whether mappings that were handed on are missing from the commands file, as on a full disk. */
bool op_ipc_is_behind(const struct op_ipc *ipc);
void op_ipc_counters(struct op_ipc *ipc, uint64_t *accepted, uint64_t *rejected);

#endif
