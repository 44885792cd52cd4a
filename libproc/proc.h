/* What /proc says of processes. `root` is a descriptor of "/", or of a test's stand-in for it. */
#ifndef LIBPROC_PROC_H
#define LIBPROC_PROC_H

#include "libkernel/perf/record.h"
#include "libproc/id_list.h"
#include "libutil/buffer.h"

/* These replace the list, in rising order; free it with OP_ARRAY_FREE. 0 or a negative errno. */
int op_proc_pids(int root, struct op_id_list *pids);
int op_proc_tids(int root, uint32_t pid, struct op_id_list *tids);

struct op_proc_stat {
    char command[64];
    char state;
    uint32_t parent_pid;
    bool kernel_thread;
    uint64_t start_ticks; /* as the file has it: clock ticks of CLOCK_BOOTTIME */
    uint64_t layout; /* a hash of where its code and stack begin: fork keeps it, exec changes it */
};

/* Of the whole process if `tid` is 0. */
int op_proc_stat(int root, uint32_t pid, uint32_t tid, struct op_proc_stat *stat);

enum op_maps_line {
    OP_MAPS_MALFORMED,
    OP_MAPS_DATA,
    OP_MAPS_CODE
};

/* Takes a line of /proc/PID/maps apart, in place. The mapping's path points into it. */
enum op_maps_line op_parse_maps_line(char *line, struct op_mmap *mapping);
/* Visits the executable mappings, also of a process whose first thread has ended. */
int op_proc_maps(int root, uint32_t pid,
                 void (*visit)(void *context, const struct op_mmap *mapping), void *context);
/* Replace the buffer's content. The cgroup is the unified one, else the most telling version 1
 * path. */
int op_proc_exe(int root, uint32_t pid, struct op_buffer *path);
int op_proc_cgroup(int root, uint32_t pid, struct op_buffer *path);

struct op_proc_owner {
    uint32_t uid, gid;  /* those that it opens files with */
    uint32_t inner_pid; /* as the process itself sees it */
};

int op_proc_owner(int root, uint32_t pid, struct op_proc_owner *owner);

#endif
