/* How users name probes, "[FILE:]PROVIDER:NAME" with globs, and what to suggest for a near miss. */
#ifndef LIBIMAGE_SDT_PATTERN_H
#define LIBIMAGE_SDT_PATTERN_H

#include "libimage/sdt/notes.h"
#include "libutil/error.h"
#include "libutil/nearest.h"

struct op_sdt_pattern {
    char *storage;
    const char *file; /* NULL if there is none; may hold colons */
    const char *provider, *name;

    struct op_nearest nearest; /* of the names that op_sdt_consider() has seen */
};

/* Returns 0, -EINVAL or -ENOMEM. */
int op_sdt_pattern_parse(const char *text, struct op_sdt_pattern *pattern, struct op_error *error);
void op_sdt_pattern_free(struct op_sdt_pattern *pattern);
/* Compares the provider and the name. The caller checks the file. */
bool op_sdt_matches(const struct op_sdt_pattern *pattern, const struct op_sdt_site *site);

/* Takes a file's probes as candidates for suggestions. */
void op_sdt_consider(struct op_sdt_pattern *pattern, const struct op_sdt_notes *notes);
/* Returns true if a candidate is at most two keystrokes away. */
bool op_sdt_looks_mistyped(const struct op_sdt_pattern *pattern);
/* Says that `where` has no such probe, with the suggestions. Returns -ENOENT. */
int op_sdt_fail_unknown(const struct op_sdt_pattern *pattern, const char *where,
                        struct op_error *error);

/* Returns true if a bare `name` ("libz", "z", "libz.so.1", "libz*") stands for the file at `path`.
 */
bool op_sdt_names_file(const char *name, const char *path);

#endif
