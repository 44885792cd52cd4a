/*
 * CPython. From 3.12 on it can call each Python function through a trampoline of its own, which
 * its perf map names "py::FUNCTION:FILE".
 */
#ifndef LIBRUNTIME_PYTHON_PYTHON_H
#define LIBRUNTIME_PYTHON_PYTHON_H

#include "libimage/unwind/walk.h"
#include "libruntime/common/runtime.h"

extern const struct op_runtime op_python_runtime;

bool op_python_is_trampoline(const char *name);
/* How to step out of the trampoline of `size` bytes at `start`. The size is 0 if it is unknown. */
struct op_unwind_rule op_python_trampoline_rule(const struct op_unwind_walk *walk, uint64_t start,
                                                uint64_t size);

#endif
