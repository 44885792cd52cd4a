/* Says beforehand if the tracer could not get into a program. */
#ifndef TOOLS_OPTRACE_PROGRAM_H
#define TOOLS_OPTRACE_PROGRAM_H

#include "libutil/error.h"

/* A script is judged by its interpreter. */
int op_check_traceable(const char *path, struct op_error *error);

#endif
