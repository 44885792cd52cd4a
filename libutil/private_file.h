/* Finds the files that our commands load or run, whether installed, moved or in the build tree. */
#ifndef LIBUTIL_PRIVATE_FILE_H
#define LIBUTIL_PRIVATE_FILE_H

#include <stdbool.h>

#include "libutil/error.h"

/*
 * Returns the absolute path of `name` ("oprofiled-loader"), which the caller frees, or NULL with
 * errno set. Looks beside the running program first, so that a build never picks up an installed
 * version's files.
 */
char *op_find_private_file(const char *name, struct op_error *error);
/* Adds such a library to LD_PRELOAD in our environment, before or after those that are there. */
int op_preload_private_file(const char *name, bool comes_first, struct op_error *error);

#endif
