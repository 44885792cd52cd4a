/*
 * Static probes as sampling events: finds the sites of "FILE:PROVIDER:NAME" for the sampler.
 *
 *     struct op_probes probes = {.warnings = log};
 *     options.find_probe = op_probes_find;
 *     options.find_probe_context = &probes;
 *     op_sampler_open(&options, ...);
 *     op_probes_free(&probes);
 */
#ifndef DAEMON_FEEDS_PROBES_H
#define DAEMON_FEEDS_PROBES_H

#include "libkernel/perf/options.h"
#include "libutil/array.h"

/* All zeroes is ready for use. */
struct op_probes {
    struct op_log *warnings; /* for damaged notes; may be NULL */
    OP_ARRAY(void *) owned;  /* private */
};

/* An op_probe_finder. `context` is a struct op_probes, which owns the sites. */
int op_probes_find(void *context, const char *probe, const struct op_uprobe_site **sites,
                   size_t *count, struct op_error *error);
void op_probes_free(struct op_probes *probes);
/* Takes allocated memory over, also on failure. Returns it, or NULL. */
void *op_probes_keep(struct op_probes *probes, void *memory);

/*
 * Opens the FILE of a probe, and returns the descriptor or a negative errno. A name without a slash
 * is looked for in the current directory, among the ELF programs of $PATH, and as a library
 * ("libstdc++", "libz.so.1") in $LD_LIBRARY_PATH and the loader's cache. The caller frees `*path`,
 * which is absolute.
 */
int op_probes_open_file(const char *name, char **path, struct op_error *error);

/* Opens a path only if it is a regular file, since a FIFO or a device may block or react. */
int op_probes_open_regular(const char *path);

#endif
