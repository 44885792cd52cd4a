/*
 * What we know of one language runtime. Each runtime has a folder that defines one of these, and
 * libruntime/runtimes.c lists them.
 */
#ifndef LIBRUNTIME_COMMON_RUNTIME_H
#define LIBRUNTIME_COMMON_RUNTIME_H

#include <stdint.h>

#include "libutil/buffer.h"
#include "libutil/log.h"

/* A place in the source, as a function's name spells it out. */
struct op_name_source {
    const char *file, *file_end; /* a part of the name */
    uint64_t line;               /* 0 if the name has none */
};

struct op_runtime {
    const char *name;        /* as messages call it */
    const char *programs[2]; /* its executables' names, without a version */
    const char *advice;      /* completes "It names its functions if you ..." */
    bool needs_switch;       /* the recorder has no other way to learn its names */

    /* The environment variable through which `operf --jit` makes it name its code. */
    const char *variable;
    /* True if that is a list of flags, to which ours are added. Otherwise a user's value stays. */
    bool variable_is_list;
    /* Appends our value for the variable, and tells `notices` of anything that will not work. */
    void (*put_switches)(struct op_buffer *value, struct op_log *notices);

    /* Optional. Returns false unless `name` is one of this runtime's, and tells of its source. */
    bool (*find_source)(const char *name, struct op_name_source *source);
};

#endif
