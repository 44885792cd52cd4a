/* Arranges stacks as the call tree of a flame graph, in which siblings of one name are one node. */
#ifndef LIBQUERY_TREE_H
#define LIBQUERY_TREE_H

#include "libquery/query.h"

/* Node 0 is the root, and its children are the applications. As a link, 0 means none. */
struct op_tree_node {
    const char *name;  /* for an application, its base name */
    uint32_t function; /* the first met with this name here, or a place in `app_paths` */
    uint32_t parent;   /* always a lower number than the node's */
    uint32_t first_child, next_sibling; /* in the order of their names */
    uint64_t weight, old_weight;        /* its own, without its children's */
};

struct op_tree {
    struct op_query *query;
    bool by_function; /* siblings of one name stay apart if they are different functions */
    OP_ARRAY(const char *) app_paths;
    OP_ARRAY(struct op_tree_node) nodes;
    const struct op_selected_event *event, *old_event; /* NULL for a side that lacks it */

    /* Private. */
    OP_ARRAY(struct op_stack_node) stack_nodes;
    struct op_table apps;     /* (path) to node */
    struct op_table children; /* (parent, identity) to node, for all but first children */
    OP_ARRAY(uint32_t) path;
};

/*
 * Fills a zeroed tree, which is to be freed whatever the result, with one event: that of the
 * selection's first column. `old` may be NULL. Returns 0 or -ENOMEM.
 */
int op_tree_build(struct op_tree *tree, struct op_query *query,
                  const struct op_selection *selection, const struct op_selection *old);
/* Returns the node of a program's stack, which it adds if need be, or 0 for lack of memory. The
 * tree's `query` must be set. Only op_tree_build() sorts the siblings. */
uint32_t op_tree_node(struct op_tree *tree, const char *app, uint32_t stack);
void op_tree_free(struct op_tree *tree);

#endif
