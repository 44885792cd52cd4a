/* HotSpot. Our agent, in client/opagent, names its code in a jitdump. */
#ifndef LIBRUNTIME_JAVA_JAVA_H
#define LIBRUNTIME_JAVA_JAVA_H

#include "libruntime/common/runtime.h"

extern const struct op_runtime op_java_runtime;

#endif
