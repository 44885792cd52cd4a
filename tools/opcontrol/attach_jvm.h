/* Loads the JVMTI agent into a running HotSpot JVM. */
#ifndef TOOLS_OPCONTROL_ATTACH_JVM_H
#define TOOLS_OPCONTROL_ATTACH_JVM_H

#include <stdint.h>

#include "libutil/error.h"

/*
 * Returns 0 once the agent has listed the code that is there. The work is done by a child process,
 * as the JVM's user and inside its root. No daemon is needed.
 */
int op_attach_jvm(uint32_t pid, struct op_error *error);

#endif
