/* A graph holds the calls between the functions of a table of rows. */
#ifndef LIBQUERY_GRAPH_H
#define LIBQUERY_GRAPH_H

#include "libquery/rows.h"

struct op_arc {
    uint32_t caller, callee; /* places in the rows */
    uint64_t rank;           /* the first event's weight */
    /* Private. */
    uint32_t amounts;
};

/* These lists group the arcs by the row at one of their ends. */
struct op_arc_lists {
    struct op_arc *arcs;
    uint32_t *starts; /* by place, with one more for the end */
};

struct op_graph {
    /* Private. */
    struct op_arc_lists by_caller, by_callee;
    OP_ARRAY(struct op_amount) amounts;
};

/*
 * Fills a zeroed graph, which is to be freed whatever the result. The rows must be inclusive ones
 * of functions. A sample counts once for an arc, however often recursion repeats it.
 * Returns 0 or -ENOMEM.
 */
int op_graph_build(struct op_graph *graph, const struct op_rows *rows);
void op_graph_free(struct op_graph *graph);

/* These return the arcs into and out of the row at `place`, the heaviest first. */
const struct op_arc *op_graph_callers(const struct op_graph *graph, size_t place, size_t *count);
const struct op_arc *op_graph_callees(const struct op_graph *graph, size_t place, size_t *count);

/* Returns an amount for each of the selection's columns. */
static inline const struct op_amount *op_arc_amounts(const struct op_graph *graph,
                                                     const struct op_arc *arc)
{
    return &graph->amounts.items[arc->amounts];
}

#endif
