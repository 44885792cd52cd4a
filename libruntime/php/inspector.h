/* Finds the frames of a running PHP, from 8.0 to 8.5. */
#ifndef LIBRUNTIME_PHP_INSPECTOR_H
#define LIBRUNTIME_PHP_INSPECTOR_H

#include "libruntime/inspect/inspector.h"

extern const struct op_inspector op_php_inspector;

#endif
