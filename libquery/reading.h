/* Private to the query layer: one filtered pass over the folders of a specification. */
#ifndef LIBQUERY_READING_H
#define LIBQUERY_READING_H

#include "libquery/folders.h"
#include "libquery/query.h"
#include "libutil/table.h"

struct op_reading {
    struct op_query *query;
    const struct op_spec *spec;
    bool first_pass; /* asks for a flush and tells of damage, which a later pass need not */
    /* For the groups that pass: `visit`, or the other two, as in a profile's visitor. */
    op_scan_visitor *visit;
    uint32_t (*bucket)(void *context, const struct op_profile_group *group);
    int (*sums)(void *context, const struct op_profile_sum *sums, size_t count);
    void *context;

    struct op_folders folders;
    struct op_profile_summary summary; /* of all folders */
    bool filters_leaves;
    bool visitor_failed;
    int last_refusal;           /* the furthest filter that refused a sample, or -1 */
    OP_ARRAY(uint8_t) verdicts; /* by thread: the refusing key plus one, or 0 if not yet known */
    struct op_table leaf_verdicts;
};

/* Set the fields up to `context` and zero the rest. */
int op_reading_run(struct op_reading *reading, struct op_error *error);
void op_reading_free(struct op_reading *reading);
/* Applies the image and symbol filters. The functions must be up to date. */
bool op_reading_keeps(struct op_reading *reading, const char *app, uint32_t stack);
/* Says why nothing was selected, and returns -ENODATA. */
int op_reading_explain_nothing(const struct op_reading *reading, struct op_error *error);

#endif
