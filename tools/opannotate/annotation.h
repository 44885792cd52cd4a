/* The selected samples, summed by address, by function and by source line, for a view to write. */
#ifndef TOOLS_OPANNOTATE_ANNOTATION_H
#define TOOLS_OPANNOTATE_ANNOTATION_H

#include <stdio.h>

#include "libquery/binaries.h"
#include "libquery/query.h"
#include "libutil/intern.h"
#include "libutil/table.h"
#include "tools/opannotate/options.h"
#include "tools/opannotate/source_search.h"

/* Each `amounts` below has an entry for each of the selection's columns. */

/* A sampled address or, in a runtime's function, which has no addresses, a sampled line. */
struct spot {
    uint64_t address;
    uint32_t line;
    struct op_amount *amounts;
};

struct line {
    uint64_t number;
    struct op_amount *amounts; /* NULL on a line that is only where functions begin */
    OP_ARRAY(const struct routine *) routines;
};

struct file {
    struct op_source_reference reference;
    struct op_amount *amounts;
    OP_ARRAY(struct line) lines; /* by number */
    bool searched;
    struct op_source_text text; /* see annotation_text() */
};

/* One body of machine code: a function of one version of a file, or one compilation. */
struct routine {
    const char *name;       /* readable; a compilation's has its tier */
    uint32_t function;      /* the query's */
    uint32_t symbol;        /* the profile's */
    uint64_t address, size; /* the size is 0 if the bounds are unknown */
    const char *app;        /* one of those that ran it */
    struct op_amount *amounts;
    struct op_amount *unplaced;  /* the part without a source line, or NULL */
    OP_ARRAY(struct spot) spots; /* by address */
    struct file *file;           /* where it begins, or NULL */
    uint32_t line;
    const char *no_code; /* why its listing had no instructions, or NULL */
};

struct annotation {
    const struct options *options;
    struct op_query *query;
    struct op_selection selection;
    OP_ARRAY(struct routine *) routines; /* hottest first */
    OP_ARRAY(struct file *) files;       /* likewise; a listing may add some without samples */

    /* Private. */
    struct op_intern strings;
    struct op_table files_by_path;
    struct op_table generated; /* (app, start) to a name; "" if there were several */
    OP_ARRAY(struct op_amount *) allocated;
};

/* Sums the selection into the routines and the files. */
void annotation_build(struct annotation *annotation);
void annotation_free(struct annotation *annotation);

/* Returns the name, demangled as the flags ask. It lasts as long as the annotation. */
const char *annotation_readable(struct annotation *annotation, const char *raw);
/* Names the generated code that begins there. Returns NULL if none does, or several in turn. */
const char *annotation_generated_at(const struct annotation *annotation, const char *app,
                                    uint64_t address);

struct place {
    struct file *file; /* NULL if the line is unknown */
    uint32_t line;
    const char *inlined; /* the function that the line is in, unless that is the routine */
};

/* Returns the source line that a spot, sampled or not, is charged to. */
struct place annotation_place(struct annotation *annotation, const struct routine *routine,
                              const struct spot *spot);
/* Looks for the file on the first call. */
const struct op_source_text *annotation_text(const struct annotation *annotation,
                                             struct file *file);

/* These tell whether it passes --threshold and the file filters. */
bool annotation_shows_file(const struct annotation *annotation, const struct file *file);
bool annotation_shows_routine(const struct annotation *annotation, const struct routine *routine);
/* Returns the share of the whole selection. Events of different units count by their samples. */
double annotation_percent(const struct annotation *annotation, const struct op_amount *amounts);

static inline const struct op_profile_symbol *routine_symbol(const struct annotation *annotation,
                                                             const struct routine *routine)
{
    return &annotation->query->profile->symbols.items[routine->symbol];
}

static inline const struct op_profile_image *routine_image(const struct annotation *annotation,
                                                           const struct routine *routine)
{
    return &annotation->query->profile->images.items[routine_symbol(annotation, routine)->image];
}

void view_text(struct annotation *annotation, FILE *output);
/* Writes the source files below --output-dir. Returns false if one could not be written. */
bool view_tree(struct annotation *annotation);
void view_json(struct annotation *annotation, FILE *output);

/* Returns why a routine lacks source lines, and the remedy, to follow the image's name. */
const char *why_no_lines(const struct annotation *annotation, const struct routine *routine);
/* Dies, naming the cause, if the view would be empty. */
void refuse_empty_view(const struct annotation *annotation);
/* Prints notices of what the view lacked, and of sources that may not match the code. */
void warn_of_gaps(const struct annotation *annotation);

#endif
