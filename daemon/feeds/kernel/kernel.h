/* The kernel's own code: the names of its core text, and the modules and BPF programs around it. */
#ifndef DAEMON_FEEDS_KERNEL_KERNEL_H
#define DAEMON_FEEDS_KERNEL_KERNEL_H

#include "daemon/helper/kernel_text.h"
#include "daemon/model/inbox.h"
#include "daemon/model/observer.h"
#include "libutil/error.h"
#include "libutil/log.h"

struct op_kernel_options {
    int root;                        /* a descriptor of "/", or of a test's stand-in; borrowed */
    const char *vmlinux;             /* or NULL */
    uint64_t range_start, range_end; /* --kernel-range, or 0 */
    bool no_vmlinux;
    struct op_log *notices;
};

/* If the kernel has no names, it succeeds with `*result` NULL, and a notice says why. */
int op_kernel_open(const struct op_kernel_options *options, struct op_kernel **result,
                   struct op_error *error);
/* Stops the watch. Call it after the collector's run and before its destruction. Takes NULL. */
void op_kernel_unwatch(struct op_kernel *kernel);
/* Call it after the collector's destruction. Takes NULL. */
void op_kernel_close(struct op_kernel *kernel);

/* Reads the running kernel's build id, which any user may. */
bool op_kernel_build_id(int root, char hex[OP_BUILD_ID_TEXT_SIZE]);
const struct op_kernel_text *op_kernel_text(const struct op_kernel *kernel);
/* Finds the core text's function at a run-time address. Only one thread at a time may call it.
 * Returns 0 or -ENOENT. */
int op_kernel_function_at(struct op_kernel *kernel, uint64_t address,
                          struct op_elf_function *function);

/*
 * Submits the modules and BPF programs that are there, as OP_SCOPE_KERNEL ranges, and starts a
 * thread that follows the modules. Call it before op_collector_start(). Takes NULL.
 */
int op_kernel_watch(struct op_kernel *kernel, struct op_inbox *inbox,
                    struct op_observers *observers, struct op_error *error);
/* Returns once every change so far is submitted. For any thread but the collector's. Takes NULL. */
void op_kernel_catch_up(struct op_kernel *kernel);

#endif
