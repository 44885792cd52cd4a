/*
 * The ELF files that a running process has loaded, and where. The process is neither stopped nor
 * traced. Addresses are run-time ones. Not thread-safe.
 */
#ifndef LIBIMAGE_LIVE_PROCESS_H
#define LIBIMAGE_LIVE_PROCESS_H

#include "libimage/dwarf/source.h"

struct op_live_process;

/* A module lasts until a refresh finds that it was unloaded. */
struct op_loaded_module {
    const char *path;     /* "[vdso]" for the vdso */
    const char *build_id; /* or NULL */
    uint64_t bias;        /* run-time minus link-time address */
    uint64_t start, end;  /* of the file's mappings */
    bool is_program, is_vdso;
};

/* A `pid` of 0 means the caller. `search` lends its folders, and gets the process's root. */
int op_process_open(uint32_t pid, const struct op_debug_search *search,
                    struct op_live_process **process, struct op_error *error);
void op_process_close(struct op_live_process *process);
/* Returns 1 if modules have come or gone, 0 if not, or an error that leaves the list as it was. */
int op_process_refresh(struct op_live_process *process, struct op_error *error);

/* The program comes first, and the rest in the loader's order. Returns NULL past the last. */
struct op_loaded_module *op_process_module(const struct op_live_process *process, size_t index);
/* Returns NULL for an address in no module. The zero-filled data after `end` is the module's. */
struct op_loaded_module *op_process_module_at(const struct op_live_process *process,
                                              uint64_t address);
/* Opens the file on first use. Returns -ENOENT if neither it nor its debug file is found. */
int op_process_source(struct op_live_process *process, struct op_loaded_module *module,
                      struct op_source **source);

/* True if `name` is the path, the file's name, or that without a version: "libm.so.6", "libm". */
bool op_loaded_module_is_called(const char *path, const char *name);
/*
 * Looks in the modules called `library`, or in all if it is NULL: first the program, then what
 * libraries export, then their static symbols. Returns 0, -ENOENT, -ENXIO if no module has that
 * name, or a lack of resources.
 */
int op_process_find_symbol(struct op_live_process *process, const char *library, const char *name,
                           struct op_loaded_module **module, struct op_elf_symbol *symbol);

#endif
