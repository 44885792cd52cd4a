/* Functions as sampling events: finds where to put the uprobes of "uprobe:FILE:FUNCTION". */
#ifndef DAEMON_FEEDS_FUNCTION_PROBES_H
#define DAEMON_FEEDS_FUNCTION_PROBES_H

#include "daemon/feeds/probes.h"
#include "libimage/elf/elf.h"

/* A program or library, with the file that holds its stripped symbols if this machine has one. */
struct op_probed_file {
    char *path;
    struct op_elf *elf, *debug_elf;
};

/* `name` is as for op_probes_open_file(). Close the file even on failure. */
int op_probed_file_open(const char *name, struct op_probed_file *file, struct op_error *error);
void op_probed_file_close(struct op_probed_file *file);

struct op_probed_function {
    const char *raw_name;
    const char *name; /* as in the source, without parameters; clones of a function share it */
    uint64_t offset;  /* of its first instruction in the file */
    bool is_indirect; /* that is the resolver of an ifunc, which calls do not pass */
};

/* The function lasts for the call. Anything but 0 ends the listing. */
typedef int op_probed_function_visitor(void *context, const struct op_probed_function *function);

/* May visit a function several times. Returns 0, the visitor's result or a negative errno. */
int op_probed_file_list(const struct op_probed_file *file, op_probed_function_visitor *visit,
                        void *context);

/* An op_function_finder. `context` is a struct op_probes, which owns the sites. */
int op_probes_find_function(void *context, const char *file, const char *function,
                            const struct op_uprobe_site **sites, size_t *count,
                            struct op_error *error);

#endif
