/* This private part of libquery reads the folders of a specification, and applies its filters. */
#ifndef LIBQUERY_READING_H
#define LIBQUERY_READING_H

#include "libquery/folders.h"
#include "libquery/recorded.h"
#include "libquery/stack_filter.h"

/* Set the first two members and zero the rest. */
struct op_reading {
    struct op_query *query;
    const struct op_spec *spec;

    struct op_folders folders;
    struct op_profile_summary summary; /* of all folders */
    bool filters_leaves;
    bool tells_threads_apart; /* or CPUs, in its result or by a filter */
    int last_refusal;         /* the latest filter in their order that refused a sample, or -1 */
    /* These cache the results of the filters: the key that refused, or OP_PASSES, plus one. */
    OP_ARRAY(uint8_t) thread_results;
    struct op_table leaf_results;
    struct op_stack_filter stack_filter;
    struct op_table notices; /* the texts that were passed on, which several processes may have */
};

/*
 * Shows the visitor the groups that pass the filters on thread, event and CPU. The caller sets its
 * callbacks for samples, which get the reading as their context.
 */
int op_reading_run(struct op_reading *reading, struct op_profile_visitor visitor,
                   struct op_error *error);
void op_reading_free(struct op_reading *reading);
/* Finds the first and last time that the folders hold, whatever the bounds and filters, or zeroes.
 * It reads no samples. */
int op_reading_extent(struct op_query *query, const struct op_spec *spec, struct op_stretch *extent,
                      struct op_error *error);
/* Applies the image, symbol and stack filters. The functions must be up to date. */
bool op_reading_keeps(struct op_reading *reading, const char *app, uint32_t stack);
/* Says why nothing was selected, and returns -ENODATA. `recorded` is the time within the bounds. */
int op_reading_explain_nothing(const struct op_reading *reading, uint64_t recorded,
                               struct op_error *error);

#endif
