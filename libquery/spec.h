/* A specification says which samples the user wants, in OProfile's words and in ours. */
#ifndef LIBQUERY_SPEC_H
#define LIBQUERY_SPEC_H

#include <stdbool.h>
#include <stdint.h>

#include "libutil/array.h"
#include "libutil/buffer.h"
#include "libutil/error.h"

enum op_spec_key {
    /* These are filters, in the order in which a sample meets them. */
    OP_SPEC_HOST,
    OP_SPEC_LABEL,
    OP_SPEC_TGID,
    OP_SPEC_TID,
    OP_SPEC_COMM,
    OP_SPEC_CGROUP,
    OP_SPEC_CONTAINER,
    OP_SPEC_EVENT,
    OP_SPEC_COUNT,
    OP_SPEC_UNIT_MASK,
    OP_SPEC_CPU,
    OP_SPEC_STATE,
    OP_SPEC_STATE_EXCLUDE,
    OP_SPEC_IMAGE,
    OP_SPEC_LIB_IMAGE,
    OP_SPEC_IMAGE_EXCLUDE,
    OP_SPEC_EXCLUDE_DEPENDENT, /* takes no value */
    OP_SPEC_INCLUDE_SYMBOLS,
    OP_SPEC_EXCLUDE_SYMBOLS,
    OP_SPEC_STACK,
    OP_SPEC_STACK_EXCLUDE,
    OP_SPEC_FILTERS,
    /* These choose the time, and where to look. */
    OP_SPEC_SINCE = OP_SPEC_FILTERS,
    OP_SPEC_UNTIL,
    OP_SPEC_SESSION,
    OP_SPEC_SESSION_EXCLUDE,
    OP_SPEC_SESSION_DIR,
    OP_SPEC_ARCHIVE,
    OP_SPEC_IMAGE_PATH,
    OP_SPEC_ROOT,
    OP_SPEC_KEYS
};

struct op_spec_value {
    char *text;
    char *real_path;    /* of an image that exists here; else NULL */
    uint64_t low, high; /* of a number, a state or a range, inclusive */
};

/* All zeroes selects everything in the default session. */
struct op_spec {
    OP_ARRAY(struct op_spec_value) values[OP_SPEC_KEYS];
    uint64_t now; /* what relative times count from, in nanoseconds since 1970; 0 for the present */
    bool refuses_paths; /* a word may not say where to read, as archive: and session:/PATH do */
};

void op_spec_free(struct op_spec *spec);

/* Adds a flag's value, which for most keys is a comma list. */
int op_spec_add(struct op_spec *spec, enum op_spec_key key, const char *list,
                struct op_error *error);
/* Adds "KEY:LIST", or a bare list of images. */
int op_spec_add_word(struct op_spec *spec, const char *word, struct op_error *error);

/*
 * Adds a command line's words. If they read "COMMON { OLD } { NEW }", it returns 1, `spec` becomes
 * the new side and `old`, which must be empty, the old one; a key in braces replaces the common
 * one. Otherwise it returns 0 or an error. Braces are refused if `old` is NULL.
 */
int op_spec_parse(struct op_spec *spec, struct op_spec *old, const char *const *words, size_t count,
                  struct op_error *error);

static inline bool op_spec_has(const struct op_spec *spec, enum op_spec_key key)
{
    return spec->values[key].count > 0;
}

static inline bool op_spec_filters_stacks(const struct op_spec *spec)
{
    return op_spec_has(spec, OP_SPEC_STACK) || op_spec_has(spec, OP_SPEC_STACK_EXCLUDE);
}

/* Returns an enum op_sample_state as state: spells it, or "" for a state of the heap. */
const char *op_state_name(unsigned state);

/* Appends one key as a user would type it, such as "tgid:1,2". */
void op_spec_describe(const struct op_spec *spec, enum op_spec_key key, struct op_buffer *text);
/* Sets the bounds of the time range, in nanoseconds since 1970, or to 0 where there is none. */
int op_spec_bounds(const struct op_spec *spec, uint64_t *since, uint64_t *until,
                   struct op_error *error);

#endif
