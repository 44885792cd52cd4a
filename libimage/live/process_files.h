/* What /proc shows of one process: its mappings, its memory and the files behind them. */
#ifndef LIBIMAGE_LIVE_PROCESS_FILES_H
#define LIBIMAGE_LIVE_PROCESS_FILES_H

#include "libimage/elf/elf.h"
#include "libutil/array.h"
#include "libutil/buffer.h"

struct op_live_mapping {
    uint64_t start, end, offset, inode;
    const char *path; /* without " (deleted)"; "" for none */
    bool executable, shared, deleted;
};

/* One look at a process. */
struct op_process_files {
    char folder[32]; /* "/proc/7", or that of a thread if the first one has ended */
    int memory;      /* -1 where reading it is not allowed */
    struct op_buffer text;
    OP_ARRAY(struct op_live_mapping) mappings; /* in address order */
};

/* `pid` 0 is the caller. Close the files whether or not it fails. */
int op_process_files_open(uint32_t pid, struct op_process_files *files, struct op_error *error);
void op_process_files_close(struct op_process_files *files);

const struct op_live_mapping *op_process_mapping_at(const struct op_process_files *files,
                                                    uint64_t address);
bool op_process_is_program(const struct op_process_files *files,
                           const struct op_live_mapping *mapping);
/* Parses what the process has in memory: all of the vdso, the headers of anything else. */
int op_process_open_memory(const struct op_process_files *files,
                           const struct op_live_mapping *mapping, struct op_elf **elf);
/*
 * Opens the very file that is mapped, even if it was deleted or lies in another mount namespace.
 * `build_id` is the one seen in memory, or NULL. Returns 0, -ENOENT, or a lack of resources.
 */
int op_process_open_file(const char *folder, const struct op_live_mapping *mapping,
                         const char *build_id, struct op_elf **elf);

#endif
