/* What the name of a function decides: whether it is traced, and whether it may be timed. */
#ifndef CLIENT_OPTRACE_SELECTION_H
#define CLIENT_OPTRACE_SELECTION_H

#include <stdbool.h>

#include "client/optrace/table.h"

/*
 * Tells whether any of `globs`, each NUL-ended and up to an empty one, matches. A glob is a
 * function, or FUNCTION@LIBRARY with either half optional. One that starts with "lib" or holds
 * ".so" may also be a library. A library matches by its file name, or by the part of that before
 * ".so".
 */
bool op_globs_match(const char *globs, const char *function, const char *library);

enum op_trace_hazard op_hazard_by_name(const char *function);
/* Tells whether the tracer has to see the function's calls even if they are not selected. */
bool op_must_be_hooked(const char *function, enum op_trace_mode mode);
/* Many allocators read their return address only for a debugging hook, so they may be timed. */
bool op_is_allocator(const char *function);

#endif
