/*
 * The thread that does a recorder's waiting: for signals, for dumps and for the clock. It keeps the
 * status file and the session directory, so that neither sampling nor the pipe waits for those.
 * While nothing happens it hardly wakes: the collector tells it of news, and inotify of removals.
 */
#ifndef DAEMON_MAIN_SUPERVISOR_H
#define DAEMON_MAIN_SUPERVISOR_H

#include "daemon/main/parts.h"

struct op_supervisor;

/* Call it before any thread starts, so that every thread inherits the mask. */
void op_supervisor_block_signals(void);

int op_supervisor_create(struct op_recorder *recorder, struct op_supervisor **result,
                         struct op_error *error);
/* Call it once all of the recorder's parts exist. It publishes the first status. */
int op_supervisor_start(struct op_supervisor *supervisor, struct op_error *error);
/* Call it after the collector's run. It publishes the last status, and fails if the directory was
 * lost. */
int op_supervisor_join(struct op_supervisor *supervisor, struct op_recorder_outcome *outcome,
                       struct op_error *error);
/* Takes NULL. */
void op_supervisor_destroy(struct op_supervisor *supervisor);

/* Wakes it if the status is worth publishing. The collector's thread calls it after each slice. */
void op_supervisor_look_for_news(struct op_supervisor *supervisor);
/* Any thread may call these, and they do not wait. `id` may be NULL. */
void op_supervisor_want_dump(struct op_supervisor *supervisor, const char *id);
void op_supervisor_want_end(struct op_supervisor *supervisor);

#endif
