/* The files that opprobe has met, and the sites in them that the user's patterns select. */
#ifndef TOOLS_OPPROBE_CATALOG_H
#define TOOLS_OPPROBE_CATALOG_H

#include "libimage/sdt/pattern.h"
#include "libkernel/perf/record.h"
#include "libutil/table.h"

/* A provider and name, in however many places. */
struct probe {
    const char *provider, *name;
    size_t index; /* in the catalog's probes */
    uint64_t hits;
};

struct site {
    struct probe *probe;
    const struct probe_file *file;
    const struct op_sdt_site *note;
    struct op_sdt_argument arguments[OP_SDT_MAX_ARGUMENTS];
    size_t argument_count;
    bool opens_span, closes_span; /* the first pattern selects it; the second does */
};

/* A file that has probes. */
struct probe_file {
    char *path; /* for people; the descriptor is what gets traced */
    int fd;
    struct op_sdt_notes notes;
    struct site **selected; /* one for each note, or NULL */
};

struct selector {
    struct op_sdt_pattern pattern;
    bool met_file, matched;
};

/* The lists only grow, and what they point to never moves. */
struct catalog {
    int root; /* a descriptor of "/" */
    struct op_log *warnings;
    OP_ARRAY(struct selector) selectors;
    OP_ARRAY(struct probe_file *) files;
    OP_ARRAY(struct probe *) probes;
    OP_ARRAY(struct site *) sites;
    struct op_table by_inode, seen_mappings, without_probes;
};

struct catalog catalog_create(struct op_log *warnings);
void catalog_free(struct catalog *catalog);
/* Patterns come before any file. */
int catalog_add_pattern(struct catalog *catalog, const char *text, struct op_error *error);

/* These take in files of the traced program, and pass over those that are gone or not ELF. */
void catalog_add_path(struct catalog *catalog, const char *path);
void catalog_add_mapping(struct catalog *catalog, uint32_t pid, const struct op_mmap *mapping);
int catalog_add_process(struct catalog *catalog, uint32_t pid, struct op_error *error);

/* Takes in a file that the user named; `selector` is the pattern that did, or NULL. */
int catalog_add_named(struct catalog *catalog, const char *name, struct selector *selector,
                      struct op_error *error);
/*
 * Opens the FILE of each pattern, once the program's own files are in. A bare name that is nowhere
 * to be found is no error if it `may_come_later`.
 */
int catalog_open_pattern_files(struct catalog *catalog, bool may_come_later,
                               struct op_error *error);

#endif
