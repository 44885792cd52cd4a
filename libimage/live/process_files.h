/* What /proc shows of one process: its mappings, its memory and the files behind them. */
#ifndef LIBIMAGE_LIVE_PROCESS_FILES_H
#define LIBIMAGE_LIVE_PROCESS_FILES_H

#include "libimage/elf/elf.h"
#include "libproc/mapped_file.h"

struct op_live_mapping {
    uint64_t start, end, offset, inode;
    const char *path; /* without " (deleted)"; "" for none */
    bool executable, shared, deleted;
};

/* A snapshot of a process. */
struct op_process_files {
    int root;     /* a descriptor of "/" */
    uint32_t pid; /* or OP_PROC_SELF, or the id of another thread if the first one has ended */
    int memory;   /* negative where reading it is not allowed */
    bool out_of_memory;
    struct op_buffer program;                  /* the path of what it executes */
    OP_ARRAY(struct op_live_mapping) mappings; /* in address order */
};

/* A `pid` of 0 means the caller. Call op_process_files_close() even after a failure. */
int op_process_files_open(uint32_t pid, struct op_process_files *files, struct op_error *error);
void op_process_files_close(struct op_process_files *files);

const struct op_live_mapping *op_process_mapping_at(const struct op_process_files *files,
                                                    uint64_t address);
bool op_process_is_program(const struct op_process_files *files,
                           const struct op_live_mapping *mapping);
/* Parses the process's own copy: all of the vdso, or the headers of any other module. */
int op_process_open_memory(const struct op_process_files *files,
                           const struct op_live_mapping *mapping, struct op_elf **elf);
/*
 * Opens the very file that is mapped, even if it was deleted or lies in another mount namespace.
 * `build_id` is the one seen in memory, or NULL. Returns 0, -ENOENT, or a lack of resources.
 */
int op_process_open_file(uint32_t pid, const struct op_live_mapping *mapping, const char *build_id,
                         struct op_elf **elf);

#endif
