/* Finds the frames of a running CPython, from 3.9 on. */
#ifndef LIBRUNTIME_PYTHON_INSPECTOR_H
#define LIBRUNTIME_PYTHON_INSPECTOR_H

#include "libruntime/inspect/inspector.h"

extern const struct op_inspector op_python_inspector;

#endif
