/* The table of the runtimes whose frames we find in a running process. */
#ifndef LIBRUNTIME_INSPECTORS_H
#define LIBRUNTIME_INSPECTORS_H

#include "libruntime/inspect/inspector.h"

/* A set of languages has the bit 1 << language for each. */
#define OP_ALL_LANGUAGES ((1U << OP_LANGUAGE_COUNT) - 1)

struct op_language_info {
    const char *name;                     /* as --runtimes spells it */
    const char *image;                    /* of its interpreted frames */
    const struct op_inspector *inspector; /* NULL if there is none */
};

extern const struct op_language_info op_languages[OP_LANGUAGE_COUNT];

/* Returns the languages whose frames the BPF program walks. */
unsigned op_walked_languages(void);
/* Parses the value of --runtimes: "none", "all", or names with commas between them. */
int op_parse_languages(const char *list, unsigned *languages, struct op_error *error);

#endif
