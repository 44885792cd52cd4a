/* Adds the names of native functions to a vmprof profile, in place. */
#ifndef LIBRUNTIME_VMPROF_APPEND_H
#define LIBRUNTIME_VMPROF_APPEND_H

#include "libruntime/vmprof/reader.h"

/*
 * Fills in what is known of a run-time address; `*name` starts as all zeroes, and its strings must
 * last until the next call. A negative result ends the append before anything is written.
 */
typedef int op_vmprof_resolver(void *context, uint64_t address, struct op_vmprof_name *name);

/* Reads the whole file, whatever the mode and position of `fd`. Free `profile` in any case. */
int op_vmprof_load(int fd, struct op_vmprof *profile, struct op_error *error);

/*
 * Adds one record for each native address that has none, ahead of the trailer. `fd` must be open
 * for writing; if it was at the end of the file, it is again. After a failure the file is as it
 * was. `unnamed_code` is optional, and gets the code ids that were sampled but never named. Returns
 * the number of records added, or a negative errno.
 */
int op_vmprof_append_symbols(int fd, op_vmprof_resolver *resolve, void *context,
                             struct op_vmprof_ids *unnamed_code, struct op_error *error);

#endif
