/* Follows a running HotSpot JVM, of JDK 11 to 25, on x86-64. */
#ifndef LIBRUNTIME_JAVA_INSPECTOR_H
#define LIBRUNTIME_JAVA_INSPECTOR_H

#include "libruntime/inspect/inspector.h"

extern const struct op_inspector op_hotspot_inspector;

#endif
