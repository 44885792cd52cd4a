/* Makes and renews a folder's index and summaries. See summary_file.h. */
#ifndef LIBSESSION_READ_SUMMARIZE_H
#define LIBSESSION_READ_SUMMARIZE_H

#include <stdatomic.h>

#include "libsession/read/summary_file.h"

/* Returns whether a loaded summary should have the segment at that place in its block, and has not.
 */
bool op_summary_lacks(const struct op_summary *summary, size_t place);

/*
 * Writes a loaded summary anew, with what it lacks, and loads that. It gives up with -ECANCELED
 * once `*stop` is set; `stop` may be NULL. After any failure the summary is as usable as before.
 */
int op_summary_renew(struct op_summary *summary, const atomic_bool *stop, struct op_error *error);

/*
 * Brings all derived files of a folder up to date, on the calling thread alone. `path` is for
 * messages. Returns 0, also after `*stop` was set, or a negative errno.
 */
int op_summarize_folder(int folder, const char *path, const atomic_bool *stop,
                        struct op_error *error);

#endif
