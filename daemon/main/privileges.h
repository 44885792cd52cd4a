#ifndef DAEMON_MAIN_PRIVILEGES_H
#define DAEMON_MAIN_PRIVILEGES_H

#include "libutil/error.h"

/* Gives up the capabilities that recording never uses. Call it before any thread starts. */
int op_drop_spare_capabilities(struct op_error *error);

#endif
