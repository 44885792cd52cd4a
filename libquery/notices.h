/* Notices tell the reader of a report why its numbers may mislead, and what would improve them.
 * They are data, which a command prints and a server can send. */
#ifndef LIBQUERY_NOTICES_H
#define LIBQUERY_NOTICES_H

#include "libquery/query.h"

struct op_notice_line {
    char *text;      /* may hold other people's names, so escape it */
    bool is_command; /* a shell command that belongs to the line before */
};

/* All zeroes is an empty list. When memory runs out, `failed` is set and stays set. */
struct op_notices {
    OP_ARRAY(struct op_notice_line) lines;
    bool failed;
};

void op_notices_add(struct op_notices *notices, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void op_notices_free(struct op_notices *notices);

/* Adds what the recorder missed, such as lost samples. Each notice begins with `side`. */
void op_notices_of_recording(struct op_notices *notices, const struct op_query *query,
                             const struct op_selection *selection, const char *side);
/* Adds a notice if the selection has no stacks, or truncated ones. */
void op_notices_of_stacks(struct op_notices *notices, const struct op_query *query,
                          const struct op_selection *selection);
/* Adds a notice if many samples are in files whose inlined functions are unknown. */
void op_notices_of_inlining(struct op_notices *notices, struct op_query *query,
                            const struct op_selection *selection);
/* If many samples are in files' code that has no name, adds why, and what would help. */
void op_notices_of_unnamed_files(struct op_notices *notices, struct op_query *query,
                                 const struct op_selection *selection);
/* Adds the commands that would name generated code with many samples. */
void op_notices_of_unnamed_code(struct op_notices *notices, const struct op_query *query,
                                const struct op_selection *selection);

#endif
