/* opannotate's command line. */
#ifndef TOOLS_OPANNOTATE_OPTIONS_H
#define TOOLS_OPANNOTATE_OPTIONS_H

#include "libquery/query.h"

typedef OP_ARRAY(char *) word_list;

struct options {
    const char **argv;
    int source, assembly, fold_inlines; /* popt wants ints */
    bool json, intel_syntax, verbose;
    double threshold; /* percent */
    char *output_dir;
    word_list search_dirs, base_dirs, include_files, exclude_files;
    struct op_spec spec;
    struct op_query_options query;
    bool frames_given;
};

/* Fills zeroed options. Dies on a bad command line. */
void options_parse(struct options *options, int argc, const char **argv);
void options_free(struct options *options);
/* Tells whether a source file, or NULL for none, passes --include-file and --exclude-file. */
bool options_want_file(const struct options *options, const char *path);

#endif
