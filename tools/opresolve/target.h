/* What opresolve is asked about: a file, a process or the kernel. Failures are fatal. */
#ifndef TOOLS_OPRESOLVE_TARGET_H
#define TOOLS_OPRESOLVE_TARGET_H

#include "libimage/live/process.h"

/* What is known of one address. It lasts until the next question. */
struct answer {
    const char *module; /* NULL outside any */
    const struct op_source_frame *frames;
    size_t frame_count;
    bool has_entry; /* a function without a name begins at `entry`, a link-time address */
    uint64_t entry;
};

/* The bias of a kernel without its debug file. It cannot be mistaken, as no real bias is odd. */
#define UNKNOWN_BIAS UINT64_C(1)

struct symbol_answer {
    const char *module;
    struct op_elf_symbol symbol;
};

struct target {
    /* Notices the modules that have come or gone, and returns true if strings from earlier answers
     * may have been freed. It is NULL for a file. */
    bool (*refresh)(struct target *target);
    void (*resolve)(struct target *target, uint64_t address, struct answer *answer);
    /* Describes the module with this index, and returns false past the last one. */
    bool (*module)(struct target *target, size_t index, struct op_loaded_module *module);
    /* `module` may be NULL. Returns 0, -ENOENT, or -ENXIO if there is no such module. */
    int (*symbol)(struct target *target, const char *module, const char *name,
                  struct symbol_answer *answer);
    void (*close)(struct target *target);
};

/* The targets borrow their arguments. */
struct target *open_file_target(const char *path, const struct op_debug_search *search);
struct target *open_process_target(uint32_t pid, const struct op_debug_search *search);
struct target *open_kernel_target(const struct op_debug_search *search);

#endif
