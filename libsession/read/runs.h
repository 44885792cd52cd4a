/* Learns the hosts, events and labels of a folder, from the first bytes of each segment. */
#ifndef LIBSESSION_READ_RUNS_H
#define LIBSESSION_READ_RUNS_H

#include "libsession/read/profile.h"

/*
 * Adds the folder's runs to the profile. Sets `*latest` to the id of the newest segment's run, or
 * to -1 if there is none. A segment that cannot be read is passed over; a report will tell of it.
 */
int op_profile_read_runs(struct op_profile *profile, const char *folder, int64_t *latest,
                         struct op_error *error);

#endif
