/* What oprofiled and operf have in common: a session directory, a collector and its feeds. */
#ifndef DAEMON_MAIN_RECORDER_H
#define DAEMON_MAIN_RECORDER_H

#include "daemon/main/parts.h"

/*
 * On return, sampling runs and the pipe accepts input. Blocks the signals that it handles, so fork
 * any child before. After a failure there is nothing to clean up.
 */
int op_recorder_start(struct op_recorder *recorder, const struct op_recorder_options *options,
                      struct op_error *error);
/* Records until a signal or the end of the chosen processes, writes everything, and cleans up. */
int op_recorder_run(struct op_recorder *recorder, struct op_recorder_outcome *outcome,
                    struct op_error *error);

#endif
