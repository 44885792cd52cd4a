/* Takes every privilege from the loader process. */
#ifndef SANDBOX_SANDBOX_H
#define SANDBOX_SANDBOX_H

#include <stdbool.h>

/*
 * Leaves this process its memory and the descriptors that it has or is sent, and nothing else: no
 * user, no capability, and no system call that opens, connects, signals or runs anything. Returns
 * false if it would keep a privilege.
 */
bool op_enter_sandbox(void);

#endif
