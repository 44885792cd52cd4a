/* How tools reach the daemon, or an operf, that records into a session directory. */
#ifndef LIBSESSION_CONTROL_CLIENT_H
#define LIBSESSION_CONTROL_CLIENT_H

#include <stdbool.h>
#include <stdint.h>

#include "libsession/control/layout.h"
#include "libutil/error.h"

bool op_daemon_is_running(const char *session_dir);
/* Returns whether one runs, and has not been stopped. */
bool op_daemon_is_sampling(const char *session_dir);

/*
 * Asks for a dump and waits at most `timeout` nanoseconds, whatever state the daemon is in.
 * Returns 0 once all earlier commands and samples are on disk; -ESRCH if no daemon runs and
 * -EACCES if we may not ask, both of which a report passes over in silence; -ETIMEDOUT; or -EIO if
 * the daemon could not write.
 */
int op_daemon_flush(const char *session_dir, uint64_t timeout, struct op_error *error);
/* Starts or stops the sampling, and confirms that with a dump, as above. */
int op_daemon_set_sampling(const char *session_dir, bool on, uint64_t timeout,
                           struct op_error *error);

#endif
