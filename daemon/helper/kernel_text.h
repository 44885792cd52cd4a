/* Where the kernel's core text lies, and how the loader's thread finds the functions in it. */
#ifndef DAEMON_HELPER_KERNEL_TEXT_H
#define DAEMON_HELPER_KERNEL_TEXT_H

#include "libimage/elf/elf.h"

struct op_kernel;

struct op_kernel_text {
    uint64_t start, end;  /* at run time */
    uint64_t link_start;  /* `start` in the vmlinux file; the same if that is unknown */
    const char *path;     /* the vmlinux file, or "vmlinux" */
    const char *build_id; /* or NULL */
    /* Takes and gives run-time addresses. For one thread at a time. Returns 0 or -ENOENT. */
    int (*function_at)(struct op_kernel *kernel, uint64_t address,
                       struct op_elf_function *function);
    struct op_kernel *kernel;
};

#endif
