/* Stacks as a call tree, as a flame graph draws them: siblings of one name are one node. */
#ifndef LIBQUERY_TREE_H
#define LIBQUERY_TREE_H

#include "libquery/query.h"

#define OP_NO_FUNCTION UINT32_MAX

/* Node 0 is the root, and its children are the applications. As a link, 0 means none. */
struct op_tree_node {
    const char *name;                   /* for an application, its base name */
    uint32_t function;                  /* the first met with this name here, or OP_NO_FUNCTION */
    uint32_t parent;                    /* always a lower number than the node's */
    uint32_t first_child, next_sibling; /* in the order of their names */
    uint64_t weight, old_weight;        /* its own, without its children's */
};

struct op_tree {
    OP_ARRAY(struct op_tree_node) nodes;
    const struct op_selected_event *event, *old_event; /* NULL for a side that lacks it */
};

/*
 * Fills a zeroed tree, which is to be freed whatever the result, with one event: that of the
 * selection's first column. `old` may be NULL. Returns 0 or -ENOMEM.
 */
int op_tree_build(struct op_tree *tree, struct op_query *query,
                  const struct op_selection *selection, const struct op_selection *old);
void op_tree_free(struct op_tree *tree);

#endif
