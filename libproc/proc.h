/*
 * What /proc says of processes. `root` is a descriptor of "/", or of a test's stand-in for it.
 * Every function fails with a negative errno.
 */
#ifndef LIBPROC_PROC_H
#define LIBPROC_PROC_H

#include "libproc/id_list.h"
#include "libproc/mapping.h"
#include "libutil/buffer.h"

/* Given as a pid, this stands for the caller, in whichever pid namespace /proc was mounted. */
#define OP_PROC_SELF UINT32_C(0x80000000)

/*
 * Returns a descriptor of /proc/PID/FILE. That of "mem" stays bound to one address space, even if
 * the pid is reused, and can be handed to a process without privileges.
 */
int op_proc_open(int root, uint32_t pid, const char *file, int flags);
/* Copies all `size` bytes from a thread's memory without stopping it, in one system call. */
int op_proc_read_memory(uint32_t tid, uint64_t address, void *bytes, size_t size);

/* These replace the list's content, in rising order. Free the list with OP_ARRAY_FREE. */
int op_proc_pids(int root, struct op_id_list *pids);
int op_proc_tids(int root, uint32_t pid, struct op_id_list *tids);
int op_proc_descriptors(int root, uint32_t pid, struct op_id_list *descriptors);

/* Appends the descendants of the listed processes, apart from the caller and its own. */
int op_proc_add_descendants(int root, struct op_id_list *pids);

struct op_proc_stat {
    char command[64];
    char state;
    uint32_t parent_pid;
    bool kernel_thread;
    uint64_t start_ticks; /* as the file has it: clock ticks of CLOCK_BOOTTIME */
    uint64_t layout; /* a hash of where its code and stack begin: fork keeps it, exec changes it */
};

/* Describes one thread, or the whole process if `tid` is 0. */
int op_proc_stat(int root, uint32_t pid, uint32_t tid, struct op_proc_stat *stat);

/* The mapping and its path last only for the call. */
typedef void op_mapping_visitor(void *context, const struct op_mmap *mapping);

/* Visits the executable mappings in address order, even if the first thread has ended. */
int op_proc_maps(int root, uint32_t pid, op_mapping_visitor *visit, void *context);
/* Visits data too. If the first thread has ended, `*pid` becomes the id of one that has not. */
int op_proc_all_maps(int root, uint32_t *pid, op_mapping_visitor *visit, void *context);
/* These replace the buffer's content. A version 1 cgroup is given only if there is no other. */
int op_proc_exe(int root, uint32_t pid, struct op_buffer *path);
int op_proc_cgroup(int root, uint32_t pid, struct op_buffer *path);

struct op_proc_owner {
    uint32_t uid, gid;  /* those that it opens files with */
    uint32_t inner_pid; /* as the process itself sees it */
};

int op_proc_owner(int root, uint32_t pid, struct op_proc_owner *owner);

#endif
