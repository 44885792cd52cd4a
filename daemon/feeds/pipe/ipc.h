/* The pipe thread: reads commands from the FIFOs and the commands file, and hands them on. */
#ifndef DAEMON_FEEDS_PIPE_IPC_H
#define DAEMON_FEEDS_PIPE_IPC_H

#include "libsession/control/command.h"
#include "libsession/control/directory.h"
#include "libutil/log.h"

/* All run on the pipe thread, in the order of the commands, and may wait. */
struct op_ipc_handler {
    void *context;
    void (*range)(void *context, const struct op_range_op *op);
    /* No further range is at hand: those so far should take effect. */
    void (*commit)(void *context);
    /* Always after a commit of all earlier ranges. `dump_id` may be NULL. */
    void (*control)(void *context, enum op_verb verb, const char *dump_id);
    /* Roughly how many ranges are in force: a file with far more lines is worth compacting. */
    uint64_t (*live_ranges)(void *context);
};

/* All that the options point to must outlive the thread. */
struct op_ipc_options {
    const struct op_session_dir *dir;
    int root; /* a descriptor of "/", under which proc/ is read */
    const char *boot_id;
    bool reset_mappings;
    struct op_log *log;
    struct op_ipc_handler handler;
};

struct op_ipc;

/* On return the pipe accepts input. The thread first replays the mappings of earlier runs. */
int op_ipc_start(const struct op_ipc_options *options, struct op_ipc **result,
                 struct op_error *error);
/* Removes the pipes, hands on what has been written so far, and ends the thread. Repeatable. */
void op_ipc_finish(struct op_ipc *ipc);
/* Finishes first. Takes NULL. */
void op_ipc_destroy(struct op_ipc *ipc);

/* The rest is for any thread, and never waits. */

/* An address has missed: look for news in the commands file. */
void op_ipc_note_miss(struct op_ipc *ipc);
/* Whether mappings that were handed on are missing from the commands file, as on a full disk. */
bool op_ipc_is_behind(const struct op_ipc *ipc);
void op_ipc_counters(struct op_ipc *ipc, uint64_t *accepted, uint64_t *rejected);

#endif
