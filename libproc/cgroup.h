/* Finds the cgroup folder that perf_event_open() takes. */
#ifndef LIBPROC_CGROUP_H
#define LIBPROC_CGROUP_H

#include "libutil/error.h"

/*
 * `name` is a folder of a cgroup file system, or a path within the hierarchy that has the
 * perf_event controller. Returns a descriptor or a negative errno.
 */
int op_cgroup_open(const char *name, struct op_error *error);

#endif
