/* libquery lies between sessions and views. Create a query, and fill selections from it with
 * op_query_select() of selection.h. A selection can then be arranged as a table (rows.h), as
 * callers and callees (graph.h) or as a call tree (tree.h, timeline.h). binaries.h adds source
 * lines, and notices.h says where the numbers may mislead. */
#ifndef LIBQUERY_QUERY_H
#define LIBQUERY_QUERY_H

#include "libquery/selection.h"

/* Returns NULL for lack of memory. */
struct op_query *op_query_create(const struct op_query_options *options);
void op_query_destroy(struct op_query *query);

/* Returns the kind as JSON spells it, such as "kernel". */
const char *op_code_kind_name(enum op_code_kind kind);
/* Returns "cpu", "tgid", "tid", or NULL. */
const char *op_split_name(enum op_split split);

#endif
