/* The facts about this machine that a recording carries. */
#ifndef LIBSESSION_CONTROL_HOST_H
#define LIBSESSION_CONTROL_HOST_H

#include <sys/utsname.h>

#include "libsession/format/model.h"

struct op_host {
    struct utsname system;
    char boot_id[40];
    char cpu_model[128];
};

/*
 * Sets the run's host, boot id, kernel, architecture and CPU, and leaves the rest of it alone.
 * The strings live in `host`. What cannot be found out is "" or 0; the CPU is then "unknown".
 */
void op_host_describe(struct op_host *host, struct op_run_info *run);

#endif
