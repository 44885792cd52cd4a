/* Parses the flags that opreport and opannotate have in common. Nothing here exits or prints. */
#ifndef CLI_REPORT_FLAGS_H
#define CLI_REPORT_FLAGS_H

#include <popt.h>

#include "libquery/query.h"

#define OP_FLAG(name, letter, flag, value, help)                                                   \
    {                                                                                              \
        name, letter, (value) ? POPT_ARG_STRING : POPT_ARG_NONE, NULL, flag, help, value           \
    }
#define OP_FLAG_GROUP(table, title)                                                                \
    {                                                                                              \
        NULL, 0, POPT_ARG_INCLUDE_TABLE, (void *)(table), 0, title, NULL                           \
    }

/* A command's own flags have lower numbers. */
enum {
    OP_FLAG_REQUEST = 0x80, /* the first of request.c's */
    OP_FLAG_FRAMES = 0xfe,
    OP_FLAG_THRESHOLD = 0xff,
    OP_FLAG_SPEC = 0x100, /* plus a key */
};

/* These flags choose samples and find binaries. */
extern const struct poptOption op_selecting_flags[];

#define OP_SPECIFICATION_HELP                                                                      \
    "A specification is a program or library, or KEY:LIST with one of these keys:\n"               \
    "  image image-exclude lib-image tgid tid cpu comm cgroup container host label\n"              \
    "  event count unit-mask state state-exclude stack stack-exclude\n"                            \
    "  since until session session-exclude archive"

/* These three return -EINVAL for a bad value. */
/* Returns the place of a word among `choices`, which reads "a|b|c". */
int op_flag_choose(const char *flag, const char *word, const char *choices, struct op_error *error);
/* Returns an enum op_frame_choice. */
int op_flag_frames(const char *word, struct op_error *error);
/* Returns an enum op_demangling. */
int op_flag_demangling(const char *word, struct op_error *error);

int op_flag_threshold(const char *text, double *percent, struct op_error *error);

/* The first four are in the order of enum op_split. */
enum op_merge {
    OP_MERGE_LIB,
    OP_MERGE_CPU,
    OP_MERGE_TGID,
    OP_MERGE_TID,
    OP_MERGE_UNIT_MASK,
    OP_MERGE_ALL
};

/* Returns a bit for each enum op_merge in the list, which it cuts up, or -EINVAL. */
int op_flag_merges(char *list, struct op_error *error);
/* As in OProfile, naming several CPUs, processes or threads gives each a column, unless merged. */
enum op_split op_implied_split(const struct op_spec *spec, unsigned merged);

#endif
