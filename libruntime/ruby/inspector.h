/* Finds the frames of a running Ruby, from 3.1 to 3.4. */
#ifndef LIBRUNTIME_RUBY_INSPECTOR_H
#define LIBRUNTIME_RUBY_INSPECTOR_H

#include "libruntime/inspect/inspector.h"

extern const struct op_inspector op_ruby_inspector;

#endif
